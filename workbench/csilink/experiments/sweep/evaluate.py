"""Evaluating one point. The result depends neither on the worker nor on the other points."""

from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError
from csilink.csi.outcomes import LOST
from csilink.csi.payload import BitPayload
from csilink.evaluation.metrics import METRICS
from csilink.experiments.sweep.inputs import load_model, open_dataset, summarise_dataset
from csilink.experiments.sweep.intervals import MetricEstimate, compute_jackknife, estimate_metrics
from csilink.experiments.sweep.labels import QUALITY_METRICS, RATE_METRICS
from csilink.experiments.sweep.points import SweepPoint
from csilink.experiments.sweep.recipe import Recipe
from csilink.experiments.versions import get_package_versions
from csilink.link import LinkResult

_BATCH_SIZE = 32  # Fixed, because floating-point sums depend on it.
_JACKKNIFE_METRICS = [
    name for name in (*RATE_METRICS, *QUALITY_METRICS) if METRICS[name].interval == "bootstrap"
]


class PointResult(ValidatedModel):
    """The stored result of one point.

    Attributes:
        settings: The options by name, the seed included.
        trials: The number of reports sent, over all passes.
        skipped: The number of all-zero reports in the data.
        metrics: By name. Its key in a file is `figures`.
        jackknife: Rates and mean qualities without each block of reports in turn, for paired intervals.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: Literal[1] = 1
    model: str
    fingerprint: str
    data_digest: str
    versions: dict[str, str]
    settings: dict[str, Any]
    trials: int
    skipped: int
    metrics: dict[str, MetricEstimate] = Field(alias="figures")
    jackknife: dict[str, list[float]] = Field(default_factory=dict)


def evaluate_point(recipe: Recipe, point: SweepPoint) -> PointResult:
    """Run the link at `point`, or raise `InputError` if the data or the model differ from the sweep's."""
    model = load_model(point.location, recipe)
    passes: list[LinkResult] = []
    with open_dataset(point.path, recipe) as source:
        dataset = summarise_dataset(source, recipe.limit)
        if (dataset.digest, model.codec.fingerprint) != (point.data_digest, point.fingerprint):
            raise InputError(
                f"{point.path} or the model {point.model} has changed since the sweep began, "
                "or differs on a worker's machine"
            )
        is_coded = "snr_db" in point.settings and model.codec.payload_type is BitPayload
        can_lose_reports = is_coded or point.settings.get("loss_rate")
        trial_count = loss_count = 0
        while True:
            result = model.link.run_source(
                source,
                limit=recipe.limit,
                batch_size=_BATCH_SIZE,
                refuse_small_grant=False,
                first_index=len(passes) * dataset.report_count,
                **point.keywords,
            )
            passes.append(result)
            summary = result.summary()
            sent_count = summary["samples"]
            trial_count += sent_count
            loss_count += int(np.isin(result.outcomes, LOST).sum())
            is_complete = loss_count >= recipe.enough_losses or trial_count + sent_count > recipe.max_trials
            if is_complete or not can_lose_reports:
                break

    groups = np.arange(dataset.report_count) // (point.settings["slots"] * point.settings.get("users", 1))
    values, groups = LinkResult.join_parts(passes).get_report_values(), np.tile(groups, len(passes))
    metrics = estimate_metrics(values, groups)
    if "side_channel" in point.settings:
        metrics["side_channel_uses"] = MetricEstimate(*[point.side_channel_uses] * 3)
    return PointResult(
        model=point.model,
        fingerprint=point.fingerprint,
        data_digest=point.data_digest,
        versions=get_package_versions(),
        settings=point.settings,
        trials=trial_count,
        skipped=summary["skipped"],
        metrics=metrics,
        jackknife=compute_jackknife(values, groups, _JACKKNIFE_METRICS),
    )
