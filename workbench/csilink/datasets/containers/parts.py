"""Complex arrays that are stored as two fields of a record, or as two arrays such as H_re and H_im."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csilink.csi.structure.sampling import Index
from csilink.datasets.containers.variable import Variable, combine_parts

_IMAGINARY_NAMES = {"real": "imag", "re": "im", "r": "i"}


def join_parts(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Return `variables` with each pair of real and imaginary parts replaced by one complex variable."""
    joined = {name: _join_fields(variable) for name, variable in variables.items()}
    for name, real in variables.items():
        for match in re.finditer(
            "(?i)" + "|".join(_IMAGINARY_NAMES), name if real.dtype.kind in "fi" else ""
        ):
            other = name[: match.start()] + _get_imaginary_name(match[0]) + name[match.end() :]
            if name in joined and other in joined and str(variables[other]) == str(real):
                joined[f"{name}+{other}"] = _join_arrays(joined.pop(name), joined.pop(other))
    return joined


def _get_imaginary_name(real_name: str) -> str:
    name = _IMAGINARY_NAMES[real_name.lower()]
    return name.upper() if real_name.isupper() else name.title() if real_name.istitle() else name


def _join_arrays(real: Variable, imag: Variable) -> Variable:
    return replace(
        real,
        dtype=np.result_type(real.dtype, np.complex64),
        read=lambda index: combine_parts(real.read(index), imag.read(index)),
        error=real.error or imag.error,
    )


def _join_fields(variable: Variable) -> Variable:
    fields = sorted(variable.dtype.names or (), key=str.lower, reverse=True)
    if tuple(map(str.lower, fields)) not in [*_IMAGINARY_NAMES.items()] or variable.dtype[0].kind not in "fi":
        return variable

    def read_records(index: Index) -> NDArray[Any]:
        records = variable.read(index)
        return combine_parts(records[fields[0]], records[fields[1]])

    return replace(variable, dtype=np.result_type(variable.dtype[0], np.complex64), read=read_records)
