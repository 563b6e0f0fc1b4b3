"""The speed of TCLNet's lossless coder, range coding included, against reference runtimes and c."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.codec import TclnetCodec
from csilink.codecs.tclnet.coding import EntropyCodingConfig
from csilink.datasets.bundled import read_sample
from csilink.experiments.bench.reference_runtimes import (
    MODEL,
    create_reference_task,
    get_finest_config,
    list_reference_runtimes,
)
from csilink.experiments.bench.timing import Task, check_symbols, time_tasks
from csilink.models.store import find_model, read_model

COMPACT_MODEL = "tclnet-cost-cr16"
C_VALUES = 0.0, 0.25, 0.5, 0.75, 1.0
BATCH_SIZE, CLIENTS, REPORTS_PER_CLIENT = 32, 4, 4


def benchmark_lossless_coder(repeats: int) -> dict[str, float | None]:
    """Times are in µs per symbol, except against c. ONNX Runtime needs the extra `bench`."""
    model = read_model(find_model(MODEL))
    codec = TclnetCodec(model)
    coder, config = codec.lossless, get_finest_config(codec)
    symbols = codec.analyse(read_sample("uma").csi[:BATCH_SIZE], config, StageClock())[0].symbols
    all_lm = EntropyCodingConfig(0.0, "static", codec.architecture.quantiser_bits)
    streams = {
        c: [coder.encode_symbols(report, replace(all_lm, c=c), StageClock()) for report in symbols]
        for c in C_VALUES
    }

    def decode_reports(c: float, count: int, round_index: int) -> None:
        indices = [(round_index + offset) % BATCH_SIZE for offset in range(count)]
        decoded, _ = coder.decode_parts(
            [streams[c][report] for report in indices], replace(all_lm, c=c), StageClock()
        )
        check_symbols(np.array_equal(decoded, symbols[indices]), "csilink")

    compact = TclnetCodec(read_model(find_model(COMPACT_MODEL)))
    compact_streams = [compact.lossless.encode_symbols(report, all_lm, StageClock()) for report in symbols]

    def decode_compact(round_index: int) -> None:
        decoded, _ = compact.lossless.decode_parts(
            [compact_streams[round_index % BATCH_SIZE]], all_lm, StageClock()
        )
        check_symbols(np.array_equal(decoded[0], symbols[round_index % BATCH_SIZE]), "the compact LM")

    def run_client(first: int) -> None:
        for round_index in range(first, first + REPORTS_PER_CLIENT):
            decode_reports(0.0, 1, round_index)

    with ThreadPoolExecutor(CLIENTS) as clients:
        tasks: dict[str, Task] = {
            **{f"c={c}": partial(decode_reports, c, 1) for c in C_VALUES},
            **{name: create_reference_task(name, model) for name in list_reference_runtimes()},
            "compact": decode_compact,
            "batch": partial(decode_reports, 0.0, BATCH_SIZE),
            "clients": lambda round_index: list(
                clients.map(run_client, range(round_index, round_index + CLIENTS))
            ),
            "encode": lambda round_index: coder.encode_symbols(
                symbols[round_index % BATCH_SIZE], all_lm, StageClock()
            ),
        }
        seconds = time_tasks(tasks, repeats)

    latents = len(coder.order)
    us = {name: 1e6 * value / latents for name, value in seconds.items()}
    by_c = np.array([seconds[f"c={c}"] for c in C_VALUES])
    lm_symbols = (1 - np.array(C_VALUES)) * latents
    slope, intercept = np.polyfit(lm_symbols, by_c, 1)
    lone_us = us["c=0.0"]
    return {
        "decode_us": lone_us,
        "pytorch_us": us["pytorch"],
        "onnx_runtime_us": us.get("onnx_runtime"),
        "times_as_fast_as_pytorch": us["pytorch"] / lone_us,
        "times_as_fast_as_onnx_runtime": us["onnx_runtime"] / lone_us if "onnx_runtime" in us else None,
        "encode_us": us["encode"],
        f"batch_of_{BATCH_SIZE}_us": us["batch"] / BATCH_SIZE,
        "decode_over_encode": lone_us / us["encode"],
        "batched_over_lone": us["batch"] / BATCH_SIZE / lone_us,
        "compact_lm_us": us["compact"],
        "compact_lm_times_as_fast": lone_us / us["compact"],
        "four_clients_each_us": us["clients"] / REPORTS_PER_CLIENT,
        "four_clients_overall_us": us["clients"] / REPORTS_PER_CLIENT / CLIENTS,
        **{f"report_at_c_{c}_ms": 1e3 * value for c, value in zip(C_VALUES, by_c.tolist(), strict=True)},
        "fitted_t_lm_us": 1e6 * float(slope),
        "fitted_intercept_us": 1e6 * float(intercept),
        "fitted_r_squared": float(np.corrcoef(lm_symbols, by_c)[0, 1] ** 2),
    }
