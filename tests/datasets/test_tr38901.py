"""Generated channels against closed forms, and against Sionna used plainly."""

import json
from importlib.resources import files

import numpy as np
import pytest
from scipy.special import j0

from csilink.datasets.generate import generate_csi
from csilink.datasets.generators.tr38901 import create_bs_array, sample_topology
from csilink.datasets.scenario import Scenario

CDL_C = {"scenario": "cdl-c", "samples": 600, "array": (1, 1), "subcarriers": 1, "taps": 0}


def compute_correlation(one, other):
    return np.vdot(one, other) / np.sqrt(np.vdot(one, one) * np.vdot(other, other)).real


@pytest.fixture(scope="module")
def clusters():
    """CDL-C's table in radians, with each cluster's fraction of power behind the BS's element."""
    table = json.loads((files("sionna.phy.channel.tr38901.models") / "v19_2" / "CDL-C.json").read_text())
    aod, zod = np.array(table["aod"]), np.array(table["zod"])
    pattern_db = -np.minimum(12 * (aod / 65) ** 2 + 12 * ((zod - 90) / 65) ** 2, 30)  # Table 7.3-1
    power = 10 ** ((table["powers"] + pattern_db) / 10)
    angles = {name: np.radians(table[name]) for name in ("aod", "zod", "zoa")}
    return angles | {"fraction": power / power.sum(), "delay": np.array(table["delays"])}


@pytest.mark.parametrize("spread_s", [30e-9, 300e-9])
def test_cdl_has_its_delay_spread(clusters, spread_s):
    fraction, delays_s = clusters["fraction"], clusters["delay"] * spread_s
    expected_s = np.sqrt(fraction @ delays_s**2 - (fraction @ delays_s) ** 2)
    step_hz = 0.001 / spread_s
    csi = generate_csi(Scenario(**CDL_C | {"subcarriers": 2, "spacing_hz": step_hz}, delay_spread_s=spread_s))
    # Over a small step, |R|² = 1 - (2π · step · spread)².
    near = compute_correlation(*csi.astype(complex).swapaxes(0, 1))
    assert np.sqrt(1 - abs(near) ** 2) / (2 * np.pi * step_hz) == pytest.approx(expected_s, rel=0.1)


def test_columns_vary_fastest_then_rows_then_polarisations(clusters):
    csi = generate_csi(Scenario(**CDL_C | {"array": (3, 2), "polarisations": 2, "rx": 2}))
    ports = csi.reshape(-1, 2, 2, 3)
    across = np.exp(1j * np.pi * np.sin(clusters["zod"]) * np.sin(clusters["aod"]))
    down = np.exp(-1j * np.pi * np.cos(clusters["zod"]))
    assert compute_correlation(ports[..., :-1], ports[..., 1:]) == pytest.approx(
        clusters["fraction"] @ across, abs=0.05
    )
    assert compute_correlation(ports[:, :, 0], ports[:, :, 1]) == pytest.approx(
        clusters["fraction"] @ down, abs=0.05
    )
    assert abs(compute_correlation(ports[:, 0], ports[:, 1])) < 0.1


def test_the_line_of_sight_is_a_steering_vector():
    """CDL-D's leaves at azimuth 0 and zenith 98.5°. It alone has the same phase for every user."""
    mean = generate_csi(Scenario(**CDL_C | {"scenario": "cdl-d", "samples": 200, "array": (2, 4)})).mean(0)[0]
    expected = np.exp(-1j * np.pi * np.cos(np.radians(98.5)) * np.repeat(np.arange(4), 2))
    np.testing.assert_allclose(mean / mean[0], expected, atol=0.03)


def test_cdl_users_fade_as_their_doppler_shift_says(clusters):
    csi = generate_csi(Scenario(**CDL_C, speed_kmh=36, slots=6, slot_s=1e-3)).reshape(-1, 6)
    phase_step = 2 * np.pi * 10 * 3.5e9 / 299_792_458 * 1e-3 * np.sin(clusters["zoa"])
    for lag in range(1, 6):
        expected = clusters["fraction"] @ j0(lag * phase_step)
        assert compute_correlation(csi[:, :-lag], csi[:, lag:]) == pytest.approx(expected, abs=0.08)


