"""The link's own metrics, with a codec that adds no error."""

import numpy as np
import pytest
from scipy.special import j0

from csilink.codecs import ReportConfig
from csilink.csi.errors import InputError
from csilink.csi.transform import to_angle_delay
from csilink.datasets.bundled import read_sample
from csilink.datasets.files import open_csi, write_csi
from csilink.link import Link
from csilink.link import link as link_module


@pytest.mark.parametrize("shape", [(3, 40, 4), (3, 2, 40, 4)])
def test_a_tenth_of_the_energy_in_truncated_taps_is_minus_10_db(create_link, shape):
    taps = np.zeros(shape, np.complex64)
    taps[..., 5, 1], taps[..., 36, 2] = 3e-7, 1e-7j
    summary = create_link().run(taps, domain="angle-delay").summary()
    assert summary["nmse_db"] == pytest.approx(-10)
    assert summary["truncation_nmse_db"] == pytest.approx(-10)
    assert create_link().run(taps[..., :32, :], domain="angle-delay").summary()["truncation_nmse_db"] is None


@pytest.mark.parametrize("batch_size", [1, 2])
def test_error_ratios_are_averaged_before_the_logarithm_at_any_batch_size(create_link, batch_size):
    taps = np.zeros((2, 40, 1), np.complex64)
    taps[:, 0, 0], taps[:, 39, 0] = np.sqrt([0.9, 0.999]), np.sqrt([0.1, 0.001])
    summary = create_link().run(taps, domain="angle-delay", batch_size=batch_size).summary()
    assert summary["nmse_db"] == pytest.approx(-12.97, abs=0.005)


def test_estimation_noise_is_scored_against_the_true_channel_and_keyed_by_index(
    create_link, make_rayleigh_channel
):
    link, csi = create_link(), make_rayleigh_channel(12, 2, 32, 32) * np.float32(1e-25)
    csi[1] *= 1e20
    csi[3] = 0
    result = link.run(csi, estimation_snr_db=5, seed=3)
    assert 10 * np.log10(np.delete(result.error_ratios, 3)) == pytest.approx(-5, abs=0.3)
    assert result.summary()["nmse_db"] == pytest.approx(-5, abs=0.1)
    assert result.summary()["skipped"] == 1 and not result.csi[3].any()
    tail = link.run(csi[5:], estimation_snr_db=5, seed=3, first_index=5, batch_size=4)
    assert np.array_equal(tail.csi, result.csi[5:])
    assert not np.array_equal(link.run(csi[:1], estimation_snr_db=5, seed=4).csi, result.csi[:1])


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_lossless_eigenvectors_reach_the_ideal(create_link, rank, make_rayleigh_channel):
    csi = make_rayleigh_channel(9, 4, 52, 16)
    result = create_link().run(csi, feedback="eigenvector", rank=rank)
    summary = result.summary()
    assert result.csi.shape == (9, rank, 13, 16)
    assert summary["nmse_db"] is summary["delivered_nmse_db"] is None
    assert summary["sgcs_per_layer"] == pytest.approx([1] * rank)
    for name in "su_se", "su_se_p5", "mu_se", "mu_se_p5":
        assert summary[name] == pytest.approx(summary[name.replace("_se", "_se_ideal")])
    assert summary["su_se_p5"] == pytest.approx(np.percentile(result.efficiency["su_se"], 5))
    assert summary["mean_rank"] == rank
    in_taps = create_link().run(to_angle_delay(csi), domain="angle-delay", rank=rank).summary()
    assert in_taps["mu_se"] == pytest.approx(summary["mu_se"], rel=1e-4)


def test_channel_feedback_has_a_spectral_efficiency_on_request(create_link, make_rayleigh_channel):
    link, csi = create_link(lost={0}), make_rayleigh_channel(4, 8, 4)
    assert link.run(csi).summary()["su_se"] is None
    from_channels = link.run(csi, users=2, seed=0).efficiency
    assert from_channels["su_se"][0] == from_channels["mu_se"][0] == 0 < from_channels["su_se_ideal"][0]
    for name, rates in link.run(csi, users=2, seed=0, rank=1).efficiency.items():
        assert from_channels[name] == pytest.approx(rates)


