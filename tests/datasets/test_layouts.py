"""The layouts of other tools, and what must not be guessed."""

import json

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from csilink.csi.errors import InputError
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.files import open_csi, read_csi
from tests.datasets.support import (
    assert_channels_close,
    get_offered_axes,
    make_cells,
    make_multipath_channels,
    split_parts,
)


def convert_to_csinet(maps):
    """[report, delay, angle] as CsiNet stores it, but for the flattening."""
    return np.stack([maps.real, maps.imag], 1).swapaxes(2, 3).astype(np.float64) + 0.5


@pytest.fixture(scope="module")
def maps(uma):
    return uma[:5] / np.abs(uma[:5]).max(axis=(1, 2), keepdims=True) / 2


@pytest.mark.parametrize("shape", [(5, 2048), (5, 2, 32, 32)])
def test_cost2100_loses_its_offset_and_has_delay_last(save_arrays, any_format, maps, shape):
    file = read_csi(save_arrays(any_format, HT=convert_to_csinet(maps).reshape(shape)))
    np.testing.assert_allclose(file.csi, maps, atol=1e-9)
    assert file.domain == "angle-delay" and "offset of 0.5 removed" in file.description


def test_predicting_a_constant_half_for_cost2100_scores_0_db(save_arrays, maps):
    truth = read_csi(save_arrays("v5.mat", HT=convert_to_csinet(maps).reshape(5, -1))).csi
    guess = read_csi(save_arrays("v5.mat", HT=np.full((5, 2048), 0.5))).csi
    assert nmse_db(error_ratios(truth, guess)) == pytest.approx(0, abs=1e-9)


def test_cost2100_as_people_alter_it(save_arrays, maps):
    stored = convert_to_csinet(maps)
    np.testing.assert_allclose(
        read_csi(save_arrays("v5.mat", HT=stored.reshape(5, -1) - 0.5)).csi, maps, atol=1e-9
    )
    narrow = save_arrays("v5.mat", HT=stored[..., :16].reshape(5, -1))
    np.testing.assert_allclose(
        read_csi(narrow, axes="report,re/im+angle+delay=16").csi, maps[:, :16], atol=1e-9
    )
    last = save_arrays("a.h5", x=np.moveaxis(stored, 1, -1))
    np.testing.assert_allclose(read_csi(last).csi, maps, atol=1e-9)
    column_major = stored.reshape(5, -1, order="F")
    np.testing.assert_allclose(read_csi(save_arrays("v5.mat", HT=column_major)).csi, maps, atol=1e-9)
    with pytest.raises(InputError, match=r"offset of about 12[78]"):
        read_csi(save_arrays("v5.mat", HT=255 * stored.reshape(5, -1)))
    with pytest.raises(InputError, match="domain angle-delay"):
        read_csi(save_arrays("v5.mat", HT=stored.reshape(5, -1)), "frequency")


@pytest.mark.parametrize("shape", [(3, 4000), (3, 32, 125)])
def test_cost2100s_hf_all_is_over_angle_and_subcarrier(save_arrays, shape):
    channels = make_multipath_channels((3, 1, 1, 125, 32))
    stored = np.fft.fft(channels, norm="ortho").swapaxes(1, 2).reshape(shape)
    file = read_csi(save_arrays("v5.mat", HF_all=stored))
    assert file.domain == "frequency"
    assert_channels_close(file.csi, channels)


def test_deepmimo_arrays_are_recognised_by_their_sizes(save_arrays, any_format, csi):
    two = np.stack([csi, 1j * csi], 1)
    assert np.array_equal(read_csi(save_arrays(any_format, H=two)).csi, two)
    assert np.array_equal(read_csi(save_arrays(any_format, H=two.swapaxes(2, 3))).csi, two)
    assert np.array_equal(read_csi(save_arrays(any_format, H=csi[:, None].swapaxes(2, 3))).csi, csi)


def test_users_without_a_path_are_passed_on_then_skipped_and_counted(cli, save_arrays, csi):
    users = csi[:4, None].swapaxes(2, 3) * np.array([0, 1e-9, 0, 1e-9])[:, None, None, None]
    path = save_arrays("a.npy", H=users)
    assert read_csi(path).csi.any(axis=(1, 2)).tolist() == [False, True, False, True]
    summary = json.loads(cli("run", path, "--json").out)
    assert (summary["samples"], summary["skipped"]) == (2, 2) and summary["nmse_db"] < 0


