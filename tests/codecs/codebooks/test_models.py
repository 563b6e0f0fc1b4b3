"""Layouts, settings and cards of all codebooks."""

import shutil

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.clock import StageClock
from csilink.codecs.codebooks.combining.pursuit import fit_coefficients
from csilink.codecs.codebooks.combining.quantise import quantise_coefficients
from csilink.codecs.codebooks.panel import estimate_layout
from csilink.csi.errors import InputError
from csilink.csi.precoders import normalise_vectors
from csilink.csi.quality import sgcs
from csilink.models.store import CARD_FILENAME, WEIGHTS_FILENAME, find_model
from csilink.phy.uplink import UplinkConfig, carry, compute_max_payload_bits

parametrise_models = pytest.mark.parametrize("model", ["type1", "etype2", "etype2-doppler"])


def build_plane_waves(columns, rows, horizontal, vertical):
    """[report, 1 layer, 5 subbands, port], with phase steps in cycles from one antenna to the next."""
    row, column = np.divmod(np.arange(2 * rows * columns) % (rows * columns), columns)
    waves = np.exp(2j * np.pi * (np.outer(horizontal, column) + np.outer(vertical, row)))
    return normalise_vectors(waves[:, None, None].repeat(5, axis=2))


@parametrise_models
@pytest.mark.parametrize(("columns", "rows"), [(8, 2), (2, 8), (4, 4), (4, 3), (3, 4), (6, 1), (1, 6)])
def test_the_beams_lie_along_the_layouts_axes(model, columns, rows):
    codec, waves = load_codec(model), build_plane_waves(columns, rows, [5 / (4 * columns)], [3 / (4 * rows)])
    config = ReportConfig(shape=waves.shape[1:], domain="precoder", layout=(columns, rows, 2))
    assert sgcs(waves, codec.decode_batch(codec.encode_batch(waves, config), config), "precoder") > 1 - 1e-6


@pytest.mark.parametrize(("columns", "rows"), [(8, 2), (2, 8), (4, 4), (16, 1), (2, 2), (4, 1), (3, 2)])
def test_the_layout_is_estimated_from_the_data(columns, rows):
    rng = np.random.default_rng(0)
    paths = [build_plane_waves(columns, rows, *rng.random((2, 16))) for _ in range(2)]
    assert estimate_layout(paths[0]) == (columns, rows, 2)
    fading = rng.normal(size=(2, 16, 1, 5, 1, 2)) @ [1, 1j]
    assert estimate_layout(normalise_vectors((fading * paths).sum(0))) == (columns, rows, 2)


def test_the_resolved_config_has_every_default():
    type1, etype2, four_ports = load_codec("type1"), load_codec("etype2"), ReportConfig(shape=(2, 52, 4))
    shared = {"shape": (2, 52, 4), "feedback": "eigenvector", "rank": 1, "subbands": 13, "layout": (2, 1, 2)}
    assert type1.resolve(four_ports) == ReportConfig(**shared, codebook_mode=1)
    assert etype2.resolve(four_ports) == ReportConfig(**shared, param_combination=2)
    assert etype2.resolve(etype2.native_config).param_combination == 3


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        ("type1", {"shape": (52, 8)}, "needs the layout of the 8 ports; give one of 4x1x2, 2x2x2"),
        ("etype2", {"shape": (52, 32), "layout": (8, 4, 1)}, "laid out as 8x4x1, only for 8x2x2"),
        ("etype2", {"shape": (52, 32), "layout": (4, 2, 2)}, "32 ports laid out as 4x2x2"),
        ("type1", {"shape": (52, 64)}, "2, 4, 8, 12, 16, 24 or 32 ports, not 64"),
        ("etype2", {"shape": (52, 2)}, "use type1"),
        ("type1", {"shape": (52, 4), "subbands": 20}, "at most 19 subbands"),
        ("etype2", {"shape": (52, 4), "subbands": 39}, "at most 38 subbands"),
        ("etype2", {"shape": (52, 4), "param_combination": 3}, "use 1 or 2"),
        ("etype2", {"shape": (52, 8), "layout": (4, 1, 2), "param_combination": 7}, "only with 32 ports"),
        ("etype2", {"shape": (4, 4, 4), "rank": 3, "param_combination": 1}, "too few coefficients"),
        (
            "type1",
            {"shape": (52, 4), "param_combination": 1},
            "does not support the parameter param_combination",
        ),
        ("etype2", {"shape": (52, 4), "param_combination": 9}, r"has 1 to 8 \(got 9\)"),
        ("etype2-doppler", {"shape": (52, 4), "horizon": 3}, r"one of 1, 2, 4, 8 \(got 3\)"),
        ("etype2", {"shape": (52, 4), "codebook_mode": 1}, "does not support the parameter codebook_mode"),
    ],
)
def test_what_the_standard_lacks_is_refused(model, fields, message):
    with pytest.raises(InputError, match=message):
        load_codec(model).resolve(ReportConfig(**fields))


