"""The BS's policy between reports: it holds each UE's last received one."""

from dataclasses import dataclass, field

import numpy as np

from csilink.csi.arrays import BoolArray, IntArray


@dataclass(slots=True)
class HoldLastReport[R]:
    """One UE's reports at the BS: the one in use, and those whose delay has not elapsed."""

    _entries: list[tuple[int, int, R]] = field(default_factory=list)

    def add_report(self, report: R, slot: int, delay_slots: int) -> None:
        """Store a `report` that was measured in `slot`, for use from `delay_slots` later."""
        self._entries.append((slot, slot + delay_slots, report))

    def select_report(self, slot: int) -> tuple[R, int, int] | None:
        """Return the newest usable report, its age and the slots since it became usable, or None.

        Older reports are discarded, so `slot` must not decrease from call to call.
        """
        for position in reversed(range(len(self._entries))):
            measured_slot, usable_slot, report = self._entries[position]
            if usable_slot <= slot:
                del self._entries[:position]
                return report, slot - measured_slot, slot - usable_slot
        return None


def select_held_rows(is_received: BoolArray, slots: int, delay_slots: int) -> IntArray:
    """Return for each row of a run the row of the report that the BS uses, or -1 if it has none.

    Args:
        is_received: [report], with each user's `slots` reports in consecutive rows.
        slots: Reports per user.
        delay_slots: From a report's slot until the BS can use it.
    """
    held_rows = np.full(len(is_received), -1)
    for first_row in range(0, len(is_received), slots):
        holder: HoldLastReport[int] = HoldLastReport()
        for row, received in enumerate(is_received[first_row : first_row + slots].tolist(), first_row):
            if received:
                holder.add_report(row, row, delay_slots)
            if selected := holder.select_report(row):
                held_rows[row] = selected[0]
    return held_rows
