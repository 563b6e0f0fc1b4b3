"""`csilink train` locks its output directory, and replaces or deletes only its own files."""

import pytest

from csilink.codecs import load_codec
from csilink.datasets.files import write_csi
from csilink.training.job import TrainingJob

MODEL_FILES = {"loss.png", "model.json", "model.safetensors"}
SEMCSINET_OPTIONS = "--steps 3 --snr-db 0 --uplink awgn --batch-size 8 --tokens 1 --width 32 --blocks 1"


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"owner": "user"}')


@pytest.fixture
def run_training(cli, tmp_path, uma):
    write_csi(tmp_path / "csi.npz", uma[:20, :4, :4], "angle-delay", {})

    def run_command(output_directory, *options, scheme="semcsinet"):
        defaults = SEMCSINET_OPTIONS.split() if scheme == "semcsinet" else ["--minutes", 0.01]
        return cli("train", scheme, tmp_path / "csi.npz", "--out", output_directory, *defaults, *options)

    return run_command


@pytest.fixture
def run_before_saving(monkeypatch):
    def install_hook(hook):
        save_model = TrainingJob.save_model

        def save_after_hook(*arguments):
            monkeypatch.undo()
            hook()
            save_model(*arguments)

        monkeypatch.setattr(TrainingJob, "save_model", save_after_hook)

    return install_hook


def interrupt_training():
    raise KeyboardInterrupt


@pytest.mark.parametrize("scheme", ["semcsinet", "tclnet", "context", "crnet"])
@pytest.mark.parametrize(
    "name", [*sorted(MODEL_FILES), "training-checkpoints/epoch-7.pt", "training-checkpoints/recipe.json"]
)
def test_a_users_file_is_neither_replaced_nor_deleted(run_training, tmp_path, scheme, name):
    write_user_file(tmp_path / "model" / name)
    before = read_tree(tmp_path / "model")
    result = run_training(tmp_path / "model", scheme=scheme)
    assert read_tree(tmp_path / "model") == before
    assert result.status and "--out" in result.err


def test_other_files_survive_and_no_manifest_remains(run_training, run_before_saving, tmp_path):
    write_user_file(tmp_path / "model/notes.txt")
    run_before_saving(lambda: write_user_file(tmp_path / "model/training-checkpoints/backup.safetensors"))
    assert run_training(tmp_path / "model").status == 0
    assert read_tree(tmp_path / "model").keys() == MODEL_FILES | {
        "notes.txt",
        "training-checkpoints/backup.safetensors",
    }


def test_a_file_added_during_the_training_is_kept_and_so_is_the_training(
    run_training, run_before_saving, tmp_path
):
    run_before_saving(lambda: write_user_file(tmp_path / "model/loss.png"))
    assert "loss.png exists" in run_training(tmp_path / "model").err
    assert "user" in (tmp_path / "model/loss.png").read_text()
    assert (tmp_path / "model/training-checkpoints/network.safetensors").exists()


def test_a_second_run_is_refused_while_the_first_holds_the_directory(
    run_training, run_before_saving, tmp_path
):
    second_results = []
    run_before_saving(lambda: second_results.append(run_training(tmp_path / "model")))
    assert run_training(tmp_path / "model").status == 0
    assert "locked by another run" in second_results[0].err
    assert read_tree(tmp_path / "model").keys() == MODEL_FILES


@pytest.mark.parametrize("has_manifest", [True, False], ids=["current", "release 0.2.0"])
def test_an_interrupted_training_resumes_to_the_same_model(
    run_training, run_before_saving, tmp_path, has_manifest
):
    run_training(tmp_path / "uninterrupted")
    run_before_saving(interrupt_training)
    assert run_training(tmp_path / "model").status == 130
    if not has_manifest:
        (tmp_path / "model/.csilink-files").unlink()
    before = read_tree(tmp_path / "model")
    assert (
        "unfinished training with other architecture" in run_training(tmp_path / "model", "--cqi", "none").err
    )
    assert read_tree(tmp_path / "model") == before
    assert run_training(tmp_path / "model").status == 0
    assert load_codec(tmp_path / "model").fingerprint == load_codec(tmp_path / "uninterrupted").fingerprint
    assert {path.name for path in (tmp_path / "model").iterdir()} == MODEL_FILES
