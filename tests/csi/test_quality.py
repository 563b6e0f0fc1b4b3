import numpy as np
import pytest

from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.csi.transform import to_angle_delay


@pytest.mark.parametrize("scale", [1e-30, 1e-7, 1.0, 1e30])
def test_nine_tenths_of_the_channel_is_minus_20_db(uma, scale):
    csi = uma * np.float32(scale)
    assert nmse_db(error_ratios(csi, 0.9 * csi)) == pytest.approx(-20, abs=1e-3)


def test_ratios_are_averaged_before_the_logarithm():
    assert nmse_db(np.array([0.1, 0.001])) == pytest.approx(-12.97, abs=0.005)


def test_sgcs_is_per_subcarrier_in_either_domain():
    csi = np.array([[[1, 0], [1, 1j], [0, 0]]], np.complex64)
    csi_hat = np.array([[[3j, 3], [2j, -2], [1, 1]]], np.complex64)
    assert sgcs(csi, csi_hat, "frequency") == pytest.approx([(0.5 + 1) / 2])
    assert sgcs(to_angle_delay(csi[:, :2]), to_angle_delay(csi_hat[:, :2]), "angle-delay") == pytest.approx(
        [0.75]
    )
    assert sgcs(csi, 0 * csi, "frequency") == [0]
