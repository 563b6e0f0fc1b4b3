"""The contract of every model. conftest.py discovers them."""

import shutil
from itertools import product

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig, SymbolPayload, load_codec
from csilink.codecs.registry import list_schemes
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.payload import get_payload_bits
from csilink.csi.precoders import to_precoders
from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.csi.transform import to_angle_delay
from csilink.datasets.bundled import read_sample
from csilink.models.store import read_card
from tests.contract.conftest import (
    CHANNEL_MODELS,
    MODELS,
    PRECODER_MODELS,
    get_codec,
    get_scheme,
    select_one_per_scheme,
)

CSI = read_sample("san-francisco").csi[:8]
CONFIG = ReportConfig(shape=(52, 32))


MULTI_ANTENNA_CSI = CSI.reshape(2, 4, 52, 32)
EIGENVECTORS = {"shape": (4, 52, 32), "feedback": "eigenvector", "layout": (8, 2, 2)}
CHANNEL_VARIANTS = [
    {},
    {"c": 0.4},
    {"c": 1},
    {"c": 0.4, "selection": "per-report", "quantiser_bits": 5},
    {"quality": 70, "layout": (8, 4, 1)},
    {"max_bits": 32},
    {"shape": (4, 52, 32), "max_bits": 400},
]
PRECODER_VARIANTS = [
    {"rank": 2},
    {"rank": 3},
    {"rank": 2, "max_bits": 120},
    {"layout": None, "quality": 20},
    {"rank": "auto", "report_cqi": "subband"},
]


def list_bit_payload_cases():
    """Each scheme that sends bits, under each variant whose options it reads."""
    for models, defaults, variants in (
        (select_one_per_scheme(CHANNEL_MODELS), {"shape": (52, 32)}, CHANNEL_VARIANTS),
        (PRECODER_MODELS, EIGENVECTORS, PRECODER_VARIANTS),
    ):
        for model, variant in product(models, variants):
            scheme = get_scheme(model)
            if scheme.payload_type is BitPayload and variant.keys() <= scheme.settings | {
                "shape",
                "report_cqi",
            }:
                yield pytest.param((model, defaults | variant), id=f"{model}-{defaults | variant}")


@pytest.fixture(scope="module", params=list(list_bit_payload_cases()))
def sent(request):
    """A codec of bit payloads, a config and a payload."""
    codec, config = get_codec(request.param[0]), ReportConfig(**request.param[1])
    return codec, config, codec.encode(CSI[0] if len(config.shape) == 2 else MULTI_ANTENNA_CSI[0], config)


def run_round_trip(codec, csi, config=CONFIG):
    return codec.decode_batch(codec.encode_batch(csi, config), config)


def test_every_registered_scheme_has_a_model_under_test():
    schemes = {read_card(directory).scheme for directory in MODELS.values()}
    assert schemes == set(list_schemes()), "set CSILINK_MODEL_DIR to the models of installed plugins"


def test_a_line_of_sight_channel_is_reconstructed(codec):
    """One path lies within the training distribution of every model. An all-zero output scores 0 dB."""
    angles = np.array([0.1, -0.23, 0.31])[:, None, None]
    csi = np.exp(2j * np.pi * (angles * np.arange(32) - np.arange(52)[:, None] / 52))
    assert nmse_db(error_ratios(csi, run_round_trip(codec, csi))) < -5


def test_csi_is_returned_in_its_shape_and_domain(codec):
    csi_hat = run_round_trip(codec, CSI)
    assert (csi_hat.shape, csi_hat.dtype) == (CSI.shape, np.complex64)
    in_taps = run_round_trip(codec, to_angle_delay(CSI), ReportConfig(shape=(52, 32), domain="angle-delay"))
    assert nmse_db(error_ratios(to_angle_delay(csi_hat), in_taps)) < -30


@pytest.mark.parametrize("scale", [1e-25, 3.7e-3, 1e30])
def test_csi_is_returned_at_its_scale(codec, scale):
    scaled = CSI * np.float32(scale)
    config = CONFIG
    if "link_budget_db" in codec.settings:
        config = ReportConfig(
            shape=(52, 32), link_budget_db=codec.resolve(CONFIG).link_budget_db - 20 * np.log10(scale)
        )
    expected = nmse_db(error_ratios(CSI, run_round_trip(codec, CSI)))
    assert nmse_db(error_ratios(scaled, run_round_trip(codec, scaled, config))) == pytest.approx(
        expected, abs=0.1
    )


def test_no_report_depends_on_its_batch(codec):
    together = run_round_trip(codec, CSI)
    assert np.array_equal(run_round_trip(codec, np.concatenate([CSI[:1], 1e3j * CSI[:0:-1]]))[0], together[0])
    alone = np.stack([codec.decode(codec.encode(csi, CONFIG), CONFIG) for csi in CSI])
    assert np.median(error_ratios(together, alone)) < 1e-9


