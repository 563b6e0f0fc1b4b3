"""The estimators against closed forms."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.stats import entropy, norm
from sklearn.feature_selection import mutual_info_classif

from csilink.experiments.cqi.information import estimate_entropy, estimate_mutual_information


def estimate_information(points, values, neighbour_count=3):
    return estimate_mutual_information(cdist(points, points), values, neighbour_count)


@pytest.mark.parametrize(
    "probabilities", [[1.0], [0.5, 0.5], [0.9, 0.1], [1 / 16] * 16, 0.5 ** np.r_[1:8, 7]]
)
def test_entropy(probabilities):
    values = np.random.default_rng(0).choice(len(probabilities), 20_000, p=probabilities)
    assert estimate_entropy(values) == pytest.approx(entropy(probabilities, base=2), abs=0.02)


def test_entropy_of_vectors_adds_up_unless_they_repeat():
    values = np.random.default_rng(0).integers(4, size=(5000, 3))
    assert estimate_entropy(values) == pytest.approx(6, abs=0.01)
    assert estimate_entropy(values[:, [0, 0, 0]]) == pytest.approx(2, abs=0.01)


def test_entropy_is_nearly_unbiased_on_few_samples():
    samples = np.random.default_rng(0).integers(16, size=(400, 64))
    assert np.mean([estimate_entropy(values) for values in samples]) == pytest.approx(
        4, abs=0.03
    )  # Else 3.82.


@pytest.mark.parametrize("dimensions", [1, 3])
@pytest.mark.parametrize("amplitude", [0, 0.5, 1, 2, 10])
def test_information_is_the_capacity_of_bpsk(amplitude, dimensions):
    rng = np.random.default_rng(1)
    bits = rng.integers(2, size=2000)
    points = rng.standard_normal((len(bits), dimensions))
    points[:, 0] += amplitude * (2 * bits - 1)
    equivocation = quad(lambda y: norm.pdf(y - amplitude) * np.logaddexp(0, -2 * amplitude * y), -12, 22)[0]
    assert estimate_information(points, bits).bits == pytest.approx(1 - equivocation / np.log(2), abs=0.05)


def test_information_of_overlapping_uniform_densities():
    """Each of 8 values is uniform over two unit cells of a ring, so a point leaves one bit of uncertainty."""
    rng = np.random.default_rng(2)
    values = rng.integers(8, size=2000)
    angles = (values + 2 * rng.random(len(values))) * np.pi / 4
    assert estimate_information(np.c_[np.cos(angles), np.sin(angles)], values).bits == pytest.approx(
        2, abs=0.05
    )


def test_information_agrees_with_scikit_learn_in_one_dimension():
    rng = np.random.default_rng(3)
    values = np.r_[rng.integers(5, size=500), 7, 8]
    points = (values + rng.standard_normal(len(values)))[:, None]
    reference = mutual_info_classif(points, values, n_neighbors=4, random_state=0)[0] / np.log(2)
    assert estimate_information(points, values, 4) == pytest.approx((reference, 500 / 502), abs=1e-3)


def test_repeated_points_and_unique_values():
    values = np.arange(400) % 4
    assert estimate_information(values[:, None], values).bits == pytest.approx(2, abs=0.01)
    assert estimate_information(np.zeros((400, 1)), values).bits == pytest.approx(0, abs=0.02)
    assert estimate_information(values[:4, None], values[:4]) == (None, 0)
