"""`csilink analyse`, on channels whose answer is known."""

import json

import numpy as np
import pytest
from PIL import Image


def test_analyse_finds_the_bit_that_direction_and_gain_share(cli, tmp_path):
    """Two directions, of which one is 12 dB stronger. A random bit adds 6 dB, so the CQI has 2 bits."""
    rng = np.random.default_rng(4)
    direction, extra_gain = rng.integers(2, size=(2, 300, 1, 1))
    paths = np.exp(1j * np.pi * (direction * np.arange(8) + 2 * rng.random((300, 1, 1))))
    csi = (paths + 1e-3 * rng.standard_normal((300, 8, 8))) * 2.0 ** (2 * direction + extra_gain)
    file = tmp_path / "$two_{$.npy"
    np.save(file, np.concatenate([csi, 0 * csi[:5]]))
    result = cli("analyse", file, "--link-budget-db", -1, "--json")
    report = json.loads(result.out)
    assert report["users"] == 300
    for row in report["rows"]:
        assert row["entropy_bits"] == pytest.approx(2, abs=0.03)
        assert row["mutual_information_bits"] == pytest.approx(1, abs=0.12)
        assert row["aligned_mutual_information_bits"] == pytest.approx(0, abs=0.12)
        assert row["shuffled_mutual_information_bits"] == pytest.approx(0, abs=0.12)

    result = cli("analyse", file, "--samples", 20, "--plot", tmp_path / "tsne.png")
    assert result.status == 0 and "20 users" in result.out and Image.open(tmp_path / "tsne.png").width > 600


def test_the_plot_replaces_only_an_earlier_plot(cli, channel_files, tmp_path):
    arguments = "analyse", channel_files[0], "--samples", 10, "--plot", tmp_path / "plot.png"
    Image.new("RGB", (3, 3)).save(tmp_path / "plot.png")
    result = cli(*arguments)
    assert Image.open(tmp_path / "plot.png").size == (3, 3)
    assert result.status and "was not written by" in result.err
    (tmp_path / "plot.png").unlink()
    assert [cli(*arguments).status for _ in range(2)] == [0, 0]
