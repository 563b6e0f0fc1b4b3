"""An open file of CSI."""

import math
import re
from collections.abc import Iterator

import numpy as np

from csilink.csi.arrays import ComplexArray, Domain, validate_csi_batch
from csilink.csi.errors import InputError
from csilink.csi.structure.roles import get_default_roles
from csilink.datasets.containers.registry import translate_read_errors
from csilink.datasets.containers.variable import Contents
from csilink.datasets.layouts.axes import Axes, split_axes
from csilink.datasets.layouts.interpretation import ArrayInterpretation

__all__ = ["CsiSource"]

_CHUNK_VALUES = 2**19


class CsiSource:
    """The reports of a file, which are read on demand. `open_csi` creates one.

    Attributes:
        reports: The number of reports, including those that are all zero.
        shape: One report's ([rx or layer,] subcarrier, delay or subband, antenna, angle or port).
        domain: "frequency", "angle-delay" or "precoder".
        settings: The metadata that the file records or its axes imply, such as `layout` and `slots`.
        description: One line on how the file is read.
    """

    def __init__(
        self, contents: Contents, name: str, interpretation: ArrayInterpretation, domain: Domain | None
    ) -> None:
        self._path, self._zeroed_subcarriers = contents.path, list(interpretation.zeroed_subcarriers)
        self._axes = axes = Axes.parse_text(interpretation.axes, interpretation.variable)
        axes.check_limits()
        self.reports, self.shape = axes.report_count, axes.shape
        self.domain = _resolve_domain(interpretation.domain, axes, domain)
        self.settings = interpretation.settings | axes.settings
        self._chunk_size = max(_CHUNK_VALUES // math.prod(self.shape), 1)

        origin = contents.format + f" {name!r}" * bool(name)
        if (stored := contents.variables.get(name)) and stored.shape == axes.variable.shape:
            origin += f", {stored} as [{', '.join(split_axes(interpretation.axes))}]"
        transform = "transformed along the array" if ("delay" in axes) != ("angle" in axes) else ""
        names = get_default_roles(len(self.shape) + 1, self.domain)[1:]
        sizes = ", ".join(f"{size} {axis}" for size, axis in zip(self.shape, names, strict=True))
        result = f"{self.reports} report{'s' * (self.reports > 1)} [{sizes}], domain {self.domain}"
        self.description = "; ".join(filter(None, [origin, *interpretation.notes, transform, result]))

    def read(self, start: int, stop: int) -> ComplexArray:
        """Return the reports of the slice `start`:`stop`, as complex64 [report, *shape]."""
        indices = range(self.reports)[start:stop]
        with translate_read_errors(self._path):
            csi = np.empty((len(indices), *self.shape), np.complex64)
            for first in indices[:: self._chunk_size]:
                end = min(first + self._chunk_size, indices.stop)
                csi[first - indices.start : end - indices.start] = self._read_validated(first, end)
        csi[..., self._zeroed_subcarriers, :] = 0
        return csi

    def chunks(self, limit: int | None = None) -> Iterator[ComplexArray]:
        """Yield the first `limit` reports, or all, in arrays of a few megabytes."""
        indices = range(self.reports)[:limit]
        for first in indices[:: self._chunk_size]:
            yield self.read(first, min(first + self._chunk_size, indices.stop))

    def _read_validated(self, start: int, stop: int) -> ComplexArray:
        try:
            return validate_csi_batch(self._axes.read_reports(start, stop))
        except InputError as error:
            message = re.sub(r"(?<=^report )\d+", lambda match: str(start + int(match[0])), str(error))
            raise InputError(message) from None


def _resolve_domain(recorded: Domain | None, axes: Axes, requested: Domain | None) -> Domain:
    if recorded and requested and recorded != requested:
        raise InputError(f"it records the domain {recorded}, not {requested}; omit --domain")
    domain = recorded or requested or axes.domain or "frequency"
    if ("delay" in axes or "angle" in axes) and domain != axes.domain:
        raise InputError(f"its axes imply the domain {axes.domain}, not {domain}; check --domain and --axes")
    return domain
