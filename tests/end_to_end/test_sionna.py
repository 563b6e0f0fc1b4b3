"""The examples that run csilink inside a Sionna simulation."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_the_sum_rate_grows_with_the_payload(run_example):
    rates = list(map(float, re.findall(r"(\S+) bit/s/Hz", run_example("sionna_precoding.py"))))
    assert len(rates) == 4 and rates == sorted(rates)
    # The bound is four users with no interference, each with the gain of all 32 antennas.
    assert 0 < rates[-1] < 4 * np.log2(1 + 32 / 4 * 10**1.5)


def test_every_scheme_delivers_most_of_the_ideal_cell_throughput(run_example, tmp_path):
    output = run_example("sionna_scheduling.py", "--ues", 2, "--slots", 45, "--out", tmp_path / "plot.png")
    throughputs = {name: float(value) for name, value in re.findall(r"(.+): (\S+) Mbit/s", output)}
    ideal = throughputs.pop("ideal CSI")
    assert list(throughputs) == ["Type I", "eType II", "context"]
    assert all(0.4 * ideal < throughput < 1.15 * ideal for throughput in throughputs.values())
    assert ideal < 4 * 5.5547 * 52 * 144 / 1e3  # Four layers at the highest MCS.
    assert Image.open(tmp_path / "plot.png").width == 900
