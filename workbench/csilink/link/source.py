"""The input of a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from csilink.csi.arrays import ComplexArray, Domain


class Source(Protocol):
    """Reports that need not fit in memory, as `csilink.datasets.files.open_csi` returns them."""

    @property
    def reports(self) -> int:
        """The number of reports."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one report."""

    @property
    def domain(self) -> Domain:
        """What the last two axes of `shape` are."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """What the file records, such as `slots`, `layout` and `subbands`."""

    def read(self, start: int, stop: int) -> ComplexArray:
        """Return the reports from `start` up to `stop`, as complex64 [report, *shape]."""


@dataclass(frozen=True)
class ArraySource:
    """A `Source` of validated complex64 `csi` [report, ...] in memory."""

    csi: ComplexArray
    settings: Mapping[str, Any]
    domain: Domain = "frequency"

    @property
    def reports(self) -> int:
        return len(self.csi)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.csi.shape[1:]

    def read(self, start: int, stop: int) -> ComplexArray:
        return self.csi[start:stop]
