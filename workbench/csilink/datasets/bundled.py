"""The small samples of CSI that are installed with the package. No shipped model was trained on them."""

from pathlib import Path
from typing import Literal

from csilink.datasets.files import CsiFile, read_csi

__all__ = ["read_sample"]

type Sample = Literal["uma", "san-francisco"]


def read_sample(scenario: Sample) -> CsiFile:
    """Return 64 reports: [32 delay, 32 angle] of "uma", or [52, 32] in frequency of "san-francisco"."""
    return read_csi(Path(__file__).parent / "samples" / f"{scenario}.npz")
