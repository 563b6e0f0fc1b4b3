"""The example of docs/own-codec.md, entered under its entry points as an installer would enter it."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig, load_codec
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.transform import to_frequency
from csilink.execution.local_services import start_local_services
from csilink.link import Link

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
MODEL = EXAMPLE / "models" / "strongest-bins"


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch):
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    (record := tmp_path / "site" / "plugin-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, points in groups.items()
            for name, target in points.items()
        )
    )
    for directory in EXAMPLE, record.parent:
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setenv("PYTHONPATH", str(directory), prepend=":")


def test_the_codec_keeps_the_strongest_bins_in_process_and_through_the_services(installed_plugin):
    maps = np.zeros((2, 12, 8), np.complex64)
    maps[0, [1, 5, 7], [2, 2, 6]] = np.sqrt([0.6, 0.3, 0.1]) * [1e-7, 1e-7j, -1e-7]
    csi, two_bins = to_frequency(maps), 2 * (7 + 13 + 6)
    with Link.local(MODEL) as local, start_local_services(MODEL.parent) as services:
        result = local.run(csi, max_bits=two_bins + 25, snr_db=10)
        with Link.remote(MODEL.name, **services.keywords) as remote:
            assert np.array_equal(remote.run(csi, max_bits=two_bins + 25, snr_db=10).csi, result.csi)
    summary = result.summary()
    assert (summary["payload_bits"], summary["skipped"]) == (two_bins, 1)
    assert summary["nmse_db"] == pytest.approx(-10, abs=0.01)
    with pytest.raises(CorruptPayloadError):
        load_codec(MODEL).decode(BitPayload(b"\xff" * 40, 320), ReportConfig(shape=(12, 8)))


def test_a_model_whose_package_is_missing_says_so():
    with pytest.raises(InputError, match="install the package"):
        load_codec(MODEL)


def test_the_network_is_trained_and_run_like_a_built_in_one(installed_plugin, cli, tmp_path, tiny_options):
    rng = np.random.default_rng(0)
    np.save(
        file := tmp_path / "csi.npy",
        (rng.normal(size=(200, 2)) @ rng.normal(size=(2, 32))).view(complex).reshape(-1, 4, 4),
    )
    options = *tiny_options, "--cr", "1/4", "--alignment", "none", "--lossy-steps", "300"
    subprocess.run(
        [sys.executable, "-m", "csilink.cli", "train", "perceptron", file, "--out", tmp_path / "m", *options],
        check=True,
    )
    assert json.loads(cli("run", file, "--model", tmp_path / "m", "--c", 0.5, "--json").out)["nmse_db"] < -15
