"""CsiNet's COST2100 files: `HT` [angle, delay], offset by 0.5, and `HF_all` [angle, subcarrier]."""

from collections.abc import Iterator
from dataclasses import replace

from csilink.csi.errors import InputError
from csilink.csi.structure.offset import analyse_offset
from csilink.datasets.containers.variable import Contents
from csilink.datasets.layouts.inference import apply_axes, interpret_array
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest

_ANGLE_COUNT = 32
_MAP_AXES = {2: f"report,re/im+angle={_ANGLE_COUNT}+delay", 4: "report,re/im,angle,delay"}
_MAP_SHAPES = (2 * 32 * 32,), (2, 32, 32)
_RESPONSE_AXES = {2: f"report,angle={_ANGLE_COUNT}+subcarrier", 3: "report,angle,subcarrier"}


def _find_maps(contents: Contents) -> Iterator[str]:
    for name, variable in contents.variables.items():
        is_stacked = name == "HT" and len(variable.shape) == 4 and variable.shape[1] == 2
        if variable.dtype.kind == "f" and (is_stacked or variable.shape[1:] in _MAP_SHAPES):
            yield name


def _interpret_map(request: ReadRequest) -> ArrayInterpretation:
    """The name or the offset identifies CsiNet's order, unless the values show that it was rearranged."""
    if request.axes or not (request.name == "HT" or analyse_offset(request.variable.read_sample()).offset):
        return interpret_array(request)
    domain = request.domain if request.domain == "angle-delay" else None
    return interpret_array(replace(request, domain=domain), _MAP_AXES[len(request.variable.shape)])


def _find_responses(contents: Contents) -> list[str]:
    variable = contents.variables.get("HF_all")
    return ["HF_all"] if variable and variable.dtype.kind == "c" and len(variable.shape) in (2, 3) else []


def _interpret_response(request: ReadRequest) -> ArrayInterpretation:
    variable = request.variable
    if not request.axes and len(variable.shape) == 2 and variable.shape[1] % _ANGLE_COUNT:
        raise InputError(
            f"COST2100's HF_all has {_ANGLE_COUNT} angles, but this one is {variable}; "
            "give their number, as in --axes report,angle=16+subcarrier"
        )
    return apply_axes(variable, request.axes or _RESPONSE_AXES[len(variable.shape)], request.domain)


MAP_LAYOUT = Layout(_find_maps, _interpret_map)
RESPONSE_LAYOUT = Layout(_find_responses, _interpret_response)