def test_precoders_keep_their_shape(create_link, make_rayleigh_channel):
    precoders = make_rayleigh_channel(3, 2, 13, 8)
    for csi, rank, shape in (
        (precoders, None, (2, 13, 8)),
        (precoders, 1, (1, 13, 8)),
        (precoders[:, 0], 1, (13, 8)),
    ):
        result = create_link().run(csi, domain="precoder", rank=rank)
        assert result.csi.shape == (3, *shape)
        assert result.csi.flat[:8] == pytest.approx(csi.flat[:8] / np.linalg.norm(csi.flat[:8]))
        assert (result.summary()["sgcs"], result.summary()["su_se"]) == (pytest.approx(1), None)


def test_delay_error_follows_the_jakes_model(create_link):
    """A path with Doppler shift f·cos θ has the error 2·(1 − J0(2π·f·τ)) in the mean over θ."""
    angles = np.linspace(0, np.pi, 33)[:-1] + np.pi / 64
    csi = np.exp(2j * np.pi * 0.05 * np.outer(np.cos(angles), np.arange(6))).reshape(-1, 1, 1)
    for delay in 1, 4:
        summary = create_link().run(csi, slots=6, delay_slots=delay, batch_size=64).summary()
        assert 10 ** (summary["nmse_db"] / 10) == pytest.approx(2 * (1 - j0(0.1 * np.pi * delay)), rel=1e-5)
        assert summary["csi_age_slots"] == delay


def test_after_a_loss_the_bs_uses_the_same_users_last_good_report(create_link):
    csi = (1 + np.arange(10)).astype(np.complex64).reshape(-1, 1, 1)
    result = create_link(lost={1, 2, 5}).run(csi, slots=5, delay_slots=1)
    assert result.csi.ravel().real.tolist() == [0, 1, 1, 1, 4, 0, 0, 7, 8, 9]
    np.testing.assert_array_equal(result.age_slots, [np.nan, 1, 2, 3, 1, np.nan, np.nan, 1, 1, 1])
    errors = np.array([np.nan, 1 / 2, 2 / 3, 3 / 4, 1 / 5, np.nan, 1, 1 / 8, 1 / 9, 1 / 10]) ** 2
    np.testing.assert_allclose(result.error_ratios, errors)
    summary = result.summary()
    assert summary["report_loss_rate"] == 0.3
    assert summary["delivered_nmse_db"] == pytest.approx(10 * np.log10(errors[[1, 4, 7, 8, 9]].mean()))
    assert not create_link(lost={1}).run(csi).csi[1].any()  # Without slots, each report is another user's.


