"""The rounds of a training.

The quantiser weighs error against the model's own code lengths, so each round first encodes reports with the
model so far, and then fits the networks to the result.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from csilink.training.context.tasks import TrainingReport, sample_reports
from csilink.training.loop import Trainer
from csilink.training.schedule import scale_steps

_REPORTS_PER_STEP, _MAX_REPORTS = 2, 20_000  # The maximum is for each process.
_MAX_VALIDATION_REPORTS = 300


@dataclass(frozen=True)
class RoundPlan:
    """The data and budget of one format's rounds.

    Attributes:
        steps: Of all rounds together, or None to stop at the time limit alone.
        start: The fraction of the training's minutes at which the first round starts.
        end: The fraction at which the last one ends.
    """

    training: Sequence[TrainingReport]
    held_out: Sequence[TrainingReport]
    steps: int | None
    start: float
    end: float


@dataclass(frozen=True)
class Round:
    """One round, numbered from 1. `start` and `end` are fractions of the training's minutes."""

    number: int
    steps: int | None
    learning_rate: float
    start: float
    end: float
    rng: np.random.Generator
    training_reports: Iterator[TrainingReport]
    validation_reports: Iterator[TrainingReport]


def plan_rounds(
    trainer: Trainer, plan: RoundPlan, rounds: Sequence[tuple[float, float]], examples_until: float
) -> Iterator[Round]:
    """Yield each round when it is due.

    Args:
        trainer: Keeps the time.
        plan: The data and budget.
        rounds: Each one's fraction of the budget, and its learning rate.
        examples_until: The fraction of a round's minutes in which it may encode reports.
    """
    end, process_group = plan.start, trainer.process_group
    for index, (fraction, learning_rate) in enumerate(rounds):
        steps, start, end = scale_steps(plan.steps, fraction), end, end + fraction * (plan.end - plan.start)
        rng = np.random.default_rng([trainer.seed, index, *[1] * process_group.rank])
        count = min(_MAX_REPORTS, math.ceil((8 + _REPORTS_PER_STEP * (steps or 1e9)) / process_group.size))
        timeout_s = trainer.get_remaining_seconds(start + examples_until * (end - start))
        training = sample_reports(plan.training, count, 0.9 * timeout_s, rng)
        validation = sample_reports(
            plan.held_out, min(_MAX_VALIDATION_REPORTS, 1 + count // 10), 0.1 * timeout_s, rng
        )
        yield Round(index + 1, steps, learning_rate, start, end, rng, training, validation)
