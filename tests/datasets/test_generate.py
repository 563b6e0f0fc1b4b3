"""`csilink generate` and its options."""

import itertools
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from csilink.csi.errors import InputError
from csilink.csi.transform import to_angle_delay
from csilink.datasets.files import read_csi
from csilink.datasets.generate import generate_csi, generate_file
from csilink.datasets.generators.san_francisco import AREAS_M
from csilink.datasets.paths import compute_path_response, compute_steering_vectors
from csilink.datasets.scenario import Scenario


def test_uma_records_its_settings_and_follows_its_seed(cli, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        options = f"--scenario uma --samples 3 --seed {seed} --array 4x2 --subcarriers 16 --taps 0".split()
        assert cli("generate", *options, "--out", tmp_path / f"{name}.npz").status == 0
    a, b, c = (read_csi(tmp_path / f"{name}.npz") for name in "abc")
    assert (a.csi.shape, a.domain) == ((3, 16, 8), "frequency")
    assert Scenario(**a.settings) == Scenario(samples=3, seed=1, array=(4, 2), subcarriers=16, taps=0)
    assert np.array_equal(a.csi, b.csi)
    assert not np.array_equal(a.csi, c.csi)


def test_each_scenario_has_its_own_defaults():
    uma, city = Scenario(samples=1), Scenario(scenario="san-francisco", samples=1)
    assert (uma.shape, uma.domain) == ((32, 32), "angle-delay")
    assert (city.shape, city.domain, city.array, city.spacing_hz) == ((52, 32), "frequency", (8, 4), 360e3)


def test_a_path_rotates_the_phase_along_subcarriers_and_columns_first():
    beam = compute_steering_vectors(np.array([[np.pi / 2]]), np.array([[np.pi / 6]]), (2, 2))
    response = compute_path_response(beam, np.array([[0.25e-6]]), 2, 1e6)
    np.testing.assert_allclose(response[0], [[1, 1j, 1, 1j], [-1j, 1, -1j, 1]], atol=1e-6)


def test_the_areas_lie_50_m_apart():
    for one, other in itertools.combinations(map(np.array, AREAS_M.values()), 2):
        assert max(*(one[0] - other[1]), *(other[0] - one[1])) >= 50


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("uma --array 8", "COLUMNSxROWS"),
        ("uma --array 0x4", "array"),
        ("uma --array 16x16 --polarisations 2", "at most 256 antennas"),
        ("uma --samples 0", "samples"),
        (f"uma --samples {10**17}", "GB free"),
        ("uma --taps 2000", "taps=2000 exceeds"),
        ("uma --area test", "does not support the parameter area"),
        ("uma --delay-spread-ns 30", "does not support the parameter delay_spread_s"),
        ("uma --subbands 13", "--taps 0"),
        ("uma --speed-kmh 30", "--slots"),
        ("uma --slots 5", "--speed-kmh"),
        ("uma --bandwidth-hz nan", "--bandwidth-hz"),
        ("uma --bandwidth-hz 1e7 --subcarriers 64 --spacing-hz 1e4", "--bandwidth-hz"),
        ("uma-3gpp --speed-kmh 3 --slots 2000", "exceeds the 1024"),
        ("rma --carrier-hz 28e9", "7e9"),
        ("cdl-a --indoor-share 0.5", "does not support the parameter indoor_share"),
        ("san-francisco --rx 2", "rx and polarisations of at most 1"),
        ("uma --one-site", "one_site"),
        ("uma --device tpu", "tpu"),
        ("deepmimo", "--ray-file"),
    ],
)
def test_invalid_options_are_refused(cli, tmp_path, options, reason):
    status, _, err = cli(
        "generate", "--samples", 1, "--out", tmp_path / "a.npz", "--scenario", *options.split()
    )
    assert status == 2 and reason in err and len(err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "shape", "recorded"),
    [
        ("uma-3gpp", (2, 4, 52, 32), {"layout": [8, 2, 2], "subbands": 13, "carrier_hz": 2e9}),
        ("umi --rx 3 --array 4x1 --carrier-hz 28e9", (2, 3, 32, 4), {"carrier_hz": 28e9}),
        ("rma --array 2x2 --taps 0 --subcarriers 50 --bandwidth-hz 1e7", (2, 50, 4), {"spacing_hz": 2e5}),
        ("cdl-e --array 2x1 --taps 0 --spacing-hz 3e4 --bandwidth-hz 1e6", (2, 33, 2), {"subcarriers": 33}),
        ("uma --array 2x1 --speed-kmh 3 --slots 4 --slot-ms 2", (8, 32, 2), {"slots": 4, "slot_s": 0.002}),
    ],
)
def test_options_reach_the_file(cli, tmp_path, options, shape, recorded):
    out = tmp_path / "a.npz"
    assert cli("generate", "--samples", 2, "--out", out, "--scenario", *options.split()).status == 0
    file = read_csi(out)
    assert file.csi.shape == shape and recorded.items() <= file.settings.items()
    assert np.abs(file.csi).max() > 0.01


