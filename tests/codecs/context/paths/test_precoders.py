import numpy as np

from tests.codecs.context.support import evaluate_precoders, make_precoders


def test_a_second_path_far_from_the_first_survives_every_larger_max_bits(context):
    def make_path(delay, column_angle, polarisations):
        beam = np.kron(polarisations, np.tile(np.exp(2j * np.pi * column_angle * np.arange(8)), 2))
        return np.outer(np.exp(2j * np.pi * delay * np.arange(13) / 13), beam)

    far = make_path(0, 0.03, [1, 1]) + 0.7 * make_path(6.4, 0.48, [1, -1j])
    precoders = np.concatenate([far[None, None], make_precoders(3)])
    similarities = np.array(
        [
            evaluate_precoders(context, precoders, max_bits=bits, layout=(8, 2, 2))[1]
            for bits in range(50, 161, 10)
        ]
    )
    assert (np.maximum.accumulate(similarities) - similarities).max() < 0.03
    assert similarities[1:, 0].min() > 0.95


def test_later_layers_cost_less_than_separate_reports(context):
    precoders, options = make_precoders(6, 2), {"quality": 30, "layout": (8, 2, 2)}
    joint_bits, joint_sgcs = evaluate_precoders(context, precoders, **options)
    separate_bits, separate_sgcs = evaluate_precoders(context, precoders.reshape(12, 1, 13, 32), **options)
    assert joint_bits.sum() < 0.97 * separate_bits.sum() and joint_sgcs.mean() > separate_sgcs.mean() - 0.005
