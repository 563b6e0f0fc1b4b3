"""Named SemCSINet designs, from the paper's to the shipped model's. This module imports nothing heavy."""

from typing import Literal

type PresetName = Literal["paper", "aligned", "klt", "aligned-klt", "two-path"]

DEFAULT_PRESET: PresetName = "two-path"
PRESETS: dict[PresetName, dict[str, bool]] = {
    "paper": {"aligned": False, "klt": False},
    "aligned": {"klt": False},
    "klt": {"aligned": False},
    "aligned-klt": {},
    "two-path": {"second_path": True, "differential_cqi": True, "limiter": True},
}
"""The fields of `Architecture` that each preset sets."""
