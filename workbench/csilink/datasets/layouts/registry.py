"""The layouts that are recognised by name or shape, and the selection of the array that holds the CSI."""

import re
from collections.abc import Iterable

from csilink.csi.arrays import Domain
from csilink.csi.errors import InputError
from csilink.datasets.containers.variable import Contents, Variable
from csilink.datasets.layouts import argos, cost2100, deepmimo, labelled, sionna
from csilink.datasets.layouts.axes import split_axes
from csilink.datasets.layouts.inference import interpret_array
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest
from csilink.datasets.rays import V3_PARAMETERS, find_v3_rays

LAYOUTS = (
    labelled.LAYOUT,
    argos.LAYOUT,
    *deepmimo.LAYOUTS,
    sionna.LAYOUT,
    cost2100.MAP_LAYOUT,
    cost2100.RESPONSE_LAYOUT,
)
"""The first layout that finds a name interprets it. Any other array is interpreted by its values."""
_MAX_LISTED_NAMES = 8


def interpret_contents(
    contents: Contents, domain: Domain | None, key: str | None, axes: str | None
) -> tuple[str, ArrayInterpretation]:
    """Return the name of the array that holds the CSI, and its interpretation under the user's options."""
    matches = [(layout, names) for layout in LAYOUTS if (names := list(layout.find_names(contents)))]
    name = _select_name(contents, matches, key, axes)
    interpret = next((layout.interpret_array for layout, names in matches if name in names), interpret_array)
    if name in contents.variables and name not in find_v3_rays(contents):
        _check_variable(name, contents.variables[name])
    return name, interpret(ReadRequest(contents, name, domain, axes))


def _select_name(
    contents: Contents, matches: list[tuple[Layout, list[str]]], key: str | None, axes: str | None
) -> str:
    variables = contents.variables
    recognised = dict.fromkeys(name for _, names in matches for name in names)
    exclusive = next((names for layout, names in matches if layout.is_exclusive), None)
    names = list(recognised | dict.fromkeys(variables))
    if key is not None:
        if list(variables) == [""]:
            raise InputError("it holds one array, without a name; omit --key")
        if not (names := _match_key(key, names)):
            raise InputError(
                f"it has no variable {key!r}; it holds {_list_names(recognised | variables, contents)}"
            )
    elif exclusive:
        names = exclusive
    if len(names) > 1 and (key or not exclusive):
        names = [name for name in names if name in recognised or _can_be_csi(variables[name], axes)]
    if len(names) == 1:
        return names[0]
    if names:
        raise InputError(
            f"more than one array may be the CSI; select one with --key from {_list_names(names, contents)}"
        )
    if contents.path.is_dir():
        raise InputError("it is a directory, but not a DeepMIMO v4 scenario with users; give a file in it")
    if variables.keys() >= V3_PARAMETERS:
        raise InputError(
            "it holds a DeepMIMO scenario's parameters and no channels; give a BS*_UE_*.mat file"
        )
    raise InputError(
        f"no array in it looks like CSI; it holds {_list_names(variables, contents)}. See --key and --axes"
    )


def _match_key(key: str, names: list[str]) -> list[str]:
    """Return the name that equals `key`, or else the fields within it and the pairs of parts that have it."""
    dotted = {name: name.replace("/", ".") for name in names}
    key = key.strip("/").replace("/", ".")
    pattern = re.compile(rf"(^|\+){re.escape(key)}($|[.+])")
    return [name for name in names if dotted[name] == key] or [
        name for name in names if pattern.search(dotted[name])
    ]


def _can_be_csi(variable: Variable, axes: str | None) -> bool:
    shape, kind = variable.shape, variable.dtype.kind
    if variable.error and not variable.cells:
        return True
    if kind not in "cfi" or sum(size > 1 for size in shape) < 2:
        return False
    if axes:
        return len(shape) == len(split_axes(axes))
    return kind == "c" or (2 in shape and sum(size > 1 for size in shape) > 2)


def _check_variable(name: str, variable: Variable) -> None:
    if variable.error:
        raise InputError(f"{name!r}: {variable.error}" if name else variable.error)
    if variable.dtype.kind not in "cfi":
        raise InputError(f"it holds {variable}; CSI is complex, or pairs of floats or signed integers")
    if 0 in variable.shape:
        raise InputError(f"it holds no reports, only an empty {variable}")


def _list_names(names: Iterable[str], contents: Contents) -> str:
    entries = [
        f"{name!r:.80}"
        + (f" ({variable})" if (variable := contents.variables.get(name)) and not variable.error else "")
        for name in names
    ]
    remainder = f" and {len(entries) - _MAX_LISTED_NAMES} more" if len(entries) > _MAX_LISTED_NAMES else ""
    return ", ".join(entries[:_MAX_LISTED_NAMES]) + remainder or "no arrays"
