import numpy as np
import torch
from scipy.stats import norm

from csilink.codecs import ReportConfig
from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps import mixture
from csilink.codecs.context.maps.rate_control import QuantisedReport
from csilink.codecs.context.maps.ring_model import CODING_SIZES, allocate_workspace
from csilink.codecs.context.maps.state import create_state, get_values
from csilink.codecs.context.scales import BUCKET_STARTS
from csilink.models.store import read_model
from csilink.training.context.maps.examples import extract_map_features
from csilink.training.context.maps.networks import compute_code_lengths, create_networks
from tests.codecs.context.support import MAP_MODEL, evaluate_channels


def test_refining_lowers_the_error(map_codec, uma, monkeypatch):
    _, refined = evaluate_channels(map_codec, uma[:16], domain="angle-delay")
    monkeypatch.setattr("csilink.codecs.context.maps.ring_model.refine_rings", lambda *arguments: None)
    assert refined < evaluate_channels(map_codec, uma[:16], domain="angle-delay")[1] - 0.1


def test_integer_frequencies_are_those_of_the_gaussian(map_codec):
    outputs, predictors = np.zeros(64, np.int32), np.zeros((12, 2), np.int32)
    predictors[0] = 16 * 5, 16 * -2
    outputs[1:56:14], outputs[2:56:14] = 4096 * 2, 4096 * 2  # Deviation 4, and half of the first predictor.
    parameters, frequencies = np.empty((4, 4), np.int32), np.empty((1, 41))
    mixture.read_mixture(outputs, 0, predictors, parameters)
    tails = map_codec.stages["channel"].tables.networks.tails
    mixture.fill_imaginary_frequencies(parameters[None], tails, np.array([23], np.int32), frequencies)
    edges = BUCKET_STARTS[1:22] - 0.5
    expected = np.diff(norm(-1, 4).cdf(np.r_[-edges[::-1], edges]))
    np.testing.assert_allclose(frequencies[0] / frequencies.sum(), expected, atol=1e-4)


def test_streams_are_as_long_as_the_float_loss_predicts(map_codec, uma):
    network, stages = create_networks()[0], map_codec.stages["channel"]
    network.import_tensors(read_model(MAP_MODEL).tensors, "coding")
    config = ReportConfig(shape=(32, 32), domain="angle-delay", quality=70)
    ideal_bits = actual_bits = 0
    for csi in uma[:8]:
        report = stages.analyse(csi, config, StageClock())
        geometry, values = report.header.make_geometry(config.shape), get_values(report.state).copy()
        buffers = create_state(geometry), allocate_workspace(geometry, CODING_SIZES)
        *inputs, cells = extract_map_features(stages.tables.networks, geometry, *buffers, values, False)
        ideal_bits += (
            compute_code_lengths(network, *map(torch.from_numpy, (*inputs, values[*cells.T]))).sum().item()
        )
        actual_bits += stages.pack(report, config, StageClock()).num_bits
    header_bits = (actual_bits - ideal_bits) / 8
    assert 25 < header_bits < 40 + 0.01 * ideal_bits / 8


def test_packing_from_cached_distributions_equals_packing_from_symbols(map_codec, uma):
    for options in {"quality": 60}, {"max_bits": 200}:
        config, clock = ReportConfig(shape=(32, 32), domain="angle-delay", **options), StageClock()
        reports, _ = map_codec.analyse(uma[:8], config, clock)
        uncached = [QuantisedReport(report.header, report.state) for report in reports]
        assert map_codec.pack(reports, config, clock) == map_codec.pack(uncached, config, clock)
