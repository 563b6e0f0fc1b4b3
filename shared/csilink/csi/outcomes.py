"""The outcome of a report. A lost report is a result, not an error."""

from enum import StrEnum

__all__ = ["CORRECT", "CRC_MISSED", "LOST", "RECEIVED", "UPLINK_LOSSES", "Outcome"]


class Outcome(StrEnum):
    """The values are those of results, logs and metric labels. The protocol has those of sent reports."""

    DELIVERED = "delivered"
    """Decoded from exactly the bits that were sent."""
    UNCHECKED = "unchecked"
    """Decoded, with no digest to verify it by."""
    MISSED_ERROR = "missed-error"
    """Decoded from other bits than were sent: neither the CRC nor the decoder detected the error."""
    CORRUPT = "corrupt"
    """Lost: the CRC passed, but the decoder rejected the payload."""
    CRC_FAILED = "crc-failed"
    """Lost: the uplink's CRC failed."""
    DOES_NOT_FIT = "does-not-fit"
    """Lost: the payload exceeds the capacity of its grant."""
    ERASED = "erased"
    """Lost: dropped at random, with probability `loss_rate`."""
    SKIPPED = "skipped"
    """Not sent, because the CSI is all zero."""
    IDLE = "idle"
    """Not sent, because no report is due in this slot."""

    def __repr__(self) -> str:
        return repr(self.value)


UPLINK_LOSSES = Outcome.CRC_FAILED, Outcome.DOES_NOT_FIT, Outcome.ERASED
"""No payload reaches the decoder."""
LOST = *UPLINK_LOSSES, Outcome.CORRUPT
"""The BS knows that it has no report."""
CORRECT = Outcome.DELIVERED, Outcome.UNCHECKED
"""The BS uses the report, and no bit error is known."""
RECEIVED = *CORRECT, Outcome.MISSED_ERROR
"""The BS uses the report."""
CRC_MISSED = Outcome.MISSED_ERROR, Outcome.CORRUPT
"""The payload passed the CRC with wrong bits."""