def test_no_kernel_is_compiled_after_the_warm_up():
    codec, rng = load_codec("etype2"), np.random.default_rng(0)
    codec.warm_up()
    for rank, subbands, layout in (1, 1, (2, 1, 2)), (4, 13, (8, 2, 2)), (2, 26, (2, 2, 2)):
        csi = rng.normal(size=(4, 52, np.prod(layout), 2)) @ [1, 1j]
        codec.encode(csi, ReportConfig(shape=csi.shape, rank=rank, subbands=subbands, layout=layout))
    doppler_config = ReportConfig(shape=(13, 32), domain="precoder", layout=(8, 2, 2), horizon=4)
    load_codec("etype2-doppler").encode(np.ones(doppler_config.input_shape, complex), doppler_config)
    assert len(fit_coefficients.signatures) == len(quantise_coefficients.signatures) == 1


def test_a_model_that_needs_weights_does_not_load_without_them(tmp_path):
    directory = shutil.copytree(find_model("context"), tmp_path / "model")
    (directory / WEIGHTS_FILENAME).unlink()
    with pytest.raises(InputError, match="cannot read the weights"):
        load_codec(directory)
    (directory / CARD_FILENAME).write_text(
        (find_model("type1") / CARD_FILENAME).read_text().replace('"type1"', '"context"')
    )
    with pytest.raises(InputError, match="do not fit its card"):
        load_codec(directory)


@pytest.mark.parametrize(
    ("model", "rank", "expected"),
    [("type1", 1, (8, 34)), ("type1", 2, (10, 23)), ("etype2", 1, (15, 114)), ("etype2", 2, (18, 211))],
)
def test_max_bits_below_the_minimum_is_refused_and_at_the_maximum_changes_nothing(model, rank, expected):
    codec, csi = load_codec(model), np.random.default_rng(0).normal(size=(4, 52, 32, 2)) @ [1, 1j]
    options = {"shape": csi.shape, "layout": (8, 2, 2), "rank": rank}
    min_bits, max_bits = expected
    assert codec.get_payload_bit_range(ReportConfig(**options)) == expected
    with pytest.raises(InputError, match=f"at least {min_bits} "):
        codec.encode(csi, ReportConfig(**options, max_bits=min_bits - 1))
    assert codec.encode(csi, ReportConfig(**options, max_bits=min_bits)).num_bits == min_bits
    assert codec.encode(csi, ReportConfig(**options, max_bits=max_bits)) == codec.encode(
        csi, ReportConfig(**options)
    )


@pytest.mark.parametrize(("model", "channel_uses"), [("type1", 45), ("etype2", 104), ("etype2", 250)])
def test_a_grant_too_small_for_rank_2_delivers_a_coarser_precoder(model, channel_uses):
    codec, uplink = load_codec(model), UplinkConfig(snr_db=0, channel_uses=channel_uses)
    beams = (
        build_plane_waves(8, 2, [0.13, 0.6], [0.1, 0.35]).reshape(1, 2, 5, 32).repeat(3, axis=2)[:, :, :13]
    )
    capacity = compute_max_payload_bits(uplink)
    config = ReportConfig(shape=beams.shape[1:], domain="precoder", layout=(8, 2, 2), max_bits=capacity)
    assert capacity < codec.get_payload_bit_range(config)[1]
    sent = codec.encode(beams[0], config)
    received = codec.decode(carry(sent, uplink, 0, block_bits=capacity).payload, config)
    np.testing.assert_array_equal(received, codec.decode(sent, config))
    assert sgcs(beams, received[None], "precoder") > 0.2


def test_the_search_checks_for_cancellation_before_each_report():
    class CountingClock(StageClock):
        check_count = 0

        def check_cancelled(self):
            self.check_count += 1

    codec, clock = load_codec("etype2"), CountingClock()
    codec.encode_batch(np.ones((20, 13, 32), np.complex64), codec.native_config, clock)
    assert clock.check_count >= 20
