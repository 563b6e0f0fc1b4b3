"""Nested structs and cells (dicts and lists), flattened into named arrays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csilink.csi.structure.sampling import Index
from csilink.datasets.containers.variable import Variable

type Nested = Variable | dict[str, Nested] | list[Nested]

_MAX_LISTED_SHAPES = 4
_EMPTY = Variable.from_array(np.empty(0, np.float32))


def flatten_nested(value: Nested) -> dict[str, Variable]:
    """Return the arrays in `value` by dotted name. A list adds a leading axis, unless it has one entry."""
    if isinstance(value, Variable):
        return {"": value}
    if isinstance(value, dict):
        return {
            f"{field}.{name}" if name else field: variable
            for field, item in value.items()
            for name, variable in flatten_nested(item).items()
        }
    items = [flatten_nested(item) for item in value]
    names = dict.fromkeys(name for item in items for name in item)
    return {name: _stack_cells([item.get(name, _EMPTY) for item in items]) for name in names}


def _stack_cells(cells: Sequence[Variable]) -> Variable:
    """An empty cell, such as that of a user without a path, is read as zeros."""
    leaves = tuple(leaf for cell in cells for leaf in cell.cells or (cell,))
    if len(cells) == 1:
        return replace(cells[0], cells=leaves)
    filled = [cell for cell in cells if 0 not in cell.shape] or cells[:1]
    shape_counts = Counter(cell.shape for cell in filled)
    dtypes = {cell.dtype for cell in filled}
    # MATLAB stores a complex matrix whose imaginary part is zero as a real one.
    dtype = np.result_type(*dtypes) if all(dtype.kind in "cfiub" for dtype in dtypes) else filled[0].dtype
    error = next((cell.error for cell in cells if cell.error), None)
    if len(shape_counts) > 1:
        counts = shape_counts.most_common(_MAX_LISTED_SHAPES)
        shapes = ", ".join(f"{list(shape)} in {count}" for shape, count in counts)
        error = f"its cells have different shapes: {shapes}; save the cells of each shape separately"

    def read_cells(index: Index) -> NDArray[Any]:
        values = np.zeros([part.stop - part.start for part in index], dtype)
        for position, cell in enumerate(cells[index[0]]):
            if 0 not in cell.shape:
                values[position] = cell.read(index[1:])
        return values

    return Variable((len(cells), *filled[0].shape), dtype, read_cells, error=error, cells=leaves)
