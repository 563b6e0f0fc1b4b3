"""Unlabelled arrays are read correctly or refused with the correct --axes, and never misread."""

import json
import re
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from csilink.csi.errors import InputError
from csilink.csi.transform import to_angle_delay
from csilink.datasets.files import open_csi, read_csi
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from tests.datasets.support import (
    FORMATS,
    assert_channels_close,
    get_offered_axes,
    make_multipath_channels,
    split_parts,
)

WIDEBAND = {"taps": 0, "subcarriers": 48, "spacing_hz": 180e3}
SCENARIOS = [
    Scenario(scenario="uma", samples=24, seed=101),
    Scenario(scenario="uma", samples=24, seed=102, array=(16, 1), **WIDEBAND),
    Scenario(scenario="umi", samples=12, seed=103, array=(8, 1), rx=2, speed_kmh=3, slots=10, **WIDEBAND),
    Scenario(scenario="rma", samples=24, seed=104, array=(8, 4), taps=0, subcarriers=32, spacing_hz=360e3),
    Scenario(scenario="tr38843", samples=24, seed=105, array=(4, 2), rx=2),
    Scenario(scenario="cdl-c", samples=24, seed=106, array=(8, 1), taps=0, subcarriers=64, spacing_hz=360e3),
]


def is_read_correctly(path, expected, scenario, axes=None):
    file = read_csi(path, axes=axes)
    return (file.domain, file.csi.shape, file.settings.get("slots")) == (
        scenario.domain,
        expected.shape,
        scenario.slots,
    ) and np.abs(file.csi - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("case_count", [36, pytest.param(1000, marks=pytest.mark.acceptance)])
def test_generated_channels_in_random_layouts_are_never_misread(save_arrays, case_count):
    datasets, outcomes = [generate_csi(scenario) for scenario in SCENARIOS], Counter()
    for seed in range(case_count):
        rng = np.random.default_rng(seed)
        scenario, csi = SCENARIOS[seed % len(SCENARIOS)], datasets[seed % len(SCENARIOS)]
        users = rng.permutation(csi.reshape(scenario.samples, -1, *scenario.shape))[: rng.integers(5, 25)]
        path_loss = 10 ** rng.uniform(-rng.choice([0, 2]), 0, (len(users),) + (1,) * (users.ndim - 1))
        users = (users * path_loss * 10 ** rng.uniform(-12, 6)).astype(np.complex64)
        stored = split_parts(users.squeeze()) if rng.random() < 0.3 else users.squeeze()
        path = save_arrays(rng.choice(list(FORMATS)), H=stored.transpose(rng.permutation(stored.ndim)))
        expected = users.reshape(-1, *scenario.shape)
        try:
            outcomes["read" if is_read_correctly(path, expected, scenario) else f"misread, seed {seed}"] += 1
        except InputError as error:
            offers = re.findall(r"--axes (\S+,\S+)", str(error))
            is_offered = any(is_read_correctly(path, expected, scenario, axes) for axes in offers)
            outcomes["offered" if is_offered else f"not offered, seed {seed}"] += 1
    print(dict(outcomes))
    assert set(outcomes) <= {"read", "offered"} and outcomes["read"] > 0.75 * case_count


@pytest.mark.parametrize("shape", [(20, 32, 52), (3, 64, 32), (5, 2, 32, 64), (128, 32), (2, 12, 4)])
def test_iid_values_have_the_default_layout(save_arrays, shape):
    csi = (np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)
    for stored in csi, split_parts(csi):
        file = read_csi(save_arrays("v5.mat", H=stored))
        assert np.array_equal(file.csi.squeeze(), csi) and "no structure" in file.description


@pytest.mark.parametrize(("delay_count", "angle_count"), [(64, 16), (16, 64), (128, 8)])
def test_flattened_maps_that_are_not_square_are_offered_with_their_size(
    save_arrays, delay_count, angle_count
):
    maps = to_angle_delay(make_multipath_channels((10, 1, 1, 256, angle_count), max_delay=0.05))
    maps = maps[:, :delay_count] / (2 * np.abs(maps).max())
    path = save_arrays("v5.mat", HT=split_parts(maps.swapaxes(1, 2), 1).reshape(10, 2048) + 0.5)
    assert_channels_close(read_csi(path, axes=get_offered_axes(path, "more than one way")[0]).csi, maps)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(("profile", "domain"), [("cdl-a", None), ("cdl-a", "angle-delay"), ("cdl-d", None)])
def test_maps_of_users_with_common_angles_are_not_transposed(save_arrays, profile, domain, is_swapped):
    maps = generate_csi(Scenario(scenario=profile, samples=12, seed=7, subcarriers=256, spacing_hz=60e3))
    path = save_arrays("a.npy", H=maps.swapaxes(1, 2) if is_swapped else maps)
    try:
        file = read_csi(path, domain)
    except InputError as error:
        axes = "report,angle,delay" if is_swapped else "report,delay,angle"
        assert f"--axes {axes}" in str(error)
        file = read_csi(path, axes=axes)
    assert np.array_equal(file.csi, maps)


@pytest.mark.parametrize("shape", [(10, 1, 16, 4), (32, 4, 13, 8)])
def test_time_series_of_iid_fading_is_not_read_as_subcarriers(save_arrays, shape):
    slot_count, rx_count, *plane = shape
    for seed in range(8):
        rng = np.random.default_rng(seed)
        phasors = np.exp(1j * np.outer(np.arange(slot_count), rng.uniform(-0.2, 0.2, 12)))
        gains, rx_gains = (rng.normal(size=(*size, 2)) @ [1, 1j] for size in ((12, *plane), (rx_count,)))
        csi = np.einsum("tp,r,pka->trka", phasors, rx_gains, gains).squeeze().astype(np.complex64)
        with suppress(InputError):
            assert np.array_equal(read_csi(save_arrays("a.npy", H=csi)).csi, csi), seed


def test_options_override_the_values(save_arrays):
    csi = make_multipath_channels((8, 1, 1, 32, 32))
    path = save_arrays("a.npy", H=csi)
    assert np.array_equal(read_csi(path, axes="report,antenna,subcarrier").csi, csi.swapaxes(1, 2))
    file = read_csi(path, "angle-delay")
    assert file.domain == "angle-delay" and np.array_equal(file.csi, csi)
    assert read_csi(save_arrays("a.npy", H=to_angle_delay(csi)), "frequency").domain == "frequency"


def test_arrays_with_one_transformed_axis_are_completed(save_arrays):
    csi = make_multipath_channels((20, 1, 1, 64, 32))
    taps = read_csi(save_arrays("a.npy", H=np.fft.ifft(csi, axis=1, norm="ortho")))
    assert taps.domain == "angle-delay"
    assert_channels_close(taps.csi, to_angle_delay(csi))
    assert_channels_close(read_csi(save_arrays("a.npy", H=np.fft.fft(csi, norm="ortho"))).csi, csi)


@pytest.mark.parametrize("name", ["a.npy", "compressed.npz"])
def test_users_without_a_path_do_not_hide_the_layout(save_arrays, name):
    csi = np.zeros((3000, 32, 16), np.complex64)
    csi[2210:2230] = make_multipath_channels((20, 1, 1, 32, 16))
    assert np.array_equal(read_csi(save_arrays(name, H=csi.swapaxes(1, 2).copy())).csi, csi)


@pytest.mark.parametrize("guard_count", [0, 6])
@pytest.mark.parametrize("subcarrier_count", [52, 53])
def test_fft_order_is_undone(save_arrays, subcarrier_count, guard_count):
    csi = make_multipath_channels((6, 1, 1, subcarrier_count, 8))
    csi = np.pad(csi, ((0, 0), (guard_count, guard_count), (0, 0)))
    csi[:, csi.shape[1] // 2] *= not guard_count
    assert np.array_equal(read_csi(save_arrays("a.npy", H=csi)).csi, csi)
    path = save_arrays("a.npy", H=np.fft.ifftshift(csi, 1))
    assert np.array_equal(read_csi(path).csi, csi)
    assert "appear to be in FFT order" in read_csi(path, axes="report,subcarrier,antenna").description


def test_interleaved_polarisations_are_reordered_and_give_the_layout(save_arrays):
    csi = generate_csi(Scenario(scenario="uma-3gpp", samples=20, rx=1))
    panel = csi.reshape(20, 52, 2, 2, 8)
    file = read_csi(save_arrays("a.npy", H=panel.swapaxes(2, 4).reshape(csi.shape)))
    assert np.array_equal(file.csi, csi) and file.settings == {"layout": [8, 2, 2]}
    assert np.array_equal(read_csi(save_arrays("a.npy", H=csi)).csi, csi)
    standard_order = panel.swapaxes(3, 4).reshape(csi.shape)
    assert np.array_equal(read_csi(save_arrays("a.npy", H=standard_order)).csi, standard_order)
    axes = "report,subcarrier,polarisation=2+column+row=2"
    assert np.array_equal(read_csi(save_arrays("a.npy", H=standard_order), axes=axes).csi, csi)


def test_constant_subcarriers_are_refused_with_axes_that_zero_or_keep_them(save_arrays):
    expected = np.pad(make_multipath_channels((6, 1, 1, 52, 8)), ((0, 0), (6, 6), (0, 0)))
    stored = expected.copy()
    stored[:, [0, 62]] = 40
    path = save_arrays("a.npy", H=stored)
    zeroing, keeping = get_offered_axes(path, r"subcarriers \[0, 62\] are constant")
    assert np.array_equal(read_csi(path, axes=zeroing).csi, expected)
    assert np.array_equal(read_csi(path, axes=keeping).csi, stored)
    with pytest.raises(InputError, match="constant"):
        read_csi(path, axes="report,subcarrier,antenna")


def test_one_antennas_packets_and_flattened_reports_are_only_offered(save_arrays):
    packets = make_multipath_channels((1, 200, 1, 56, 1))
    path = save_arrays("a.npy", H=packets)
    assert np.array_equal(
        read_csi(path, axes=get_offered_axes(path, "more than one way")[0]).csi[..., 0], packets
    )
    csi = make_multipath_channels((20, 1, 1, 52, 16))
    path = save_arrays("a.npy", H=csi.reshape(20, -1))
    assert "report,subcarrier=52+antenna" in get_offered_axes(path, "more than one way")


@pytest.mark.parametrize("is_complex", [False, True])
def test_offset_of_one_half_is_removed_in_the_frequency_domain(save_arrays, is_complex):
    csi = make_multipath_channels((40, 1, 1, 32, 32)) / 30
    path = save_arrays("a.npy", H=csi + (0.5 + 0.5j) if is_complex else split_parts(csi) + 0.5)
    for axes in None, "report,subcarrier,antenna" + ",re/im" * (not is_complex):
        file = read_csi(path, axes=axes)
        assert "offset of 0.5 removed" in file.description
        assert_channels_close(file.csi, csi)


def scale_min_max(parts):
    shifted = parts - parts.min(axis=(1, 2, 3), keepdims=True)
    return shifted / shifted.max(axis=(1, 2, 3), keepdims=True)


@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda csi: np.abs(csi[..., :2]), "amplitudes, the phase is missing"),
        (lambda csi: np.abs(csi).astype(complex), "amplitudes, the phase is missing"),
        (lambda csi: np.stack([np.abs(csi), np.angle(csi)], -1), "amplitude and phase"),
        (lambda csi: split_parts(csi) + 2, "offset of about 2"),
        (lambda csi: scale_min_max(split_parts(csi)), "own offset"),
        (lambda csi: scale_min_max(split_parts(to_angle_delay(csi))), "own offset"),
    ],
)
def test_values_that_are_not_a_channel_are_refused(save_arrays, convert, reason):
    with pytest.raises(InputError, match=reason):
        read_csi(save_arrays("a.npy", H=convert(make_multipath_channels((30, 1, 1, 64, 32)))))


