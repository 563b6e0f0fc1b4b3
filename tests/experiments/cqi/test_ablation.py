"""`csilink ablate`, on tiny budgets."""

import json

import numpy as np
import pytest


def test_the_default_ablation_reports_ten_variants_at_both_snrs(cli, channel_files):
    result = cli(
        "ablate",
        channel_files[0],
        "--held-out",
        channel_files[1],
        "--blocks",
        1,
        "--tokens",
        1,
        "--steps",
        1,
        "--seeds",
        2,
        "--json",
    )
    rows = {
        (row["snr_db"], row["cr"], row["modulation"], row["cqi"]): row
        for row in json.loads(result.out)["rows"]
    }
    assert len(rows) == 20
    none, subband = rows[-5, "1/8", "qam64", "none"], rows[-5, "1/8", "qam64", "subband"]
    assert subband["cqi_gain_db"]["mean"] == pytest.approx(
        none["nmse_db"]["mean"] - subband["nmse_db"]["mean"]
    )
    assert subband["nmse_db"]["standard_error"] > 0
    assert (none["side_bits"], subband["side_bits"]) == (13 + 17, 13 + 17 + 3 * 4)


@pytest.mark.acceptance
def test_a_cqi_that_reveals_the_direction_helps_only_the_design_without_alignment(cli, tmp_path):
    """One path, from one of eight orthogonal directions, each of which has its own gain."""
    rng = np.random.default_rng(0)
    directions, phases = rng.integers(8, size=(200, 1, 1)), rng.random((200, 1, 1))
    paths = np.exp(2j * np.pi * (directions * np.arange(8) / 8 + phases))
    np.save(tmp_path / "csi.npy", (paths + 0.1 * rng.standard_normal((200, 2, 8))) * 1.4**directions)
    options = "--preset paper,aligned --cr 1/2 --steps 300 --batch-size 32 --seeds 2"
    options += " --axes report,subcarrier,antenna"
    rows = json.loads(cli("ablate", tmp_path / "csi.npy", *options.split(), "--json").out)["rows"]
    gains_db = {(row["preset"], row["snr_db"], row["cqi"]): row["cqi_gain_db"]["mean"] for row in rows}
    assert gains_db["paper", -5, "wideband"] > 1
    assert gains_db["aligned", -5, "wideband"] == pytest.approx(0, abs=0.5)


def test_an_unknown_preset_is_refused(cli, channel_files):
    result = cli("ablate", channel_files[0], "--preset", "paper,printed")
    assert result.status and "'printed'" in result.err