def test_each_link_and_time_of_a_sionna_tensor_is_a_report(save_arrays, any_format):
    tensor = 1j * np.arange(2 * 3 * 4 * 2 * 5 * 3 * 6).reshape(2, 3, 4, 2, 5, 3, 6)
    with open_csi(save_arrays(any_format, h=tensor)) as file:
        assert (file.reports, file.shape, file.settings) == (36, (4, 6, 5), {"slots": 3})
        batch, rx, tx, time = 1, 2, 0, 1
        index = np.ravel_multi_index((batch, rx, tx, time), (2, 3, 2, 3))
        assert np.array_equal(
            file.read(index, index + 1)[0], tensor[batch, rx, :, tx, :, time].swapaxes(1, 2)
        )


def test_unit_norm_shows_precoders_and_their_port_axis(save_arrays, csi):
    precoders = csi[:, :13] / np.linalg.norm(csi[:, :13], axis=2, keepdims=True)
    files = [
        read_csi(save_arrays("v5.mat", x=precoders.swapaxes(1, 2))),
        read_csi(save_arrays("a.h5", W=precoders)),
        read_csi(save_arrays("a.npy", x=precoders.swapaxes(1, 2)), "precoder"),
        read_csi(save_arrays("a.npy", x=precoders.T), axes="port,subband,report"),
    ]
    for file in files:
        assert file.domain == "precoder" and np.array_equal(file.csi, precoders)
    assert read_csi(save_arrays("a.npy", x=precoders)).domain == "frequency"


def test_sionnas_uplink_has_the_bs_as_its_receiver(save_arrays):
    channels = make_multipath_channels((4, 2, 2, 24, 16))
    uplink = channels.reshape(2, 2, 1, 2, 2, 24, 16).transpose(0, 2, 6, 1, 4, 3, 5)
    file = read_csi(save_arrays("a.npy", H=uplink))
    assert np.array_equal(file.csi, channels.reshape(8, 2, 24, 16)) and file.settings == {"slots": 2}
    assert np.array_equal(read_csi(save_arrays("a.npy", H=split_parts(uplink))).csi, file.csi)
    assert len(get_offered_axes(save_arrays("a.npy", H=uplink[:, :, :4]), "either side may be the BS")) == 2


def test_sionnas_path_gains_are_refused_but_its_frequency_responses_are_not(save_arrays):
    from sionna.phy import config
    from sionna.phy.channel import cir_to_ofdm_channel, subcarrier_frequencies
    from sionna.phy.channel.tr38901 import CDL, Antenna, AntennaArray

    config.seed = 0
    arrays = Antenna("single", "V", "omni", 3.5e9), AntennaArray(1, 8, "single", "V", "38.901", 3.5e9)
    gains, delays = CDL("B", 1e-7, 3.5e9, *arrays, "downlink", min_speed=30.0)(4, 14, 200.0)
    for path in (
        save_arrays("a.npy", h=gains.numpy()),
        save_arrays("a.npz", h=gains.numpy(), t=delays.numpy()),
    ):
        with pytest.raises(InputError, match="path gains"):
            read_csi(path)
    response = cir_to_ofdm_channel(subcarrier_frequencies(24, 120e3), gains, delays).numpy()
    assert read_csi(save_arrays("a.npy", h=response)).csi.shape == (56, 24, 8)


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_deepmimos_matlab_cells_give_the_users_and_not_the_base_stations(save_arrays, csi, name):
    users = make_cells([{"channel": channel.T[None], "loc": np.ones((1, 3))} for channel in csi])
    bs = {"user": users, "basestation": make_cells([{"channel": np.ones((8, 8, 52), complex)}])}
    assert np.array_equal(read_csi(save_arrays(name, DeepMIMO_dataset=make_cells([bs]))).csi, csi)
    assert np.array_equal(read_csi(save_arrays(name, data=make_cells([bs, bs]))).csi, [*csi, *csi])


@pytest.mark.parametrize(
    ("array", "options", "reason"),
    [
        (np.ones((3, 4, 5), complex), {"axes": "report,antenna"}, "names 2 axes"),
        (np.ones((3, 4, 5), complex), {"axes": "report,antenna,antenna"}, "needs one of subcarrier"),
        (np.ones((3, 4, 5), complex), {"axes": "report,tone,antenna"}, "no name 'tone'"),
        (np.ones((3, 4, 5), complex), {"axes": "report,delay/fft,angle"}, "subcarrier takes the suffixes"),
        (np.ones((3, 4, 6), complex), {"axes": "report,subcarrier,polarisation=3+column"}, "at most 2"),
        (
            np.ones((3, 4, 5), complex),
            {"axes": "report,delay,angle", "domain": "frequency"},
            "imply the domain angle-delay",
        ),
        (np.ones((2, 4, 5), complex), {"axes": "re/im,subcarrier,antenna"}, "takes no re/im"),
        (np.ones((3, 4, 5)), {"axes": "report,subcarrier,antenna"}, "needs one re/im"),
        (np.ones((3, 4, 5)), {"axes": "re/im,subcarrier,antenna"}, "does not fit an axis of 3"),
        (np.ones((3, 20), complex), {"axes": "report,subcarrier+antenna"}, "all sizes but one"),
        (np.ones((3, 4, 5), complex), {"key": "H"}, "omit --key"),
        (np.ones((3, 4, 300), complex), {"axes": "report,subcarrier,antenna"}, "256 antennas"),
        (np.ones((0, 4, 5), complex), {}, "no reports"),
        (np.ones((3, 4, 2), np.uint8), {}, "signed integers"),
        (np.ones(5, complex), {}, "CSI is complex"),
        (np.array(1j), {}, "CSI is complex"),
        (np.ones((2, 1, 1, 1, 8, 23, 1), complex), {}, "path gains"),
    ],
)
def test_invalid_input_is_refused_with_its_reason(save_arrays, array, options, reason):
    with pytest.raises(InputError, match=reason):
        read_csi(save_arrays("a.npy", H=array), **options)


