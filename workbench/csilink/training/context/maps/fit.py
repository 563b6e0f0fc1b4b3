"""Fitting the map format's coding and refining networks."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.config import Feedback
from csilink.codecs.context.maps.tables import PRECODER_SECTION
from csilink.csi.arrays import IntArray
from csilink.models.store import select_section
from csilink.training.context.maps import channels, precoders
from csilink.training.context.maps.examples import MapExamples
from csilink.training.context.maps.networks import (
    compute_code_lengths,
    compute_error_changes,
    create_networks,
    tabulate_gaussian_tails,
)
from csilink.training.context.mlp import Mlp
from csilink.training.context.rounds import RoundPlan, plan_rounds
from csilink.training.loop import Trainer
from csilink.training.schedule import Schedule, scale_steps

BATCH_SIZE = 1024
_EXAMPLES_UNTIL, _CODING_UNTIL = 0.35, 0.8  # Fractions of a round's minutes.
_INITIAL_FLAG_LOGIT = -6.0  # Under it an untrained network can keep to `max_bits`.


def train_maps(
    trainer: Trainer, plan: RoundPlan, feedback: Feedback, start: dict[str, IntArray]
) -> dict[str, IntArray]:
    """Return the map format's tensors for `feedback`. `start` has those to start from, or is empty."""
    source = precoders if feedback == "eigenvector" else channels
    torch.manual_seed(trainer.seed)
    coding, refining = _initialise_networks(feedback, start)
    tensors = {"tails": tabulate_gaussian_tails(), **source.initialise_priors(plan.training)}
    for each in plan_rounds(trainer, plan, source.ROUNDS, _EXAMPLES_UNTIL):
        tensors |= coding.export_tensors("coding") | refining.export_tensors("refining")
        is_trained = each.number > 1 or bool(start)
        with trainer.time_stage(f"examples {each.number}"):
            collector, priors = source.collect_examples(each.training_reports, tensors, is_trained, each.rng)
            validation_collector, _ = source.collect_examples(
                each.validation_reports, tensors, is_trained, each.rng
            )
            by_network = zip(collector.pop_examples(), validation_collector.pop_examples(), strict=True)
        tensors |= priors
        stages: list[tuple[str, Mlp, Callable[..., Tensor], int | None, float]] = [
            (
                "coding",
                coding,
                compute_code_lengths,
                each.steps,
                each.start + _CODING_UNTIL * (each.end - each.start),
            )
        ]
        if each.number > 1:
            stages.append(
                ("refining", refining, compute_error_changes, scale_steps(each.steps, 0.5), each.end)
            )
        for (name, network, compute_losses, steps, until), examples in zip(stages, by_network, strict=False):
            training_loss, validation_loss = (
                partial(_compute_batch_loss, part, partial(compute_losses, network), trainer.device)
                for part in examples
            )
            schedule = Schedule(steps, each.learning_rate, weight_decay=0.01, until=until)
            trainer.fit(f"{name} {each.number}", network, training_loss, schedule, validation_loss)
    tensors |= coding.export_tensors("coding") | refining.export_tensors("refining")
    prefix = f"{PRECODER_SECTION}." if feedback == "eigenvector" else ""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _initialise_networks(feedback: Feedback, start: dict[str, IntArray]) -> tuple[Mlp, Mlp]:
    """Return the networks of `start`: for this feedback type if it has them, and else for the other."""
    coding, refining = create_networks()
    if start:
        section = select_section(start, PRECODER_SECTION)
        tensors = section if section and (feedback == "eigenvector" or "tails" not in start) else start
        coding.import_tensors(tensors, "coding")
        refining.import_tensors(tensors, "refining")
    elif feedback == "eigenvector":
        coding.get_parameter("2.bias").data[0] = _INITIAL_FLAG_LOGIT
    return coding, refining


def _compute_batch_loss(
    examples: MapExamples,
    compute_losses: Callable[..., Tensor],
    device: torch.device,
    rng: np.random.Generator,
) -> Tensor:
    indices = torch.from_numpy(rng.integers(len(examples.weights), size=BATCH_SIZE))
    *inputs, weights = (tensor.index_select(0, indices).to(device) for tensor in examples)
    return (compute_losses(*inputs) * weights).mean()
