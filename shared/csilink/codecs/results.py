"""What a codec returns for a batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.csi.payload import BitPayload, SymbolPayload

type CodecState = bytes
"""What one end keeps about one UE between reports. It is opaque to all but the scheme, and starts empty."""


@dataclass(frozen=True)
class Encoded[P: (BitPayload, SymbolPayload)]:
    """The UE's result for a batch.

    Attributes:
        payloads: One for each report.
        truncated: The fraction of each report's energy in dropped delay taps; NaN if the scheme drops none.
        states: The UE's next state for each report; empty for a stateless scheme.
    """

    payloads: Sequence[P]
    truncated: FloatArray
    states: Sequence[CodecState] = ()


@dataclass(frozen=True)
class Decoded:
    """The BS's result for a batch.

    Attributes:
        csi: complex64 [report, *reconstructed_shape]; zeros where the payload was corrupt.
        corrupt: The reason for each corrupt payload, by its index in the batch.
        states: The BS's next state for each report; empty for a stateless scheme.
        ranks: [report], the layers of each precoder, 0 for a corrupt payload; None in channel feedback.
        cqi: [report, band], with one band or one per subband; None without `report_cqi`.
    """

    csi: ComplexArray
    corrupt: dict[int, str]
    states: Sequence[CodecState] = ()
    ranks: IntArray | None = None
    cqi: IntArray | None = None


@contextmanager
def noting_corruption(corrupt: dict[int, str], report: int) -> Iterator[None]:
    """Store the message of a `CorruptPayloadError` as `corrupt[report]`, so that the batch continues."""
    try:
        yield
    except CorruptPayloadError as error:
        corrupt.setdefault(report, str(error))