@pytest.fixture
def ray_file(tmp_path):
    """Three users: one with a path at 30° in azimuth and a quarter turn a subcarrier, none, and two paths."""
    path = [90, 1 / (4 * 360e3), -100, 0, 90, 30, 90, 1]
    cells = np.empty((1, 3), object)
    cells[0] = [{"p": np.array([path] * count).reshape(count, 8).T} for count in (1, 0, 2)]
    savemat(tmp_path / "BS1_UE_0-3.mat", {"channels": cells, "rx_locs": np.ones((3, 5))})
    return tmp_path / "BS1_UE_0-3.mat"


def test_deepmimo_rays_become_the_closed_form(ray_file):
    subcarrier, antenna = np.mgrid[:52, :32]
    expected = 1e-5 / np.sqrt(624) * 1j ** (1 - subcarrier + antenna % 8)
    file = read_csi(ray_file)
    np.testing.assert_allclose(file.csi, [expected, 0 * expected, 2 * expected], rtol=1e-5)
    assert file.settings["layout"] == [8, 4, 1]
    savemat(ray_file.with_name("params.mat"), {"transmit_power": 20.0, "carrier_freq": 28e9})
    np.testing.assert_allclose(read_csi(ray_file).csi, file.csi / 10, rtol=1e-5)
    with pytest.raises(InputError, match="parameters and no channels"):
        read_csi(ray_file.with_name("params.mat"))


def test_generate_sums_deepmimo_rays_for_any_array_and_band(cli, ray_file, tmp_path):
    savemat(ray_file.with_name("params.mat"), {"transmit_power": 0.0, "carrier_freq": 28e9})
    command = "generate", "--scenario", "deepmimo", "--ray-file", ray_file, "--out", tmp_path / "a.npz"
    assert cli(*command, "--array", "4x1", "--subcarriers", 3, "--spacing-hz", 720e3).status == 0
    file = read_csi(tmp_path / "a.npz")
    subcarrier, antenna = np.mgrid[:3, :4]
    np.testing.assert_allclose(
        file.csi[0], 1e-5 / np.sqrt(72) * 1j ** (1 - 2 * subcarrier + antenna), rtol=1e-5
    )
    assert (len(file.csi), file.settings["carrier_hz"]) == (3, 28e9)
    assert "exceeds the 3 users" in cli(*command, "--samples", 4).err


