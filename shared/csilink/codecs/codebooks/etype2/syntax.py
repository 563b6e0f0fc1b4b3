"""An enhanced Type II PMI as bits: the coefficient count from CSI Part 1, then Part 2 in its three groups.

The widths are those of TS 38.212 Tables 6.3.2.1.2-1A and -8, and the order that of Table 6.3.2.1.2-5A; over
several slots they are those of Tables 6.3.2.1.2-1C, -8B and -5F. Under `max_bits`, groups are omitted from
the end as in TS 38.214 §5.2.3. The count determines each group's size, so the BS derives the omission from
Part 1.
"""

from collections.abc import Iterator

import numpy as np

from csilink.codecs.codebooks.combining.tables import (
    ABSENT,
    AMPLITUDES,
    FULL_AMPLITUDE,
    FULL_REFERENCE,
    PHASES,
    REFERENCES,
)
from csilink.codecs.codebooks.etype2.codebook import Codebook, Pmi
from csilink.codecs.codebooks.fields import (
    count_field_bits,
    encode_combination,
    encode_field,
    read_combination,
    read_field,
)
from csilink.csi.arrays import BoolArray, IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import BitReader, Bits, join
from csilink.entropy.subsets import count_subset_bits

GROUP_COUNT = 3
_VALUE_COUNTS = len(AMPLITUDES), len(PHASES), 2  # Of an element of i24, of i25 and of the bitmap i17.