def test_a_file_in_blocks_gives_what_the_whole_batch_gives(
    create_link, lossless_codec, tmp_path, monkeypatch, make_rayleigh_channel, get_metrics
):
    csi, recorded = make_rayleigh_channel(40, 2, 12, 8), {"slots": 3, "layout": [2, 2, 2], "subbands": 4}
    csi[6:13] = 0
    link, settings = (
        create_link(lost={1, 20}),
        {"rank": 2, "users": 2, "delay_slots": 1, "estimation_snr_db": 9, "seed": 0},
    )
    whole = link.run(csi[:38], recorded=recorded, **settings)
    assert (lossless_codec.last_config.layout, lossless_codec.last_config.subbands) == ((2, 2, 2), 4)
    write_csi(tmp_path / "moving.npz", csi, "frequency", recorded)
    monkeypatch.setattr(link_module, "_BLOCK_ENTRIES", 1)
    kept, progress = [], []
    with open_csi(tmp_path / "moving.npz") as source:
        streamed = link.run_source(
            source, limit=38, keep=kept.append, on_progress=progress.append, **settings
        )
    assert [len(block) for block in kept] == [24, 14] and sum(progress) == 38
    assert np.array_equal(np.concatenate(kept), whole.csi) and not streamed.csi.size
    assert get_metrics(streamed) == get_metrics(whole)
    link.run(csi, recorded=recorded)
    assert lossless_codec.last_config.layout is None  # In channel feedback the UE finds the layout.


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"rank": 3}, "2 receive antenna"),
        ({"rank": 1, "feedback": "channel"}, "go with eigenvector"),
        ({"subbands": 9}, "8 subcarriers"),
        ({"domain": "precoder", "subbands": 4}, "8 subbands"),
        ({"domain": "precoder", "users": 2}, "need channels"),
        ({"domain": "precoder", "estimation_snr_db": 2}, "need channels"),
        ({"rank": 2, "users": 5}, "at most 4 users"),
        ({"delay_slots": 1}, "moving users"),
        ({"estimation_snr_db": float("nan")}, "estimation_snr_db"),
        ({"delay": 1}, "delay"),
    ],
)
def test_invalid_settings_are_refused(create_link, settings, reason, make_rayleigh_channel):
    with pytest.raises(InputError, match=reason):
        create_link().run(make_rayleigh_channel(2, 2, 8, 4), **settings)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("tclnet-uma-cr16", {}),
        ("context", {"rank": 2, "max_bits": 200, "estimation_snr_db": 10, "slots": 2, "snr_db": 3}),
    ],
)
def test_the_services_give_the_same_metrics(services, model, settings, make_rayleigh_channel, get_metrics):
    csi = make_rayleigh_channel(4, 2, 52, 32)
    with Link.local(model) as local, Link.remote(model, **services.addresses) as remote:
        summary = get_metrics(local.run(csi, **settings))
        assert summary == get_metrics(remote.run(csi, **settings))
    if not settings:  # Of white taps, the best 32 of 52 hold a little more than their fraction.
        assert 10 ** (summary["truncation_nmse_db"] / 10) == pytest.approx(20 / 52, abs=0.05)


def test_an_error_that_the_crc_missed_scores_0_db_and_is_not_delivered(create_link):
    taps = np.zeros((10, 40, 1), np.complex64)
    taps[:, 0, 0], taps[:, 39, 0] = 0.99**0.5, 0.1
    result = create_link(lost={1}, altered={2}).run(taps, domain="angle-delay")
    summary = result.summary()
    assert result.outcomes[:3].tolist() == ["delivered", "crc-failed", "missed-error"]
    assert summary["nmse_db"] == pytest.approx(10 * np.log10((2 + 8 * 0.01) / 10))
    assert summary["delivered_nmse_db"] == summary["nmse_db_p50"] == pytest.approx(-20)
    assert summary["nmse_db_p90"] == 0
    assert (summary["report_loss_rate"], summary["crc_missed_rate"]) == (0.1, 0.1)
    assert summary["sgcs"] == pytest.approx(0.9)  # The BS uses the altered report, whose direction is right.
    assert np.abs(result.csi[2]).max() > 1e6


def test_a_held_report_with_a_missed_error_scores_0_db_in_every_slot_that_uses_it(create_link):
    result = create_link(lost={2}, altered={1}).run(np.ones((4, 1, 1), np.complex64), slots=4)
    assert result.error_ratios.tolist() == [0, 1, 1, 0]
    assert result.is_delivered.tolist() == [True, False, False, True]


def test_successive_runs_get_fresh_noise_unless_seed_or_first_index_is_given(create_link, tmp_path):
    csi = np.ones((3, 4, 4), np.complex64)
    write_csi(tmp_path / "ones.npz", csi, "frequency", {})
    link, blocks = create_link(), []
    first, second = (link.run(csi, estimation_snr_db=0).csi for _ in range(2))
    with open_csi(tmp_path / "ones.npz") as source:
        link.run_source(source, estimation_snr_db=0, keep=blocks.append)
    successive = np.concatenate([first, second, *blocks])
    assert len(np.unique(successive[:, 0, 0])) == 9
    assert np.array_equal(successive, create_link().run(np.tile(csi, (3, 1, 1)), estimation_snr_db=0).csi)
    assert np.array_equal(link.run(csi, estimation_snr_db=0, seed=0).csi, first)
    assert np.array_equal(link.run(csi, estimation_snr_db=0, first_index=3).csi, second)


