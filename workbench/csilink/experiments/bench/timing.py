"""Interleaved timing of tasks on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from statistics import median

from csilink.csi.errors import CsilinkError

Task = Callable[[int], object]


def time_tasks[Name](tasks: Mapping[Name, Task], rounds: int) -> dict[Name, float]:
    """Return the median seconds of each task. They alternate; each gets the round index.

    Each timed run follows an untimed one, so no task starts with caches that another has filled.
    """
    seconds: dict[Name, list[float]] = {name: [] for name in tasks}
    for round_index in range(rounds):
        for name, task in tasks.items():
            task(round_index + 1)
            started = time.perf_counter()
            task(round_index)
            seconds[name].append(time.perf_counter() - started)
    return {name: median(times) for name, times in seconds.items()}


def check_symbols(is_correct: bool, name: str) -> None:
    """Raise `CsilinkError` unless the decoder `name` was correct."""
    if not is_correct:
        raise CsilinkError(f"{name} decoded wrong symbols, so its time would mean nothing")