def test_zeros_and_empty_batches(codec):
    csi_hat = run_round_trip(codec, np.stack([CSI[0], 0 * CSI[0]]))
    assert csi_hat[0].any() and not csi_hat[1].any()
    assert run_round_trip(codec, CSI[:0]).shape == (0, 52, 32)


def test_receive_antennas_are_coded_independently_unless_jointly(codec):
    config, csi = ReportConfig(shape=(3, 52, 32)), np.stack([CSI[0], 0 * CSI[1], 1e4 * CSI[2]])
    if codec.supports_joint_antennas(config):
        assert nmse_db(error_ratios(csi[None], run_round_trip(codec, csi[None], config))) < -5
        return
    payload, alone = codec.encode(csi, config), codec.encode_batch(csi, CONFIG)
    assert np.array_equal(codec.decode(payload, config), codec.decode_batch(alone, CONFIG))
    assert (
        18
        <= get_payload_bits(payload).num_bits - sum(get_payload_bits(part).num_bits for part in alone)
        <= 34
    )


@pytest.mark.parametrize("max_bits", [155, 156, 1023, 1024, 1060])
def test_receive_antennas_share_max_bits(context, max_bits):
    payloads = context.encode_batch(MULTI_ANTENNA_CSI, ReportConfig(shape=(4, 52, 32), max_bits=max_bits))
    assert all(0.8 * max_bits < payload.num_bits <= max_bits for payload in payloads)


def test_symbols_that_do_not_split_among_the_antennas_are_corrupt():
    codec, config = get_codec("semcsinet-sf-cr16"), ReportConfig(shape=(4, 52, 32))
    payload = codec.encode(MULTI_ANTENNA_CSI[0], config)
    decoded = codec.decode_each([SymbolPayload(payload.symbols[1:], payload.side), payload], config)
    assert list(decoded.corrupt) == [0] and decoded.csi[1].any()


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_eigenvectors_are_the_same_from_channels_and_from_precoders(precoder_codec, rank):
    config = ReportConfig(**EIGENVECTORS, rank=rank)
    reconstructed = run_round_trip(precoder_codec, MULTI_ANTENNA_CSI, config)
    assert reconstructed.shape == (2, rank, 13, 32) and reconstructed.dtype == np.complex64
    assert np.linalg.norm(reconstructed, axis=3) == pytest.approx(1, abs=1e-6)
    precoders = to_precoders(MULTI_ANTENNA_CSI, "frequency", 4, 13)
    precoder_config = ReportConfig(shape=(4, 13, 32), domain="precoder", rank=rank, layout=(8, 2, 2))
    alone = precoder_codec.decode(
        precoder_codec.encode(precoders[1] * np.float32(1e-20), precoder_config), precoder_config
    )
    similarities = (
        sgcs(precoders[1:, :rank], actual, "precoder") for actual in (reconstructed[1:], alone[None])
    )
    assert next(similarities) == pytest.approx(next(similarities), abs=0.02)


def test_a_plane_wave_is_answered_with_its_conjugate(precoder_codec):
    wave = np.kron([1, 1j], np.kron(1j ** np.arange(2), np.exp(2j * np.pi * 5 / 32 * np.arange(8))))
    config = ReportConfig(**EIGENVECTORS | {"shape": (52, 32)})
    (precoder,), (nothing,) = run_round_trip(
        precoder_codec, np.stack([np.tile(wave, (52, 1)), 0 * CSI[0]]), config
    )
    assert np.abs(precoder @ wave) ** 2 == pytest.approx(32, rel=0.01)
    assert np.isfinite(nothing).all()


def test_a_model_refuses_the_feedback_that_it_does_not_serve():
    for model in set(PRECODER_MODELS) - set(CHANNEL_MODELS):
        assert (
            get_codec(model).resolve(ReportConfig(shape=(52, 32), layout=(8, 2, 2))).feedback == "eigenvector"
        )
        with pytest.raises(InputError, match="only eigenvectors"):
            get_codec(model).resolve(ReportConfig(shape=(52, 32), feedback="channel"))
    with pytest.raises(InputError, match="not eigenvectors"):
        get_codec("tclnet-uma-cr16").resolve(ReportConfig(shape=(52, 32), rank=1))


def test_a_copy_of_the_directory_is_the_same_model(codec, tmp_path):
    copy = load_codec(shutil.copytree(MODELS[codec.id], tmp_path / "copy"))
    assert copy.fingerprint == codec.fingerprint
    assert np.array_equal(
        copy.decode_batch(codec.encode_batch(CSI, CONFIG), CONFIG), run_round_trip(codec, CSI)
    )