@pytest.mark.parametrize("has_dc_null", [False, True])
def test_null_subcarriers_cost_no_accuracy_and_come_back_as_zeros(cli, save_arrays, tmp_path, has_dc_null):
    def run_file(csi):
        result = cli(
            "run", save_arrays("a.npy", H=csi), "--max-bits", 200, "--json", "--out", tmp_path / "b.npy"
        )
        return json.loads(result.out)["nmse_db"]

    csi = make_multipath_channels((4, 1, 1, 53, 16))
    padded = np.pad(csi, ((0, 0), (6, 5), (0, 0)))
    padded[:, 32] *= not has_dc_null
    assert run_file(csi) == pytest.approx(run_file(padded), abs=0.5)
    assert np.array_equal(np.load(tmp_path / "b.npy").any(axis=(0, 2)), padded.any(axis=(0, 2)))


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "compressed.npz", "a.h5", "a.pt"])
@pytest.mark.parametrize("shape", [(1, 1, 52, 32), (10, 4, 52, 32), (1, 1, 1024, 256)])
def test_inference_time_does_not_grow_with_the_file(save_arrays, name, shape):
    users, times_s = make_multipath_channels((8, *shape)), []
    for size_mb in 16, 128:
        path = save_arrays(name, H=np.concatenate([users] * max(size_mb * 2**20 // users.nbytes, 1)))
        start_s = time.process_time()
        with open_csi(path) as source:
            times_s.append(time.process_time() - start_s)
            assert source.shape[-2:] == shape[-2:]
        path.unlink()
    print(name, shape, *(f"{time_s:.2f} s" for time_s in times_s))
    assert max(times_s) < 0.3
