"""The split of training files: no user and no copy of a report is on both sides."""

import numpy as np
import pytest

from csilink.csi.errors import InputError
from csilink.datasets.files import write_csi
from csilink.training import data
from csilink.training.data import load_training_data


def make_random_csi(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def write_files(directory, *arrays, domain="frequency", **settings):
    paths = [directory / f"{index}.npz" for index in range(len(arrays))]
    for path, csi in zip(paths, arrays, strict=True):
        write_csi(path, csi.astype(np.complex64), domain, settings)
    return paths


def compute_max_similarity(split):
    """The largest cosine between a training matrix and a held-out matrix."""
    size = np.prod(split.train.shape[-2:])
    train, held_out = (csi.reshape(-1, size).astype(complex) for csi in (split.train, split.held_out))
    norms = np.outer(np.linalg.norm(train, axis=1), np.linalg.norm(held_out, axis=1))
    return (np.abs(train @ held_out.conj().T) / norms).max()


def round_to_float16(csi):
    return (
        (0.7j * csi)
        .astype(np.complex64)
        .view(np.float32)
        .astype(np.float16)
        .astype(np.float32)
        .view(np.complex64)
    )


COPIES = {
    "exact": lambda csi: csi,
    "scaled": lambda csi: csi * 10 ** np.linspace(-30, 30, len(csi))[:, None, None, None],
    "rotated": lambda csi: csi * np.exp(1j * np.arange(len(csi)))[:, None, None, None],
    "rounded": round_to_float16,
    "antennas swapped": lambda csi: csi[:, ::-1],
}


@pytest.mark.parametrize("make_copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("file_count", [1, 2])
def test_copies_stay_on_one_side(tmp_path, make_copy, file_count):
    csi = make_random_csi(100, 2, 6, 4)
    paths = write_files(tmp_path, *np.split(np.concatenate([csi, make_copy(csi)]), file_count))
    split = load_training_data(paths, None, 0, validation=0.2)
    assert compute_max_similarity(split) < 0.8
    assert (len(split.train), len(split.held_out)) == (160, 40)


@pytest.mark.parametrize("make_copy", COPIES.values(), ids=COPIES)
def test_copies_of_held_out_reports_are_not_trained_on(tmp_path, make_copy):
    csi = make_random_csi(100, 2, 6, 4)
    train, held_out = write_files(tmp_path, csi[:80], make_copy(csi[50:]))
    split = load_training_data([train], None, 0, held_out=held_out)
    assert compute_max_similarity(split) < 0.8
    assert (len(split.train), len(split.held_out)) == (50, 50)
    assert split.held_out_source["duplicates_dropped_from_training"] == 30


def test_precoders_that_differ_only_in_each_subbands_phase_are_copies(tmp_path):
    precoders = make_random_csi(60, 1, 13, 8)
    rotated = precoders[:20] * np.exp(1j * make_random_csi(20, 1, 13, 1, seed=1).real)
    train, held_out = write_files(tmp_path, precoders, rotated, domain="precoder")
    assert len(load_training_data([train], None, 0, held_out=held_out).train) == 40


def test_neighbours_at_minus_30_db_are_not_copies(tmp_path):
    csi = make_random_csi(200, 6, 4)
    train, held_out = write_files(tmp_path, csi, csi + 0.03 * make_random_csi(200, 6, 4, seed=1))
    assert len(load_training_data([train], None, 0, held_out=held_out).train) == 200


def test_a_user_with_very_many_copies_is_trained_on(tmp_path):
    csi = make_random_csi(50, 6, 4)
    copies = round_to_float16(csi[:1] * make_random_csi(5000, 1, 1, seed=1))
    split = load_training_data(write_files(tmp_path, csi, copies), None, 0)
    assert len(split.held_out) == 5 and compute_max_similarity(split) < 0.8


def test_a_file_cannot_be_held_out_from_itself(tmp_path):
    paths = write_files(tmp_path, make_random_csi(50, 6, 4))
    with pytest.raises(InputError, match="50 of 50 training reports"):
        load_training_data(paths, None, 0, held_out=paths[0])


def make_numbered_csi(report_count):
    csi = make_random_csi(report_count, 2, 3, 4)
    csi[..., 0, 0] = np.arange(report_count)[:, None] / report_count
    return csi


def test_all_slots_of_a_user_stay_on_one_side(tmp_path):
    paths = write_files(tmp_path, make_numbered_csi(100), slots=5)
    split = load_training_data(paths, None, 0, validation=0.2).split_rx_antennas()
    train, held_out = (set(np.rint(100 * csi[:, 0, 0].real) // 5) for csi in (split.train, split.held_out))
    assert (len(train), len(held_out), train & held_out) == (16, 4, set())
    assert split.train.shape == (160, 3, 4)


def test_a_random_subset_of_a_large_file_is_used_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MAX_ENTRY_COUNT", 24 * 100)
    split = load_training_data(write_files(tmp_path, make_numbered_csi(1000)), None, 0)
    used_count = split.sources[0]["reports_used"]
    assert used_count == len(split.train) + len(split.held_out) == pytest.approx(100, abs=30)
    assert f"a random {used_count}" in split.notices[0] and split.train[..., 0, 0].real.max() > 0.9


def test_guard_subcarriers_are_cropped_as_the_link_crops_them(tmp_path):
    paths = write_files(tmp_path, np.pad(make_random_csi(40, 52, 4), [(0, 0), (6, 6), (0, 0)]))
    split = load_training_data(paths, None, 0)
    assert split.train.shape[1:] == split.held_out.shape[1:] == (52, 4)
