"""External files, in the directory that CSILINK_DATA names."""

import numpy as np
import pytest

from csilink.csi.errors import InputError
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.files import read_csi
from tests.support.external_data import get_external_data_path

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("name", "shape", "domain"),
    [
        ("cost2100_indoor_test.mat", (500, 32, 32), "angle-delay"),
        ("cost2100_indoor_train.npy", (12000, 32, 32), "angle-delay"),
        ("uma_test.npy", (500, 32, 32), "angle-delay"),
        ("ns3_static.npy", (120, 4, 52, 32), "frequency"),
        ("ns3_30kmh.npy", (160, 4, 52, 32), "frequency"),
        ("deepmimo_la_bs2.npy", (366, 52, 32), "frequency"),
        ("wifi_measured.npy", (401, 56, 3), "frequency"),
        ("eigenvectors_8port.mat", (1000, 13, 8), "precoder"),
        *((f"deepmimo_los_angeles/BS{site}_UE_0-4617.mat", (4617, 52, 32), "frequency") for site in "123"),
        *((f"deepmimo_los_angeles/BS{site}_BS.mat", (3, 52, 32), "frequency") for site in "123"),
    ],
)
def test_it_loads_without_options(name, shape, domain):
    file = read_csi(get_external_data_path(name))
    assert (file.csi.shape, file.domain) == (shape, domain) and file.csi.any()


@pytest.mark.parametrize(
    ("name", "reason"),
    [("deepmimo_truncated.mat", "truncated"), ("deepmimo_los_angeles/params.mat", "no channels")],
)
def test_it_is_refused_by_name(name, reason):
    with pytest.raises(InputError, match=f"{name}.*{reason}"):
        read_csi(get_external_data_path(name))


def test_the_rays_give_what_deepmimo_makes_of_them():
    actual = read_csi(get_external_data_path("deepmimo_los_angeles/BS2_UE_0-4617.mat")).csi
    ratios = error_ratios(
        np.load(get_external_data_path("deepmimo_la_bs2.npy")), actual[actual.any(axis=(1, 2))][::3]
    )
    print(f"{nmse_db(ratios):.1f} dB, at worst {10 * np.log10(ratios.max()):.1f} dB")
    assert ratios.max() < 1e-10


def test_cost2100s_test_file_has_the_axes_of_its_training_file():
    def compute_mean_power(name):
        power = np.mean(np.abs(read_csi(get_external_data_path(name)).csi) ** 2, axis=0)
        return power.ravel()

    assert (
        np.corrcoef(
            compute_mean_power("cost2100_indoor_test.mat"), compute_mean_power("cost2100_indoor_train.npy")
        )[0, 1]
        > 0.9
    )