def compute_payload_sizes(codebook: Codebook, count: int) -> tuple[int, int, int]:
    """Return the bits of a report of `count` coefficients up to the end of Groups 0, 1 and 2."""
    panel, rank, window_size = codebook.panel, codebook.rank, codebook.windows.shape[1]
    group_0_end = count_field_bits(codebook.total_limit) + count_field_bits(len(panel.bases))
    group_0_end += count_subset_bits(panel.ports // 2, codebook.beam_count)
    group_0_end += rank * count_field_bits(_count_strongest_values(codebook, count))
    layer_bits = count_field_bits(len(REFERENCES)) + count_field_bits(len(codebook.doppler_bases))
    layer_bits += count_subset_bits(window_size - 1, codebook.tap_count - 1)
    fixed_bits = group_0_end + count_field_bits(len(codebook.windows)) + rank * layer_bits
    group_1_end, group_2_end = (
        fixed_bits
        + sum(end * count_field_bits(values) for end, values in zip(ends, _VALUE_COUNTS, strict=True))
        for ends in _compute_list_ends(codebook, count)
    )
    return group_0_end, group_1_end, group_2_end


def count_sent_groups(codebook: Codebook, count: int, max_bits: int | None) -> int:
    """Return how many groups of a report of `count` coefficients fit `max_bits`, from 0 to 3."""
    if max_bits is None:
        return GROUP_COUNT
    return sum(size <= max_bits for size in compute_payload_sizes(codebook, count))


def pack_pmi(codebook: Codebook, pmi: Pmi, max_bits: int | None = None) -> Bits:
    """Return Part 1 and the groups that fit `max_bits`, which must at least hold Group 0."""
    bitmap = pmi.amplitudes != ABSENT
    count, window = int(bitmap.sum()), codebook.windows[pmi.window]
    strongest = [bitmap[0, 0, : pmi.strongest[0]].sum()] if codebook.rank == 1 else list(pmi.strongest)
    fields = [
        encode_field(count - 1, codebook.total_limit),
        encode_field(pmi.rotation, len(codebook.panel.bases)),
        encode_combination(pmi.beams, codebook.panel.ports // 2),
        *(encode_field(index, _count_strongest_values(codebook, count)) for index in strongest),
    ]
    if (group_count := count_sent_groups(codebook, count, max_bits)) == 1:
        return join(*fields)
    order = sort_by_priority(codebook, pmi.taps)
    sent = _list_sent_indices(bitmap, pmi.strongest, order)
    lists = pmi.amplitudes.flat[sent].tolist(), pmi.phases.flat[sent].tolist(), bitmap.flat[order].tolist()
    return join(
        *fields,
        *(encode_field(reference, len(REFERENCES)) for reference in pmi.references),
        encode_field(pmi.window, len(codebook.windows)),
        *(encode_combination(np.searchsorted(window, taps[1:]) - 1, len(window) - 1) for taps in pmi.taps),
        *(encode_field(doppler, len(codebook.doppler_bases)) for doppler in pmi.dopplers),
        *(
            encode_field(lists[list_index][index], _VALUE_COUNTS[list_index])
            for list_index, index in _list_elements(codebook, count, group_count)
        ),
    )


def unpack_pmi(codebook: Codebook, reader: BitReader, max_bits: int | None = None) -> Pmi:
    """Invert `pack_pmi`, or raise `CorruptPayloadError`. Coefficients of omitted groups are `ABSENT`."""
    layers, shape = np.arange(codebook.rank), codebook.coefficient_shape
    count = read_field(reader, codebook.total_limit, "coefficient count") + 1
    group_count = count_sent_groups(codebook, count, max_bits)
    if count not in codebook.coefficient_counts or not group_count:
        raise CorruptPayloadError(f"the payload's coefficient count, {count}, is out of range")
    rotation = read_field(reader, len(codebook.panel.bases), "rotation")
    beams = read_combination(reader, codebook.panel.ports // 2, codebook.beam_count)
    indicators = [read_field(reader, _count_strongest_values(codebook, count), "i18") for _ in layers]
    if group_count == 1:
        references, window, dopplers = np.full(len(layers), FULL_REFERENCE), 0, [0] * len(layers)
        taps: IntArray = np.tile(np.arange(codebook.tap_count), (len(layers), 1))
    else:
        references, window, taps = _read_references_and_taps(codebook, reader)
        dopplers = [read_field(reader, len(codebook.doppler_bases), "Doppler index") for _ in layers]
    lists: list[list[int]] = [[], [], []]
    for list_index, _ in _list_elements(codebook, count, group_count):
        lists[list_index].append(read_field(reader, _VALUE_COUNTS[list_index], "coefficient"))

    # `possible` also marks the bitmap's omitted elements, any of which may be a one.
    order, bitmap, possible = sort_by_priority(codebook, taps), np.zeros(shape, bool), np.ones(shape, bool)
    received = order[: len(lists[2])]
    bitmap.flat[received] = possible.flat[received] = lists[2]
    if not bitmap.sum() <= count <= possible.sum() or bitmap.sum(axis=(1, 2)).max() > codebook.layer_limit:
        raise CorruptPayloadError(f"the payload's bitmap contradicts its coefficient count, {count}")
    strongest = _find_strongest_indices(possible, indicators)
    sent = _list_sent_indices(bitmap, strongest, order)[: len(lists[0])]
    amplitudes, phases = np.full(shape, ABSENT), np.zeros(shape, np.int64)
    amplitudes[layers, 0, strongest] = FULL_AMPLITUDE
    amplitudes.flat[sent], phases.flat[sent] = lists[:2]
    return Pmi(rotation, beams, window, taps, np.array(dopplers), strongest, references, amplitudes, phases)


def compute_tap_priorities(codebook: Codebook, taps: IntArray) -> IntArray:
    """Return the term of TS 38.214 §5.2.3 for ascending `taps` [..., f]: π(f), or f over several slots.

    The lowest value has the highest priority.
    """
    if codebook.slots > 1:
        return np.broadcast_to(np.arange(taps.shape[-1]), taps.shape)
    return np.asarray(np.minimum(2 * taps, 2 * (codebook.subbands - taps) - 1))


def sort_by_priority(codebook: Codebook, taps: IntArray) -> IntArray:
    """Return the flat indices of [layer, M, I] in the order of Pri(l, i, f, τ), given `taps` [layer, M]."""
    row_count, layers = 2 * codebook.beam_count, np.arange(codebook.rank)[:, None, None]
    dopplers, rows = np.divmod(np.arange(codebook.coefficient_shape[2]), row_count)
    atom_priorities = codebook.tap_count * dopplers + compute_tap_priorities(codebook, taps)[..., None]
    return np.argsort(codebook.rank * (row_count * atom_priorities + rows) + layers, axis=None)


def _read_references_and_taps(codebook: Codebook, reader: BitReader) -> tuple[IntArray, int, IntArray]:
    """Return i23 [layer], i15 and the taps [layer, M] that i16 selects."""
    layers = range(codebook.rank)
    references = np.array([read_field(reader, len(REFERENCES), "reference amplitude") for _ in layers])
    if not references.all():
        raise CorruptPayloadError("the payload has the reserved reference amplitude 0")
    window = read_field(reader, len(codebook.windows), "window")
    others = codebook.windows[window, 1:]
    taps = [[0, *others[read_combination(reader, len(others), codebook.tap_count - 1)]] for _ in layers]
    return references, window, np.array(taps)


def _count_strongest_values(codebook: Codebook, count: int) -> int:
    return count if codebook.rank == 1 else codebook.coefficient_shape[2]


def _find_strongest_indices(bitmap: BoolArray, indicators: list[int]) -> IntArray:
    """At rank 1, i18 counts only the values of I that the bitmap marks on the first tap."""
    marked = [np.flatnonzero(layer[0]).tolist() for layer in bitmap]
    indices = marked[0][indicators[0] :][:1] if len(bitmap) == 1 else indicators
    if not indices or any(index not in choices for index, choices in zip(indices, marked, strict=True)):
        raise CorruptPayloadError("the payload's strongest coefficient is not in its bitmap")
    return np.array(indices)


def _list_sent_indices(bitmap: BoolArray, strongest: IntArray, order: IntArray) -> IntArray:
    """Return those indices of `order` that have an amplitude and a phase in a complete payload."""
    sent = bitmap.copy()
    sent[np.arange(len(sent)), 0, strongest] = False
    return np.asarray(order[sent.flat[order]])


def _compute_list_ends(codebook: Codebook, count: int) -> tuple[list[int], list[int]]:
    """Return the number of elements of i24, i25 and i17 up to the end of Group 1, and of Group 2."""
    sizes = [count - codebook.rank, count - codebook.rank, codebook.bitmap_size]
    return [max(0, size - count // 2) for size in sizes], sizes


def _list_elements(codebook: Codebook, count: int, group_count: int) -> Iterator[tuple[int, int]]:
    """Yield each sent element of i24, i25 and i17: which of the three lists, and its index by priority."""
    starts = [0, 0, 0]
    for ends in _compute_list_ends(codebook, count)[: group_count - 1]:
        for list_index, indices in enumerate(map(range, starts, ends, strict=True)):
            yield from ((list_index, index) for index in indices)
        starts = ends
