"""Every scheme through Python, gRPC and the command line, for few and many reports, small and large."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from csilink.csi.arrays import ComplexArray
from csilink.execution.local_services import start_local_services
from csilink.experiments.bench.channels import make_multipath_channels
from csilink.experiments.bench.command import run_command
from csilink.experiments.bench.timing import time_tasks
from csilink.link import Link

BATCH_SIZE, LARGE_REPORT_COUNT, SNR_DB = 64, 10_000, 10.0
_PATHS = 6
SHAPES = {
    "context": [(24, 8), (273, 64)],
    "tclnet-cost-cr16": [(12, 32), (273, 32)],
    "semcsinet-sf-cr16": [(52, 32)],
    "type1": [(24, 8), (273, 32)],
    "etype2": [(24, 8), (273, 32)],
}
"""Only the first shape of each is run with `LARGE_REPORT_COUNT` reports."""


def benchmark_interfaces(repeats: int) -> dict[str, float]:
    """Return ms per report over the coded uplink, in batches. The command line's includes its start."""
    metrics: dict[str, float] = {}
    with start_local_services() as services, TemporaryDirectory() as directory:
        for model, shapes in SHAPES.items():
            with Link.local(model) as local, Link.remote(model, **services.keywords) as remote:
                for shape in shapes:
                    for count in (
                        (1, BATCH_SIZE, LARGE_REPORT_COUNT) if shape == shapes[0] else (1, BATCH_SIZE)
                    ):
                        csi = make_multipath_channels(count, shape, _PATHS, delay_spread=8 / shape[0])
                        seconds = _time_interfaces(local, remote, csi, Path(directory, "csi.npy"), repeats)
                        case = f"{model} {shape[0]}x{shape[1]} {count}"
                        metrics |= {
                            f"{case} {interface}": 1e3 * value / count for interface, value in seconds.items()
                        }
    return metrics


def _time_interfaces(
    local: Link, remote: Link, csi: ComplexArray, file: Path, repeats: int
) -> dict[str, float]:
    def run_link(link: Link, _: int) -> float:
        started = time.perf_counter()
        link.run(csi, snr_db=SNR_DB, batch_size=BATCH_SIZE)
        return time.perf_counter() - started

    tasks = {"python": partial(run_link, local), "grpc": partial(run_link, remote)}
    if len(csi) == LARGE_REPORT_COUNT:
        seconds = {interface: task(0) for interface, task in tasks.items()}
    else:
        seconds = time_tasks(tasks, repeats if len(csi) == 1 else 1)
    np.save(file, csi)
    options = f"--model={local.model}", f"--snr-db={SNR_DB}", f"--batch-size={BATCH_SIZE}"
    return seconds | {"cli": run_command("run", file, *options).seconds}
