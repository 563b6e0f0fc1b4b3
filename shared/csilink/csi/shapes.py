"""The named axes of a report, and the limits on their sizes."""

from math import prod
from typing import NamedTuple, Self

MAX_RX_ANTENNAS = 32
MAX_ROWS = 4096
MAX_ANTENNAS = 256
MAX_REPORT_ENTRIES = 4 << 20
MAX_RANK = 4
MAX_HORIZON = 16


class ReportShape(NamedTuple):
    """The sizes of one report's axes. An axis that the array lacks has size 1.

    Attributes:
        slots: Time slots that the report describes.
        rx: Receive antennas or, for precoders, layers.
        rows: Subcarriers, delay taps or subbands.
        ports: BS antennas, angles or ports.
    """

    slots: int
    rx: int
    rows: int
    ports: int

    @classmethod
    def from_array_shape(cls, shape: tuple[int, ...]) -> Self:
        """Name the axes of an array [..., rows, ports], whose leading axes are optional."""
        return cls(*(1,) * (len(cls._fields) - len(shape)), *shape)

    @property
    def entry_count(self) -> int:
        """The number of complex values."""
        return prod(self)
