"""The parameter combination that a gNB would configure. Both ends derive it from the config."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from csilink.codecs.codebooks.etype2.codebook import Codebook
from csilink.codecs.codebooks.etype2.omission import compute_payload_bit_range, count_deliverable
from csilink.codecs.codebooks.panel import Panel
from csilink.csi.errors import InputError

# Twice the bitmap gives about the SGCS of 2^exponent times the coefficients. Fitted on `uma-3gpp`.
_BITMAP_EXPONENT = 0.4


@dataclass(frozen=True)
class Dimensions:
    """All that determines a codebook apart from its combination."""

    codebook_type: type[Codebook]
    panel: Panel
    rank: int
    subbands: int
    slots: int


@lru_cache(maxsize=1024)
def select_codebook(dimensions: Dimensions, combination: int | None, max_bits: int | None) -> Codebook:
    """Return the codebook of `combination`, or raise `InputError` if the standard does not allow it.

    The default is 3, or 2 with 4 ports. If that one's reports can exceed `max_bits`, lower combinations
    compete with it: by estimated SGCS within `max_bits` or, if none fits, by their smallest report.
    """
    default = _get_codebook(dimensions, combination or (3 if dimensions.panel.ports > 4 else 2))
    if combination or max_bits is None or max_bits >= compute_payload_bit_range(default)[1]:
        return default
    codebooks = []
    for other in range(1, default.combination + 1):
        with suppress(InputError):
            codebooks.append(_get_codebook(dimensions, other))
    return max(codebooks, key=lambda codebook: _estimate_merit(codebook, max_bits))


@lru_cache(maxsize=64)
def _get_codebook(dimensions: Dimensions, combination: int) -> Codebook:
    return dimensions.codebook_type(
        dimensions.panel, dimensions.rank, dimensions.subbands, combination, dimensions.slots
    )


def _estimate_merit(codebook: Codebook, max_bits: int) -> tuple[float, int]:
    """Return a key that orders codebooks by their SGCS within `max_bits`; negative if no report fits."""
    if (margin := max_bits - compute_payload_bit_range(codebook)[0]) < 0:
        return margin, 0
    # Each layer's strongest coefficient only selects a beam, which every combination can do.
    count = count_deliverable(codebook, max_bits) - codebook.rank
    return count * codebook.bitmap_size**_BITMAP_EXPONENT, codebook.beam_count
