"""Payloads that are sized to a grant."""

import re

import numpy as np
import pytest

from csilink.csi.errors import InputError
from csilink.datasets.bundled import read_sample
from csilink.link import Link

CRC_BITS = 11  # TS 38.212 §6.3.1.2.1, for 20 bits or more.


@pytest.fixture(scope="module")
def link():
    return Link.local("context")


@pytest.fixture(scope="module")
def csi():
    return read_sample("san-francisco").csi


def test_104_channel_uses_at_0_db_reach_minus_6_db_with_no_size_header(link, csi):
    result = link.run(csi, snr_db=0, channel_uses=104, seed=0, batch_size=64)
    assert result.summary()["nmse_db"] < -6
    (block_bits,) = set(result.costs["payload_bits"] + result.costs["overhead_bits"] - CRC_BITS)
    assert result.costs["payload_bits"].max() == block_bits


def test_max_bits_and_the_grant_both_bound_the_payload(link, csi):
    feedback = link.session(max_bits=100, channel_uses=104, seed=0).report(csi[[0, 0]], snr_db=[0, 20])
    assert set(feedback.outcomes) == {"delivered"}
    assert feedback.payload_bits[0] < 64 < feedback.payload_bits[1] <= 100


def test_the_size_follows_the_scheduled_snr_and_the_errors_the_true_one(link, csi):
    session = link.session(scheduled_snr_db=10, channel_uses=104, seed=0)
    feedback = session.report(csi[[0, 0]], snr_db=[12, -5])
    assert feedback.outcomes.tolist() == ["delivered", "crc-failed"]
    assert feedback.payload_bits[0] == feedback.payload_bits[1] > 150


@pytest.mark.parametrize("settings", [{}, {"rank": 1, "report_cqi": "subband"}])
def test_a_grant_that_carries_nothing_is_refused_with_the_smallest_that_works(link, csi, settings):
    def run_with_grant(channel_uses, **options):
        return link.run(csi[:1], snr_db=0, seed=0, channel_uses=channel_uses, **settings, **options)

    with pytest.raises(InputError, match="channel_uses = 20 ") as caught:
        run_with_grant(20)
    smallest = int(re.search(r"smallest sufficient grant is (\d+)", str(caught.value))[1])
    assert run_with_grant(smallest).outcomes.tolist() == ["delivered"]
    with pytest.raises(InputError, match=f"is {smallest} channel uses"):
        run_with_grant(smallest - 1)
    summary = run_with_grant(20, refuse_small_grant=False).summary()
    assert (summary["report_loss_rate"], summary["channel_uses"], summary["payload_bits"]) == (1, 20, 0)


def test_one_ue_in_a_deep_fade_loses_its_report_and_not_the_slot(link, csi):
    session = link.session(channel_uses=104, seed=0)
    first = session.report(csi[:2], snr_db=5)
    second = session.report(csi[2:4], snr_db=[-20, 5])
    assert second.outcomes.tolist() == ["does-not-fit", "delivered"]
    assert "smallest sufficient grant" in second.reasons[0] and not second.reasons[1]
    assert np.array_equal(second.csi[0], first.csi[0]) and second.age_slots.tolist() == [1, 0]
    with pytest.raises(InputError, match="smallest sufficient grant"):
        session.report(csi[:2], snr_db=[-20, -21])


def test_a_quality_is_not_resized(link, csi):
    result = link.run(csi[:2], quality=60, snr_db=0, channel_uses=40)
    assert set(result.outcomes) == {"does-not-fit"}
    assert np.array_equal(result.costs["payload_bits"], link.run(csi[:2], quality=60).costs["payload_bits"])


def test_etype2_at_rank_2_sends_a_coarser_precoder_on_a_small_grant():
    csi = read_sample("san-francisco").csi[:16].reshape(8, 2, 52, 32)
    settings = {"rank": 2, "param_combination": 6, "layout": (8, 2, 2), "snr_db": 0, "seed": 0}
    with Link.local("etype2") as link:
        full, small = (link.run(csi, channel_uses=uses, **settings).summary() for uses in (2000, 400))
    assert full["report_loss_rate"] == small["report_loss_rate"] == 0
    assert small["payload_bits"] < 0.7 * full["payload_bits"] and small["mean_rank"] == 2
    assert 0.5 * full["sgcs"] < small["sgcs"] < full["sgcs"]
