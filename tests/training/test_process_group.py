"""Multi-node training, with two torchrun processes on loopback and a directory for each."""

import json
import os
import socket
import subprocess
import sys

import pytest

from csilink.codecs import load_codec
from csilink.datasets.files import write_csi

AVERAGING = """
import os, pathlib, torch
from rich.progress import Progress
from csilink.training.loop import Trainer
from csilink.training.schedule import Schedule
from csilink.training.process_group import init_process_group

with init_process_group("cpu") as group:
    torch.manual_seed(group.rank)
    trainer = Trainer(pathlib.Path(), 0, Progress(disable=True), process_group=group)
    module, samples = torch.nn.Linear(1, 1), []
    def compute_loss(rng):
        samples.append(rng.random())
        return (module.bias - 0.4 * group.rank).square().sum()
    trainer.fit("stage", module, compute_loss, Schedule(200, 0.05))
    root_rank = trainer.run_cached_stage("rank", lambda: {"rank": torch.tensor(group.rank)})["rank"]
    print([module.bias.item(), module.weight.item(), int(root_rank), samples[0], len(os.listdir())])
"""


def run_on_two_nodes(tmp_path, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    nodes = []
    for rank in range(2):
        (tmp_path / f"disk{rank}").mkdir()
        options = f"--nnodes 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {port}"
        nodes.append(
            subprocess.Popen(
                [sys.executable, "-m", "torch.distributed.run", *options.split(), *map(str, arguments)],
                cwd=tmp_path / f"disk{rank}",
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
            )
        )
    try:
        outputs = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    return outputs


def test_nodes_sample_their_own_batches_and_average_their_gradients(tmp_path):
    (tmp_path / "train.py").write_text(AVERAGING)
    first, second = map(json.loads, run_on_two_nodes(tmp_path, tmp_path / "train.py"))
    assert first[:3] == second[:3] and first[0] == pytest.approx(0.2, abs=0.01) and first[2] == 0
    assert first[3] != second[3] and (first[4], second[4]) == (2, 0)


@pytest.mark.acceptance
@pytest.mark.parametrize("scheme", ["tclnet", "semcsinet", "context"])
def test_every_scheme_trains_on_two_nodes(tmp_path, uma, scheme):
    write_csi(tmp_path / "csi.npz", uma[:, :8, :8], "angle-delay", {})
    run_on_two_nodes(
        tmp_path, "-m", "csilink.cli", "train", scheme, tmp_path / "csi.npz", "--out", "m", "--minutes", 0.1
    )
    assert load_codec(tmp_path / "disk0" / "m").card.budget["processes"] == 2
    assert not list((tmp_path / "disk1").iterdir())
