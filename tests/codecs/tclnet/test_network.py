import numpy as np
import pytest
import torch

from csilink.codecs.tclnet.alignment import align_reports, find_occupied_taps, restore_reports
from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.lm import LanguageModel
from csilink.codecs.tclnet.networks.swin import SwinBlock
from csilink.codecs.tclnet.quantiser import dequantise_latents, quantise_latents
from csilink.csi.quality import error_ratios, nmse_db
from csilink.csi.transform import to_frequency


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(
    ("size", "window"), [((8, 8), 4), ((7, 10), 4), ((3, 2), 4), ((5, 6), 2), ((3, 3), 1)]
)
def test_pixels_attend_exactly_within_their_windows(size, window, shifted):
    torch.manual_seed(0)
    block = SwinBlock(6, size, window, shifted)
    jacobian = torch.func.jacrev(block)(torch.randn(6, 1, size[0] * size[1]))
    has_gradient = jacobian.abs().sum((0, 1, 3, 4)) > 0
    cells = (np.indices(size).reshape(2, -1).T + shifted * (window // 2)) // window
    assert np.array_equal(has_gradient, (cells[:, None] == cells).all(2))


def test_the_lm_has_the_papers_sizes():
    lm = LanguageModel(Architecture())
    assert sum(parameter.numel() for parameter in lm.parameters()) == pytest.approx(3.4e6, rel=0.03)
    assert lm.last_token.num_embeddings == 256


@pytest.mark.parametrize("bits", [5, 6, 7])
def test_the_quantiser_rounds_and_clips(bits):
    z = np.random.default_rng(0).uniform(-1.5, 1.5, 100_000)
    step = 4 / 2**bits
    error = dequantise_latents(quantise_latents(z, 2.0, bits), 2.0, bits) - z
    assert error.var() == pytest.approx(step**2 / 12, rel=0.02) and abs(error.mean()) < step / 100
    assert quantise_latents(np.array([-9, 0, 9.0]), 2.0, bits).tolist() == [0, 2 ** (bits - 1), 2**bits - 1]


@pytest.mark.parametrize("domain", ["frequency", "angle-delay"])
@pytest.mark.parametrize("rows", [1, 13, 32])
@pytest.mark.parametrize(("alignment", "max_shift"), [("delay-angle", 4095), ("angle", 63), ("none", 0)])
def test_alignment_loses_nothing_when_every_tap_is_kept(uma, domain, rows, alignment, max_shift):
    template = np.random.default_rng(0).random((32, 32), np.float32)
    windows, shifts = align_reports(uma[:, :rows], domain, template, alignment)
    taps = windows[:, find_occupied_taps(template, rows, alignment)]
    assert nmse_db(error_ratios(uma[:, :rows], restore_reports(taps, shifts, rows, domain))) < -110
    assert shifts.max() <= max_shift


def test_a_path_between_bins_lands_on_the_templates_peak():
    path = np.outer(
        np.exp(-2j * np.pi * 40.5 * np.arange(52) / 52), np.exp(2j * np.pi * 2.5 * np.arange(8) / 8)
    )
    template = np.zeros((16, 8), np.float32)
    template[3, 4] = 1
    windows, _ = align_reports(path[None].astype(np.complex64), "frequency", template, "delay-angle")
    np.testing.assert_allclose(np.abs(windows[0]), template * np.sqrt(52 * 8), atol=1e-3)


def test_the_window_wraps_around_and_truncation_costs_what_it_drops():
    taps = np.zeros((1, 64, 4), np.complex64)
    taps[0, [62, 63, 0, 1], 0] = np.sqrt(0.9 / 4)
    taps[0, 30, 2] = np.sqrt(0.1)
    csi = to_frequency(taps)
    windows, shifts = align_reports(csi, "frequency", np.ones((4, 4), np.float32), "delay-angle")
    assert nmse_db(error_ratios(csi, restore_reports(windows, shifts, 64, "frequency"))) == pytest.approx(
        -10, abs=0.01
    )
