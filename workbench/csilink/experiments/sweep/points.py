"""From grids of options to the distinct points that a sweep runs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from csilink.codecs import ReportConfig
from csilink.codecs.base import AnyCodec
from csilink.codecs.capabilities import Capabilities
from csilink.csi.errors import InputError
from csilink.csi.payload import SymbolPayload
from csilink.csi.sinr import DEFAULT_DOWNLINK_SNR_DB
from csilink.experiments.axes import AXES, MAX_POINTS, format_value
from csilink.experiments.equal_uses import compute_remaining_channel_uses
from csilink.experiments.sweep.inputs import DatasetSummary, LoadedModel, load_model
from csilink.experiments.sweep.recipe import Grid, Recipe
from csilink.link import Conditions
from csilink.link.run_config import RunConfig
from csilink.link.source import Source
from csilink.models.store import find_model, list_models
from csilink.phy.config import BIT_PAYLOAD_OPTIONS, UplinkConfig
from csilink.phy.uplink import compute_min_channel_uses
from csilink.rpc.grouping import GrantError, compute_block_bits


class Combination(NamedTuple):
    """A model, by its `SweepPoint.location`, with one combination of options."""

    location: str
    model: LoadedModel
    options: dict[str, Any]


@dataclass(frozen=True)
class SweepPoint:
    """One model at one combination of options, on one file.

    Attributes:
        path: The file of CSI, as an absolute path, because a worker may have another working directory.
        data_digest: Its `DatasetSummary.digest`.
        location: A shipped id, or the absolute path of a model directory.
        model: The model's id.
        fingerprint: The model's.
        requested: The options by name, before the file and the model supply their defaults.
        settings: The options with those defaults.
        side_channel_uses: The channel uses charged for side bits.
        block_bits: The size of each payload, if the grant determines it.
    """

    path: Path
    data_digest: str
    location: str
    model: str
    fingerprint: str
    requested: dict[str, Any]
    settings: dict[str, Any]
    side_channel_uses: int = 0
    block_bits: int | None = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords of `Link.run`."""
        keywords = {name: value for name, value in self.settings.items() if name != "side_channel"}
        if grant := keywords.get("channel_uses"):
            keywords["channel_uses"] = compute_remaining_channel_uses(grant, self.side_channel_uses)
        return keywords


def is_lossy(settings: dict[str, Any]) -> bool:
    """Return whether `settings` describe an uplink with noise or erasures."""
    return "snr_db" in settings or "loss_rate" in settings


def list_combinations(recipe: Recipe) -> list[Combination]:
    """Return each model of the recipe with each combination of the options that apply to it."""
    names = dict.fromkeys(name for grid in recipe.grid for name in grid["model"])
    locations = {name: name if name in list_models() else str(find_model(name).resolve()) for name in names}
    models = {name: load_model(location, recipe) for name, location in locations.items()}
    fingerprints: dict[str, str] = {}
    for codec in (model.codec for model in models.values()):
        if fingerprints.setdefault(codec.id, codec.fingerprint) != codec.fingerprint:
            raise InputError(f"two different models are named {codec.id}; rename the directory of one")
    all_capabilities = [model.codec.capabilities for model in models.values()]
    # Where `max_bits` is another scheme's rate axis, it does not truncate the reports of a codebook.
    rate_axes = [
        grid.get("max_bits")
        for grid in recipe.grid
        if any({"max_bits", "feedback"} <= models[name].codec.settings for name in grid["model"])
    ]
    combinations: list[Combination] = []
    for grid in recipe.grid:
        for name in grid["model"]:
            capabilities = models[name].codec.capabilities
            axes = _select_comparable_defaults(capabilities, all_capabilities, recipe)
            axes |= _select_axes(models[name], grid)
            if not capabilities.channel_feedback and grid.get("max_bits") in rate_axes:
                axes.pop("max_bits", None)
            if (len(combinations) + math.prod(map(len, axes.values()))) * len(recipe.paths) > MAX_POINTS:
                raise InputError(f"a sweep has at most {MAX_POINTS:,} points; give fewer values")
            combinations += [Combination(locations[name], models[name], each) for each in _combine_axes(axes)]
    return combinations


def list_points(
    recipe: Recipe, combinations: list[Combination], path: Path, source: Source, dataset: DatasetSummary
) -> list[SweepPoint]:
    """Return the distinct points on one file. Each is validated, so that an error precedes any work."""
    points: dict[object, SweepPoint] = {}
    for combination in combinations:
        point = _resolve_point(combination, path, source, dataset)
        points.setdefault((point.model, frozenset(point.settings.items())), point)
    _check_options_used(recipe, {name for each in combinations for name in each.options}, points.values())
    return list(points.values())


