"""Long checks of the shipped context models, on data that they were not trained on."""

import numpy as np
import pytest

from csilink.codecs import load_codec
from csilink.csi.precoders import to_precoders
from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.datasets.files import read_csi
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.link.noise import add_estimation_noise
from csilink.training.context.evaluation import evaluate_channels as evaluate_for_card
from csilink.training.data import load_training_data
from tests.codecs.context.support import evaluate_channels, evaluate_precoders, run_round_trip
from tests.support.external_data import get_external_data_path

pytestmark = pytest.mark.acceptance

NS3_LAYOUT = 2, 8, 2
"""The files number their ports as TS 38.214 does, with the two rows varying fastest."""


def read_external_csi(name):
    return read_csi(
        get_external_data_path(name), "angle-delay" if name.startswith(("uma", "cost")) else None
    ).csi


def compute_saving(precoders, layout, max_bits):
    """Return the mean fraction of eType II's bits that the context codec saves at equal SGCS."""

    def evaluate_point(model, **options):
        bits, similarity = evaluate_precoders(load_codec(model), precoders, layout=layout, **options)
        return similarity.mean(), np.log(bits.mean())

    reference = np.array([evaluate_point("etype2", param_combination=row) for row in (1, 3, 6)])
    actual = np.array([evaluate_point("context", max_bits=bits) for bits in max_bits])
    assert actual[0, 0] <= reference[0, 0] and reference[-1, 0] <= actual[-1, 0]
    grid = np.linspace(reference[0, 0], reference[-1, 0])
    saving = 1 - np.exp(np.mean(np.interp(grid, *actual.T) - np.interp(grid, *reference.T)))
    print(
        *(np.c_[curve[:, 0], np.exp(curve[:, 1])].round(4).tolist() for curve in (reference, actual)), saving
    )
    return saving


@pytest.mark.parametrize(
    ("quality", "max_nmse_db", "max_bits"),
    [(13, -10.19, 65), (22, -14.77, 115), (38, -21.67, 250), (55, -28.58, 400)],
)
def test_context_cost_needs_half_the_best_published_bits(quality, max_nmse_db, max_bits):
    csi = read_external_csi("cost2100_indoor_test.mat")
    bits, error = evaluate_channels(load_codec("context-cost"), csi, domain="angle-delay", quality=quality)
    print(quality, bits.mean(), error)
    assert error <= max_nmse_db and bits.mean() <= max_bits


def test_context_saves_45_percent_of_etype2_on_ns3():
    precoders = to_precoders(read_external_csi("ns3_static.npy"), "frequency", 1, 13)
    assert compute_saving(precoders, NS3_LAYOUT, (20, 28, 40, 56, 80, 112, 160, 224)) >= 0.45


def test_context_beats_etype2_on_8_port_eigenvectors():
    precoders = read_external_csi("eigenvectors_8port.mat")[:100].reshape(100, 1, 13, 8)
    assert compute_saving(precoders, (4, 1, 2), (24, 32, 44, 79, 128, 188, 256)) >= 0.25


def test_no_report_loses_sgcs_to_a_larger_max_bits(context):
    precoders = read_external_csi("ns3_eigenvectors.npy").reshape(-1, 1, 13, 32)
    similarities = np.array(
        [
            evaluate_precoders(context, precoders, max_bits=bits, layout=NS3_LAYOUT)[1]
            for bits in range(40, 161, 5)
        ]
    )
    print(loss := (np.maximum.accumulate(similarities) - similarities).max())
    assert loss <= 0.03


@pytest.mark.parametrize("quality", [40, 100])
def test_an_estimate_at_0_db_is_denoised(context, quality):
    csi = read_external_csi("uma_test.npy")
    noisy = np.stack([add_estimation_noise(report, 0, 0, index) for index, report in enumerate(csi)])
    bits, reconstructed = run_round_trip(
        context, noisy, domain="angle-delay", quality=quality, estimation_snr_db=0
    )
    print(bits.mean(), error := nmse_db(error_ratios(csi, reconstructed)))
    assert error <= -8.7 and bits.mean() <= 400


def test_four_receive_antennas_take_20_percent_fewer_bits_than_four_reports(context):
    csi, options = read_external_csi("ns3_static.npy")[:40], {"layout": NS3_LAYOUT, "target_nmse_db": -15}
    joint, separate = (evaluate_channels(context, part, **options) for part in (csi, csi.reshape(-1, 52, 32)))
    print(joint[0].mean(), joint[1], 4 * separate[0].mean(), separate[1])
    assert joint[0].sum() <= 0.8 * separate[0].sum()


def regenerate_csi(card, name, samples):
    """Return new channels under the settings of one of a card's training files."""
    source = next(source for source in card.data if source["file"] == name)
    settings = {field: value for field, value in source.items() if field in Scenario.model_fields}
    return generate_csi(Scenario(**settings | {"samples": samples, "seed": 1000 + source["seed"]}))


def test_the_card_of_context_holds_on_new_channels(context):
    actual = evaluate_for_card(context, regenerate_csi(context.card, "uma-32x32.npz", 200), "angle-delay")
    expected = context.card.measured["uma-32x32.npz"]
    assert actual["nmse_db"] == pytest.approx(expected["nmse_db"], abs=1)
    assert actual["payload_bits"] == pytest.approx(expected["payload_bits"], rel=0.2)


def test_the_card_of_context_holds_on_new_eigenvectors(context):
    csi = regenerate_csi(context.card, "tr38843-b.npz", 200)
    expected, precoders = (
        context.card.measured["eigenvector"]["tr38843-b.npz"],
        to_precoders(csi, "frequency", 1, 13),
    )
    results = (
        run_round_trip(context, csi, rank=1, layout=(8, 2, 2), max_bits=bits) for bits in expected["max_bits"]
    )
    actual = [sgcs(precoders, reconstructed, "precoder").mean() for _, reconstructed in results]
    assert actual == pytest.approx(expected["sgcs"], abs=0.04)


def test_the_card_of_context_cost_is_reproduced():
    codec, path = load_codec("context-cost"), get_external_data_path("cost2100_indoor_train.npy")
    data, expected = (
        load_training_data([path], "angle-delay", codec.card.budget["seed"]),
        codec.card.measured[path.name],
    )
    actual = evaluate_for_card(codec, data.held_out[: expected["reports"]], data.domain)
    assert actual["nmse_db"] == pytest.approx(expected["nmse_db"], abs=0.1)
    assert actual["payload_bits"] == pytest.approx(expected["payload_bits"], rel=0.01)
