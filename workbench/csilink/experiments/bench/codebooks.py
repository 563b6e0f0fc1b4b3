"""The time to find and pack a codebook's report, eigenvectors included, in units of P."""

from functools import partial

from csilink.codecs import ReportConfig, load_codec
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.experiments.bench.reference_runtimes import time_tasks_with_p
from csilink.experiments.bench.timing import Task

REPORT_COUNT, LAYOUT = 8, (8, 2, 2)
ETYPE2_CASES = (1, 1), (3, 1), (6, 1), (8, 1), (8, 2), (5, 4), (6, 4)
"""Parameter combinations and ranks: the common ones, and the slowest."""


def benchmark_codebooks(repeats: int) -> dict[str, float]:
    """Return the time per report of each codebook configuration, in units of P."""
    scenario = Scenario(scenario="uma-3gpp", samples=REPORT_COUNT, seed=3)
    csi, codecs = generate_csi(scenario), {model: load_codec(model) for model in ("type1", "etype2")}

    def encode_reports(model: str, rank: int, combination: int | None, round_index: int) -> None:
        config = ReportConfig(shape=csi.shape[1:], layout=LAYOUT, rank=rank, param_combination=combination)
        for report in csi:
            codecs[model].encode(report, config)

    tasks: dict[str, Task] = {
        f"type1_rank_{rank}": partial(encode_reports, "type1", rank, None) for rank in (1, 4)
    }
    for combination, rank in ETYPE2_CASES:
        tasks[f"etype2_combination_{combination}_rank_{rank}"] = partial(
            encode_reports, "etype2", rank, combination
        )
    seconds, p = time_tasks_with_p(tasks, repeats)
    return {"p_ms": 1e3 * p} | {f"{name}_in_p": seconds[name] / REPORT_COUNT / p for name in tasks}
