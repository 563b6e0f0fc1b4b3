"""DeepMIMO's layouts: rays of v3 and v4, and the channels that its MATLAB generator saves."""

import numpy as np

from csilink.csi.errors import InputError
from csilink.datasets.containers.variable import Contents, Variable
from csilink.datasets.layouts.inference import apply_axes
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest
from csilink.datasets.rays import Rays, find_v3_rays, find_v4_links, load_v3_rays, load_v4_rays, sum_rays
from csilink.datasets.scenario import Scenario


def _interpret_rays(request: ReadRequest, rays: Rays) -> ArrayInterpretation:
    if request.axes:
        raise InputError("it holds DeepMIMO's rays, which have no axes to name; omit --axes")
    scenario = Scenario(scenario="deepmimo", samples=len(rays), ray_file=str(request.contents.path))
    channels = Variable(
        (scenario.samples, *scenario.shape),
        np.dtype(np.complex64),
        lambda index: sum_rays(scenario, rays[index[0]])[:, 0, index[1], index[2]],
    )
    note = (
        f"DeepMIMO's rays, summed for an array of {scenario.array[0]}x{scenario.array[1]} and subcarriers "
        f"{scenario.spacing_hz / 1e3:g} kHz apart (`generate --scenario deepmimo` offers others)"
    )
    settings = scenario.model_dump(mode="json", include={"layout", "subcarriers", "spacing_hz"})
    return ArrayInterpretation(channels, "user,subcarrier,antenna", (note,), "frequency", settings)


def _find_vertical_rays(contents: Contents) -> list[str]:
    """Like DeepMIMO, default to the vertical polarisation of a dual-polarised scenario."""
    return [name for name in find_v3_rays(contents) if name.startswith("channels_VV.")]


def _interpret_v3_rays(request: ReadRequest) -> ArrayInterpretation:
    return _interpret_rays(request, load_v3_rays(request.contents, [[request.name]]))


def _interpret_v4_rays(request: ReadRequest) -> ArrayInterpretation:
    return _interpret_rays(request, load_v4_rays(request.contents.path, request.name))


def _find_user_channels(contents: Contents) -> list[str]:
    return [name for name, variable in contents.variables.items() if _has_user_channels(name, variable)]


def _has_user_channels(name: str, variable: Variable) -> bool:
    return f".{name}".endswith(".user.channel") and any(len(cell.shape) == 3 for cell in variable.cells)


def _interpret_user_channels(request: ReadRequest) -> ArrayInterpretation:
    """Each cell is [rx, tx, subcarrier]. The users of several BSs follow one another."""
    if request.axes:
        return apply_axes(request.variable, request.axes, request.domain)
    axes = "report," * (len(request.variable.shape) - 3) + "rx,antenna,subcarrier"
    return ArrayInterpretation(request.variable, axes, ("the layout of DeepMIMO's MATLAB generator",))


LAYOUTS = (
    Layout(lambda contents: find_v4_links(contents.path), _interpret_v4_rays, is_exclusive=True),
    Layout(_find_vertical_rays, _interpret_v3_rays, is_exclusive=True),
    Layout(find_v3_rays, _interpret_v3_rays, is_exclusive=True),
    Layout(_find_user_channels, _interpret_user_channels, is_exclusive=True),
)
