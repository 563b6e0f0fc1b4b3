"""The speed of the context codec, in units of P, and how its time and memory grow with the shape."""

import math
import tracemalloc
from bisect import bisect_left
from functools import partial

import numpy as np

from csilink.codecs import ReportConfig, load_codec
from csilink.csi.arrays import ComplexArray
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.bundled import read_sample
from csilink.experiments.bench.channels import make_multipath_channels
from csilink.experiments.bench.reference_runtimes import time_tasks_with_p
from csilink.experiments.bench.timing import Task, time_tasks

TARGET_DB, MAX_BITS, REPORT_COUNT = -15.0, 400, 16
SHAPES = (32, 32), (256, 64), (1024, 256)
DENSE_QUALITY = 80
_PATHS = 200


def benchmark_context_codec(repeats: int) -> dict[str, float]:
    """Return the time of encoding plus decoding, and its growth with the shape."""
    codec, uma = load_codec("context"), read_sample("uma").csi[:REPORT_COUNT]

    def run_round_trip(csi: ComplexArray, config: ReportConfig, round_index: int = 0) -> ComplexArray:
        return np.stack([codec.decode(codec.encode(report, config), config) for report in csi])

    def make_config(quality: int) -> ReportConfig:
        return ReportConfig(shape=uma.shape[1:], domain="angle-delay", quality=quality)

    quality = bisect_left(
        range(100),
        True,
        key=lambda q: nmse_db(error_ratios(uma, run_round_trip(uma, make_config(q)))) <= TARGET_DB,
    )
    bounded = ReportConfig(shape=uma.shape[1:], domain="angle-delay", max_bits=MAX_BITS)
    # Paths all over the map, finely quantised, leave no cell that could be skipped.
    dense = {
        f"dense_{shape[0]}x{shape[1]}": (
            make_multipath_channels(1, shape, _PATHS),
            ReportConfig(shape=shape, quality=DENSE_QUALITY),
        )
        for shape in SHAPES
    }
    tasks: dict[str, Task] = {
        "quality": partial(run_round_trip, uma, make_config(quality)),
        "bounded": partial(run_round_trip, uma, bounded),
    }
    seconds, p = time_tasks_with_p(tasks, repeats)
    seconds |= time_tasks(
        {name: partial(run_round_trip, *case) for name, case in dense.items()}, min(repeats, 3)
    )
    metrics = {
        "p_ms": 1e3 * p,
        "uma_15_db_quality": quality,
        "uma_15_db_ms": 1e3 * seconds["quality"] / REPORT_COUNT,
        "uma_15_db_in_p": seconds["quality"] / REPORT_COUNT / p,
        f"uma_capped_at_{MAX_BITS}_bits_in_p": seconds["bounded"] / REPORT_COUNT / p,
    }
    for name, (csi, config) in dense.items():
        tracemalloc.start()
        run_round_trip(csi, config)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        metrics[f"{name}_ms"] = 1e3 * seconds[name]
        metrics[f"{name}_ns_per_n_log2_n"] = 1e9 * seconds[name] / (csi.size * math.log2(csi.size))
        metrics[f"{name}_peak_bytes_per_entry"] = peak_bytes / csi.size
    return metrics
