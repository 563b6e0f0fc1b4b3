import pickle

import numpy as np
import pytest

from csilink.csi.quality import error_ratios, nmse_db
from csilink.prediction import AutoregressivePredictor


def make_paths(shape, path_count, max_doppler):
    """Return [slot, rx, subcarrier, port]. Doppler shifts are in cycles per slot."""
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(-1, 1, (path_count, 4)) * [max_doppler, 0.5, 0.1, 0.5]
    phases = np.tensordot(frequencies, np.indices(shape), 1) + rng.random((path_count, 1, 1, 1, 1))
    return np.exp(2j * np.pi * phases).sum(0).astype(np.complex64) / path_count**0.5


def make_noise(shape):
    return (
        np.random.default_rng(1)
        .normal(0, 0.5**0.5, (*shape, 2))
        .astype(np.float32)
        .view(np.complex64)[..., 0]
    )


def predict_each_slot(estimates, step):
    predictor, state, predictions = AutoregressivePredictor(), None, []
    for estimate in estimates:
        state = predictor.update_state(state, estimate)
        predictions.append(predictor.predict_channels(state, [step])[0])
    return np.stack(predictions)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("shape", [(4, 16, 8), (1, 16, 3), (1, 1, 1)])
def test_a_few_doppler_tones_are_extrapolated_at_any_scale(shape, scale):
    csi = make_paths((20, *shape), 2, 0.3) * np.float32(scale)
    assert nmse_db(error_ratios(csi[15:], predict_each_slot(csi[:-3], 3)[12:])) < -25


def test_many_paths_are_predicted_from_noisy_estimates():
    csi = make_paths((24, 4, 32, 16), 40, 0.28)
    estimates = csi + 0.1 * make_noise(csi.shape)
    assert nmse_db(error_ratios(csi[12:], estimates[10:-2])) > 0
    assert nmse_db(error_ratios(csi[12:], predict_each_slot(estimates[:-2], 2)[10:])) < -8


def test_it_holds_in_the_first_slot_and_when_slots_are_independent():
    csi = make_noise((12, 2, 16, 8))
    predictions = predict_each_slot(csi, 1)
    assert np.array_equal(predictions[0], csi[0]) and np.array_equal(predictions[2:], csi[2:])


def test_a_static_channel_is_held_and_a_distant_prediction_is_bounded():
    static = make_paths((10, 2, 8, 4), 3, 0)
    assert nmse_db(error_ratios(static, predict_each_slot(static, 5))) < -50
    growing = make_paths((10, 2, 8, 4), 3, 0.2) * 1.3 ** np.arange(10)[:, None, None, None]
    assert np.linalg.norm(predict_each_slot(growing, 300)[-1]) < 3 * np.linalg.norm(growing[-1])


def test_the_state_has_a_fixed_size_and_is_never_modified():
    predictor, state, sizes = AutoregressivePredictor(), None, []
    for estimate in make_paths((30, 2, 8, 4), 3, 0.2):
        before, previous = pickle.dumps(state), state
        state = predictor.update_state(state, estimate)
        predictor.predict_channels(state, [0, 1, 2])
        assert pickle.dumps(previous) == before
        sizes.append(sum(array.nbytes for array in vars(state).values()))
    assert len(set(sizes[6:])) == 1


def test_filters_are_the_forward_backward_least_squares_solution():
    estimates = make_noise((4, 8, 1, 1))
    predictor, state = AutoregressivePredictor(shrinkage=0, loading=1e-12), None
    for estimate in estimates:
        state = predictor.update_state(state, estimate)
    newest_first = estimates[::-1, :, 0, 0].T
    equations = np.concatenate([newest_first, newest_first[:, ::-1].conj()])
    expected = np.linalg.lstsq(equations[:, 1:], equations[:, 0])[0]
    np.testing.assert_allclose(state.filters[0], expected, rtol=1e-4)
