"""The bits that are sent error-free beside a report's symbols."""

from collections.abc import Sequence

import numpy as np

from csilink.codecs.semcsinet.alignment import get_path_index_limits
from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.cqi import get_cqi_field_widths
from csilink.csi.arrays import IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.csi.gain import GAIN_BITS
from csilink.csi.payload import BitPayload
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload


class SideInformationFormat:
    """Fields of fixed width: the gain, each path index, then the CQI's fields.

    Attributes:
        widths: Of each field, in bits.
        bit_count: Their sum.
    """

    def __init__(self, architecture: Architecture) -> None:
        self._path_limits = get_path_index_limits(architecture)
        path_widths = [(limit - 1).bit_length() for limit in self._path_limits]
        self.widths = GAIN_BITS, *path_widths, *get_cqi_field_widths(architecture)
        self.bit_count = sum(self.widths)

    def pack_fields(self, fields: Sequence[int]) -> BitPayload:
        """Return the side bits of one report."""
        return to_payload(join(*map(Bits, fields, self.widths, strict=True)))

    def unpack_fields(self, payload: BitPayload) -> list[int]:
        """Invert `pack_fields`, or raise `CorruptPayloadError`."""
        if payload.num_bits != self.bit_count:
            raise CorruptPayloadError(f"expected {self.bit_count} side bits, found {payload.num_bits}")
        reader = BitReader(from_payload(payload))
        fields = [reader.take(width).value for width in self.widths]
        for index, limit in zip(fields[1:], self._path_limits, strict=False):
            if index >= limit:
                raise CorruptPayloadError(f"a path index in the side bits must be below {limit}, got {index}")
        return fields

    def split_fields(self, fields: IntArray) -> list[IntArray]:
        """Split [report, field] into the gain codes [report, 1], the path indices and the CQI's fields."""
        return np.split(fields, [1, 1 + len(self._path_limits)], axis=1)
