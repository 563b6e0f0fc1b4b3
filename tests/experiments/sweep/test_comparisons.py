"""Gains over eType II, and sweeps over several files."""

import csv
import json

import numpy as np
import pytest

from csilink.experiments.sweep.comparisons import list_gains
from csilink.experiments.sweep.evaluate import PointResult
from csilink.plots.pages import Table, format_latex


def make_result(model, bits, sgcs, rank=1, throughput=None):
    values = {"payload_bits": bits, "sgcs": sgcs, "throughput": throughput}
    values |= {f"sgcs_per_layer_{layer}": sgcs / layer for layer in range(1, rank + 1)}
    return PointResult(
        model=model,
        fingerprint="",
        data_digest="",
        versions={},
        settings={"feedback": "eigenvector", "rank": rank},
        trials=1,
        skipped=0,
        metrics={name: (value,) for name, value in values.items() if value},
    )


def test_gains_are_against_the_best_etype2_point_of_each_class_at_equal_bits():
    baselines = [(40, 0.5), (60, 0.6), (75, 0.55), (90, 0.65), (120, 0.7), (300, 0.8)]
    results = [make_result("etype2", bits, sgcs, throughput=4) for bits, sgcs in baselines]
    results += [make_result("own", *point, throughput=5) for point in ((30, 0.55), (120, 0.77), (240, 0.82))]
    results += [make_result("small", 20, 0.48, throughput=3)]
    assert [list(row.values())[1:] for row in list_gains(results)] == [
        ["own", "up to 80", 60, 60, 10, 25],
        ["own", "100 to 140", 120, 120, 10, 25],
        ["own", "230 or more", 300, 240, 2.5, 25],
        ["small", "up to 80", 60, 20, -20, -25],
    ]


def test_payload_classes_are_per_layer_and_a_scheme_with_more_bits_has_no_gain():
    results = [
        make_result(*point, rank=2) for point in (("etype2", 150, 0.5), ("own", 150, 0.6), ("large", 151, 1))
    ]
    (row,) = list_gains(results)
    assert (row["bits per layer"], row["SGCS of layer 1 (%)"], row["SGCS of layer 2 (%)"]) == (
        "up to 80",
        20,
        20,
    )


def test_latex_keeps_text_as_text():
    latex = format_latex(Table(["a_b", "gain (%)"], [["[\\input{x}&$", "–"]]), 1).splitlines()
    assert latex[0] == r"\begin{tabular}{lr}" and latex[2] == r"a\_b & gain (\%) \\"
    assert latex[4] == r"{[}\textbackslash{}input\{x\}\&\$ & -- \\"


def test_a_sweep_over_two_files_has_the_results_of_each_alone(cli, csi, tmp_path):
    rng, out = np.random.default_rng(0), tmp_path / "out"
    noise = rng.standard_normal((*csi.shape, 2)).view(complex)[..., 0] * abs(csi).mean((1, 2), keepdims=True)
    paths = tmp_path / "clean.npy", tmp_path / "noisy.npy"
    for path, values in zip(paths, (csi, csi + 0.5 * noise), strict=True):
        np.save(path, values)
    options = "--model etype2,context --param-combination 1,3 --max-bits 24,150 --users 1 --workers 1 --json"
    alone = json.loads(cli("sweep", paths[1], "--out", out, *options.split()).out)
    result = cli("sweep", *paths, "--out", out, *options.split())
    both = json.loads(result.out)

    assert "ran 4, reused 4" in result.err and list(both["files"]) == ["clean.npy", "noisy.npy"]
    assert [point["settings"]["file"] for point in both["points"]] == ["clean.npy"] * 4 + ["noisy.npy"] * 4
    assert [point["figures"] for point in both["points"][4:]] == [
        point["figures"] for point in alone["points"]
    ]
    assert {saving["circumstances"] for saving in both["bd_rates"]} == {"clean.npy", "noisy.npy"}
    intervals = [(each["bd_rate_percent"], each["interval"]) for each in both["bd_rates"] if each["interval"]]
    assert intervals and all(low < percent < high for percent, (low, high) in intervals)
    with (out / "tables" / "generalisation.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    assert rows[0]["trained on"] == "nothing" and "uma" in rows[2]["trained on"]
    expected = [point["figures"]["sgcs"][0] for point in alone["points"]]
    assert [float(row["noisy.npy: SGCS"]) for row in rows] == pytest.approx(expected, abs=1e-3)
    assert "noisy.npy, rank 1 & context & up to 80" in (out / "tables" / "gains.tex").read_text()