def _check_options_used(recipe: Recipe, used_names: set[str], points: Iterable[SweepPoint]) -> None:
    requested = {name for grid in recipe.grid for name, values in grid.items() if values != [None]}
    unused = requested - used_names - {"model", "feedback"}
    feedback_types = {value for grid in recipe.grid for value in grid.get("feedback", []) if value}
    unused |= {
        f"{value} feedback" for value in feedback_types - {each.settings["feedback"] for each in points}
    }
    if unused:
        hint = "give snr_db too, or " if unused & set(UplinkConfig.model_fields) else ""
        raise InputError(f"{', '.join(sorted(unused))} applies to no point of this sweep; {hint}omit it")


def _select_comparable_defaults(
    capabilities: Capabilities, others: list[Capabilities], recipe: Recipe
) -> Grid:
    """Return the default axes of a model under which it shares a metric with the sweep's other models."""
    has_codebook = not all(each.channel_feedback for each in others)
    if has_codebook and "feedback" in capabilities.settings:
        has_channel_model = not all(each.eigenvector_feedback for each in others)
        return {"feedback": ["eigenvector", "channel"] if has_channel_model else ["eigenvector"]}
    requests_precoders = any(
        "eigenvector" in grid.get("feedback", []) or any(grid.get(name, []))
        for grid in recipe.grid
        for name in ("rank", "subbands", "report_cqi")
    )
    if (has_codebook or requests_precoders) and not capabilities.eigenvector_feedback:
        return {"downlink_snr_db": [DEFAULT_DOWNLINK_SNR_DB]}  # Channels and precoders compare only by rate.
    return {}


def _select_axes(model: LoadedModel, grid: Grid) -> Grid:
    """Return the axes of `grid` that `model` or the link around it reads."""
    unread = {"model", *ReportConfig.model_fields} - model.link.settings - set(Conditions.model_fields)
    if model.codec.capabilities.eigenvector_feedback:
        unread.discard("report_cqi")
    unread.discard("horizon")
    if model.codec.payload_type is SymbolPayload:
        grid, unread = {"side_channel": ["charged", "free"]} | grid, unread | BIT_PAYLOAD_OPTIONS
    else:
        unread.add("side_channel")
    return {name: values for name, values in grid.items() if name not in unread and values != [None]}


def _combine_axes(axes: Grid) -> Iterator[dict[str, Any]]:
    """Yield each combination, without the options that do not apply to it."""
    for values in product(*axes.values()):
        options = {name: value for name, value in zip(axes, values, strict=True) if value is not None}
        applicable = {name: value for name, value in options.items() if AXES[name].info.applies(options)}
        # Every point records a seed. Where the seed has no effect, that is the first one.
        yield ({"seed": axes["seed"][0]} if "seed" in options else {}) | applicable


def _resolve_point(
    combination: Combination, path: Path, source: Source, dataset: DatasetSummary
) -> SweepPoint:
    location, model, requested = combination
    codec, options = model.codec, dict(requested)
    side_channel = options.pop("side_channel", None)
    try:
        run_config = model.link.resolve_config(source, limit=dataset.report_count, **options)
        config, block_bits = _resolve_report_config(codec, run_config)
    except InputError as error:
        context = "".join(f", {name} {format_value(value)}" for name, value in options.items())
        raise InputError(f"{codec.id} on {path.name}{context}: {error}") from None
    resolved = dict(config) | dict(run_config.uplink) | dict(run_config.conditions)
    resolved["side_channel"] = side_channel
    side_channel_uses = 0
    if side_channel == "charged":
        side_bits = codec.encode(dataset.sample.csi[0], config).side.num_bits
        side_channel_uses = compute_min_channel_uses(side_bits, run_config.uplink)
    settings = {name: resolved[name] for name in AXES if resolved[name] is not None}
    return SweepPoint(
        path,
        dataset.digest,
        location,
        codec.id,
        codec.fingerprint,
        requested,
        settings,
        side_channel_uses,
        block_bits,
    )


def _resolve_report_config(codec: AnyCodec, run_config: RunConfig) -> tuple[ReportConfig, int | None]:
    """Return the validated config to record, and the payload size if the grant determines it."""
    config = run_config.config
    try:
        block_bits = compute_block_bits(codec, config, run_config.uplink)
    except GrantError:  # The point is valid, and loses every report.
        block_bits = codec.get_payload_bit_range(config)[0]
    if block_bits is None:
        return codec.resolve(config), None
    # The scheme's defaults are not recorded, because an explicit quality would disable the sizing.
    codec.resolve(config.model_copy(update={"max_bits": block_bits}))
    return config, block_bits
