"""A training's output directory: its lock, its checkpoints, and the files that it may replace or delete."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from csilink.common.output_directory import OutputDirectory, open_output_directory
from csilink.csi.errors import InputError
from csilink.models.store import CARD_FILENAME, WEIGHTS_FILENAME

CHECKPOINT_DIRECTORY = "training-checkpoints"
LOSS_PLOT_FILENAME = "loss.png"
RESULT_FILENAMES = LOSS_PLOT_FILENAME, WEIGHTS_FILENAME, CARD_FILENAME
_RECIPE_NAME = f"{CHECKPOINT_DIRECTORY}/recipe.json"
_COMMON_RECIPE_KEYS = {"seed", "minutes_allowed", "fine_tuned_from"}


@contextmanager
def lock_model_directory(path: Path) -> Iterator[OutputDirectory]:
    """Create and lock `path`.

    Raises:
        InputError: Another run holds the lock, or a training would replace a finished model or a user's file.
    """
    with open_output_directory(path) as directory:
        if (path / CARD_FILENAME).exists():
            raise InputError(f"{path} already holds a model; choose another --out, or delete it")
        directory.check_available(*RESULT_FILENAMES)
        if _RECIPE_NAME not in directory.owned_names and _read_recipe(path) is None:
            directory.check_available(CHECKPOINT_DIRECTORY)
        yield directory


@contextmanager
def open_training_directory(path: Path, recipe: dict[str, Any]) -> Iterator[OutputDirectory]:
    """Lock `path` for a training of `recipe`, and delete its checkpoints if the block ends without an error.

    A training never resumes from the checkpoints of another recipe.
    """
    with lock_model_directory(path) as directory:
        requested = json.loads(json.dumps(recipe))
        stored = _read_recipe(path) or requested
        changed = [name for name in requested if stored.get(name) != requested[name]]
        if changed and any((path / CHECKPOINT_DIRECTORY).glob("*.safetensors")):
            raise InputError(
                f"{path} holds an unfinished training with other {', '.join(changed)}; repeat its command "
                f"to resume (its settings are in {path / _RECIPE_NAME}), or choose another --out"
            )
        directory.adopt_files(_RECIPE_NAME)
        with directory.write_file(_RECIPE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(requested), encoding="utf-8")
        yield directory
        directory.release_files(*RESULT_FILENAMES)
        directory.remove_files(*directory.owned_names)


def claim_checkpoint(directory: OutputDirectory, path: Path) -> None:
    """Record a stage's checkpoint `path` in the manifest, or raise `InputError` if a user's file is there."""
    name = path.relative_to(directory.path).as_posix()
    if name not in directory.owned_names and not _is_checkpoint(path):
        directory.check_available(name)
    directory.adopt_files(name)


# Release 0.2.0 wrote no manifest, so its recipes and checkpoints are recognised by their contents.
def _read_recipe(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        recipe = json.loads((path / _RECIPE_NAME).read_bytes())
        if isinstance(recipe, dict) and recipe.keys() >= _COMMON_RECIPE_KEYS:
            return recipe
    return None


def _is_checkpoint(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return "seconds" in file.keys()  # noqa: SIM118
    return False
