"""A command's output directory: locked against a second run, with a manifest of the files that it owns."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from csilink.common.files import remove_stale_files, write_atomically
from csilink.csi.errors import InputError

MANIFEST_FILENAME = ".csilink-files"
"""One JSON string per line: the relative path of a file that csilink owns or, after "-", no longer owns."""


class OutputDirectory:
    """Replaces and deletes only the files in its manifest. Get one from `open_output_directory`.

    Attributes:
        path: The directory.
        owned_names: The paths in the manifest, relative to `path`, such as "plots/nmse.png".
    """

    def __init__(self, path: Path, manifest: TextIO) -> None:
        self.path, self._manifest = path, manifest
        self.owned_names: set[str] = set()
        for line in manifest:
            with suppress(ValueError):  # A kill can truncate a line.
                update = self.owned_names.discard if line.startswith("-") else self.owned_names.add
                update(json.loads(line.removeprefix("-")))

    def check_available(self, *names: str) -> None:
        """Raise `InputError` if any of `names` exists and is not in the manifest."""
        for name in names:
            if name not in self.owned_names and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} exists and was not written by csilink; "
                    "move it, or choose another --out"
                )

    def adopt_files(self, *names: str) -> None:
        """Add `names` to the manifest. The caller must have verified that csilink wrote those that exist."""
        self._append_lines("", [name for name in names if name not in self.owned_names])
        self.owned_names.update(names)

    @contextmanager
    def write_file(self, name: str) -> Iterator[Path]:
        """`write_atomically` for a new or owned file. Its parent directories are created."""
        self.check_available(name)
        self.adopt_files(name)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.path / name, remove_stale=False) as temporary_path:
            yield temporary_path

    def remove_files(self, *names: str) -> None:
        """Delete those of `names` that are in the manifest, and the subdirectories that this leaves empty."""
        for name in self.owned_names.intersection(names):
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.path / parent).rmdir()
        self.release_files(*names)

    def release_files(self, *names: str) -> None:
        """Remove `names` from the manifest and keep the files, so that no later run replaces them."""
        self._append_lines("-", [name for name in names if name in self.owned_names])
        self.owned_names.difference_update(names)

    def _append_lines(self, prefix: str, names: list[str]) -> None:
        self._manifest.writelines(f"\n{prefix}{json.dumps(name)}" for name in names)
        self._manifest.flush()


@contextmanager
def open_output_directory(path: Path) -> Iterator[OutputDirectory]:
    """Create and lock the directory `path`, and delete the temporary files of a killed run.

    A manifest that is empty at the end is deleted.

    Raises:
        InputError: Another run holds the lock.
    """
    path.mkdir(parents=True, exist_ok=True)
    manifest_path = path / MANIFEST_FILENAME
    with manifest_path.open("a+", encoding="utf-8") as manifest:
        try:
            fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{path} is locked by another run; wait for it, or choose another --out"
            ) from None
        manifest.seek(0)
        directory = OutputDirectory(path, manifest)
        owned_paths = {path / name for name in directory.owned_names}
        for parent in {owned_path.parent for owned_path in owned_paths}:
            remove_stale_files(
                parent, {each.name for each in owned_paths if each.parent == parent}.__contains__
            )
        try:
            yield directory
        finally:
            if not directory.owned_names:
                manifest_path.unlink(missing_ok=True)
