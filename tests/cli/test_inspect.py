"""`csilink inspect`"""

import json

import numpy as np
import pytest
from PIL import Image

from csilink.datasets.files import write_csi


def test_inspect_gives_the_closed_form_of_two_equal_paths(cli, tmp_path):
    response = 1e-3 * (1 + np.exp(-2j * np.pi * 6 * np.arange(64) / 64))
    csi = np.array([0, 1, 10, 100])[:, None, None] * response[:, None] * np.ones(8)
    write_csi(tmp_path / "a.npz", csi, "frequency", {"subcarriers": 64, "spacing_hz": 1e8 / 64})
    summary = json.loads(cli("inspect", tmp_path / "a.npz", "--json").out)
    assert (summary["reports"], summary["shape"], summary["skipped"]) == (4, [64, 8], 1)
    gains_db = [summary[f"gain_db_{name}"] for name in ("min", "p50", "max")]
    assert gains_db == pytest.approx(10 * np.log10([2e-6, 2e-4, 2e-2]))
    assert (summary["delay_spread_taps"], summary["delay_spread_ns"]) == pytest.approx((3, 30))
    assert summary["concentration"] == pytest.approx(1)
    assert json.loads(cli("inspect", tmp_path / "a.npz", "--json", "--limit", 1).out)["gain_db_p50"] is None


def test_inspect_prints_the_inferred_axes_and_plots(cli, tmp_path, uma):
    np.save(path := tmp_path / "[red]$a$.npy", uma.T)
    status, out, _ = cli("inspect", path, "--plot", tmp_path / "a.png")
    assert status == 0 and "[red]$a$.npy" in out
    assert "as [angle, delay, report]" in " ".join(out.split())
    assert Image.open(tmp_path / "a.png").width > 600
    assert cli("inspect", path, "--plot", tmp_path / "a.jpg").status == 2
