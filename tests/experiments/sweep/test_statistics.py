"""Confidence intervals by their coverage, and BD-rate against closed forms."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm, sem

from csilink.experiments.sweep.bd_rate import compute_bd_rate, compute_bd_rate_interval, find_pareto_front
from csilink.experiments.sweep.intervals import compute_jackknife, estimate_metrics, estimate_proportion


def sample_values(rng, user_count, copies=1):
    """Error ratios of mean 0.1, and an efficiency that is normal about 5."""
    return {
        "is_sent": np.ones(user_count * copies, bool),
        "is_lost": np.zeros(user_count * copies),
        "error_ratio": rng.exponential(0.1, user_count).repeat(copies),
        "su_se": rng.normal(5, 1, user_count).repeat(copies),
    }


@pytest.mark.acceptance
def test_intervals_cover_the_truth_although_neighbours_are_correlated():
    rng, true_values = np.random.default_rng(0), {"nmse_db": -10, "su_se": 5, "su_se_p5": norm.ppf(0.05, 5)}
    runs = [estimate_metrics(sample_values(rng, 200, copies=4), np.arange(800)) for _ in range(300)]
    for name, truth in true_values.items():
        assert np.mean([run[name].low <= truth <= run[name].high for run in runs]) >= 0.9, name
    assert np.mean([run["su_se"].high - 5 for run in runs]) == pytest.approx(2.09 / 200**0.5, rel=0.15)


def test_the_interval_of_a_mean_is_students_on_the_means_of_blocks():
    values = sample_values(np.random.default_rng(0), 20, copies=4)
    block_means = values["su_se"][::4]
    mean, low, high = estimate_metrics(values, np.arange(80))["su_se"]
    assert [mean - low, high - mean] == pytest.approx([2.093 * sem(block_means)] * 2, rel=0.1)


def test_repeating_the_same_reports_does_not_narrow_their_interval():
    once = sample_values(np.random.default_rng(1), 60)
    again = estimate_metrics(
        {name: np.tile(array, 5) for name, array in once.items()}, np.tile(np.arange(60), 5)
    )
    assert again["nmse_db"] == pytest.approx(estimate_metrics(once, np.arange(60))["nmse_db"])
    assert again["report_loss_rate"] == pytest.approx((0, 0, 1 - 0.025 ** (1 / 300)))


def test_a_percentile_that_jumps_stays_within_the_observed_rates():
    values = sample_values(np.random.default_rng(3), 200)
    rates = values["su_se"]
    rates[:] = np.where(np.arange(200) % 23, 9, 0)
    assert estimate_metrics(values, np.arange(200))["su_se_p5"] == (9, pytest.approx(2, abs=2), 9)


def test_one_report_has_no_interval():
    assert (
        estimate_metrics(sample_values(np.random.default_rng(2), 1), np.zeros(1, int))["nmse_db"].low is None
    )


@pytest.mark.parametrize(("events", "trials"), [(0, 10), (3, 1000), (100, 101), (7, 7)])
def test_binomial_interval(events, trials):
    assert estimate_proportion(events, trials)[1:] == pytest.approx(binomtest(events, trials).proportion_ci())


def test_bd_rate_of_a_constant_factor():
    reference = [(100 * 2 ** (db / 6), db) for db in (5, 10, 15, 20)]
    scheme = [(70 * 2 ** (db / 6), db) for db in (8, 11, 19, 30)]
    assert compute_bd_rate(reference, scheme) == pytest.approx((-30, 8, 20))
    assert compute_bd_rate(scheme, reference).percent == pytest.approx(100 / 0.7 - 100)


@pytest.mark.parametrize(
    "scheme",
    [
        [(150, 4.0)],
        [(100, 5.0), (200, 6.0)],
        [(100, 4.08), (200, 6.0)],
        [(100, 4.0), (200, 6.0)],
        [(100, 4.001), (200, 4.004)],
    ],
    ids=["one point", "disjoint", "touching", "small overlap", "saturated"],
)
def test_a_degenerate_range_has_no_bd_rate(scheme):
    assert compute_bd_rate([(50, 3.0), (90, 4.08)], scheme) is None


def test_bd_rate_of_diverging_curves():
    """The logarithms of the bits differ by q², whose mean from 0 to 1 is a third."""
    qualities = np.linspace(0, 1, 9)
    reference, scheme = ([(np.exp(4 + q + curvature * q**2), q) for q in qualities] for curvature in (0, 1))
    assert compute_bd_rate(reference, scheme).percent == pytest.approx(100 * np.expm1(1 / 3), abs=0.05)


def test_the_paired_interval_of_a_bd_rate_covers_the_truth_and_cancels_common_variation():
    """Users differ by 3 dB for both schemes alike, and the scheme needs 30% fewer bits on average."""
    rng, groups, intervals = np.random.default_rng(0), np.arange(100), []

    def sample_curves(bits_factor, user_gains):
        """Return the curve on all users, and without each block."""
        points = []
        for bits in 100, 200, 400:
            rates = np.log2(bits) + user_gains + rng.normal(0, 0.3, 100)
            replicates = compute_jackknife({"is_sent": groups >= 0, "su_se": rates}, groups, ["su_se"])[
                "su_se"
            ]
            points.append([(bits_factor * bits, rate) for rate in (rates.mean(), *replicates)])
        return list(zip(*points, strict=True))

    for _ in range(60):
        user_gains = rng.normal(0, 1, 100)
        (reference, *references), (scheme, *schemes) = (
            sample_curves(factor, user_gains) for factor in (1, 0.7)
        )
        intervals.append(
            compute_bd_rate_interval(compute_bd_rate(reference, scheme).percent, references, schemes)
        )
    low, high = np.transpose(intervals)
    assert np.mean((low < -30) & (high > -30)) >= 0.88
    unpaired_width = 70 * 2 * 2.09 * np.log(2) * np.sqrt(2 / 100)
    assert np.mean(high - low) < 0.3 * unpaired_width


def test_the_front_drops_dominated_points():
    assert find_pareto_front([(30, 2), (10, 1), (20, 1), (10, 0), (40, 1.5)]) == [(10, 1), (30, 2)]
