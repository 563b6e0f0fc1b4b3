import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig
from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.precoders.fitting import refit_precoder
from csilink.codecs.context.maps.precoders.header import compute_bin_overlaps, list_layouts
from csilink.codecs.context.maps.ring_model import NO_DISTRIBUTIONS
from csilink.codecs.context.maps.state import REMAINING_BITS, get_values
from csilink.csi.precoders import normalise_vectors
from csilink.csi.quality import compute_layer_sgcs
from tests.codecs.context.support import make_noise, make_precoders

GOLDEN = json.loads(Path(__file__).with_name("golden_precoders.json").read_text())
CLOCK = StageClock()


def list_symbols(layer):
    values = get_values(layer.state)
    cells = np.c_[np.argwhere(values.any(2)), values[values.any(2)]].tolist()
    return [layer.header.height, list(layer.header.grid.layout), list(layer.header.grid.shifts), cells]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: str(case["config"]))
def test_golden_payloads_keep_their_symbols_and_their_meaning(map_codec, case):
    stages, config = map_codec.stages["eigenvector"], map_codec.resolve(ReportConfig(**case["config"]))
    payload = BitPayload(bytes.fromhex(case["data"]), case["bits"])
    layers = stages.unpack(payload, config, CLOCK)
    assert [list_symbols(layer) for layer in layers] == case["symbols"]
    assert stages.pack(layers, config, CLOCK) == payload
    corner = map_codec.decode(payload, config)[:, 0, :2].ravel()
    assert corner == pytest.approx(np.array(case["corner"]).view(complex), abs=1e-5)


def test_both_ends_count_the_true_bits(map_codec):
    stages = map_codec.stages["eigenvector"]
    config = ReportConfig(shape=(2, 13, 32), domain="precoder", max_bits=180, layout=(8, 2, 2))
    for precoders in make_precoders(3, 2):
        sent = stages.analyse(precoders, config, CLOCK)
        payload = stages.pack(sent, config, CLOCK)
        assert payload == stages.pack(
            [replace(layer, cached=NO_DISTRIBUTIONS) for layer in sent], config, CLOCK
        )
        for expected, actual in zip(sent, stages.unpack(payload, config, CLOCK), strict=True):
            assert actual.geometry == expected.geometry
            assert all(map(np.array_equal, actual.state, expected.state, strict=True))
        assert -0.5 < payload.num_bits - (180 - sent[-1].state.counters[REMAINING_BITS] / 4096) < 3


def test_the_next_target_lies_along_the_gradient_of_sgcs():
    precoder, change = normalise_vectors(make_noise(2, 5, 8)).astype(complex)
    reconstructed = normalise_vectors(precoder + 0.8 * change).astype(complex)
    reconstructed *= np.abs(np.vecdot(reconstructed, precoder))[:, None]  # All subbands then have weight 1.
    similarity, target = refit_precoder(precoder, reconstructed)
    expected = 5 * compute_layer_sgcs(precoder[None], reconstructed[None], "precoder").item()
    assert similarity == pytest.approx(expected)
    slope = (refit_precoder(precoder, reconstructed + 1e-6 * change)[0] - similarity) / 1e-6
    assert slope == pytest.approx(2 * np.vdot(target - reconstructed, change).real, rel=1e-3)


def test_every_listed_layout_has_the_requested_ports():
    assert all(np.prod(layout) == ports for ports in range(1, 257) for layout in list_layouts(ports))


@pytest.mark.parametrize("direction_count", [1, 6, 64, 100])
def test_the_bins_of_a_prior_are_divided_evenly(direction_count):
    overlaps = compute_bin_overlaps(direction_count)
    assert set(overlaps.sum(0)) == {direction_count} and set(overlaps.sum(1)) == {64}
