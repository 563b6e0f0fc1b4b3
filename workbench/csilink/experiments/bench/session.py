"""The cost of a session's slot against a plain batch, and its memory over many UEs and slots."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from resource import getpagesize
from typing import Any

import numpy as np

from csilink.execution.local_services import start_local_services
from csilink.experiments.bench.channels import make_multipath_channels
from csilink.experiments.bench.timing import Task, time_tasks
from csilink.link import Link

MODELS = "context", "etype2"
UE_COUNT, RX, SHAPE = 64, 4, (52, 32)
OPTIONS: dict[str, Any] = {"rank": 1, "layout": (8, 2, 2)}
SNR_DB, CHANNEL_USES = 10.0, 100
LARGE_UE_COUNT, SLOT_COUNT, REPLACED_UES_PER_SLOT = 10_000, 100, 100
_PATH_COUNT = 6


def benchmark_slot(repeats: int) -> dict[str, float]:
    """Return the ms of one slot, and its ratio to `Link.run` on the same reports in one call.

    In the "per_ue" case each UE has its own SNR, and so its own payload size on the same grant.
    """
    csi = make_multipath_channels(UE_COUNT * RX, SHAPE, _PATH_COUNT, 0.15).reshape(UE_COUNT, RX, *SHAPE)
    options: dict[str, Any] = OPTIONS | {"snr_db": SNR_DB, "channel_uses": CHANNEL_USES}
    per_ue_snr_db = SNR_DB + np.linspace(-2, 2, UE_COUNT)

    def create_tasks(link: Link) -> dict[str, Task]:
        session = link.session(**options)
        return {
            "batch": lambda _: link.run(csi, batch_size=UE_COUNT, **options),
            "slot": lambda _: session.report(csi),
            "per_ue": lambda _: session.report(csi, snr_db=per_ue_snr_db),
        }

    metrics: dict[str, float] = {}
    with start_local_services(models=MODELS) as services:
        interfaces: dict[str, Callable[[str], Link]] = {
            "python": Link.local,
            "grpc": partial(Link.remote, **services.keywords),
        }
        for model in MODELS:
            for interface, open_link in interfaces.items():
                with open_link(model) as link:
                    seconds = time_tasks(create_tasks(link), repeats)
                metrics |= {
                    f"{model}_{interface}_slot_ms": 1e3 * seconds["slot"],
                    f"{model}_{interface}_slot_over_batch": seconds["slot"] / seconds["batch"],
                    f"{model}_{interface}_per_ue_slot_over_batch": seconds["per_ue"] / seconds["batch"],
                }
    return metrics


def benchmark_memory(repeats: int) -> dict[str, float]:
    """Return the resident MB after some slots of one session, in each of which 1% of the UEs are replaced."""
    csi, metrics = make_multipath_channels(LARGE_UE_COUNT, (2, 2), _PATH_COUNT), {}
    with Link.local("type1") as link:
        session = link.session(layout=(1, 1, 2))
        for slot in range(1, SLOT_COUNT + 1):
            first_id = slot * REPLACED_UES_PER_SLOT
            session.report(csi, ue_ids=range(first_id, first_id + LARGE_UE_COUNT))
            if slot % (SLOT_COUNT // 5) == 0:
                resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
                metrics[f"slot_{slot}_mb"] = resident_pages * getpagesize() / 1e6
    return metrics
