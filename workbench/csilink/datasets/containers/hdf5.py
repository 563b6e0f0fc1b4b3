"""HDF5 files, including MATLAB's from v7.3 on."""

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from csilink.csi.errors import InputError
from csilink.datasets.containers.nested import Nested, flatten_nested
from csilink.datasets.containers.variable import Contents, Variable, check_declared_size

_EXTERNAL = Variable.from_error("its data lies in another file, and links are not followed; give that file")


@contextmanager
def open_hdf5(path: Path) -> Iterator[Contents]:
    """Open an HDF5 file. MATLAB's arrays get the axis order that MATLAB shows."""
    with h5py.File(path, "r", locking=False) as file:
        members = [file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        is_matlab = path.suffix.lower() == ".mat" or any("MATLAB_class" in item.attrs for item in members)
        variables = flatten_nested(_NodeConverter(path, file, is_matlab).convert_node(file))
        yield Contents(path, "MATLAB v7.3" if is_matlab else "HDF5", variables)


class _NodeConverter:
    def __init__(self, path: Path, file: Any, is_matlab: bool) -> None:
        self._path, self._file, self._is_matlab = path, file, is_matlab
        self._attributes, self._node_counter, self._max_node_count = file.attrs, count(), path.stat().st_size

    def convert_node(self, node: Any) -> Nested:
        if next(self._node_counter) > self._max_node_count:
            raise InputError("its references expand to more objects than the file has bytes")
        if isinstance(node, h5py.Group):
            links = {name: node.get(name, getlink=True) for name in node if not name.startswith("#")}
            return {
                name: self.convert_node(node[name]) if isinstance(link, h5py.HardLink) else _EXTERNAL
                for name, link in links.items()
                if not isinstance(link, h5py.SoftLink)
            }
        if not isinstance(node, h5py.Dataset) or node.shape is None or node.attrs.get("MATLAB_empty"):
            return Variable.from_array(np.empty(0, np.float32))
        variable = self._convert_dataset(node)
        if h5py.check_ref_dtype(node.dtype) is h5py.Reference and self._is_matlab and not variable.error:
            return self._convert_references(np.atleast_1d(variable.read_all().squeeze()).tolist())
        return variable

    def _convert_references(self, references: Any) -> Nested:
        if isinstance(references, list):
            return [self._convert_references(item) for item in references]
        return self.convert_node(self._file[references])

    def _convert_dataset(self, dataset: Any) -> Variable:
        if dataset.is_virtual or dataset.external:
            return _EXTERNAL
        attributes = ChainMap(dataset.attrs, self._attributes)
        variable = Variable(dataset.shape, dataset.dtype, lambda index: dataset[*index, ...], attributes)
        try:
            value_count = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
            check_declared_size(value_count * dataset.dtype.itemsize, self._path)
        except InputError as error:
            return replace(variable, error=str(error))
        return variable.reverse_axes() if self._is_matlab else variable
