"""The command line's start, and how the time and memory of `csilink run` grow with its file."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from csilink.csi.errors import CsilinkError
from csilink.datasets.bundled import read_sample
from csilink.experiments.bench.timing import time_tasks

SHORT_REPORT_COUNT, LONG_REPORT_COUNT = 1000, 10_000

# Linux starts a child's peak memory at that of its parent, so a small process stands between the two.
_LAUNCHER = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
COMMAND = [sys.executable, "-P", "-m", "csilink.cli"]


class CommandCost(NamedTuple):
    seconds: float
    peak_mb: float


def run_command(*arguments: str | os.PathLike[str]) -> CommandCost:
    started = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, *COMMAND, *arguments], capture_output=True, text=True
    )
    if process.returncode:
        raise CsilinkError(f"the timed command failed: {process.stderr.partition('Traceback')[0]}")
    return CommandCost(time.perf_counter() - started, int(process.stdout) * 1024 / 1e6)


def benchmark_command_line(repeats: int) -> dict[str, float]:
    """Return the seconds of `--help`, and the seconds and peak MB of `run` on a short and a long file."""

    def show_help(_: int) -> None:
        subprocess.run([*COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)

    metrics = time_tasks({"help_s": show_help}, repeats)
    with TemporaryDirectory() as directory:
        file, costs = Path(directory, "csi.npy"), {}
        for report_count in 1, SHORT_REPORT_COUNT, LONG_REPORT_COUNT:  # The first run compiles.
            np.save(file, read_sample("uma").csi.take(range(report_count), axis=0, mode="wrap"))
            costs[report_count] = run_command(
                "run", file, "--domain=angle-delay", f"--out={directory}/out.npy"
            )
    for report_count in SHORT_REPORT_COUNT, LONG_REPORT_COUNT:
        metrics |= {
            f"run_{report_count}_{name}": value for name, value in costs[report_count]._asdict().items()
        }
    return metrics | {
        "long_over_short_time": costs[LONG_REPORT_COUNT].seconds / costs[SHORT_REPORT_COUNT].seconds,
        "long_over_short_memory": costs[LONG_REPORT_COUNT].peak_mb / costs[SHORT_REPORT_COUNT].peak_mb,
    }
