import base64
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def require_programs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{', '.join(missing)} not on PATH; docs/deploy.md says where to get them")


def find_numbers(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def test_asyncio_client(run_example, services):
    out = run_example("asyncio_client.py", *services.addresses.values())
    assert out.count("delivered") == 16 and max(find_numbers(r"NMSE (\S+)", out)) < 0
    channel_uses = find_numbers(r"in (\d+) channel", out)
    assert channel_uses[0] > 4 * channel_uses[-1]


def test_own_phy(run_example, services):
    low, middle, high = run_example(
        "own_phy.py", services.addresses["ue"], services.addresses["bs"]
    ).splitlines()
    assert "NMSE 0.00 dB, {'OUTCOME_CRC_FAILED': 20}" in low
    assert "DELIVERED" in middle and "CRC_FAILED" in middle
    assert "{'OUTCOME_DELIVERED': 20}" in high and find_numbers(r"NMSE (\S+)", high)[0] < -15


def test_grpcurl_by_reflection(services):
    require_programs("grpcurl", "jq")
    response = json.loads(subprocess.check_output([EXAMPLES / "grpcurl.sh", *services.addresses.values()]))
    assert response["verdicts"] == [{"outcome": "OUTCOME_DELIVERED"}] and response["csi"]["shape"] == [
        1,
        8,
        4,
    ]
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(response["csi"]["data"]), "<c8"), 1, atol=0.05)


@pytest.mark.acceptance
def test_the_cpp_client(services, tmp_path):
    require_programs("make", "g++", "pkg-config", "protoc", "grpc_cpp_plugin")
    subprocess.run(["make", "-C", EXAMPLES / "cpp", f"BUILD={tmp_path}"], check=True)
    ue, channel, bs = services.addresses.values()
    out = subprocess.check_output([tmp_path / "simulator", ue, channel, bs], text=True)
    print(out)
    rows = [line for line in out.splitlines() if "rank" in line]
    assert len(out.splitlines()) == 16 and 12 <= out.count("OUTCOME_DELIVERED") < 16
    assert set(find_numbers(r"rank (\d)", out)) == {1, 2} and max(find_numbers(r"age (\d)", out)) > 0
    # 32 ports give at most 15.05 dB.
    assert len(rows) >= 12 and all(10 < gain < 15.06 for gain in find_numbers(r"gain (\S+)", out))
    swapped = subprocess.run([tmp_path / "simulator", bs, channel, ue], capture_output=True, text=True)
    assert swapped.returncode == 1 and "EncodeRequest failed" in swapped.stderr
