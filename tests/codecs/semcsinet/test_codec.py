"""The shipped model, on the bundled users of the test area."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig, load_codec
from csilink.codecs.semcsinet.codec import SemcsinetCodec
from csilink.codecs.semcsinet.cqi import compute_band_gains_db, decode_cqi, encode_cqi
from csilink.codecs.semcsinet.side_information import SideInformationFormat
from csilink.csi.cqi import select_cqi
from csilink.csi.errors import InputError
from csilink.csi.quality import error_ratios, nmse_db
from csilink.csi.transform import to_angle_delay
from csilink.datasets.bundled import read_sample
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.models.store import find_model, read_model
from csilink.training.semcsinet.evaluation import evaluate_codec

CONFIG = ReportConfig(shape=(52, 32))


@pytest.fixture(scope="module")
def codec():
    return load_codec("semcsinet-sf-cr16")


@pytest.fixture(scope="module")
def csi():
    return read_sample("san-francisco").csi


def test_symbols_are_scaled_64_qam_points_of_unit_energy(codec, csi):
    for payload in codec.encode_batch(csi, CONFIG):
        assert payload.symbols.shape == (104,)
        assert payload.side.num_bits == 87
        assert np.mean(np.abs(payload.symbols) ** 2) == pytest.approx(1, abs=1e-5)
        parts = payload.symbols.view(np.float32)
        levels = parts / np.abs(parts).min()
        np.testing.assert_allclose(levels, np.rint(levels), atol=1e-4)
        assert set(np.rint(levels)) <= set(range(-7, 8, 2))


def test_no_report_depends_on_its_batch(codec, csi):
    payloads = codec.encode_batch(csi, CONFIG)
    for report, payload, reconstructed in zip(
        csi, payloads, codec.decode_batch(payloads, CONFIG), strict=True
    ):
        single = codec.encode(report, CONFIG)
        assert np.array_equal(single.symbols, payload.symbols)
        assert single.side == payload.side
        assert error_ratios(reconstructed[None], codec.decode(single, CONFIG)[None]) < 1e-12


def test_nmse_improves_with_the_snr(codec, csi):
    curve = evaluate_codec(codec, csi, [-10, -5, 0, 5, 10])["nmse_db"]
    assert curve[0] < -6
    assert np.diff(curve).max() < -0.3


@pytest.mark.parametrize(
    ("uplink", "released_nmse_db"), [("awgn", -10.5), ("rayleigh", -9.14), ("tdl-a", -9.41)]
)
def test_nmse_at_minus_5_db_is_1_db_below_that_of_release_0_2(codec, csi, uplink, released_nmse_db):
    assert evaluate_codec(codec, csi, [-5], uplink)["nmse_db"][0] < released_nmse_db - 1


def test_the_transformers_improve_on_their_linear_code(codec, csi):
    """With zero heads, the model is the linear code from which its training started."""
    model, snrs_db = read_model(find_model(codec.id)), [-10, -5, 0]
    tensors = {name: tensor * (".head." not in name) for name, tensor in model.tensors.items()}
    linear = evaluate_codec(SemcsinetCodec(replace(model, tensors=tensors)), csi, snrs_db)["nmse_db"]
    assert max(np.subtract(evaluate_codec(codec, csi, snrs_db)["nmse_db"], linear)) < -0.3


@pytest.mark.parametrize("scale", [1e-30, 1e4, 1e38])
@pytest.mark.parametrize("domain", ["frequency", "angle-delay"])
def test_any_scale_in_either_domain(codec, csi, scale, domain):
    def compute_nmse_db(reports, config):
        return nmse_db(error_ratios(reports, codec.decode_batch(codec.encode_batch(reports, config), config)))

    scaled = (csi if domain == "frequency" else to_angle_delay(csi)) * scale
    assert (
        compute_nmse_db(scaled, ReportConfig(shape=(52, 32), domain=domain))
        < compute_nmse_db(csi, CONFIG) + 1
    )


def test_the_gain_never_enters_a_network(codec, csi):
    config = ReportConfig(shape=(52, 32), cqi=(7,) * 13)
    weak, strong = codec.encode(csi[0], config), codec.encode(csi[0] * 1024, config)
    assert np.array_equal(weak.symbols, strong.symbols)
    assert np.array_equal(codec.decode(weak, config) * 1024, codec.decode(strong, config))


def test_the_cqi_comes_from_the_link_budget_or_the_caller(codec, csi):
    def read_sent_cqi(**settings):
        payload = codec.encode(csi[0], ReportConfig(shape=(52, 32), **settings))
        side_format = SideInformationFormat(codec.architecture)
        *_, fields = side_format.split_fields(np.array([side_format.unpack_fields(payload.side)]))
        return decode_cqi(fields, codec.architecture)[0].tolist()

    gains_db = compute_band_gains_db(csi[:1], "subband")
    budget_db = float(5 - gains_db.mean())
    expected = decode_cqi(
        encode_cqi(select_cqi(gains_db + budget_db), codec.architecture), codec.architecture
    )
    assert read_sent_cqi(link_budget_db=budget_db) == expected[0].tolist()
    assert read_sent_cqi(cqi=(6, 7, 8, 9) * 3 + (6,)) == [6, 7, 8, 9] * 3 + [6]


def test_an_all_zero_report_is_reconstructed_as_zeros(codec):
    payload = codec.encode(np.zeros((52, 32), np.complex64), CONFIG)
    assert not codec.decode(replace(payload, symbols=payload.symbols + 1), CONFIG).any()


def test_corrupt_payloads_are_marked_and_extreme_ones_stay_finite(codec, csi):
    valid = codec.encode(csi[0], CONFIG)
    decoded = codec.decode_each(
        [
            replace(valid, symbols=valid.symbols[:-1]),
            replace(valid, side=BitPayload(valid.side.data, 86)),
            replace(valid, side=BitPayload(b"\xff" * 11, 87)),
            replace(valid, symbols=np.full(104, 3e38 - 3e38j, np.complex64)),
            replace(valid, symbols=np.zeros(104, np.complex64)),
            valid,
        ],
        CONFIG,
    )
    assert list(decoded.corrupt) == [0, 1, 2]
    assert np.isfinite(decoded.csi).all()
    assert decoded.csi[-1].any()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"shape": (32, 32)}, "takes CSI of shape"),
        ({"cqi": (3,)}, "length 13"),
        ({"cqi": (3,) * 13, "link_budget_db": 90}, "not both"),
        ({"c": 0.5}, "does not support the parameter c"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(codec, settings, reason):
    with pytest.raises(InputError, match=reason):
        codec.resolve(ReportConfig(**{"shape": (52, 32)} | settings))


@pytest.mark.acceptance
def test_the_card_can_be_measured_again(codec):
    pytest.importorskip("mitsuba", reason="needs the extra `rt`")
    measured = codec.card.measured
    scenario = Scenario(
        **{
            name: value
            for name, value in measured["held_out"].items()
            if name not in ("file", "reports", "sha256")
        }
    )
    curve = evaluate_codec(codec, generate_csi(scenario), measured["snr_db"])
    assert curve["nmse_db"] == pytest.approx(measured["nmse_db"], abs=0.05)
    assert curve["sgcs"] == pytest.approx(measured["sgcs"], abs=0.005)
