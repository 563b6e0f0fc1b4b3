"""Channel estimates from the raw uplink pilots that the Argos testbed records."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from csilink.csi.errors import InputError
from csilink.csi.structure.sampling import Index
from csilink.datasets.containers.variable import Contents, Variable, combine_parts
from csilink.datasets.layouts.inference import apply_axes
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest

_DATASET_NAME = "Pilot_Samples"
_SYMBOL_OFFSET, _SYMBOL_LENGTH, _SYMBOL_COUNT = 47, 64, 2
_SYMBOLS_END = _SYMBOL_OFFSET + _SYMBOL_COUNT * _SYMBOL_LENGTH
_FULL_SCALE, _SAMPLE_RATE_HZ = 2**15, 20e6
# The long training symbol of IEEE 802.11 on subcarriers -26 to -1 and 1 to 26.
_TRAINING = np.array(
    [1 if sign == "+" else -1 for sign in "++--++-+-++++++--++-+-+++++--++-+-+-----++--+-+-++++"]
)
_BINS = np.r_[-26:0, 1:27]


def _find_pilots(contents: Contents) -> list[str]:
    return [name for name in contents.variables if name.rpartition(".")[2] == _DATASET_NAME]


def _estimate_channels(request: ReadRequest) -> ArrayInterpretation:
    """The pilots are [frame, antenna, slot · sample, re/im], with a slot for each user and for the noise."""
    pilots = request.variable
    if request.axes:
        return apply_axes(pilots, request.axes, request.domain)
    if len(pilots.shape) == 5:
        raise InputError(
            f"{pilots} is the raw IQ of RENEW's Sounder, not CSI; estimate the channels with RENEWLab "
            "and save those"
        )
    if len(pilots.shape) != 4 or pilots.shape[3] != 2 or pilots.dtype.kind not in "if":
        raise InputError(f"Argos's {_DATASET_NAME} must be real [frame, antenna, sample, 2], not {pilots}")
    if "num_mob_ant" not in pilots.attributes:
        raise InputError(f"it has Argos's {_DATASET_NAME}, but not the number of users, num_mob_ant")
    frame_count, antenna_count, length, _ = pilots.shape
    user_count = int(_get_attribute(pilots, "num_mob_ant", 0))
    slot_count = user_count + bool(_get_attribute(pilots, "measured_noise", 1))
    slot_length = int(_get_attribute(pilots, "samples_per_user", length // max(slot_count, 1)))
    slot_counts = (slot_count,) if "measured_noise" in pilots.attributes else (slot_count, user_count)
    if user_count < 1 or slot_length < _SYMBOLS_END or length / slot_length not in slot_counts:
        raise InputError(
            f"its {length} samples per frame are not the pilots of {user_count} users in {slot_count} slots "
            f"of {slot_length} samples; check num_mob_ant, measured_noise and samples_per_user"
        )

    def read_estimates(index: Index) -> NDArray[Any]:
        users, frames, *plane = index
        samples = slice(users.start * slot_length, users.stop * slot_length)
        stored = pilots.read((frames, slice(0, antenna_count), samples, slice(0, 2)))
        slots = stored.reshape(len(stored), antenna_count, -1, slot_length, 2)
        parts = slots[..., _SYMBOL_OFFSET:_SYMBOLS_END, :].astype(np.float32) / _FULL_SCALE
        symbols = combine_parts(parts[..., 0], parts[..., 1]).reshape(*parts.shape[:3], _SYMBOL_COUNT, -1)
        estimates: NDArray[Any] = np.fft.fft(symbols.mean(3))[..., _BINS] * _TRAINING
        return estimates.transpose(2, 0, 3, 1)[:, :, *plane]

    shape = user_count, frame_count, len(_BINS), antenna_count
    slot_s = _get_attribute(pilots, "frame_length", 0) / _SAMPLE_RATE_HZ
    return ArrayInterpretation(
        Variable(shape, np.dtype(np.complex64), read_estimates),
        "user,slot,subcarrier,antenna",
        (f"channel estimates from Argos's pilots of {user_count} users, whose frames are their slots",),
        "frequency",
        {"slot_s": slot_s} if slot_s > 0 and frame_count > 1 else {},
    )


def _get_attribute(pilots: Variable, name: str, default: float) -> float:
    return float(np.asarray(pilots.attributes.get(name, default)).item())


LAYOUT = Layout(_find_pilots, _estimate_channels, is_exclusive=True)