def test_any_workers_give_the_same_numbers_and_fewer_samples_a_prefix(scheduler):
    small = {"array": (2, 1), "subcarriers": 8, "taps": 0}
    scenario = Scenario(samples=170, **small)
    serial = generate_csi(scenario)
    assert np.array_equal(generate_csi(scenario, workers=2), serial)
    assert np.array_equal(generate_csi(scenario, scheduler=scheduler), serial)
    assert np.array_equal(generate_csi(Scenario(samples=60, **small)), serial[:60])
    other = generate_csi(Scenario(scenario="umi", samples=100, **small))
    assert np.array_equal(
        generate_csi(Scenario(scenario="umi", samples=100, **small), scheduler=scheduler), other
    )
    assert len(np.unique(other[:, 0, 0])) == 100


def test_without_the_ray_tracer_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mitsuba", None)
    with pytest.raises(InputError, match="extra `rt`"):
        generate_file(tmp_path / "csi.npz", Scenario(scenario="san-francisco", samples=1))


@pytest.mark.acceptance
def test_san_francisco_follows_its_seed_and_keeps_path_loss(tmp_path):
    pytest.importorskip("mitsuba", reason="needs the extra `rt`")
    for name, workers in ("a", 1), ("b", 2):
        scenario = Scenario(scenario="san-francisco", samples=60, area="validation")
        generate_file(tmp_path / f"{name}.npz", scenario, workers=workers)
    a, b = (read_csi(tmp_path / f"{name}.npz").csi for name in "ab")
    assert a.shape == (60, 52, 32)
    assert np.array_equal(a, b)
    gains_db = 10 * np.log10(np.mean(np.abs(a) ** 2, axis=(1, 2)))
    assert -130 < gains_db.min() < gains_db.max() < -55


@pytest.mark.parametrize("options", ["", "--rx 2 --speed-kmh 100 --slots 3"])
def test_generate_keeps_each_users_strongest_window_and_records_the_truncation(cli, tmp_path, options):
    command = (
        f"generate --scenario uma --samples 6 --array 4x1 --subcarriers 256 --workers 1 {options}".split()
    )
    assert cli(*command, "--taps", 8, "--out", tmp_path / "window.npz").status == 0
    assert cli(*command, "--taps", 0, "--out", tmp_path / "full.npz").status == 0
    file = read_csi(tmp_path / "window.npz")
    slot_count = file.settings.get("slots", 1)
    channels = to_angle_delay(read_csi(tmp_path / "full.npz").csi).reshape(6, slot_count, -1, 256, 4)
    expected_fractions = []
    for channel, window in zip(channels, file.csi.reshape(6, slot_count, -1, 8, 4), strict=True):
        profiles = (abs(channel.astype(complex)) ** 2).sum((1, 3))
        profiles /= profiles.sum(1, keepdims=True)
        first_tap = max(range(256), key=lambda tap: np.roll(profiles, -tap, 1)[:, :8].sum())
        np.testing.assert_allclose(window, np.roll(channel, -first_tap, 2)[:, :, :8], atol=1e-4)
        assert first_tap == np.load(tmp_path / "window.npz")["first_taps"][len(expected_fractions)]
        expected_fractions.extend(np.roll(profiles, -first_tap, 1)[:, 8:].sum(1))
    assert file.settings["truncation_nmse_db"] == pytest.approx(
        10 * np.log10(np.mean(expected_fractions)), 1e-4
    )
    assert Scenario(**file.settings).taps == 8
    assert "truncation_nmse_db" not in read_csi(tmp_path / "full.npz").settings


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.acceptance)]
)
def test_terminated_generate_leaves_no_file_or_worker(cli, tmp_path, signal_number):
    arguments = ["generate", "--scenario", "cdl-a", "--array", "2x1", "--out", tmp_path / "a.npz"]
    command = [sys.executable, "-m", "csilink.cli", *arguments, "--samples", "1000000", "--workers", "2"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(process.children()) >= 3)  # Two workers and the resource tracker.
            children = process.children()
            assert [path.suffix for path in tmp_path.iterdir()] == [".part"]
        finally:
            process.send_signal(signal_number)
    wait_until(lambda: all(map(has_exited, children)))
    if signal_number == signal.SIGKILL:
        assert cli(*arguments, "--samples", 1).status == 0
        (tmp_path / "a.npz").unlink()
    assert not list(tmp_path.iterdir())
