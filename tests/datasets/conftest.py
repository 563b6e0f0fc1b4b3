import numpy as np
import pytest

from tests.datasets.support import FORMATS


@pytest.fixture
def save_arrays(tmp_path):
    """Saves arrays under one of the file names in `FORMATS`."""

    def save_arrays(name, **arrays):
        FORMATS[name](tmp_path / name, arrays)
        return tmp_path / name

    return save_arrays


@pytest.fixture(params=FORMATS)
def any_format(request):
    return request.param


@pytest.fixture(scope="session")
def csi():
    """I.i.d. [7 reports, 52, 8] of small integers, which every numeric type holds exactly."""
    parts = np.random.default_rng(0).integers(-900, 900, (2, 7, 52, 8))
    channels = (parts[0] + 1j * parts[1]).astype(np.complex64)
    channels.setflags(write=False)
    return channels


@pytest.fixture(scope="module")
def scheduler():
    """A Dask cluster on loopback, whose one worker has two threads in this process."""
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **loopback) as cluster:
        yield cluster.scheduler_address
