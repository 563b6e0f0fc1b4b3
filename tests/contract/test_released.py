"""What release 0.2.0 stored still opens and scores the same, and what it documented still runs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from csilink.datasets.bundled import read_sample
from csilink.datasets.files import read_csi, write_csi
from csilink.link import Link
from csilink.models.store import find_model

RELEASED = Path(__file__).parents[1] / "fixtures/released"
METRICS = json.loads((RELEASED / "metrics.json").read_text())
EXAMPLES = dict(
    re.findall(r"## (\S+)\n\n```python\n(.*?)```", (RELEASED / "examples.md").read_text(), re.DOTALL)
)


@pytest.mark.parametrize(
    "case", METRICS, ids=lambda case: f"{case['model']} {case['file']} {case['options']}"
)
def test_released_models_give_the_same_metrics_on_released_data_sets(case):
    file = read_csi(RELEASED / case["file"])
    with Link.local(RELEASED / "models" / case["model"]) as link:
        summary = link.run(file.csi, domain=file.domain, recorded=file.settings, **case["options"]).summary()
    # On another CPU, rounding can move a latent across a quantiser's threshold.
    assert {name: summary[name] for name in case["metrics"]} == pytest.approx(case["metrics"], rel=2e-3)


@pytest.fixture
def example_directory(tmp_path, monkeypatch, uma):
    """Small stand-ins for the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    csi = read_sample("san-francisco").csi[:2]
    for name in "uma.npz", "cdl.npz":
        write_csi(Path(name), uma[:2], "angle-delay", {})
    write_csi(Path("uma-3gpp-validation.npz"), csi[:1], "frequency", {})
    savemat("mine.mat", {"G": uma[:12]})
    parts = np.stack([uma[:2].real.mT, uma[:2].imag.mT], 1).reshape(2, -1)
    savemat("cost2100_indoor_test.mat", {"HT": 0.5 + 0.5 * parts / np.abs(parts).max()})
    Path("tclnet-cr128").symlink_to(find_model("tclnet-cost-cr64"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_released_examples_run_as_written(name, example_directory, request, capsys):
    source, variables = EXAMPLES[name], {}
    if "127.0.0.1" in source:
        addresses = request.getfixturevalue("services").addresses
        source = source.replace("127.0.0.1:50051", addresses["ue"]).replace(
            "127.0.0.1:50053", addresses["bs"]
        )
    exec(source, variables)
    if name.startswith("integration"):
        assert variables["csi_hat"] == pytest.approx(variables["csi"], abs=0.05)
    elif delivery := variables.get("delivery"):
        assert (delivery.loss, delivery.overhead_bits, delivery.channel_uses) == (None, 33, 498)
    else:
        assert capsys.readouterr().out
