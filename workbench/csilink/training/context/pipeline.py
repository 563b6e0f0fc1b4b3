"""From CSI of any shapes to a context model's tables for channels, or for precoders."""

from collections.abc import Sequence
from typing import Any

from csilink.codecs.config import Feedback
from csilink.codecs.context.codec import ContextCodec, create_stages
from csilink.csi.errors import InputError
from csilink.models.store import Model, ModelCard
from csilink.training.context.evaluation import evaluate_held_out
from csilink.training.context.maps.fit import BATCH_SIZE, train_maps
from csilink.training.context.paths import train_paths
from csilink.training.context.rounds import RoundPlan
from csilink.training.context.tasks import TrainingReport
from csilink.training.data import TrainingData
from csilink.training.job import TrainingJob

_DEFAULT_STEPS = 24_000
_MAPS_UNTIL = 0.3  # The fraction of the minutes. Most reports are coded as paths.
_UNITS = {
    "coding": "bits, weighted",
    "refining": "change in squared error, weighted",
    "paths": "bits per symbol",
}


def train_context(
    job: TrainingJob,
    sets: Sequence[TrainingData],
    feedback: Feedback,
    steps: int | None,
    keeps_maps: bool = False,
) -> ModelCard:
    """Fit the tables for `feedback`, write the model, and return its card.

    Args:
        job: The tables of `job.start` for the other feedback type are kept unchanged.
        sets: One for each training file.
        feedback: The tables to fit.
        steps: Of each format. By default 24,000, unless the job has a time limit.
        keeps_maps: Fit only the path format, and keep the map format's tables of `job.start`.
    """
    tensors = dict(job.start.tensors) if job.start else {}
    start_feedbacks = list(create_stages(tensors)) if tensors else []
    if keeps_maps and feedback not in start_feedbacks:
        raise InputError(f"--formats paths needs --from with a model that has tables for {feedback} feedback")
    sources = [source for data in sets for source in data.sources]
    steps = job.resolve_steps(steps, _DEFAULT_STEPS)
    budget = {"steps": steps, "batch": BATCH_SIZE}
    inputs = {"data": [sources, [[data.domain, data.held_out_source, len(data.train)] for data in sets]]}
    training = [TrainingReport(csi, data) for data in sets for csi in data.train]
    held_out = [TrainingReport(csi, data) for data in sets for csi in data.held_out]
    with job.open_trainer({"feedback": feedback, "keep_maps": keeps_maps, **inputs, **budget}) as trainer:
        if not keeps_maps:
            tensors |= train_maps(
                trainer, RoundPlan(training, held_out, steps, 0, _MAPS_UNTIL), feedback, tensors
            )
        plan = RoundPlan(training, held_out, steps, 0 if keeps_maps else _MAPS_UNTIL, 1)
        tensors |= train_paths(trainer, plan, feedback, tensors)

        kept = job.start.card if job.start and (keeps_maps or start_feedbacks != [feedback]) else None
        kept_sources = kept.data if kept else []
        files = sources[0]["file"] if len(sources) == 1 else f"{len(sources)} files"
        fitted = f"{feedback}{' path' * keeps_maps}s, fitted to {len(training):,} reports of {files}"
        card = ModelCard(
            scheme="context",
            description=f"{kept.description}; for {fitted}" if kept else f"Context codec for {fitted}",
            architecture={},
            data=[*kept_sources, *(source for source in sources if source not in kept_sources)],
            training_command=job.command,
            budget=budget | job.budget | trainer.get_time_budget(),
            measured={},
        )
        codec = ContextCodec(Model(job.directory.name, card, tensors, ""))
        metrics = {
            data.sources[0]["file"]: evaluate_held_out(codec, data, feedback)
            for data in job.progress.track(
                sets if trainer.process_group.is_rank_zero else [], description="measuring"
            )
        }
        card = card.model_copy(update={"measured": _merge_metrics(metrics, feedback, kept)})
        job.save_model(trainer, card, tensors, _UNITS)
    return card


def _merge_metrics(metrics: dict[str, Any], feedback: Feedback, kept: ModelCard | None) -> dict[str, Any]:
    """A card has the metrics of channel feedback by file, and the others under "eigenvector"."""
    kept_metrics = kept.measured if kept else {}
    if feedback == "eigenvector":
        return kept_metrics | {feedback: metrics}
    return metrics | {name: kept_metrics[name] for name in kept_metrics.keys() & {"eigenvector"}}
