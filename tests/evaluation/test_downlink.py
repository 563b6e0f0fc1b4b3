"""The scheduler against exhaustive search, and throughput against TS 38.214 and Sionna's own pipeline."""

from itertools import combinations

import numpy as np
import pytest
import torch
from sionna.sys import PHYAbstraction

from csilink.csi.precoders import to_precoders
from csilink.evaluation.downlink import score_downlink
from csilink.evaluation.scheduling import compute_scheduled_rates, select_groups, select_layers
from csilink.evaluation.spectral_efficiency import compute_mu_rates
from csilink.evaluation.throughput import compute_blers, compute_throughput, get_mcs_efficiencies, select_mcs

PEAK_EFFICIENCY = 6 * 948 / 1024


def make_rayleigh_channel(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def score_precoders(channels, rank, snr_db, error=0.0, **options):
    ideal = to_precoders(channels, "frequency", rank, 2)
    noisy = ideal + error * make_rayleigh_channel(*ideal.shape, seed=1)
    precoders = to_precoders(noisy, "precoder", rank, 2)
    return score_downlink(channels, precoders, ideal, snr_db=snr_db, **{"users": 4} | options)


def test_neighbours_with_one_direction_go_to_different_groups():
    channels = 2 * np.eye(4, dtype=complex).repeat(4, axis=0)[:, None, None]
    rates = compute_scheduled_rates(channels, channels / 2, 10, users=4)
    assert rates == pytest.approx(np.log2(1 + 10 / 4 * 4))


def test_the_grouping_is_close_to_the_best_partition():
    channels = make_rayleigh_channel(20, 8, 1, 1, 4)
    partitions = [[*first, *set(range(8)) - set(first)] for first in combinations(range(8), 4) if 0 in first]
    groups, ratios = np.reshape(partitions, (-1, 4)), []
    for pool in channels:
        precoders = to_precoders(pool, "frequency", 1, 1)
        sums = compute_mu_rates(pool[groups], precoders[groups], 10).reshape(-1, 8).sum(1)
        scheduled = compute_scheduled_rates(pool, precoders, 10, users=4).sum()
        ratios.append([scheduled / sums.max(), sums.mean() / sums.max()])
    scheduled, random = np.mean(ratios, 0)
    assert scheduled > 0.8 > random


def test_users_without_csi_are_spread_over_the_groups():
    first_layers = to_precoders(make_rayleigh_channel(8, 1, 8), "frequency", 1, 1)[:, 0]
    first_layers[:4] = 0
    assert (select_groups(first_layers, 2) < 4).sum(1).tolist() == [1] * 4


def test_only_users_of_one_slot_share_the_band_and_the_remainder_has_no_rate():
    channels = make_rayleigh_channel(5, 3, 1, 2, 8)
    precoders = to_precoders(channels.reshape(15, 1, 2, 8), "frequency", 1, 2)
    rates = compute_scheduled_rates(channels.reshape(15, 1, 2, 8), precoders, 10, users=2, slots=3)
    for slot in range(3):
        expected = compute_scheduled_rates(channels[:, slot], precoders[slot::3], 10, users=2)
        assert rates[slot::3] == pytest.approx(expected, nan_ok=True)
    assert np.isnan(rates).tolist() == [False] * 12 + [True] * 3


@pytest.mark.parametrize(("snr_db", "layer_count"), [(-10, 1), (30, 2)])
def test_a_weak_layer_is_used_only_at_high_snr(snr_db, layer_count):
    layers = np.eye(4, dtype=complex).reshape(1, 2, 2, 1, 4)
    layer_counts, _ = select_layers(layers * np.array([1, 0.2])[:, None, None], layers, snr_db)
    assert layer_counts.tolist() == [[layer_count] * 2]


@pytest.mark.parametrize("snr_db", [-10, 10, 30])
def test_further_layers_never_lower_the_sum_rate(snr_db):
    channels = make_rayleigh_channel(16, 4, 2, 8)
    ideal = to_precoders(channels, "frequency", 4, 2)
    precoders = to_precoders(ideal + 0.1 * make_rayleigh_channel(*ideal.shape, seed=1), "precoder", 4, 2)
    one, four = (compute_scheduled_rates(channels, precoders[:, :rank], snr_db, 4).sum() for rank in (1, 4))
    assert four >= one


def test_a_cqi_selects_an_mcs_within_its_interval_of_ts_38_214():
    table = [0.6016, 0.8770, 1.1758, 1.4766, 1.9141, 2.4063, 2.7305, 3.3223, 3.9023, 4.5234, 5.1152, 5.5547]
    selected = get_mcs_efficiencies()[select_mcs(np.arange(4, 16)[:, None])]
    assert (selected > np.array(table) - 1e-4).all() and (selected[:-1] < table[1:]).all()
    assert selected[-1] == pytest.approx(PEAK_EFFICIENCY)
    assert select_mcs(np.array([[0], [1]])).tolist() == [0, 0]


def test_block_error_rates_are_those_of_sionnas_phy_abstraction():
    sinr = 10 ** np.random.default_rng(0).uniform(0.5, 1.5, (6, 2, 12))
    ranks = np.array([1, 2] * 3)
    blers, phy_abstraction = compute_blers(sinr, ranks), PHYAbstraction()
    grid = (
        torch.tensor(sinr * (np.arange(2) < ranks[:, None])[..., None])
        .permute(2, 0, 1)
        .expand(400, -1, -1, -1)
    )
    for mcs in range(12, 22):
        *_, expected = phy_abstraction(torch.full((6,), mcs), sinr=grid, mcs_category=1)
        assert blers[:, mcs - 3] == pytest.approx(expected.numpy(), abs=1e-4)
    assert blers[:, 9].max() < 0.1 < 0.9 < blers[:, 18].max()


def test_an_optimistic_cqi_delivers_nothing_and_a_pessimistic_one_delivers_its_mcs():
    sinr = np.full((4, 2, 3), 10.0)
    throughput, blers = compute_throughput(sinr, np.array([2, 2, 1, 0]), np.array([[15], [7], [7], [7]]))
    efficiency = 4 * 434 / 1024
    assert throughput == pytest.approx([0, 2 * efficiency, efficiency, 0], abs=1e-3)
    assert blers == pytest.approx([1, 0, 0, np.nan], abs=1e-3, nan_ok=True)


def test_throughput_is_below_shannon_and_saturates_at_the_highest_mcs():
    channels, cqi = make_rayleigh_channel(4, 2, 2, 8), np.full((4, 1), 15)
    assert "throughput" not in score_precoders(channels, 2, 0)
    low, high = (score_precoders(channels, 2, snr_db, cqi=cqi) for snr_db in (0, 40))
    assert (low["throughput_ideal"] < low["su_se_ideal"]).all() and low["throughput_ideal"].min() > 2
    assert high["throughput"] == pytest.approx(2 * PEAK_EFFICIENCY, rel=0.005)


def test_ideal_csi_gets_the_best_rank_only_if_the_ue_may_choose():
    channels = make_rayleigh_channel(4, 4, 2, 4)
    fixed, adapted = (score_precoders(channels, 4, -10, adapts_rank=each) for each in (False, True))
    assert (adapted["su_se_ideal"] > fixed["su_se_ideal"]).all()


def test_in_channel_feedback_the_bs_derives_the_cqi_from_its_reconstruction():
    channels = 1e-9 * make_rayleigh_channel(8, 1, 2, 8)
    exact, attenuated, amplified = (
        score_precoders(channels, 1, 0, reconstructed_channels=gain * channels) for gain in (1, 0.5, 3)
    )
    assert exact["throughput"].mean() > 0.75 * exact["throughput_ideal"].mean()
    assert 0 < attenuated["throughput"].mean() < 0.6 * exact["throughput"].mean()
    assert amplified["bler"] == pytest.approx(1)
