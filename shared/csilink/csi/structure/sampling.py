"""A sample of bounded size from an array of any size, whose report axis is not yet known."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from csilink.csi.arrays import IntArray
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS

type Index = tuple[slice, ...]
"""One slice of step 1 for each axis, with explicit bounds."""
type Reader = Callable[[Index], NDArray[Any]]

MAX_SAMPLE_VALUES = 2**16
_MIN_CROP_SIZE = 4
_SHORT_AXIS_SIZE = 64
_RUN_COUNT, _ATTEMPT_COUNT = 4, 8
_SCAN_VALUES = 2**20


@dataclass(frozen=True)
class Sample:
    """Part of an array.

    Attributes:
        values: Finite, in double precision.
        indices: For each axis, the indices in the array that `values` holds.
        shape: The shape of the array.
    """

    values: NDArray[Any]
    indices: tuple[IntArray, ...]
    shape: tuple[int, ...]

    def select_slices(self, axis: int, is_selected: NDArray[Any]) -> Self:
        """Return the sample with only the slices along `axis` for which `is_selected` is true."""
        indices = *self.indices[:axis], self.indices[axis][is_selected], *self.indices[axis + 1 :]
        return replace(self, values=self.values.compress(is_selected, axis), indices=indices)

    def drop_zero_slices(self) -> Self:
        """Return the sample without users that have no path, null subcarriers and dead antennas."""
        sample = self
        for axis in range(len(self.shape)):
            sample = sample.select_slices(axis, self.values.any(get_other_axes(self.values, axis)))
        return sample

    def split_axis(self, axis: int, sizes: tuple[int, ...]) -> Self:
        """Return the sample with the complete `axis` reshaped to `sizes`."""
        return type(self)(
            self.values.reshape(*self.values.shape[:axis], *sizes, *self.values.shape[axis + 1 :]),
            (*self.indices[:axis], *map(np.arange, sizes), *self.indices[axis + 1 :]),
            (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
        )

    def combine_parts(self, axis: int) -> Self:
        """Return the complex sample whose real and imaginary parts lie along `axis`."""
        real, imag = np.moveaxis(self.values, axis, 0)
        indices = self.indices[:axis] + self.indices[axis + 1 :]
        return type(self)(real + 1j * imag, indices, self.shape[:axis] + self.shape[axis + 1 :])


def get_other_axes(array: NDArray[Any], axis: int) -> tuple[int, ...]:
    """Return every axis of `array` except `axis`."""
    return tuple(other for other in range(array.ndim) if other != axis)


def sample_array(
    shape: tuple[int, ...],
    read: Reader,
    *,
    is_seekable: bool = True,
    whole_axes: Collection[int] = (),
    max_values: int = MAX_SAMPLE_VALUES,
) -> Sample:
    """Return a sample that is not zero, unless the whole array is.

    Long axes are sampled in several runs, because neighbouring users of a ray tracer are nearly equal.

    Args:
        shape: The shape of the array, without an empty axis.
        read: Returns the array at an index.
        is_seekable: False if a read costs time in proportion to its offset, as in a compressed stream.
            Then few rows are read, since each is decompressed whole.
        whole_axes: Axes that are not cropped.
        max_values: The size of the sample, unless `whole_axes` require more.
    """
    limits = shape
    if shape and not is_seekable and 0 not in whole_axes and max(shape[1:], default=0) <= MAX_ROWS:
        limits = min(max(_SCAN_VALUES // math.prod(shape[1:]), _MIN_CROP_SIZE), shape[0]), *shape[1:]
    sizes = _choose_crop_sizes(limits, whole_axes, max_values)
    best = Sample(np.zeros((1,) * len(shape)), (np.zeros(1, int),) * len(shape), shape)
    for attempt in range(_ATTEMPT_COUNT if is_seekable and sizes != shape else 1):
        runs = [
            _choose_runs(length, size, attempt / _ATTEMPT_COUNT, is_seekable and length > MAX_ANTENNAS)
            for length, size in zip(shape, sizes, strict=True)
        ]
        best = max(best, _read_runs(shape, read, runs), key=lambda sample: np.count_nonzero(sample.values))
        if 2 * np.count_nonzero(best.values) >= math.prod(sizes):
            break
    if best.values.any() or sizes == shape:
        return best
    origin = _find_first_nonzero(shape, read, int(np.argmax(np.divide(shape, sizes))))
    starts = np.minimum(origin, np.subtract(shape, sizes)).tolist()
    return _read_runs(shape, read, [[slice(at, at + size)] for at, size in zip(starts, sizes, strict=True)])


def _choose_crop_sizes(
    shape: tuple[int, ...], whole_axes: Collection[int], max_values: int
) -> tuple[int, ...]:
    """Crop long axes and the first axis before the others, as those are the likeliest to count reports."""
    sizes = np.array(shape)
    priorities = np.where(sizes > _SHORT_AXIS_SIZE, 4, 1) * np.where(np.arange(len(shape)), 1, 3)
    priorities[list(whole_axes)] = 0
    while math.prod(sizes.tolist()) > max_values:
        if not (costs := sizes * priorities * (sizes > _MIN_CROP_SIZE)).any():
            break
        sizes[costs.argmax()] = max(sizes[costs.argmax()] * 7 // 8, _MIN_CROP_SIZE)
    return tuple(sizes.tolist())


def _choose_runs(length: int, size: int, phase: float, is_split: bool) -> list[slice]:
    """Return evenly spaced runs of `size` indices in all, shifted by the fraction `phase` of their gaps."""
    count = _RUN_COUNT if is_split and size < length else 1
    stride, run_length = length // count, size // count
    first = int(phase * (stride - run_length))
    return [slice(first + run * stride, first + run * stride + run_length) for run in range(count)]


def _read_runs(shape: tuple[int, ...], read: Reader, runs: list[list[slice]]) -> Sample:
    blocks = np.empty([len(axis_runs) for axis_runs in runs], object)
    for position, index in zip(np.ndindex(blocks.shape), product(*runs), strict=True):
        blocks[position] = read(index)
    values = np.block(blocks.tolist())
    # Values that are not finite are refused later, with the number of their report.
    values = np.where(np.isfinite(values), values, 0).astype(np.result_type(values.dtype, np.float64))
    return Sample(values, tuple(np.r_[*axis_runs] for axis_runs in runs), shape)


def _find_first_nonzero(shape: tuple[int, ...], read: Reader, axis: int) -> list[int]:
    """Scan along `axis`, and return the index of the first value that is not zero, or else the origin."""
    index = [slice(0, length) for length in shape]
    step = max(_SCAN_VALUES * shape[axis] // math.prod(shape), 1)
    for start in range(0, shape[axis], step):
        index[axis] = slice(start, min(start + step, shape[axis]))
        if (values := read(tuple(index))).any():
            origin = [int(at) for at in np.unravel_index((values != 0).argmax(), values.shape)]
            origin[axis] += start
            return origin
    return [0] * len(shape)
