import numpy as np
import pytest

from csilink.datasets.files import write_csi
from csilink.datasets.paths import compute_path_response, compute_steering_vectors


def make_channels(user_count, subcarrier_count, array, seed=0):
    """Three paths of decreasing strength, with a path loss that spans 30 dB."""
    rng, shape = np.random.default_rng(seed), (user_count, 3)
    path_loss = 10 ** rng.uniform(-5, -3.5, (user_count, 1))
    gains = path_loss * [1, 0.4, 0.2] * np.exp(2j * np.pi * rng.random(shape))
    beams = compute_steering_vectors(rng.uniform(1.4, 1.8, shape), rng.uniform(-1, 1, shape), array)
    return compute_path_response(
        gains[..., None] * beams, rng.uniform(0, 3e-7, shape), subcarrier_count, 360e3
    )


@pytest.fixture(scope="session")
def channel_files(tmp_path_factory):
    """A training file and a held-out file, each of 200 users, 10 subcarriers and a 2×2 array."""
    directory = tmp_path_factory.mktemp("channels")
    paths = directory / "train.npz", directory / "test.npz"
    for seed, path in enumerate(paths):
        write_csi(path, make_channels(200, 10, (2, 2), seed), "frequency", {"array": [2, 2]})
    return paths
