"""Reading and writing files of CSI."""

import json
import math
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from csilink.common.files import write_atomically
from csilink.csi.arrays import ComplexArray, Domain
from csilink.csi.errors import InputError
from csilink.csi.structure.roles import get_default_roles
from csilink.datasets.containers.registry import open_contents, translate_read_errors
from csilink.datasets.layouts.labelled import FORMAT_VERSION
from csilink.datasets.layouts.registry import interpret_contents
from csilink.datasets.source import CsiSource

__all__ = ["CsiFile", "open_csi", "read_csi", "write_csi"]


@dataclass(frozen=True)
class CsiFile:
    """Reports in memory.

    Attributes:
        csi: complex64 [report, (rx or layer,) subcarrier or delay, antenna or angle].
        domain: "frequency", "angle-delay" or "precoder".
        settings: The metadata that the file records or its axes imply, such as `layout` and `slots`.
        description: One line on how the file was read.
    """

    csi: ComplexArray
    domain: Domain
    settings: dict[str, Any]
    description: str


@contextmanager
def open_csi(
    path: Path | str, domain: Domain | None = None, *, key: str | None = None, axes: str | None = None
) -> Iterator[CsiSource]:
    """Open a file of CSI, to read its reports on demand.

    Whatever neither the arguments nor the file's labels determine is inferred from a sample of the values.

    Args:
        path: A .npy, .npz, .mat, HDF5, .pt or .safetensors file, or a DeepMIMO v4 scenario directory.
        domain: The domain of the values.
        key: The name of the array, in a file that holds several.
        axes: The array's axes, such as "report,antenna,subcarrier".

    Raises:
        InputError: The file cannot be read, or can be read in more than one way.
    """
    with open_contents(Path(path)) as contents:
        with translate_read_errors(contents.path):
            source = CsiSource(contents, *interpret_contents(contents, domain, key, axes), domain)
        yield source


def read_csi(
    path: Path | str,
    domain: Domain | None = None,
    limit: int | None = None,
    *,
    key: str | None = None,
    axes: str | None = None,
) -> CsiFile:
    """Read the first `limit` reports of a file, or all. The other arguments are those of `open_csi`."""
    with open_csi(path, domain, key=key, axes=axes) as source:
        csi = source.read(0, source.reports if limit is None else limit)
        return CsiFile(csi, source.domain, source.settings, source.description)


def write_csi(path: Path, csi: ComplexArray, domain: Domain, settings: dict[str, Any], **extra: Any) -> None:
    """Write a .npz file that records its axes, domain and settings.

    Args:
        path: The destination, which is replaced atomically.
        csi: Complex [report, (rx or layer,) subcarrier or delay, antenna or angle].
        domain: The domain of `csi`.
        settings: JSON-serialisable metadata, such as `layout`, `subbands` and `slots`.
        extra: Further arrays to store, by name.
    """
    with open_csi_writer(path, csi.shape, domain, settings) as writer:
        writer.append_reports(csi)
        writer.arrays.update(extra)


@dataclass(frozen=True)
class CsiWriter:
    """An open .npz file. `settings` and `arrays` may be modified until it closes."""

    _member: IO[bytes]
    settings: dict[str, Any]
    arrays: dict[str, Any]

    def append_reports(self, csi: ComplexArray) -> None:
        """Append complex `csi` [report, ...]."""
        self._member.write(np.ascontiguousarray(csi, "<c8").data)


@contextmanager
def open_csi_writer(
    path: Path, shape: tuple[int, ...], domain: Domain, settings: dict[str, Any]
) -> Iterator[CsiWriter]:
    """Write the file of `write_csi` incrementally. `shape` is that of all reports together."""
    if (size := 8 * math.prod(shape)) > (free := shutil.disk_usage(path.parent).free):
        raise InputError(
            f"{path} would take {size / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} GB free"
        )
    axes = ",".join(get_default_roles(len(shape), domain))
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        with archive.open("csi.npy", "w", force_zip64=True) as member:
            header = {"descr": "<c8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            yield (writer := CsiWriter(member, dict(settings), {}))
        labels = {"format_version": FORMAT_VERSION, "domain": domain, "axes": axes}
        for name, value in (labels | {"settings": json.dumps(writer.settings)} | writer.arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)


def check_output_path(path: Path, suffix: str) -> None:
    """Raise `InputError` unless `path` can be a new file with `suffix`, before any work is spent on it."""
    if path.suffix != suffix or path.is_dir():
        raise InputError(f"the output must be a file whose name ends in {suffix}, not {path}")
    if not path.parent.is_dir():
        raise InputError(f"the directory {path.parent} does not exist; create it first")
