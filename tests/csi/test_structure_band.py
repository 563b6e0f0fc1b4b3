"""Null subcarriers are removed or interpolated, and restored as zeros."""

import numpy as np
import pytest

from csilink.csi.structure.band import find_occupied_band


def make_channels(shape):
    """Five paths for each report of `shape` [report, rx, subcarrier, antenna]."""
    rng = np.random.default_rng(0)
    gains = rng.normal(size=(*shape[:2], 5, shape[3], 2)) @ [1, 1j]
    phases = np.arange(shape[2])[:, None] * rng.uniform(0, 0.25, (shape[0], 1, 1, 5))
    return (1e-7 * np.exp(-2j * np.pi * phases) @ gains).astype(np.complex64)


@pytest.mark.parametrize(
    ("null_indices", "expected_indices"),
    [
        (np.r_[0:6, 59:64], np.r_[6:59]),
        (np.r_[0:6, 32, 59:64], np.r_[6:59]),
        (np.r_[1, 11, 25, 31:34, 39, 53, 62], np.r_[0:64]),
        (np.r_[1:64:2, 32], np.r_[0:64:2]),
        (np.r_[20:44], np.r_[0:20, 44:64]),
    ],
)
def test_codec_input_is_the_true_channel_and_nulls_are_restored(null_indices, expected_indices):
    truth = make_channels((3, 2, 64, 4))
    truth[1] = 0
    csi = truth.copy()
    csi[:, :, null_indices] = 0
    band = find_occupied_band([csi[:1], csi[1:]], "frequency")
    filled = band.fill_gaps(band.crop_subcarriers(csi))
    assert filled.shape == band.crop_shape(csi.shape)
    np.testing.assert_allclose(filled, truth[:, :, expected_indices], atol=5e-9)
    assert np.array_equal(band.restore_subcarriers(filled), csi)
    band.clear_gaps(filled)
    assert np.array_equal(filled, band.crop_subcarriers(csi))


def test_subcarrier_that_one_late_report_uses_is_occupied():
    csi = make_channels((3, 1, 8, 2))[:, 0]
    csi[:2, 0] = 0
    assert find_occupied_band(csi[:, None], "frequency") is None
    assert find_occupied_band([csi[:2]], "angle-delay") is None
    assert find_occupied_band([0 * csi], "frequency") is None


@pytest.mark.parametrize("occupied", [[3], [0, 2, 3], [0, 1, 7]])
def test_very_narrow_bands_stay_finite(occupied):
    csi = np.zeros((1, 8, 1), np.complex64)
    csi[0, occupied] = 1j
    band = find_occupied_band([csi], "frequency")
    assert np.isfinite(filled := band.fill_gaps(band.crop_subcarriers(csi))).all()
    assert np.array_equal(band.restore_subcarriers(filled), csi)
