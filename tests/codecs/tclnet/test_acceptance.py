"""Long checks of the shipped models, and of installing."""

from pathlib import Path

import numpy as np
import pytest
import torch

from csilink.datasets.files import read_csi
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.link import Link
from csilink.models.store import find_model, read_model
from csilink.training.data import load_training_data
from csilink.training.tclnet import evaluation as tclnet_evaluation
from csilink.training.tclnet.template import extract_windows
from tests.support.external_data import get_external_data_path

pytestmark = pytest.mark.acceptance

ROOT = Path(__file__).parents[3]


def read_external_csi(name):
    file = read_csi(
        get_external_data_path(name), "angle-delay" if name.startswith(("uma", "cost2100")) else None
    )
    return file.csi, file.domain


@pytest.mark.parametrize(
    ("model", "file", "settings", "max_db", "max_bits"),
    [
        ("tclnet-uma-cr16", "uma_test.npy", {"c": 0}, -6.4, np.inf),
        ("tclnet-uma-cr16", "deepmimo_la_bs2.npy", {"c": 0.4}, -7, np.inf),
        ("context-cost", "cost2100_indoor_test.mat", {"quality": 17.5}, -10.19, 112),
        ("context-cost", "cost2100_indoor_test.mat", {"quality": 31.5}, -14.77, 215),
        ("context-cost", "cost2100_indoor_test.mat", {"quality": 53}, -21.67, 490),
        ("context", "uma_test.npy", {"quality": 39}, -15, 430),
        ("context", "deepmimo_la_bs2.npy", {"quality": 20}, -15, 220),
        ("context", "wifi_measured.npy", {"quality": 40}, -15, np.inf),
    ],
)
def test_rate_and_distortion_in_process_and_through_the_services(
    services, model, file, settings, max_db, max_bits
):
    csi, domain = read_external_csi(file)
    with Link.local(model) as local_link, Link.remote(model, **services.keywords) as remote_link:
        local, remote = (
            link.run(csi, domain=domain, batch_size=32, **settings) for link in (local_link, remote_link)
        )
    summary = local.summary()
    print(model, file, settings, f"{summary['payload_bits']:.1f} bits, {summary['nmse_db']:.2f} dB")
    assert summary["nmse_db"] <= max_db and summary["payload_bits"] <= max_bits
    assert np.array_equal(local.csi, remote.csi)
    assert np.array_equal(local.costs["payload_bits"], remote.costs["payload_bits"])


def test_tclnets_lossless_coder_on_uma():
    model, uma = read_model(find_model("tclnet-uma-cr16")), read_external_csi("uma_test.npy")
    measured = tclnet_evaluation.evaluate(model, *uma)
    print(measured, tclnet_evaluation.evaluate(model, *uma, quantiser_bits=7), sep="\n")
    bits = measured["symbol_bits"]
    assert bits["lm_stream"] <= 0.9 * bits["single_marginal"]
    assert bits["lm_stream"] <= 1.01 * bits["integer_lm"] + 4 and bits["fm_stream"] <= 1.01 * bits["fm"] + 4
    assert bits["integer_lm"] <= 1.015 * bits["float_lm"]
    for selection, payload_bits in measured["payload_bits"].items():
        assert (np.diff(np.subtract(payload_bits, measured["framing_bits"][selection])) > 0).all()


def compute_klt_nmse_db(train, test, latents):
    """Unquantised, by NumPy alone. Both sets are [report, bin] at unit norm."""
    basis = np.linalg.eigh(train.T.astype(complex) @ train.conj())[1][:, -latents // 2 :]
    return 10 * np.log10(np.mean(np.abs(test - test @ basis.conj() @ basis.T) ** 2) * test.shape[1])


@pytest.mark.parametrize(("ratio", "margin_db"), [(4, 0), (8, 0), (16, 1.5), (32, 1.5), (64, 1.5)])
def test_tclnet_beats_the_klt_on_cost2100(ratio, margin_db):
    model = read_model(find_model(f"tclnet-cost-cr{ratio}"))
    sets = [read_external_csi(f"cost2100_indoor_{part}")[0] for part in ("train.npy", "test.mat")]
    template, sizes = torch.tensor(model.tensors["template"]), model.card.architecture
    aligned = [extract_windows(csi, "angle-delay", template, sizes["alignment"]).numpy() for csi in sets]
    plain = [csi / np.linalg.norm(csi, axis=(1, 2), keepdims=True) for csi in sets]
    plain_db, aligned_db = (
        compute_klt_nmse_db(*(csi.reshape(len(csi), -1) for csi in pair), sizes["latents"])
        for pair in (plain, aligned)
    )
    with Link.local(model.id) as link:
        summary = link.run(sets[1], domain="angle-delay", batch_size=32).summary()
    print(
        f"{model.id}: {summary['nmse_db']:.2f} dB in {summary['payload_bits']:.0f} bits;",
        f"KLT {plain_db:.2f} dB, after the same alignment {aligned_db:.2f} dB",
    )
    assert summary["nmse_db"] <= plain_db - margin_db


@pytest.mark.parametrize("ratio", [4, 8, 16, 32, 64])
def test_the_cards_of_tclnet_cost_are_reproduced(ratio):
    model, path = (
        read_model(find_model(f"tclnet-cost-cr{ratio}")),
        get_external_data_path("cost2100_indoor_train.npy"),
    )
    data, expected = load_training_data([path], "angle-delay", 0, validation=0.04), model.card.measured
    with Link.local(model.id) as link:
        measured = link.run(data.held_out, domain=data.domain, batch_size=32).summary()
    assert measured["nmse_db"] == pytest.approx(expected["nmse_db"], abs=0.02)
    assert measured["payload_bits"] == pytest.approx(expected["payload_bits"]["static"][0], rel=0.002)


def generate_new_channels(source, samples):
    """New channels under the settings of a card's training file."""
    settings = {name: value for name, value in source.items() if name in Scenario.model_fields}
    scenario = Scenario(**settings | {"samples": samples, "seed": 1000 + source["seed"]})
    return generate_csi(scenario), scenario.domain


def test_the_card_of_tclnet_holds_on_new_channels():
    model = read_model(find_model("tclnet-uma-cr16"))
    csi = np.concatenate(
        [generate_new_channels(source, source["reports"] // 100)[0] for source in model.card.data]
    )
    measured, expected = tclnet_evaluation.evaluate(model, csi, "angle-delay"), model.card.measured
    assert measured["nmse_db"] == pytest.approx(expected["nmse_db"], abs=0.4)
    assert measured["payload_bits"]["static"] == pytest.approx(expected["payload_bits"]["static"], rel=0.03)
