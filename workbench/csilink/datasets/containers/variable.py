"""An array in a file, which is read in slices."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from csilink.csi.errors import InputError
from csilink.csi.structure.sampling import MAX_SAMPLE_VALUES, Index, Reader, Sample, sample_array

_MAX_COMPRESSION_RATIO = 2000  # Deflate reaches 1032.
_UNCHECKED_BYTES = 2**26


@dataclass(frozen=True)
class Variable:
    """A lazily read array.

    Attributes:
        shape: As the program that saved it shows it.
        dtype: The type of its values.
        read: Returns the values at one slice for each axis.
        attributes: HDF5 attributes of the dataset and of its file.
        error: Why it cannot be read. This is raised only if the variable is selected.
        is_seekable: False if a read costs time in proportion to its offset.
        cells: For a cell array or a list, the arrays that are stacked along its leading axes.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Reader
    attributes: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    is_seekable: bool = True
    cells: tuple[Variable, ...] = ()

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Self:
        """Wrap an array in memory."""
        return cls(array.shape, array.dtype, lambda index: np.asarray(array[index]))

    @classmethod
    def from_error(cls, error: str) -> Self:
        """Return a placeholder for an array that cannot be read."""
        return cls((0,), np.dtype(np.complex64), lambda index: np.empty(0), error=error)

    @property
    def full_index(self) -> Index:
        """The index of the whole array."""
        return tuple(slice(0, size) for size in self.shape)

    def reverse_axes(self) -> Self:
        """Return the transpose."""
        return replace(self, shape=self.shape[::-1], read=lambda index: self.read(index[::-1]).T)

    def read_all(self) -> NDArray[Any]:
        """Return the whole array."""
        if self.error:
            raise InputError(self.error)
        return self.read(self.full_index)

    def read_scalar(self) -> Any:
        """Return the value of an array of size 1."""
        if not self.error and math.prod(self.shape) != 1:
            raise InputError(f"expected a scalar, found {self}")
        return self.read_all().item()

    def read_sample(self, whole_axes: Collection[int] = (), max_values: int = MAX_SAMPLE_VALUES) -> Sample:
        """Return a sample of about `max_values` values, in which `whole_axes` are complete."""
        return sample_array(
            self.shape, self.read, is_seekable=self.is_seekable, whole_axes=whole_axes, max_values=max_values
        )

    def __str__(self) -> str:
        return f"{self.dtype.name} {list(self.shape)}"


@dataclass(frozen=True)
class Contents:
    """An open file or directory: its path, the name of its format, and its arrays by name."""

    path: Path
    format: str
    variables: dict[str, Variable]


def combine_parts(real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
    """Return `real` + j·`imag`."""
    with np.errstate(invalid="ignore"):  # An infinite part is refused later, with the number of its report.
        return np.asarray(real + 1j * imag)


def check_declared_size(declared_bytes: int, path: Path) -> None:
    """Refuse a size that the file cannot hold, before memory or time is spent on it."""
    if declared_bytes > _MAX_COMPRESSION_RATIO * (size := path.stat().st_size) + _UNCHECKED_BYTES:
        raise InputError(
            f"it declares {declared_bytes:,} bytes of data, which its {size:,} bytes cannot hold"
        )
