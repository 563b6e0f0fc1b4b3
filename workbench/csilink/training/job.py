"""The settings that every scheme's training shares, and the steps from an output directory to a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from rich.progress import Progress

from csilink.common.output_directory import OutputDirectory
from csilink.models.store import Model, ModelCard, write_model
from csilink.training.checkpoints import (
    CHECKPOINT_DIRECTORY,
    LOSS_PLOT_FILENAME,
    RESULT_FILENAMES,
    claim_checkpoint,
    open_training_directory,
)
from csilink.training.loop import Trainer
from csilink.training.process_group import init_process_group


@dataclass
class TrainingJob:
    """One run of `csilink train`.

    Attributes:
        directory: The model's output directory.
        command: The command line, for the model card.
        minutes: The wall-clock limit of all stages together.
        device: As torch names it. By default CUDA, if there is such a device.
        start: The model to fine-tune.
    """

    directory: Path
    command: str
    progress: Progress
    seed: int = 0
    minutes: float | None = None
    device: str | None = None
    start: Model | None = None
    _output: OutputDirectory | None = field(default=None, init=False)
    """Set within `open_trainer`, in the process of rank zero."""

    def resolve_steps(self, requested: int | None, default: int | None) -> int | None:
        """Return a stage's step limit: `requested`, or `default` if neither steps nor minutes are set."""
        return default if requested is None and self.minutes is None else requested

    @property
    def budget(self) -> dict[str, Any]:
        """The job's entries in the model card's budget."""
        budget: dict[str, Any] = {"seed": self.seed}
        if self.minutes is not None:
            budget["minutes_allowed"] = self.minutes
        if self.start:
            budget["fine_tuned_from"] = {
                "id": self.start.id,
                "fingerprint": self.start.fingerprint,
                "training_command": self.start.card.training_command,
                "budget": self.start.card.budget,
            }
        return budget

    @contextmanager
    def open_trainer(self, recipe: dict[str, Any]) -> Iterator[Trainer]:
        """Lock the output directory and yield a trainer. Call `save_model` within the block.

        Args:
            recipe: Everything else that decides the result. Checkpoints resume only under an equal recipe.
        """
        recipe = {"minutes_allowed": None, "fine_tuned_from": None} | self.budget | recipe
        with init_process_group(self.device) as process_group:
            trainer = Trainer(
                self.directory / CHECKPOINT_DIRECTORY, self.seed, self.progress, self.minutes, process_group
            )
            if not process_group.is_rank_zero:
                yield trainer
                return
            with open_training_directory(self.directory, recipe) as self._output:
                trainer.claim_checkpoint = partial(claim_checkpoint, self._output)
                yield trainer

    def save_model(
        self, trainer: Trainer, card: ModelCard, tensors: dict[str, NDArray[Any]], units: Mapping[str, str]
    ) -> None:
        """Write the model and its loss plot. `units` labels each stage's loss, by stage name prefix."""
        from csilink.training.loss_plot import plot_losses

        if self._output:
            self._output.check_available(*RESULT_FILENAMES)  # The user may have added files in the meantime.
            self._output.adopt_files(*RESULT_FILENAMES)
            plot_losses(trainer.curves, units, self.directory / LOSS_PLOT_FILENAME)
            write_model(self.directory, card, tensors)
