"""Report periods, horizons and prediction, in runs and in sessions."""

import numpy as np
import pytest

from csilink.csi.errors import InputError
from csilink.csi.transform import to_angle_delay
from csilink.link import Link

SLOT_COUNT = 12


class LinearPredictor:
    """Extrapolates the last two estimates, which is exact for a ramp."""

    def update_state(self, state, estimate):
        return estimate, estimate - (state[0] if state else estimate)

    def predict_channels(self, state, steps):
        return np.stack([state[0] + step * state[1] for step in steps])


def make_ramps(*first_values):
    return np.add.outer(first_values, np.arange(8)).astype(np.complex64).reshape(-1, 1, 1)


@pytest.fixture
def moving_users():
    """Two users [user × slot, rx, subcarrier, port], each with three paths of different Doppler shifts."""
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(-0.25, 0.25, (2, 3, 4))
    phases = np.einsum("upa,a...->up...", frequencies, np.indices((SLOT_COUNT, 2, 13, 8)))
    return np.exp(2j * np.pi * phases).sum(1).astype(np.complex64).reshape(-1, 2, 13, 8)


def test_every_slot_is_scored_and_only_sent_reports_cost_bits(create_link):
    result = create_link(lost={3}).run(make_ramps(1, 11), slots=8, report_every=3, delay_slots=1)
    assert result.csi.ravel().real.tolist() == [0, 1, 1, 1, 1, 1, 1, 7, 0, 11, 11, 11, 14, 14, 14, 17]
    assert result.outcomes[:5].tolist() == ["delivered", "idle", "idle", "crc-failed", "idle"]
    assert result.is_delivered[:8].tolist() == [False, True, True, True, False, False, False, True]
    assert result.error_ratios[6] == pytest.approx((6 / 7) ** 2)
    summary = result.summary()
    assert (summary["samples"], summary["skipped"], summary["report_loss_rate"]) == (
        6,
        0,
        pytest.approx(1 / 6),
    )
    assert (summary["payload_bits"], summary["bits_per_slot"]) == (64, 64 * 3 / 8)


def test_a_users_own_predictor_targets_the_delay_and_restarts_after_a_gap(create_link):
    csi = make_ramps(1, 11)
    csi[3] = 0
    result = create_link().run(csi, slots=8, delay_slots=2, predict=True, predictor=LinearPredictor())
    assert result.csi.ravel().real.tolist() == [0, 0, 1, 0, 5, 5, 5, 8, 0, 0, 11, 14, 15, 16, 17, 18]


def test_a_horizon_describes_the_slots_from_the_delay_on_and_its_last_is_held(create_link, lossless_codec):
    lossless_codec.settings |= {"horizon"}
    link, settings = create_link(), {"delay_slots": 1, "report_every": 3, "horizon": 2}
    predicted = {"predict": True, "predictor": LinearPredictor()}
    for options, expected in (predicted, [0, 1, 1, 1, 5, 6, 6, 8]), ({}, [0, 1, 1, 1, 4, 4, 4, 7]):
        assert link.run(make_ramps(1), slots=8, **settings, **options).csi.ravel().real.tolist() == expected
        session = link.session(**settings, **options)
        assert [session.report(csi[None]).csi.item() for csi in make_ramps(1)] == expected


def test_changing_the_future_does_not_change_the_output(create_link, moving_users):
    settings = {"slots": SLOT_COUNT, "delay_slots": 2, "predict": True, "estimation_snr_db": 20, "seed": 0}
    changed = moving_users.copy()
    changed[7:] = changed[7:][::-1] * 3j
    first, second = (create_link().run(csi, **settings).csi for csi in (moving_users, changed))
    assert np.array_equal(first[:9], second[:9]) and not np.allclose(first[9], second[9])


@pytest.mark.parametrize("domain", ["frequency", "angle-delay"])
def test_prediction_removes_the_error_of_the_delay(create_link, moving_users, domain):
    csi = to_angle_delay(moving_users) if domain == "angle-delay" else moving_users
    settings = {"slots": SLOT_COUNT, "delay_slots": 2, "domain": domain}
    held, predicted = (
        create_link().run(csi, predict=predict, **settings).error_ratios.reshape(2, -1)[:, 6:]
        for predict in (False, True)
    )
    assert held.min() > 0.5 and predicted.max() < 1e-3


@pytest.mark.parametrize("remote", [False, True])
def test_a_session_predicts_what_a_run_predicts(moving_users, remote, request):
    settings = {"predict": True, "delay_slots": 1, "report_every": 2, "horizon": 2, "estimation_snr_db": 20}
    settings |= {"layout": (4, 1, 2), "rank": "auto", "report_cqi": "wideband", "seed": 1}
    expected = Link.local("type1").run(moving_users[:SLOT_COUNT], slots=SLOT_COUNT, **settings)
    addresses = request.getfixturevalue("services").keywords if remote else None
    with Link.remote("type1", **addresses) if remote else Link.local("type1") as link:
        session = link.session(**settings)
        slots = [session.report(csi) for csi in moving_users.reshape(2, -1, 2, 13, 8).swapaxes(0, 1)]
    assert np.array_equal([each.csi[0] for each in slots], expected.csi)
    assert [each.outcomes[0] for each in slots] == expected.outcomes.tolist()
    assert [each.rank[0] for each in slots] == expected.ranks.tolist()


def test_report_periods_differ_by_ue(create_link):
    session = create_link().session(report_every=[1, 3])
    ages = [session.report(np.ones((2, 1, 1), np.complex64)).age_slots.tolist() for _ in range(4)]
    assert ages == [[0, 0], [0, 1], [0, 2], [0, 0]]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"predict": True}, "moving users"),
        ({"report_every": 2}, "moving users"),
        ({"slots": 8, "predictor": "autoregressive"}, "without predict"),
        ({"slots": 8, "predict": True, "predictor": "oracle"}, "available: autoregressive"),
        ({"slots": 8, "predict": True, "domain": "precoder"}, "need channels"),
    ],
)
def test_invalid_time_options_are_refused(create_link, settings, reason):
    with pytest.raises(InputError, match=reason):
        create_link().run(make_ramps(1), **settings)
