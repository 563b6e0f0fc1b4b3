import numpy as np
import pytest
import torch

from csilink.codecs import ReportConfig
from csilink.codecs.clock import StageClock
from csilink.codecs.context.paths.distribution import LAYER_WIDTHS
from csilink.codecs.context.paths.model import NETWORK_NAMES
from csilink.csi.quality import error_ratios, nmse_db
from csilink.csi.transform import to_angle_delay
from csilink.datasets.bundled import read_sample
from csilink.models.store import find_model, read_model
from csilink.training.context.mlp import Mlp
from csilink.training.context.paths import compute_symbol_bits, extract_examples
from tests.codecs.context.support import (
    evaluate_channels,
    make_clustered_channels,
    make_multipath,
    make_noise,
    run_round_trip,
)


def test_paths_need_fewer_bits_than_a_map_at_a_lower_error(context, map_codec, uma):
    (bits, error), (map_bits, map_error) = (
        evaluate_channels(codec, uma[:32], domain="angle-delay") for codec in (context, map_codec)
    )
    assert bits.mean() < map_bits.mean() and error < map_error - 1.5


@pytest.mark.parametrize("length", [32, 256, 1024])
def test_three_paths_in_a_window_of_a_longer_transform_cost_only_their_parameters(context, length):
    delays, angles = np.array([0.4, 3.7, 9.2]), np.array([0.11, -0.27, 0.4])
    by_delay = np.exp(-2j * np.pi * np.outer(np.arange(length), delays) / length) * [1, 0.6j, -0.4]
    taps = to_angle_delay(by_delay @ np.exp(2j * np.pi * np.outer(angles, np.arange(32))))[None, :32]
    bits, error = evaluate_channels(context, taps, domain="angle-delay", target_nmse_db=-35)
    # Twelve real parameters at about 10 bits each, and the header.
    assert error <= -35 and bits[0] < 190


def test_four_receive_antennas_share_their_paths(context):
    csi, options = make_clustered_channels(6), {"layout": (8, 2, 2), "target_nmse_db": -15}
    joint_bits, _ = evaluate_channels(context, csi, **options)
    separate_bits, _ = evaluate_channels(context, csi.reshape(-1, 13, 32), **options)
    assert joint_bits.sum() < 0.8 * separate_bits.sum()


def test_the_port_order_of_ts_38214_costs_the_same_and_needs_no_setting(context):
    csi = make_clustered_channels(6)
    transposed = csi.reshape(6, 4, 13, 2, 2, 8).mT.reshape(csi.shape)
    expected_bits, expected_error = evaluate_channels(context, csi, layout=(8, 2, 2))
    for layout in (2, 8, 2), (8, 2, 2), None:
        bits, error = evaluate_channels(context, transposed, layout=layout)
        assert bits.mean() == pytest.approx(expected_bits.mean(), rel=0.04)
        assert error == pytest.approx(expected_error, abs=0.3)


def test_a_map_codes_the_noise_that_paths_leave(context, map_codec):
    csi = make_multipath(2, (32, 32)) + 0.05 * make_noise(2, 32, 32)
    (bits, error), (map_bits, _) = (
        evaluate_channels(codec, csi, target_nmse_db=-30) for codec in (context, map_codec)
    )
    assert error <= -30 and bits.sum() < 0.9 * map_bits.sum()


def test_denoising_reaches_8_7_db_from_an_estimate_at_0_db(context, uma):
    csi = uma / np.linalg.norm(uma, axis=(1, 2), keepdims=True)
    noisy = csi + make_noise(*csi.shape) / np.sqrt(2 * 32 * 32)
    _, reconstructed = run_round_trip(context, noisy, domain="angle-delay", estimation_snr_db=0)
    assert nmse_db(error_ratios(csi, reconstructed)) < -8.7


def test_45_bits_give_6_db_on_san_francisco(context):
    assert evaluate_channels(context, read_sample("san-francisco").csi, max_bits=45, layout=(8, 4, 1))[1] < -6


def test_streams_are_as_long_as_the_float_loss_predicts(context):
    stages, tensors = context.stages["channel"], read_model(find_model("context")).tensors
    config = ReportConfig(shape=(4, 13, 32), quality=50)
    report = stages.analyse(make_clustered_channels(1)[0], config, StageClock())
    networks, *inputs = map(torch.from_numpy, extract_examples(stages.layers, report, config))
    ideal_bits = 0
    for index, name in enumerate(NETWORK_NAMES):
        (network := Mlp(LAYER_WIDTHS)).import_tensors(tensors, f"channel_paths.{name}")
        ideal_bits += compute_symbol_bits(network, *(part[networks == index] for part in inputs)).sum().item()
    assert stages.pack(report, config, StageClock()).num_bits == pytest.approx(ideal_bits + 1, abs=3)
