"""Timing the stages of encoding and decoding."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

__all__ = ["StageClock"]

type Stage = Literal[
    "lossy_encode", "entropy_encode", "uplink", "lm_decode", "fm_decode", "lossless_decode", "lossy_decode"
]


class StageClock:
    """Wall-clock seconds that one batch spent in each stage. Stages may nest and run in parallel."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        """Add the time of the block to `stage`. A cancelled call stops on entry."""
        self.check_cancelled()
        started = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - started

    def check_cancelled(self) -> None:
        """Raise if the result is no longer needed. A long stage calls this at least every 0.1 s."""

    def get_seconds_per_report(self, report_count: int) -> dict[str, float]:
        """Return the seconds of each stage divided by `report_count`; empty if that is 0."""
        return {stage: seconds / report_count for stage, seconds in self.seconds.items() if report_count}
