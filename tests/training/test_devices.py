"""The CUDA path. Without a GPU, torch's "meta" device detects a CPU tensor or a host synchronisation."""

import numpy as np
import pytest
import torch

from csilink.codecs import load_codec
from csilink.codecs.runtime import RuntimeOptions
from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import build_network
from csilink.training.muon import Muon
from csilink.training.tclnet.dataset import WindowDataset
from csilink.training.tclnet.objective import RateDistortionObjective


@pytest.mark.parametrize("network", ["tclnet", "clnet", "transnet"])
def test_a_training_step_needs_no_value_from_the_device(network):
    architecture = Architecture(network=network, taps=4, antennas=4, latents=6)
    objective = RateDistortionObjective(build_network(architecture), 6, 7, 0.03).to("meta")
    windows = torch.empty(9, 4, 4, dtype=torch.complex64, device="meta")
    dataset = WindowDataset(windows, windows[0].real, "delay-angle", augments=True)
    batch = (each.to("meta") for each in dataset.sample_batch(np.random.default_rng(0), 3))
    objective(dataset.get_windows(*batch), torch.empty(3, 6, device="meta")).backward()
    matrices = [each for each in objective.parameters() if each.ndim > 1]
    Muon([{"params": matrices, "lr": torch.zeros((), device="meta"), "weight_decay": 0.1}]).step()
    assert all(parameter.grad.is_meta for parameter in objective.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_reconstructs_what_the_cpu_does(tclnet, uma):
    payloads = tclnet.encode_batch(uma, tclnet.native_config)
    on_cuda = load_codec("tclnet-uma-cr16", RuntimeOptions(device="cuda")).decode_batch(
        payloads, tclnet.native_config
    )
    np.testing.assert_allclose(on_cuda, tclnet.decode_batch(payloads, tclnet.native_config), atol=1e-3)
