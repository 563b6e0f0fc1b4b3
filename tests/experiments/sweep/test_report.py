"""A sweep's charts and output files."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from csilink.experiments.sweep.charts import list_charts
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.recipe import build_recipe
from csilink.models.store import find_model

RECIPE_PATHS = sorted((Path(__file__).parents[3] / "examples" / "sweeps").glob("*.toml"))
TCLNET = "tclnet-uma-cr16"


def get_labels(results):
    """The labels [panel][curve] of each chart."""
    return {
        chart.name: [[curve.label for curve in curves] for curves in chart.panels.values()]
        for chart in list_charts(results)
    }


def test_schemes_share_a_panel_only_under_equal_conditions(sweep_options, tmp_path):
    options = {"model": "etype2,context", "param_combination": "1,2", "max_bits": "60,90", "limit": 2}
    labels = get_labels(
        sweep_options(tmp_path, feedback="channel", downlink_snr_db="0,10", **options).results
    )
    assert labels["sgcs-against-bits"] == [["etype2"], ["context"]]  # Of precoders, and of channels.
    assert labels["su-se-against-bits"] == [["etype2", "context"]] * 2
    assert "su-se-against-downlink-snr-db" in labels and "sgcs-against-downlink-snr-db" not in labels


def test_context_is_compared_with_a_codebook_on_eigenvectors(cli, csi_path, tmp_path):
    options = "--model etype2,context --param-combination 1,6 --max-bits 24,60,300 --workers 1 --json"
    sweep = json.loads(cli("sweep", csi_path, "--out", tmp_path, *options.split()).out)
    assert [point["settings"]["feedback"] for point in sweep["points"]] == ["eigenvector"] * 5
    assert ("context", "etype2", "sgcs") in [tuple(saving.values())[:3] for saving in sweep["bd_rates"]]


def test_every_pair_of_models_shares_a_metric(sweep_options, tmp_path):
    labels = get_labels(sweep_options(tmp_path, model=f"type1,context,{TCLNET}", limit=2).results)
    assert labels["su-se-against-bits"] == [["type1", "context", "tclnet-uma"]]
    assert labels["nmse-db-against-bits"] == [["context", "tclnet-uma"]]


def test_ranks_are_curves_of_throughput_and_panels_of_spectral_efficiency(sweep_options, tmp_path):
    np.save(
        path := tmp_path / "mimo.npy", np.random.default_rng(0).standard_normal((4, 2, 4, 8)).view(complex)
    )
    options = {"model": "type1", "layout": "2x1x2", "rank": "1,auto", "report_cqi": "wideband"}
    options["axes"] = "report,rx,subcarrier,antenna"
    results = sweep_options(tmp_path / "out", file=path, downlink_snr_db="-5,30", **options).results
    labels = get_labels(results)
    assert labels["throughput-against-downlink-snr-db"] == [["type1, rank 1", "type1, rank auto"]]
    assert labels["su-se-against-downlink-snr-db"] == [["type1"]] * 2
    assert labels["mean-rank-against-downlink-snr-db"] == [["type1"]]
    fixed, adaptive = (each.metrics for each in results if each.settings["downlink_snr_db"] == 30)
    assert adaptive["mean_rank"].value == 2 and adaptive["throughput"].value > fixed["throughput"].value


def test_erasures_are_repeated_and_charted_without_uplink_noise(sweep_options, tmp_path):
    results = sweep_options(tmp_path, model="type1", loss_rate="0.1,0.5", max_trials=240, users=1).results
    for result in results:
        _, low, high = result.metrics["report_loss_rate"]
        assert low < result.settings["loss_rate"] < high < low + 0.15
    assert {"report-loss-rate-against-loss-rate", "sgcs-against-loss-rate"} <= set(get_labels(results))


def test_report_periods_share_one_curve_against_bits_per_slot(cli, csi, tmp_path):
    np.save(path := tmp_path / "static.npy", csi[3:].repeat(4, axis=0))
    options = "--model type1 --slots 4 --report-every 1,2,4 --users 1 --workers 1 --json"
    points = json.loads(cli("sweep", path, "--out", tmp_path / "out", *options.split()).out)["points"]
    assert [(point["trials"], point["skipped"]) for point in points] == [(16, 0), (8, 0), (4, 0)]
    first, _, last = (point["figures"] for point in points)
    assert last["bits_per_slot"][0] == first["payload_bits"][0] / 4
    assert last["sgcs"] == pytest.approx(first["sgcs"])
    labels = get_labels([PointResult(**point) for point in points])
    assert labels["sgcs-against-bits-per-slot"] == [["type1"]] and "sgcs-against-bits" not in labels


def test_the_output_files_agree_and_keep_names_as_text(cli, csi_path, tmp_path):
    name = "=1+1<script>$\\x{$"
    shutil.copytree(find_model("context"), tmp_path / name)
    out = tmp_path / "out"
    common = "--model", TCLNET, "--model", tmp_path / name, "--title", name, "--out", out, "--workers", 1
    rates = "--c", "0,1", "--quantiser-bits=3,6", "--quality", "0,30", "--limit", 2
    result = cli("sweep", *rates, csi_path, *common, "--snr-db", "none,5", "--json")
    assert result.status == 0, result.err
    stored = json.loads((out / "results.json").read_text())
    assert json.loads(result.out) == stored and len(stored["points"]) == 12
    assert stored["bd_rates"][0]["reference"] == "tclnet-uma" and stored["bd_rates"][0]["bd_rate_percent"] < 0

    with (out / "results.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    assert {row["model"] for row in rows} == {TCLNET, f"'{name}"}
    for row, point in zip(rows, stored["points"], strict=True):
        assert [float(row[f"nmse_db{end}"]) for end in ("", "_low", "_high")] == point["figures"]["nmse_db"]
        assert (row["seed"], row["format_version"], row["numpy_version"]) == ("0", "1", np.__version__)
        assert len(row["fingerprint"]) == 16

    plots = {path.stem for path in out.glob("plots/*")}
    assert plots >= {
        "nmse-db-against-bits",
        "rate-distortion-complexity",
        "true-and-rebuilt",
        "constellation",
    }
    page = (out / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count("<img") == len(plots) and not re.search(r'(src|href)="(?!data:|#)', page)

    result = cli("sweep", csi_path, *common, *rates[2:])
    assert "reused 4" in result.err and "BD-rate" in result.out
    assert not (out / "plots/constellation.png").exists()


@pytest.mark.acceptance
@pytest.mark.parametrize("recipe_path", RECIPE_PATHS, ids=lambda path: path.stem)
def test_the_example_recipes_run(cli, csi, tmp_path, recipe_path):
    is_moving = recipe_path.stem == "speeds"
    reports = np.stack([csi[3:], csi[:2:-1]], axis=1) if recipe_path.stem == "tr38843" else csi[3:]
    np.save(csi_path := tmp_path / "csi.npy", reports.repeat(8 if is_moving else 1, axis=0))
    options = "--limit 8 --slots 8" if is_moving else "--limit 4"
    result = cli(
        "sweep", recipe_path, csi_path, "--out", tmp_path, "--workers", 1, "--json", *options.split()
    )
    assert result.status == 0, result.err
    grids = build_recipe(recipe_path, {"file": csi_path}, "context").grid
    expected = {model for grid in grids for model in grid["model"]}
    assert {point["model"] for point in json.loads(result.out)["points"]} == expected
    assert any(tmp_path.glob("plots/sgcs-against-*.png"))
