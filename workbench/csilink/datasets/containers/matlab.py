"""MATLAB files. Up to v7 the format does not allow reading part of a variable."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from csilink.datasets.containers.hdf5 import open_hdf5
from csilink.datasets.containers.nested import Nested, flatten_nested
from csilink.datasets.containers.variable import Contents, Variable, check_declared_size


@contextmanager
def open_matlab(path: Path) -> Iterator[Contents]:
    """Open a .mat file of any version."""
    if h5py.is_hdf5(path):
        with open_hdf5(path) as contents:
            yield contents
        return
    with path.open("rb") as file:
        shapes = {name: shape for name, shape, matlab_class in whosmat(file) if matlab_class != "sparse"}
        check_declared_size(sum(map(math.prod, shapes.values())), path)
        stored = loadmat(file, variable_names=list(shapes))
    nested = {name: _convert_value(stored[name]) for name in shapes if not name.startswith("__")}
    yield Contents(path, "MATLAB v5", flatten_nested(nested))


def _convert_value(value: Any) -> Nested:
    if not isinstance(value, np.ndarray):
        return {}
    if not (value.dtype.names or value.dtype == object):
        return Variable.from_array(value)
    if value.squeeze().ndim > 1:
        return [_convert_value(row) for row in value.squeeze()]
    if fields := value.dtype.names:
        structs: list[Nested] = [{name: _convert_value(item[name]) for name in fields} for item in value.flat]
        return structs[0] if len(structs) == 1 else structs
    return [_convert_value(item) for item in value.flat]
