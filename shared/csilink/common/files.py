"""Atomic file writes: an error or a kill never leaves a partial file at the destination."""

import fcntl
import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from csilink.csi.arrays import ComplexArray

_TEMPORARY_NAME = re.compile(r"\.(?P<destination>.+)\.\d+\.part", re.DOTALL)
_open_temporary_paths: set[Path] = set()


@contextmanager
def write_atomically(path: Path, *, remove_stale: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block ends without an error.

    Args:
        path: The destination.
        remove_stale: First delete the temporary files that killed writers of `path` left. This lists the
            directory, so a caller that writes many files uses `remove_stale_files` once instead.
    """
    if remove_stale:
        remove_stale_files(path.parent, lambda name: name == path.name)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    _open_temporary_paths.add(temporary_path)
    try:
        with temporary_path.open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The kernel releases it on a kill, which marks the file stale.
            yield temporary_path
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
        _open_temporary_paths.discard(temporary_path)


def remove_stale_files(directory: Path, is_destination: Callable[[str], bool]) -> None:
    """Delete the temporary files in `directory` whose writer has died.

    Args:
        directory: It need not exist.
        is_destination: Selects temporary files by the name of the file that they were to replace.
    """
    for path in directory.glob(".*.part"):
        if (match := _TEMPORARY_NAME.fullmatch(path.name)) and is_destination(match["destination"]):
            with suppress(BlockingIOError, FileNotFoundError, PermissionError), path.open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


def install_termination_handler() -> None:
    """Make SIGTERM and SIGHUP delete this process's temporary files before they terminate it."""

    def handle_signal(number: int, _: object) -> None:
        for path in list(_open_temporary_paths):
            path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, handle_signal)


@contextmanager
def open_npy_writer(path: Path, report_count: int) -> Iterator[Callable[[ComplexArray], None]]:
    """Yield a function that appends complex64 [report, ...] to a .npy file of `report_count` reports."""
    from numpy.lib import format as npy_format  # Every command imports this module, even for --help.

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:

        def append_reports(csi: ComplexArray) -> None:
            if not stream.tell():
                shape = report_count, *csi.shape[1:]
                header = npy_format.header_data_from_array_1_0(csi) | {"shape": shape}
                npy_format.write_array_header_1_0(stream, header)
            stream.write(csi.tobytes())

        yield append_reports
