"""The speed of TCLNet's lossy networks for one report, as served and as plain eager PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.inference import prepare_for_inference
from csilink.codecs.tclnet.networks.autoencoder import build_network
from csilink.csi.gain import normalise_reports
from csilink.datasets.bundled import read_sample
from csilink.experiments.bench.reference_runtimes import MODEL, time_tasks_with_p
from csilink.experiments.bench.timing import Task
from csilink.models.store import find_model, read_model
from csilink.models.weights import load_weights

REPORT_COUNT = 8


@torch.inference_mode()
def benchmark_lossy_networks(repeats: int) -> dict[str, float]:
    """Return the time per report of each half of the network, in units of P."""
    model = read_model(find_model(MODEL))
    eager, served = (build_network(Architecture(**model.card.architecture)) for _ in range(2))
    for network in eager, served:
        load_weights(network, model.get_section("lossy"))
    prepare_for_inference(served, torch.device("cpu"))
    h = torch.view_as_real(torch.from_numpy(normalise_reports(read_sample("uma").csi[:REPORT_COUNT])[0]))

    def run_per_report(half: Callable[[Tensor], Tensor], inputs: Tensor, _: int) -> None:
        for report in inputs.split(1):
            half(report)

    tasks: dict[str, Task] = {}
    for prefix, network in {"": served, "eager_": eager}.items():
        tasks[f"{prefix}encoder"] = partial(run_per_report, network.encoder, h)
        tasks[f"{prefix}decoder"] = partial(run_per_report, network.decoder, eager.encoder(h))
    seconds, p = time_tasks_with_p(tasks, repeats)
    return {"p_ms": 1e3 * p} | {f"{name}_in_p": value / REPORT_COUNT / p for name, value in seconds.items()}
