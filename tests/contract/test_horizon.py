"""Reports that describe several slots."""

import numpy as np
import pytest

from csilink.codecs import ReportConfig
from csilink.csi.errors import InputError
from csilink.csi.quality import error_ratios, nmse_db
from tests.contract.test_indicators import ONE_PATH, SHAPE, make_beam, make_channel


def test_a_channel_report_without_a_doppler_domain_is_the_mean_of_its_slots(context, uma):
    config = ReportConfig(shape=(32, 32), domain="angle-delay", horizon=2, quality=70)
    csi = np.stack([uma[:3] + uma[3:6], uma[:3] - uma[3:6]], 1)
    csi_hat = context.decode_batch(context.encode_batch(csi, config), config)
    assert csi_hat.shape == csi.shape and np.array_equal(csi_hat[:, 0], csi_hat[:, 1])
    assert nmse_db(error_ratios(uma[:3], csi_hat[:, 0])) < -20


@pytest.mark.parametrize("options", [{}, {"rank": "auto", "report_cqi": "subband"}], ids=str)
def test_a_precoder_serves_slots_whose_phases_cancel(precoder_codec, options):
    config = ReportConfig(**SHAPE, horizon=4, **options)
    csi = np.stack([1j**slot * ONE_PATH for slot in range(4)])
    decoded = precoder_codec.decode_each([precoder_codec.encode(csi, config)], config)
    assert decoded.csi.shape[:2] == (1, 4) and decoded.ranks.tolist() == [1]
    assert np.abs(decoded.csi[0, :, 0] @ make_beam(1)) ** 2 == pytest.approx(32, rel=0.02)


def test_given_precoders_are_merged_layer_by_layer(context):
    config = ReportConfig(shape=(2, 13, 32), domain="precoder", horizon=2, layout=(8, 2, 2))
    precoders = make_channel([make_beam(1), make_beam(3)])[:2, :13]
    csi_hat = context.decode(context.encode(np.stack([precoders, -precoders]), config), config)
    assert np.abs(np.vecdot(csi_hat, precoders)) ** 2 == pytest.approx(32, rel=0.02)


def test_the_slot_axis_is_required_and_counts_towards_the_size_limit(context):
    with pytest.raises(InputError, match=r"says \(2, 4, 52, 32\)"):
        context.encode(ONE_PATH, ReportConfig(**SHAPE, horizon=2))
    with pytest.raises(InputError, match=r"^horizon"):
        ReportConfig(shape=(4, 1024, 256), horizon=8)
