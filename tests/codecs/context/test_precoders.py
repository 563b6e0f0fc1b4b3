"""Eigenvector feedback through the public interface, with the shipped model and a released one."""

import numpy as np
import pytest

from tests.codecs.context.support import evaluate_precoders, make_noise, make_precoders

LAYOUT = 8, 2, 2


@pytest.mark.parametrize(
    ("rank", "max_bits"), [(1, 16), (1, 32), (1, 33), (1, 65), (1, 400), (2, 97), (4, 64), (4, 300)]
)
def test_max_bits_is_never_exceeded_and_nearly_reached(codec, rank, max_bits):
    bits, similarity = evaluate_precoders(
        codec, make_precoders(8 // rank, rank), max_bits=max_bits, layout=LAYOUT
    )
    assert bits.max() <= max_bits and bits.mean() > 0.93 * max_bits - 5
    assert similarity.min() > 0.1


@pytest.mark.parametrize(
    ("name", "values"), [("max_bits", (24, 60, 200, 1500)), ("quality", (0, 20, 50, 100))]
)
def test_more_bits_or_quality_give_more_sgcs(codec, name, values):
    precoders = make_precoders(4)
    means = [
        evaluate_precoders(codec, precoders, layout=LAYOUT, **{name: value})[1].mean() for value in values
    ]
    assert (np.diff(means) > 0).all() and means[-1] > 0.999


def test_quality_keeps_its_meaning_on_a_large_random_precoder(codec):
    assert evaluate_precoders(codec, make_noise(1, 19, 256), layout=(16, 8, 2))[1].item() > 1 - 10**-0.8


def test_the_phase_of_each_subband_is_free(codec):
    phases = np.exp(2j * np.pi * np.random.default_rng(2).random((6, 1, 13, 1)))
    beam = np.kron([1, -1], np.tile(np.exp(2j * np.pi * 3 / 32 * np.arange(8)), 2))
    bits, similarity = evaluate_precoders(codec, phases[:1] * beam, quality=10, layout=LAYOUT)
    assert bits < 28 and similarity > 0.99
    original, rotated = (
        evaluate_precoders(codec, make_precoders(6) * factors, max_bits=80, layout=LAYOUT)[1]
        for factors in (1, phases)
    )
    assert rotated.mean() == pytest.approx(original.mean(), abs=0.003)


def test_without_a_layout_the_ue_finds_one(codec):
    found, linear = (
        evaluate_precoders(codec, make_precoders(4), max_bits=60, layout=layout)[1]
        for layout in (None, (32, 1, 1))
    )
    assert found.mean() > linear.mean() + 0.03


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 1), (2, 7, 3), (4, 13, 8), (2, 96), (70, 4)])
def test_any_shape_is_reconstructed_at_a_high_quality(codec, shape):
    assert evaluate_precoders(codec, make_noise(1, *shape), quality=90)[1].min() > 0.99


def test_subbands_and_layers_without_energy(codec):
    precoders = make_precoders(2, 3)
    precoders[0, 0], precoders[1, 2], precoders[:, :, 4] = 0, 0, 0
    bits, similarity = evaluate_precoders(codec, precoders, max_bits=300)
    assert bits.max() <= 300 and np.nanmin(similarity) > 0.6
    assert np.isnan(similarity).tolist() == [[True, False, False], [False, False, True]]
