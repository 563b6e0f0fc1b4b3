"""NumPy's .npy and .npz files."""

import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from csilink.csi.errors import InputError
from csilink.csi.structure.sampling import Index
from csilink.datasets.containers.variable import Contents, Variable, check_declared_size

_MAX_BLOCK_BYTES = 2**25
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and extra field after it.


@contextmanager
def open_numpy(path: Path) -> Iterator[Contents]:
    """Open a .npy or .npz file, whichever its contents show it to be."""
    with path.open("rb") as file, ExitStack() as stack:
        if file.read(2) != b"PK":
            variable = _open_array(lambda: stack.enter_context(path.open("rb")), path.stat().st_size, file, 0)
            yield Contents(path, ".npy", {"": variable})
            return
        archive = stack.enter_context(zipfile.ZipFile(path))
        variables = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                check_declared_size(member.file_size, path)
                open_stream = partial(lambda info: stack.enter_context(archive.open(info)), member)
                variable = _open_array(open_stream, member.file_size, file, _find_data_offset(file, member))
                variables[member.filename.removesuffix(".npy")] = variable
        yield Contents(path, ".npz", variables)


def _find_data_offset(file: IO[bytes], member: zipfile.ZipInfo) -> int | None:
    """Return the offset of a member's bytes in the archive, or None if they are compressed."""
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    file.seek(member.header_offset)
    lengths: tuple[int, ...] = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
    return file.tell() + sum(lengths)


def _open_array(
    open_stream: Callable[[], IO[bytes]], size: int, file: IO[bytes], offset: int | None
) -> Variable:
    """The stream holds a .npy array of `size` bytes, which also lie at `offset` in `file`."""
    npy, stream = np.lib.format, open_stream()
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        return Variable.from_error(
            "it holds pickled Python objects, which could run code; save a plain array"
        )
    if min(shape, default=0) < 0 or stream.tell() + math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"it is truncated: {size:,} bytes cannot hold {dtype.name} {list(shape)}")
    stored_shape = shape[::-1] if is_fortran_order else shape
    reader = _ArrayReader(open_stream, stream, file, offset, stored_shape or (1,), dtype)
    variable = Variable(stored_shape, dtype, reader.read_slices, is_seekable=offset is not None)
    return variable.reverse_axes() if is_fortran_order else variable


class _ArrayReader:
    """Reads consecutive rows from the stream, because an archive verifies its CRC only on such a pass."""

    def __init__(
        self,
        open_stream: Callable[[], IO[bytes]],
        stream: IO[bytes],
        file: IO[bytes],
        offset: int | None,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
    ) -> None:
        self._open_stream, self._stream, self._file, self._offset = open_stream, stream, file, offset
        self._shape, self._dtype = shape, dtype
        self._header_bytes, self._row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize

    def read_slices(self, index: Index) -> NDArray[Any]:
        rows, *inner = index or (slice(0, 1),)
        has_whole_rows = inner == [slice(0, size) for size in self._shape[1:]]
        is_next = rows.start == 0 or self._stream.tell() == self._header_bytes + rows.start * self._row_bytes
        if self._offset is not None and not (has_whole_rows and is_next):
            return self._read_mapped(self._offset + self._header_bytes, index)
        if has_whole_rows or (rows.stop - rows.start) * self._row_bytes <= _MAX_BLOCK_BYTES:
            return self._read_rows(rows.start, rows.stop)[:, *inner]
        return self._whole_array[index]  # Each slice along an inner axis would decompress everything again.

    @cached_property
    def _whole_array(self) -> NDArray[Any]:
        return self._read_rows(0, self._shape[0])

    def _read_rows(self, start: int, stop: int) -> NDArray[Any]:
        position = self._header_bytes + start * self._row_bytes
        if position < self._stream.tell():  # Seeking backwards would disable the CRC.
            self._stream.close()
            self._stream = self._open_stream()
            self._stream.read(self._header_bytes)
        self._stream.seek(position)
        data = self._stream.read((stop - start) * self._row_bytes)
        return np.frombuffer(data, self._dtype).reshape(stop - start, *self._shape[1:])

    def _read_mapped(self, offset: int, index: Index) -> NDArray[Any]:
        """Map the file in parts, because one map would keep every page that it has touched resident."""
        rows, values = index[0], np.empty([part.stop - part.start for part in index], self._dtype)
        step = max(_MAX_BLOCK_BYTES // self._row_bytes, 1)
        for start in range(rows.start, rows.stop, step):
            shape = min(step, rows.stop - start), *self._shape[1:]
            mapped = np.memmap(self._file, self._dtype, "r", offset + start * self._row_bytes, shape)
            values[start - rows.start :][:step] = mapped[:, *index[1:]]
        return values