def test_dual_polarised_rays_default_to_vertical_and_can_give_both(cli, tmp_path):
    gains_db = {"VV": -100, "VH": -120, "HV": -140, "HH": -80}
    paths = {name: np.array([[0, 0, gain_db, 0, 90, 0, 90, 1.0]]).T for name, gain_db in gains_db.items()}
    path = tmp_path / "BS1_UE_0-2.mat"
    savemat(path, {f"channels_{name}": make_cells([{"p": paths[name]}] * 2) for name in paths})
    np.testing.assert_allclose(read_csi(path).csi * np.sqrt(624), 1e-5, rtol=1e-5)
    np.testing.assert_allclose(read_csi(path, key="channels_HH").csi * np.sqrt(624), 1e-4, rtol=1e-5)
    options = [
        "--scenario",
        "deepmimo",
        "--array",
        "2x1",
        "--polarisations",
        "2",
        "--rx",
        "2",
        "--workers",
        "1",
    ]
    assert cli("generate", *options, "--ray-file", path, "--out", tmp_path / "a.npz").status == 0
    expected = [[1e-5, 1e-5, 1e-7, 1e-7], [1e-6, 1e-6, 1e-4, 1e-4]]  # [rx V/H, port V/V/H/H]
    np.testing.assert_allclose(read_csi(tmp_path / "a.npz").csi[1, :, 9] * np.sqrt(624), expected, rtol=1e-5)


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_deepmimo_v4_directory_gives_the_channels_of_the_same_v3_rays(cli, ray_file, tmp_path, suffix):
    def write_link(link, gain_db):
        values = {"phase": 90, "delay": 1 / (4 * 360e3), "power": gain_db, "aod_az": 30, "aod_el": 90}
        for key, value in values.items():
            array = np.array([[value, np.nan], [np.nan, np.nan], [value, value]], np.float32)
            path = directory / f"{key}_{link}{suffix}"
            savemat(path, {key: array}) if suffix == ".mat" else np.savez(path, **{key: array})

    (directory := tmp_path / "city_3.5").mkdir()
    sets = {"a": {"id": 1, "is_tx": True, "is_rx": True}, "b": {"id": 4, "is_tx": False, "is_rx": True}}
    (directory / "params.json").write_text(json.dumps({"txrx_sets": sets, "rt_params": {"frequency": 28e9}}))
    write_link("t001_tx000_r004", -100)
    write_link("t001_tx000_r001", -60)
    expected = read_csi(ray_file).csi
    assert_channels_close(read_csi(directory).csi, expected)
    assert (
        cli("generate", "--scenario", "deepmimo", "--ray-file", directory, "--out", tmp_path / "a.npz").status
        == 0
    )
    assert read_csi(tmp_path / "a.npz").settings["carrier_hz"] == 28e9
    write_link("t001_tx001_r004", -120)
    with pytest.raises(InputError, match=r"--key from 't001_tx000_r004', 't001_tx001_r004'$"):
        read_csi(directory)
    assert_channels_close(read_csi(directory, key="t001_tx001_r004").csi, expected / 10)
    assert_channels_close(read_csi(directory / f"delay_t001_tx001_r004{suffix}").csi, expected / 10)
    with pytest.raises(InputError, match="not a DeepMIMO v4 scenario"):
        read_csi(tmp_path)


def test_renews_raw_iq_is_refused_by_name(save_arrays):
    with pytest.raises(InputError, match="RENEW"):
        read_csi(save_arrays("a.h5", **{"Data/Pilot_Samples": np.ones((3, 1, 2, 8, 448), ">i2")}))


# IEEE 802.11's long training sequence on subcarriers -26 to 26.
TRAINING = np.fromstring(
    "1 1 -1 -1 1 1 -1 1 -1 1 1 1 1 1 1 -1 -1 1 1 -1 1 -1 1 1 1 1 0 "
    "1 -1 -1 1 1 -1 1 -1 1 -1 -1 -1 -1 -1 1 1 -1 -1 1 -1 1 -1 1 1 1 1",
    sep=" ",
)


def modulate_symbol(tones):
    return tones @ np.exp(2j * np.pi * np.outer(np.arange(-26, 27), np.arange(64)) / 64) / 64


@pytest.mark.parametrize(("frame_count", "has_noise_slot"), [(1, True), (3, True), (3, False)])
def test_argos_pilots_give_each_users_channel_over_its_frames(tmp_path, frame_count, has_noise_slot):
    np.testing.assert_allclose(
        modulate_symbol(TRAINING)[:3], [0.156, -0.005 - 0.120j, 0.040 - 0.111j], atol=1e-3
    )
    rng = np.random.default_rng(0)
    channel = np.exp(2j * np.pi * rng.random((frame_count, 4, 2, 53)))  # [frame, antenna, user, subcarrier]
    received = rng.uniform(-0.1, 0.1, (frame_count, 4, 2 + has_noise_slot, 224)).astype(complex)
    symbol, noise = modulate_symbol(channel * TRAINING), rng.uniform(-0.1, 0.1, 64)
    received[:, :, :2, 47:175] = np.concatenate([symbol + noise, symbol - noise], axis=-1)
    samples = np.stack([received.real, received.imag], -1).reshape(frame_count, 4, -1, 2)
    with h5py.File(tmp_path / "argos.hdf5", "w") as file:
        file["Pilot_Samples"] = np.rint(samples * 2**15).astype(np.int16)
        file["RSSI"] = np.ones((frame_count, 4, 2))
        file.attrs.update(
            num_mob_ant=2, samples_per_user=224, measured_noise=int(has_noise_slot), frame_length=1e5
        )
    expected = np.delete(channel, 26, axis=-1).transpose(2, 0, 3, 1).reshape(-1, 52, 4)
    with open_csi(tmp_path / "argos.hdf5") as file:
        np.testing.assert_allclose(file.read(0, 6), expected, atol=1e-3)
        np.testing.assert_allclose(file.read(1, 4), expected[1:4], atol=1e-3)
        assert file.settings == ({"slots": 3, "slot_s": 5e-3} if frame_count > 1 else {})
    with h5py.File(tmp_path / "argos.hdf5", "r+") as file:
        file.attrs["num_mob_ant"] = 5
    with pytest.raises(InputError, match="not the pilots of 5 users"):
        read_csi(tmp_path / "argos.hdf5")
