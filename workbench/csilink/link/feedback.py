"""What the BS holds for each UE after one slot of a session."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csilink.csi.arrays import ComplexArray
from csilink.csi.outcomes import Outcome
from csilink.link.result import OUTCOME_DTYPE
from csilink.link.tensors import convert_like


class DecodedReport(NamedTuple):
    """One UE's report at the BS.

    Attributes:
        csi: complex64 [slot of the horizon, ...]: the channel, or precoders without padding.
        rank: The number of layers; in channel feedback, the smaller number of antennas.
        cqi: No index, one, or one for each subband.
    """

    csi: ComplexArray
    rank: int
    cqi: tuple[int, ...]


class Transmission(NamedTuple):
    """One UE's report in one slot. The defaults are those of a UE that sends nothing."""

    outcome: Outcome = Outcome.SKIPPED
    reason: str = ""
    payload_bits: int = 0
    side_bits: int = 0
    overhead_bits: int = 0
    channel_uses: int = 0


@dataclass(frozen=True)
class SlotFeedback:
    """Each array has one entry for each UE of the call, in its order.

    The numeric arrays are torch tensors on the input's device if the input was one, and otherwise NumPy.
    `csi`, `rank`, `cqi` and `age_slots` describe the report that the BS holds; the rest, this slot's report.

    Attributes:
        slot: The number of earlier calls of `Session.report`.
        csi: complex64. Channels have the input's shape and scale. Precoders are [ue, layer, subband, port] at
            unit norm, zero-padded to the highest allowed rank. It is zero if the BS has nothing.
        rank: The number of layers, or 0 if the BS has nothing. In channel feedback, min(rx, antennas).
        cqi: From 0 to 15: [ue] if wideband, [ue, subband] if any UE reports subbands, or None without CQI.
            It is 0 where the BS has none.
        age_slots: The slots since the UE measured the report, or -1 if the BS has nothing.
        outcomes: Values of `csi.outcomes.Outcome`, as a NumPy array of strings.
        reasons: Why a report was corrupt, or the smallest sufficient grant. Otherwise empty.
        payload_bits: All that the UE sent as bits.
        side_bits: What SemCSINet sent error-free beside its symbols.
        overhead_bits: CRCs, size header and padding.
        channel_uses: Uplink symbols; 0 for bits on a perfect uplink.
    """

    slot: int
    csi: Any = field(repr=False)
    rank: Any
    cqi: Any
    age_slots: Any
    outcomes: NDArray[np.str_]
    reasons: list[str]
    payload_bits: Any
    side_bits: Any
    overhead_bits: Any
    channel_uses: Any

    @classmethod
    def assemble_slot(
        cls,
        slot: int,
        transmissions: Sequence[Transmission],
        held: Sequence[tuple[DecodedReport, int, int] | None],
        shape: tuple[int, ...],
        cqi_shape: tuple[int, ...] | None,
        template: object,
    ) -> Self:
        """Stack the UEs' values.

        Args:
            slot: The slot's number.
            transmissions: One for each UE.
            held: For each UE, the result of `HoldLastReport.select_report`.
            shape: Of one UE's entry of `csi` under this slot's parameters. A held report can enlarge it.
            cqi_shape: Likewise of `cqi`, or None.
            template: The caller's CSI, which determines the array type.
        """
        entries = {row: entry for row, entry in enumerate(held) if entry}
        shape = max([shape, *(report.csi.shape[1:] for report, *_ in entries.values())])
        if band_count := max((len(report.cqi) for report, *_ in entries.values()), default=0):
            cqi_shape = (band_count,) if band_count > 1 else cqi_shape or ()
        csi = np.zeros((len(held), *shape), np.complex64)
        cqi = None if cqi_shape is None else np.zeros((len(held), *cqi_shape), np.int64)
        rank, age_slots = np.zeros(len(held), np.int64), np.full(len(held), -1)
        for row, (report, age, offset) in entries.items():
            current = report.csi[min(offset, len(report.csi) - 1)]  # Past the horizon, its last slot is held.
            csi[row, : len(current)], rank[row], age_slots[row] = current, report.rank, age
            if cqi is not None and report.cqi:
                cqi[row : row + 1] = report.cqi
        arrays: dict[str, Any] = {"csi": csi, "rank": rank, "cqi": cqi, "age_slots": age_slots}
        for name in "payload_bits", "side_bits", "overhead_bits", "channel_uses":
            arrays[name] = np.array([getattr(each, name) for each in transmissions], np.int64)
        return cls(
            slot=slot,
            outcomes=np.array([each.outcome for each in transmissions], OUTCOME_DTYPE),
            reasons=[each.reason for each in transmissions],
            **{name: convert_like(array, template) for name, array in arrays.items()},
        )
