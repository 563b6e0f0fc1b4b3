"""The indices that key each report's noise, and the UE's estimation noise."""

from hashlib import blake2b
from threading import Lock

from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.csi.gain import normalise_reports, rescale_reports
from csilink.phy.awgn import add_awgn, create_report_rng

type UeId = int | str

_SLOT_BITS = 32


class NoiseAllocator:
    """Gives each unseeded call on one link its own noise. A new link repeats the sequence. Thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._next_index = self._next_seed = 0

    def allocate_indices(self, report_count: int, first_index: int | None, *, has_seed: bool) -> int:
        """Return the index of a call's first report: the caller's, 0 with a seed, or else an unused one."""
        if first_index is not None and not 0 <= first_index < 2**63:
            raise InputError(f"first_index must be from 0 to 2**63 - 1, not {first_index}")
        if first_index is not None or has_seed:
            return first_index or 0
        with self._lock:
            self._next_index += report_count
            return self._next_index - report_count

    def allocate_seed(self) -> int:
        """Return a seed for a session that has none: 0, 1, 2 and so on."""
        with self._lock:
            self._next_seed += 1
            return self._next_seed - 1


def compute_report_index(ue_id: UeId, slot: int) -> int:
    """Return the index of a UE's report in a slot. It does not depend on the other UEs.

    It is `ue_id` · 2³² + `slot` for an id from 0 to 2³² − 1. Any other id is hashed.
    """
    if isinstance(ue_id, int) and 0 <= ue_id < 2 ** (64 - _SLOT_BITS):
        offset = ue_id << _SLOT_BITS
    else:
        offset = int.from_bytes(blake2b(repr(ue_id).encode(), digest_size=8).digest())
    return (offset + slot) % 2**64


def add_estimation_noise(csi: ComplexArray, snr_db: float, seed: int, index: int) -> ComplexArray:
    """Add white noise `snr_db` below the mean power per entry of one report (TCLNet §IV-D)."""
    unit, norms = normalise_reports(csi.reshape(1, -1, csi.shape[-1]))
    # A child generator is independent of the uplink's noise, which the report's own generator draws.
    noisy = add_awgn(unit * csi.size**0.5, snr_db, create_report_rng(seed, index).spawn(1)[0])
    return rescale_reports(noisy, norms / csi.size**0.5).reshape(csi.shape)
