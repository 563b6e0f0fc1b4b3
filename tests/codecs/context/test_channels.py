"""Channel feedback through the public interface, with the shipped model and a released one."""

import numpy as np
import pytest

from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.bundled import read_sample
from tests.codecs.context.support import evaluate_channels, make_multipath, make_noise, run_round_trip


def test_quality_spans_about_3_to_40_db(codec, uma):
    results = [evaluate_channels(codec, uma[:16], domain="angle-delay", quality=q) for q in range(0, 101, 20)]
    bits, errors = zip(*results, strict=True)
    assert (np.diff(np.mean(bits, 1)) > 0).all() and (np.diff(errors) < 0).all()
    assert -5 < errors[0] < -2 and -46 < errors[-1] < -37


@pytest.mark.parametrize(
    ("shape", "quality", "max_nmse_db"),
    [((128, 32), None, -8), ((128, 32), 70, -17), ((2, 32, 32), None, -8), ((256, 64), None, -8)],
)
def test_quality_keeps_its_meaning_on_rayleigh_channels(codec, shape, quality, max_nmse_db):
    bits, error = evaluate_channels(codec, make_noise(1, *shape), quality=quality)
    assert max_nmse_db - 6 < error < max_nmse_db
    assert bits[0] < 1.7 * np.prod(shape) * -error / (10 * np.log10(2))  # Against Shannon's bound.


@pytest.mark.parametrize("shape", [(1, 1), (8, 2), (56, 3), (96, 52), (64, 64), (256, 128)])
def test_any_shape_keeps_paths_at_any_delay(codec, shape):
    csi = make_multipath(1 if shape[0] > 100 else 6, shape)
    assert evaluate_channels(codec, csi, quality=70)[1] < -20
    for max_bits in 32, 200:
        bits, error = evaluate_channels(codec, csi, max_bits=max_bits)
        assert bits.max() <= max_bits and error <= (0 if max_bits == 32 else -4)


@pytest.mark.parametrize("max_bits", [32, 33, 47, 64, 215, 1000])
def test_max_bits_is_never_exceeded_and_nearly_reached(codec, uma, max_bits):
    bits, error = evaluate_channels(codec, uma[:12], domain="angle-delay", max_bits=max_bits)
    assert bits.max() <= max_bits and bits.mean() > 0.95 * max_bits - 5 and error < -1


@pytest.mark.parametrize("target_db", [-3, -12, -30])
def test_each_report_just_reaches_the_target_nmse(codec, uma, target_db):
    csi = np.concatenate([uma[:6], make_noise(1, 32, 32), 1e-20 * uma[6:7]])
    _, reconstructed = run_round_trip(codec, csi, domain="angle-delay", target_nmse_db=target_db)
    errors_db = 10 * np.log10(error_ratios(csi, reconstructed))
    assert errors_db.max() <= target_db + 1e-3 and np.median(errors_db) > target_db - 1


@pytest.mark.parametrize("quality", [40, 100])
def test_no_bits_are_spent_below_the_estimation_noise(codec, uma, quality):
    csi = uma[:16] / np.linalg.norm(uma[:16], axis=(1, 2), keepdims=True)
    noisy = csi + make_noise(*csi.shape) / np.sqrt(2 * 32 * 32)
    bits, reconstructed = run_round_trip(
        codec, noisy, domain="angle-delay", quality=quality, estimation_snr_db=0
    )
    assert bits.mean() < 400 and nmse_db(error_ratios(csi, reconstructed)) < -8


def test_white_noise_costs_little_more_than_shannons_bound(codec):
    bits, error = evaluate_channels(codec, make_noise(8, 32, 16), quality=80)
    bound = 32 * 16 * -error / (10 * np.log10(2))
    # A scalar quantiser alone loses 0.51 bit on each complex value.
    assert bound + 0.45 * 32 * 16 < bits.mean() < 1.2 * bound


def test_the_true_layout_saves_bits_whether_it_is_named_or_found(codec):
    csi = read_sample("san-francisco").csi
    linear, found, named = (
        evaluate_channels(codec, csi, layout=layout)[0].mean() for layout in ((32, 1, 1), None, (8, 4, 1))
    )
    assert named < found + 2 < 0.95 * linear


def test_two_polarisations_of_the_same_paths_cost_less_as_such(codec):
    single = make_multipath(16, (52, 16))
    csi = np.concatenate([single, 0.8j * single], 2)
    dual, linear = (
        evaluate_channels(codec, csi, layout=layout)[0].mean() for layout in ((16, 1, 2), (32, 1, 1))
    )
    assert dual < 0.85 * linear
