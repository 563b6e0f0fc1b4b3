"""The container formats by file suffix, and the translation of their errors into one line."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from csilink.csi.errors import InputError
from csilink.datasets.containers.hdf5 import open_hdf5
from csilink.datasets.containers.matlab import open_matlab
from csilink.datasets.containers.npy import open_numpy
from csilink.datasets.containers.parts import join_parts
from csilink.datasets.containers.tensors import open_safetensors, open_torch
from csilink.datasets.containers.variable import Contents


class Container(NamedTuple):
    """A file format: the suffixes that select it, its name in error messages, and the function to open it."""

    suffixes: tuple[str, ...]
    description: str
    open_path: Callable[[Path], AbstractContextManager[Contents]]


CONTAINERS = (
    Container((".npy", ".npz"), "a NumPy array of numbers", open_numpy),
    Container((".mat",), "a MATLAB file", open_matlab),
    Container((".h5", ".hdf5", ".hdf", ".he5"), "an HDF5 file", open_hdf5),
    Container((".pt", ".pth"), "a PyTorch file", open_torch),
    Container((".safetensors",), "a safetensors file", open_safetensors),
)
# A directory has no arrays of its own: a layout that recognises it opens its files.
_DIRECTORY = Container((), "a data set", lambda path: nullcontext(Contents(path, "directory", {})))


@contextmanager
def open_contents(path: Path) -> Iterator[Contents]:
    """Open a file or a directory. Real and imaginary parts that are stored separately are joined."""
    container = _find_container(path)
    with ExitStack() as stack:
        with translate_read_errors(path):
            contents = stack.enter_context(container.open_path(path))
            contents = replace(contents, variables=join_parts(contents.variables))
        yield contents


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise any exception in the block as an `InputError` that names `path`."""
    try:
        yield
    except InputError as error:
        if str(error).startswith("cannot read "):
            raise
        raise InputError(f"cannot read {path}: {error}") from None
    except MemoryError:
        raise InputError(f"cannot read {path}: it does not fit in memory; take fewer reports") from None
    except Exception as error:  # The parsers of these formats raise almost any type for a damaged file.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno)}") from error
        expected = _find_container(path).description
        raise InputError(f"cannot read {path}: it is truncated or damaged, or is not {expected}") from error


def _find_container(path: Path) -> Container:
    if path.is_dir():
        return _DIRECTORY
    for container in CONTAINERS:
        if path.suffix.lower() in container.suffixes:
            return container
    if not path.exists():
        raise InputError(f"cannot read {path}: {os.strerror(errno.ENOENT)}")
    suffixes = ", ".join(suffix for container in CONTAINERS for suffix in container.suffixes)
    raise InputError(f"cannot read {path}: its suffix must be one of {suffixes}")
