"""csilink's own .npz files, which record their axes, domain and settings."""

import json

from csilink.csi.errors import InputError
from csilink.csi.structure.roles import PLANE_NAMES, get_default_roles
from csilink.datasets.containers.variable import Contents
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest

FORMAT_VERSION = 1
"""A file that records no version has version 1."""


def _find_csi(contents: Contents) -> list[str]:
    labels = contents.variables.get("domain"), contents.variables.get("settings")
    has_labels = all(label and label.dtype.kind == "U" and not label.shape for label in labels)
    return ["csi"] if has_labels and "csi" in contents.variables else []


def _interpret_labels(request: ReadRequest) -> ArrayInterpretation:
    variables, csi = request.contents.variables, request.variable
    if (
        "format_version" in variables
        and (version := variables["format_version"].read_scalar()) != FORMAT_VERSION
    ):
        raise InputError(f"it has format version {version!r}, not {FORMAT_VERSION}; upgrade csilink")
    domain, settings = variables["domain"].read_scalar(), json.loads(variables["settings"].read_scalar())
    if domain not in PLANE_NAMES or not isinstance(settings, dict):
        raise InputError(
            f"its domain must be one of {', '.join(PLANE_NAMES)}, and its settings a JSON object"
        )
    is_real = csi.dtype.kind != "c"
    axes = ",".join(get_default_roles(len(csi.shape) - is_real, domain)) + ",re/im" * is_real
    axes = variables["axes"].read_scalar() if "axes" in variables else axes
    return ArrayInterpretation(csi, request.axes or axes, (), domain, settings)


LAYOUT = Layout(_find_csi, _interpret_labels, is_exclusive=True)
