"""Enumerative coding of a subset of known size: its rank in the combinatorial number system."""

from collections.abc import Iterable
from math import comb

from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import BitReader, Bits


def count_subset_bits(universe: int, size: int) -> int:
    """Return the bits of a subset of `size` members of range(`universe`)."""
    return (comb(universe, size) - 1).bit_length()


def encode_subset(members: Iterable[int], universe: int) -> Bits:
    """Return the rank of `members`, a subset of range(`universe`)."""
    ordered = sorted(members)
    rank = sum(comb(member, position) for position, member in enumerate(ordered, 1))
    return Bits(rank, count_subset_bits(universe, len(ordered)))


def decode_subset(reader: BitReader, universe: int, size: int) -> list[int]:
    """Read a subset of `size` members of range(`universe`), in ascending order."""
    rank = reader.take(count_subset_bits(universe, size)).value
    if rank >= comb(universe, size):
        raise CorruptPayloadError("the payload's selection mask is out of range")
    members: list[int] = []
    for candidate in reversed(range(universe)):
        if len(members) < size and (below := comb(candidate, size - len(members))) <= rank:
            members.append(candidate)
            rank -= below
    return members[::-1]
