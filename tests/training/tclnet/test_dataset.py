"""The training's alignment and augmentation, against the codec's alignment and closed forms."""

import numpy as np
import pytest
import torch

from csilink.codecs.tclnet.alignment import align_reports
from csilink.csi.gain import normalise_reports
from csilink.training.tclnet.dataset import WindowDataset, is_augmentation_valid
from csilink.training.tclnet.template import extract_windows


@pytest.mark.parametrize("domain", ["frequency", "angle-delay"])
@pytest.mark.parametrize("row_count", [3, 12, 29])
@pytest.mark.parametrize("alignment", ["delay-angle", "angle", "none"])
def test_training_sees_the_windows_of_the_codec(uma, domain, row_count, alignment):
    csi, template = 1e-25 * uma[:8, :row_count], np.random.default_rng(0).random((12, 32), np.float32) ** 8
    expected, _ = align_reports(normalise_reports(csi)[0], domain, template, alignment)
    actual = extract_windows(csi, domain, torch.from_numpy(template), alignment)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_augmentation_mirrors_shifts_and_rotates_a_path():
    windows = torch.zeros(1, 2, 8, dtype=torch.complex64)
    windows[0, 1, 3] = 1
    dataset = WindowDataset(windows, torch.ones(2, 8), "none", augments=True)
    uniforms = torch.tensor([[0.9, 0.1], [0.75, 0.5], [0.25, 0.0]])[..., None, None]
    shifted, mirrored = torch.view_as_complex(dataset.get_windows(torch.tensor([0, 0]), uniforms)).numpy()
    expected = 1j * np.fft.fft(np.exp(2j * np.pi * 3.25 * np.arange(8) / 8)) / 8
    np.testing.assert_allclose(shifted, [np.zeros(8), expected], atol=1e-6)
    np.testing.assert_allclose(np.abs(mirrored), [np.zeros(8), np.eye(8)[-3]], atol=1e-6)


@pytest.mark.parametrize("is_scene_fixed", [False, True])
def test_augmentation_is_valid_only_for_data_with_its_symmetries(is_scene_fixed):
    rng = np.random.default_rng(0)
    windows = np.zeros((400, 4, 8), np.complex64)
    angle_bins = slice(1, 3) if is_scene_fixed else slice(None)
    windows[:, 0, angle_bins] = rng.normal(size=(400, 8, 2)).view(complex)[:, angle_bins, 0]
    windows /= np.linalg.norm(windows, axis=(1, 2), keepdims=True)
    datasets = (
        WindowDataset(part, torch.ones(4, 8), "none", True) for part in torch.tensor(windows).split(300)
    )
    assert is_augmentation_valid(*datasets, 8) != is_scene_fixed
