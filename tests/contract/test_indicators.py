"""Rank selection and CQI, for every scheme that sends precoders."""

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig
from csilink.csi.errors import InputError

SHAPE = {"shape": (4, 52, 32), "layout": (8, 2, 2), "feedback": "eigenvector"}
ARRAY_GAIN_DB = 10 * np.log10(32)


def make_beam(column, cophase=1):
    return np.kron([1, cophase], np.kron([1, 1], np.exp(2j * np.pi * column / 8 * np.arange(8))))


def make_channel(beams):
    """Receive antenna i sees beam i, and the others see nothing."""
    csi = np.zeros(SHAPE["shape"], np.complex64)
    csi[: len(beams)] = np.array(beams)[:, None]
    return csi


ONE_PATH = make_channel([make_beam(1)])
FOUR_PATHS = make_channel([make_beam(1), make_beam(2), make_beam(1, -1), make_beam(2, -1)])


def run_round_trip(codec, csi, snr_db, **options):
    config = ReportConfig(**SHAPE, **options)
    payloads = codec.encode_each(csi, config, downlink_snr_db=snr_db).payloads
    return payloads, codec.decode_each(payloads, config)


def test_the_rank_follows_the_channel_and_the_snr(precoder_codec):
    weak_second_path = make_channel([make_beam(1), 0.3 * make_beam(1, -1)])
    csi = np.stack([ONE_PATH, FOUR_PATHS, weak_second_path, weak_second_path])
    _, decoded = run_round_trip(precoder_codec, csi, [20, 20, -25, 10], rank="auto")
    assert decoded.ranks[[0, 2, 3]].tolist() == [1, 1, 2] and decoded.ranks[1] >= 3
    assert decoded.csi.shape == (4, 4, 13, 32) and decoded.cqi is None
    assert np.array_equal(decoded.csi.any((2, 3)), np.arange(4) < decoded.ranks[:, None])


@pytest.mark.parametrize(("cqi", "efficiency"), [(1, 0.1523), (7, 1.4766), (10, 2.7305), (15, 5.5547)])
def test_the_cqi_changes_at_the_efficiency_of_the_standard(precoder_codec, cqi, efficiency):
    # One of four antennas holds all the power, so its gain is 6 dB above the mean. The Shannon gap is 3 dB.
    snr_db = 10 * np.log10((2**efficiency - 1) / 4) + 3 - ARRAY_GAIN_DB
    csi = np.stack([ONE_PATH, 1e-20 * ONE_PATH])
    _, decoded = run_round_trip(precoder_codec, csi, [snr_db - 0.1, snr_db + 0.2], report_cqi="wideband")
    assert decoded.cqi.tolist() == [[cqi - 1], [cqi]]


def test_subband_cqi_is_differential(precoder_codec):
    gains = np.repeat([3, 0.1, *[1] * 11], 4)[:, None]
    _, wideband = run_round_trip(precoder_codec, [gains * ONE_PATH], -9.5, report_cqi="wideband")
    _, subband = run_round_trip(precoder_codec, [gains * ONE_PATH], -9.5, report_cqi="subband")
    offsets = subband.cqi[0] - wideband.cqi[0]
    assert offsets.tolist() == [2, -1, *[0] * 11]


@pytest.mark.parametrize(
    ("options", "bit_count"),
    [({"rank": "auto"}, 2), ({"report_cqi": "wideband"}, 4), ({"rank": "auto", "report_cqi": "subband"}, 32)],
)
def test_indicators_are_counted_in_the_payload(precoder_codec, options, bit_count):
    (plain,), expected = run_round_trip(precoder_codec, [ONE_PATH], 0, rank=1)
    (payload,), decoded = run_round_trip(precoder_codec, [ONE_PATH], 0, **options)
    assert payload.num_bits == plain.num_bits + bit_count
    assert np.array_equal(decoded.csi[:, :1], expected.csi)


def test_indicators_fit_within_max_bits(context):
    payloads, decoded = run_round_trip(
        context, [FOUR_PATHS], 20, rank="auto", report_cqi="wideband", max_bits=45
    )
    assert payloads[0].num_bits <= 45 and not decoded.corrupt


def test_a_rank_indicator_beyond_the_allowed_ranks_is_corrupt(context):
    config = ReportConfig(shape=(3, 52, 32), rank="auto", report_cqi="wideband")
    decoded = context.decode_each([BitPayload(b"\xff" * 40, 320)], config)
    assert "rank indicator 3" in decoded.corrupt[0] and not decoded.ranks.any() and not decoded.cqi.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": "precoder", "rank": "auto"}, "need the channel"),
        ({"feedback": "channel", "report_cqi": "wideband"}, "eigenvector feedback"),
    ],
)
def test_indicators_need_eigenvectors_of_a_channel(context, options, message):
    with pytest.raises(InputError, match=message):
        context.resolve(ReportConfig(shape=(4, 13, 32), **options))


@pytest.mark.parametrize("snr_db", [np.nan, [1, 2]])
def test_an_invalid_downlink_snr_is_refused(context, snr_db):
    with pytest.raises(InputError, match="downlink_snr_db"):
        run_round_trip(context, [ONE_PATH], snr_db, rank="auto")
