import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.csi.errors import InputError
from csilink.csi.precoders import to_precoders
from csilink.datasets.files import write_csi
from csilink.models.store import read_model
from tests.codecs.context.support import (
    MAP_MODEL,
    evaluate_channels,
    evaluate_precoders,
    make_multipath,
)


def test_training_fits_mixed_shapes_and_beats_no_training(cli, tmp_path):
    write_csi(tmp_path / "8.npz", make_multipath(100, (16, 8)), "frequency", {})
    write_csi(tmp_path / "4.npz", make_multipath(60, (24, 4)).reshape(30, 2, 24, 4), "frequency", {})
    errors = []
    for steps in 1, 60:
        out = tmp_path / f"steps-{steps}"
        result = cli(
            "train", "context", tmp_path / "8.npz", tmp_path / "4.npz", "--out", out, "--steps", steps
        )
        assert result.status == 0 and (out / "loss.png").exists()
        codec = load_codec(out)
        assert list(codec.card.measured) == ["8.npz", "4.npz"]
        errors.append(evaluate_channels(codec, make_multipath(30, (16, 8), path_count=5), max_bits=120)[1])
    assert errors[1] < errors[0] - 1


def test_tables_for_precoders_are_learned_from_a_file_of_them(cli, tmp_path):
    precoders = to_precoders(make_multipath(80, (8, 4)), "frequency", 1, 8)
    write_csi(tmp_path / "w.npz", precoders[:60], "precoder", {})
    similarities = []
    for steps in 1, 50:
        out = tmp_path / f"steps-{steps}"
        assert cli("train", "context", tmp_path / "w.npz", "--out", out, "--steps", steps).status == 0
        similarities.append(evaluate_precoders(load_codec(out), precoders[60:], max_bits=48)[1].mean())
    assert similarities[1] > similarities[0] + 0.01
    with pytest.raises(InputError, match="no tables for channel"):
        load_codec(out).resolve(ReportConfig(shape=(8, 4)))


@pytest.mark.parametrize(
    ("model", "feedback"), [("context-cost-0.2", "eigenvector"), ("context-0.2", "channel")]
)
def test_fine_tuning_within_minutes_keeps_the_other_tables(cli, tmp_path, model, feedback):
    csi, start, out = make_multipath(20, (8, 4)), MAP_MODEL.with_name(model), tmp_path / "tuned"
    write_csi(tmp_path / "csi.npz", csi, "frequency", {})
    options = "--from", start, "--feedback", feedback, "--minutes", 0.001, "--validation", 0.1
    assert cli("train", "context", tmp_path / "csi.npz", "--out", out, *options).status == 0
    before, after = read_model(start), read_model(out)
    kept = [name for name in before.tensors if name.startswith("precoder.") == (feedback == "channel")]
    assert kept and all(np.array_equal(before.tensors[name], after.tensors[name]) for name in kept)
    assert after.card.budget["fine_tuned_from"]["id"] == model and "eigenvector" in after.card.measured
    precoders = to_precoders(csi[:4], "frequency", 1, 8)
    assert evaluate_precoders(load_codec(out), precoders, max_bits=150)[1].mean() > 0.7
    assert evaluate_channels(load_codec(out), csi[:4], max_bits=150)[1] < -5