def test_the_reference_set_ups_users_fade_about_as_in_clarkes_model():
    moving = {"speed_kmh": 30, "slots": 4, "slot_s": 3e-3, "array": (1, 1), "rx": 2}
    csi = generate_csi(Scenario(scenario="uma-3gpp", samples=200, **moving)).reshape(200, 4, -1)
    csi /= np.linalg.norm(csi, axis=(1, 2), keepdims=True)
    for lag in 1, 2, 3:
        expected = j0(2 * np.pi * 30 / 3.6 * 2e9 / 299_792_458 * 3e-3 * lag)
        assert compute_correlation(csi[:, :-lag], csi[:, lag:]).real == pytest.approx(expected, abs=0.1)


def test_a_seed_of_uma_gives_what_one_sionna_model_draws_batch_after_batch():
    from sionna.phy import config
    from sionna.phy.channel import cir_to_ofdm_channel, gen_single_sector_topology, subcarrier_frequencies
    from sionna.phy.channel.tr38901 import Antenna, AntennaArray, UMa

    actual = generate_csi(Scenario(samples=150, seed=5, array=(4, 1), subcarriers=8, taps=0))
    config.seed = 5
    arrays = Antenna("single", "V", "omni", 3.5e9), AntennaArray(1, 4, "single", "V", "38.901", 3.5e9)
    model = UMa(3.5e9, "low", *arrays, "downlink", enable_pathloss=False, enable_shadow_fading=False)
    frequencies = subcarrier_frequencies(8, 15e3)
    for batch in np.split(actual, 3):
        model.set_topology(*gen_single_sector_topology(50, 1, "uma", indoor_probability=0.2), los="random")
        expected = cir_to_ofdm_channel(frequencies - frequencies[0], *model(1, 1.0))
        np.testing.assert_allclose(batch, expected.numpy().reshape(50, 4, 8).swapaxes(1, 2), atol=1e-4)


def test_tr38843_ports_equal_the_weighted_sum_of_their_elements():
    from sionna.phy import config
    from sionna.phy.channel.tr38901 import CDL, Antenna, AntennaArray

    def sample_gains(bs_array):
        config.seed = 3
        gains, _ = CDL("D", 1e-7, 2e9, Antenna("single", "V", "omni", 2e9), bs_array, "downlink")(2, 1, 1.0)
        return gains.numpy().reshape(2, 2, 8, -1, gains.shape[-2])  # [user, polarisation, column, row, path]

    ports = sample_gains(create_bs_array(Scenario(scenario="tr38843", samples=1)))
    elements = sample_gains(AntennaArray(8, 8, "dual", "cross", "38.901", 2e9, vertical_spacing=0.8))
    heights = 0.8 * (1.5 - np.arange(4))
    weights = np.exp(-2j * np.pi * heights * np.cos(np.radians(102))) / 2  # TR 38.901 Eq. 7.3-1
    expected = np.einsum("upcrel,e->upcrl", elements.reshape(2, 2, 8, 2, 4, -1), weights)
    np.testing.assert_allclose(ports, expected, atol=1e-3)


def test_tr38843_has_sites_200_m_apart_and_indoor_users_on_all_floors():
    from sionna.phy import config

    config.seed = 0
    batches = [sample_topology(Scenario(scenario="tr38843", samples=1)) for _ in range(60)]
    positions, bs_positions, _, bs_orientations, _, is_indoor = map(
        np.concatenate, zip(*batches, strict=True)
    )
    distances_m, heights_m = np.hypot(positions[..., 0], positions[..., 1]), positions[..., 2]
    assert distances_m.min() >= 35 and 110 < distances_m.max() <= 200 / np.sqrt(3)
    assert (bs_positions[..., 2] == 25).all() and not bs_orientations[..., 1:].any()
    assert (heights_m[~is_indoor] == 1.5).all() and is_indoor.mean() == pytest.approx(0.8, abs=0.03)
    assert set(heights_m[is_indoor]) == {1.5 + 3 * floor for floor in range(8)}
    assert heights_m[is_indoor].mean() == pytest.approx(1.5 + 3 * 2.5, abs=0.4)
