"""A model on disk: a directory with the card `model.json` and, if it has weights, `model.safetensors`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from csilink.common.files import write_atomically
from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError, UnknownModelError

SHIPPED_DIRECTORY = Path(__file__).parent
CARD_FILENAME, WEIGHTS_FILENAME = "model.json", "model.safetensors"


__all__ = ["Model", "ModelCard", "find_model", "read_model", "write_model"]


class ModelCard(ValidatedModel):
    """The contents of `model.json`."""

    format_version: Literal[1] = 1
    scheme: str
    description: str
    architecture: dict[str, Any]
    data: list[dict[str, Any]]
    """Each training file's name, size and recorded settings."""
    training_command: str
    budget: dict[str, Any]
    measured: dict[str, Any]
    """Metrics on data that was held out of training."""
    has_weights: bool = True
    """False for a standard's codebook, whose directory holds only the card."""


@dataclass(frozen=True)
class Model:
    """A loaded model: its id (the directory's name), card, tensors by name, and fingerprint."""

    id: str
    card: ModelCard
    tensors: dict[str, NDArray[Any]]
    fingerprint: str
    """Changes with anything that decides a payload: scheme, architecture and weights."""

    def get_section(self, name: str) -> dict[str, NDArray[Any]]:
        """Return the tensors under `name.`, without that prefix."""
        return select_section(self.tensors, name)


def select_section(tensors: dict[str, NDArray[Any]], name: str) -> dict[str, NDArray[Any]]:
    """Return the `tensors` under `name.`, without that prefix."""
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }


def check_shapes(tensors: Mapping[str, NDArray[Any]], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `InputError` unless `tensors` have these `shapes`. Kernels check no index."""
    for name, shape in shapes.items():
        if tensors[name].shape != shape:
            raise InputError(f"{name} has shape {tensors[name].shape}, not {shape}")


def list_models(model_dir: Path | None = None) -> dict[str, Path]:
    """Return the directories of the shipped models and of those in `model_dir`, by id."""
    directories = {
        card.parent.name: card.parent for card in sorted(SHIPPED_DIRECTORY.glob(f"*/{CARD_FILENAME}"))
    }
    if model_dir is None:
        return directories
    if not model_dir.is_dir():
        raise InputError(f"the model directory {model_dir} does not exist")
    if (model_dir / CARD_FILENAME).exists():
        raise InputError(f"{model_dir} is itself a model; give the directory that holds it")
    for card in sorted(model_dir.glob(f"*/{CARD_FILENAME}")):
        if directories.setdefault(card.parent.name, card.parent) != card.parent:
            raise InputError(f"{card.parent} has the id of a shipped model; rename the directory")
    return directories


def find_model(model: str | Path) -> Path:
    """Return the directory of `model`: a shipped id, or a path. Raises `UnknownModelError`."""
    shipped = list_models()
    if isinstance(model, str) and model in shipped:
        return shipped[model]
    if (Path(model) / CARD_FILENAME).is_file():
        return Path(model)
    raise UnknownModelError(
        f"no model '{model}'; give a directory that holds {CARD_FILENAME}, or one of {', '.join(shipped)}"
    )


def read_card(directory: Path) -> ModelCard:
    """Return the card of the model in `directory`, or raise `InputError`."""
    try:
        return ModelCard(**json.loads((directory / CARD_FILENAME).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the model card {directory / CARD_FILENAME}: {error}") from None


def read_model(directory: Path) -> Model:
    """Return the model in `directory`, or raise `InputError` if a file is missing or damaged."""
    card = read_card(directory)
    try:
        weights = (directory / WEIGHTS_FILENAME).read_bytes() if card.has_weights else b""
        tensors = load(weights) if card.has_weights else {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights {directory / WEIGHTS_FILENAME}: {error}") from None
    digest = hashlib.sha256(json.dumps([card.scheme, card.architecture], sort_keys=True).encode())
    digest.update(weights)
    return Model(directory.resolve().name, card, tensors, digest.hexdigest()[:16])


def write_model(directory: Path, card: ModelCard, tensors: dict[str, NDArray[Any]]) -> None:
    """Write `card` and `tensors` to `directory`. The card goes last: it marks a complete model."""
    directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(directory / WEIGHTS_FILENAME) as temporary_path:
        temporary_path.write_bytes(save({name: tensor.copy(order="C") for name, tensor in tensors.items()}))
    with write_atomically(directory / CARD_FILENAME) as temporary_path:
        temporary_path.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