def test_bad_input_is_refused(codec):
    for csi, message in (
        (CSI[0].real, "complex"),
        (CSI[0].T, "shape"),
        (CSI[0] * np.nan, "NaN"),
        ("text", "shape"),
    ):
        with pytest.raises(InputError, match=message):
            codec.encode(csi, CONFIG)
    with pytest.raises(InputError, match="2000"):
        codec.encode(np.ones((2000, 52), complex), ReportConfig(shape=(2000, 52)))
    unused = {"c": 0.5} if "c" not in codec.settings else {"link_budget_db": 100}
    with pytest.raises(InputError, match="does not support"):
        codec.encode(CSI[0], ReportConfig(shape=(52, 32), **unused))
    other = SymbolPayload(CSI[0, 0]) if codec.payload_type is BitPayload else BitPayload(b"abc", 24)
    with pytest.raises(InputError, match="nothing else"):
        codec.decode(other, CONFIG)


@pytest.mark.parametrize(
    "fields",
    [
        {"c": -0.01},
        {"c": 1.01},
        {"c": np.nan},
        {"shape": (0, 4)},
        {"shape": (8, 257)},
        {"shape": (33, 8, 8)},
        {"shape": (8, 4096, 256)},
        {"shape": (2, 2, 2, 2)},
        {"rank": 5},
        {"rank": "best"},
        {"max_bits": 0},
        {"domain": "time"},
        {"cc": 1},
    ],
    ids=str,
)
def test_bad_configs_are_refused_by_name(fields):
    with pytest.raises(InputError, match=f"^{next(iter(fields))}"):
        ReportConfig(**{"shape": (32, 32)} | fields)


def test_the_minimum_payload_size_is_exact(sent):
    codec, config, _ = sent
    if codec.capabilities.rate_control:
        csi, config = (
            CSI[0] if len(config.shape) == 2 else MULTI_ANTENNA_CSI[0],
            config.model_copy(update={"quality": None}),
        )
        minimum, _ = codec.get_payload_bit_range(config)
        assert codec.encode(csi, config.model_copy(update={"max_bits": minimum})).num_bits <= minimum
        with pytest.raises(InputError, match=f"^max_bits.* at least {minimum} "):
            codec.encode(csi, config.model_copy(update={"max_bits": minimum - 1}))
    else:
        with pytest.raises(InputError, match="does not support the parameter max_bits"):
            codec.resolve(config.model_copy(update={"max_bits": 100}))


def test_bits_after_the_end_change_nothing(sent):
    codec, config, payload = sent
    padding_bits = -payload.num_bits % 8
    data = payload.data[:-1] + bytes([payload.data[-1] | (2**padding_bits - 1)]) + b"\xff\x00\xa5" * 1000
    expected = codec.decode(payload, config)
    assert len(payload.data) == -(-payload.num_bits // 8)
    for num_bits in payload.num_bits, 8 * len(data):
        assert np.array_equal(codec.decode(BitPayload(data, num_bits), config), expected)


def test_a_truncated_payload_is_corrupt(sent):
    codec, config, payload = sent
    truncated = [
        BitPayload(payload.data, size) for size in [*range(0, payload.num_bits, 17), payload.num_bits - 1]
    ]
    decoded = codec.decode_each([*truncated, payload], config)
    assert list(decoded.corrupt) == list(range(len(truncated)))
    assert not decoded.csi[:-1].any() and decoded.csi[-1].any()
    with pytest.raises(CorruptPayloadError):
        codec.decode(truncated[-1], config)


def test_random_bytes_give_finite_csi_or_a_corruption_reason(sent):
    codec, config, _ = sent
    rng = np.random.default_rng(0)
    random_payloads = [
        b"\xff" * 400,
        b"\x80" + bytes(400),
        *(rng.bytes(size) for size in rng.integers(0, 200, 40)),
    ]
    decoded = codec.decode_each([BitPayload(data, 8 * len(data)) for data in random_payloads], config)
    assert decoded.corrupt and np.isfinite(decoded.csi).all()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:1000], "cannot read the weights"),
        ("model.json", lambda data: data[:100], "cannot read the model card"),
        (
            "model.json",
            lambda data: data.replace(b'"format_version": 1', b'"format_version": 2'),
            "format_version",
        ),
        ("model.json", lambda data: data.replace(b'"latents": 32', b'"latents": 33'), "do not fit"),
        ("model.json", lambda data: data.replace(b'"width": 32', b'"width": 64'), "do not fit"),
        (
            "model.json",
            lambda data: data.replace(b'"quantiser_bits": 7', b'"quantiser_bits": 9'),
            "do not fit",
        ),
    ],
)
def test_a_damaged_model_is_refused(tiny_model, tmp_path, file, damage, message):
    path = shutil.copytree(tiny_model, tmp_path / "model") / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_codec(path.parent)