def test_truncation_includes_the_energy_that_the_file_lacks(create_link):
    taps = np.zeros((2, 40, 4), np.complex64)
    taps[:, 5, 1], taps[:, 36, 2] = 3, 1
    options = {"domain": "angle-delay", "recorded": {"truncation_nmse_db": -20}}
    summary = create_link().run(taps, **options).summary()
    assert summary["nmse_db"] == pytest.approx(-10)
    assert summary["truncation_nmse_db"] == pytest.approx(10 * np.log10(0.01 + 0.99 * 0.1))
    assert create_link().run(taps, rank=1, **options).summary()["truncation_nmse_db"] == pytest.approx(-20)


def test_null_subcarriers_are_not_sent_and_come_back_as_zeros(create_link, make_rayleigh_channel):
    csi = np.pad(make_rayleigh_channel(3, 12, 4), ((0, 0), (3, 2), (0, 0)))
    csi[:, 9] = 0
    result = create_link().run(csi)
    assert np.array_equal(result.csi, csi)
    assert result.summary()["payload_bits"] == 12 * 4 * 64
    assert np.array_equal(create_link().session().report(csi).csi, csi)


def test_automatic_rank_scores_only_the_selected_layers(create_link, make_rayleigh_channel):
    csi = make_rayleigh_channel(4, 2, 1, 8).repeat(4, axis=2)
    csi[:2, 1] = csi[:2, 0]
    result = create_link(lost={3}).run(csi, rank="auto", downlink_snr_db=20)
    assert result.ranks.tolist() == [1, 1, 2, 0]
    np.testing.assert_allclose(result.layer_sgcs, [[1, np.nan], [1, np.nan], [1, 1], [0, np.nan]], atol=1e-5)
    assert result.summary()["mean_rank"] == pytest.approx(4 / 3)


def test_throughput_follows_the_held_cqi(create_link):
    csi = np.ones((3, 1, 4, 4), np.complex64)
    result = create_link(lost={0, 2}).run(csi, slots=3, report_cqi="wideband", downlink_snr_db=10)
    missing, fresh, held = result.efficiency["throughput"]
    assert result.cqi[0] == 0 < result.cqi[1] == result.cqi[2]
    shannon_rate = np.log2(1 + 4 * 10)
    assert missing == 0 and 0.5 * shannon_rate < fresh == held < shannon_rate


def test_only_the_keyword_adds_estimation_noise_and_both_inform_the_codec(create_link, lossless_codec):
    lossless_codec.settings |= {"estimation_snr_db"}
    link, csi = create_link(), np.ones((1, 4, 4), np.complex64)
    assert np.array_equal(link.run(csi, ReportConfig(shape=(4, 4), estimation_snr_db=3)).csi, csi)
    assert lossless_codec.last_config.estimation_snr_db == 3
    assert not np.array_equal(link.run(csi, estimation_snr_db=4).csi, csi)
    assert lossless_codec.last_config.estimation_snr_db == 4


def test_one_ues_antennas_and_swapped_axes_are_refused_unless_the_shape_is_given(create_link):
    rng = np.random.default_rng(0)
    delays, angles = rng.uniform(0, 0.1, (6, 1, 1)), rng.uniform(-0.5, 0.5, (6, 1, 1))
    paths = np.exp(2j * np.pi * (angles * np.arange(32) - delays * np.arange(52)[:, None]))
    csi = np.tensordot(np.exp(2j * np.pi * rng.random((4, 6))), paths, 1)
    link = create_link()
    for feed_back in link.run, link.session().report:
        with pytest.raises(InputError, match=r"csi\[None\]"):
            feed_back(csi, rank=1)
    assert link.run(csi[None], rank=1).csi.shape == (1, 1, 13, 32)
    assert link.run(csi, rank=1, shape=(52, 32)).csi.shape == (4, 1, 13, 32)
    assert link.session(rank=1).report(csi, ue_ids=range(4)).csi.shape == (4, 1, 13, 32)
    with pytest.raises(InputError, match="report, antenna, subcarrier"):
        link.run(read_sample("san-francisco").csi.swapaxes(1, 2))
