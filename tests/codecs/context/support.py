"""Synthetic CSI and round trips for the context codec's tests."""

from functools import cache
from pathlib import Path

import numpy as np

from csilink.codecs import ReportConfig, load_codec
from csilink.csi.precoders import to_precoders
from csilink.csi.quality import compute_layer_sgcs, error_ratios, nmse_db
from csilink.datasets.paths import compute_path_response

MAP_MODEL = Path(__file__).parents[2] / "fixtures/released/models/context-0.2"
"""A model of release 0.2, which has only the map format."""

get_codec = cache(load_codec)


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def make_multipath(report_count, shape, path_count=6):
    """Return channels [report, subcarrier, antenna] of a linear array, with paths at random delays."""
    rng, size = np.random.default_rng(0), (report_count, path_count)
    phases = rng.random((*size, 1)) + rng.random((*size, 1)) * np.arange(shape[1])
    gains = np.exp(2j * np.pi * phases) * 0.6 ** np.arange(path_count)[:, None]
    return compute_path_response(gains, rng.random(size), shape[0], 1.0)


def make_clustered_channels(report_count):
    """Return channels [report, 4, 13, 32] of six paths on a dual-polarised 8 × 2 array."""
    rng = np.random.default_rng(1)

    def make_waves(size, spread):
        cycles = rng.random((report_count, 1, 1)) * spread + 0.3 * spread * rng.random((report_count, 6, 1))
        return np.exp(2j * np.pi * cycles * np.arange(size))

    gains = make_noise(report_count, 6, 4, 2) * 0.6 ** np.arange(6)[:, None, None]
    waves = make_waves(13, -0.3), make_waves(2, 0.1), make_waves(8, 1)
    return np.einsum("nkrp,nkf,nky,nkx->nrfpyx", gains, *waves).reshape(report_count, 4, 13, 32)


def make_precoders(report_count, layer_count=1):
    return to_precoders(make_clustered_channels(report_count), "frequency", layer_count, 13)


def run_round_trip(codec, csi, **options):
    """Return each payload's bits, and the reconstructed CSI."""
    config = ReportConfig(shape=csi.shape[1:], **options)
    payloads = codec.encode_batch(csi, config)
    return np.array([payload.num_bits for payload in payloads]), codec.decode_batch(payloads, config)


def evaluate_channels(codec, csi, **options):
    """Return each payload's bits, and the NMSE in dB."""
    bits, reconstructed = run_round_trip(codec, csi, **options)
    return bits, nmse_db(error_ratios(csi, reconstructed))


def evaluate_precoders(codec, precoders, **options):
    """Return each payload's bits, and the SGCS [report, layer]."""
    bits, reconstructed = run_round_trip(codec, precoders, domain="precoder", **options)
    return bits, compute_layer_sgcs(precoders, reconstructed, "precoder")
