"""From the keywords of a run, and what its file records, to explicit parameters."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from csilink.codecs.capabilities import Capabilities
from csilink.codecs.config import ArrayLayout, ReportConfig
from csilink.csi.arrays import ComplexArray, find_nonzero_reports
from csilink.csi.errors import InputError
from csilink.csi.precoders import to_precoders
from csilink.csi.sinr import DEFAULT_DOWNLINK_SNR_DB
from csilink.csi.structure.band import OccupiedBand, find_occupied_band
from csilink.link.conditions import DEFAULT_USERS, Conditions
from csilink.link.pipeline import ReportParameters
from csilink.link.source import Source
from csilink.phy.config import UplinkConfig

_SAMPLE_REPORTS, _SAMPLE_ENTRIES = 64, 1 << 22
_CHANNEL_OPTIONS = "estimation_snr_db", "downlink_snr_db", "users", "predict"
_UPLINK_OPTIONS, _CONDITION_OPTIONS = frozenset(UplinkConfig.model_fields), frozenset(Conditions.model_fields)


@dataclass(frozen=True)
class RunConfig(ReportParameters):
    """The parameters of every report of a run, and what the client derived from the data.

    `conditions` has `downlink_snr_db` and `users` if the downlink is scored, and otherwise neither. `config`
    is not yet sized to a grant: the services do that, with `rpc.grouping.compute_block_bits`.

    Attributes:
        subbands: Of the BS's precoders.
        layout_fitted: The layout was estimated from the data, as neither the caller nor the file names one.
        band: The subcarriers that are coded, if some are zero in every report. `config.shape` has only those.
        truncated_fraction: The mean fraction of the channel's energy that was dropped from the file.
    """

    subbands: int
    layout_fitted: bool
    band: OccupiedBand | None
    truncated_fraction: float


def resolve_parameters(
    model: str, capabilities: Capabilities, keywords: Mapping[str, Any], recorded: Mapping[str, Any]
) -> ReportParameters:
    """Distribute `keywords` over the three config models, and validate them.

    Args:
        model: The model's id, for error messages.
        capabilities: The model's.
        keywords: Fields of `ReportConfig`, `shape` among them, of `UplinkConfig` and of `Conditions`.
        recorded: Defaults for `slots`, and in eigenvector feedback for `layout` and `subbands`.
    """
    options = dict(keywords)
    uplink = UplinkConfig(**{name: options.pop(name) for name in _UPLINK_OPTIONS & keywords.keys()})
    overrides = {name: options.pop(name) for name in _CONDITION_OPTIONS & keywords.keys()}
    options |= {name: overrides[name] for name in capabilities.settings & overrides.keys()}
    config = ReportConfig(**options).resolve_feedback(model, capabilities)
    names = ({"layout", "subbands"} & capabilities.settings & recorded.keys()) - options.keys()
    if config.reports_eigenvectors and names:
        defaults = {name: recorded[name] for name in names}
        config = ReportConfig(**defaults, **options).resolve_feedback(model, capabilities)
    conditions = Conditions(**{"slots": recorded.get("slots", 1), **overrides})
    if config.domain == "precoder" and (
        names := {name for name in _CHANNEL_OPTIONS if overrides.get(name, False) is not False}
    ):
        raise InputError(f"the options {', '.join(sorted(names))} need channels, not precoders")
    return ReportParameters(config, uplink, conditions)


def resolve_run_config(
    model: str,
    capabilities: Capabilities,
    source: Source,
    base: ReportConfig | None,
    keywords: Mapping[str, Any],
    report_count: int,
) -> RunConfig:
    """Return the config of a run on the first `report_count` reports of `source`.

    `keywords` override the fields of `base`, and None leaves one unset.
    """
    defaults = dict(base or {})
    # A config's estimation SNR only informs the codec. As a keyword it would also add noise.
    stated_snr_db = defaults.pop("estimation_snr_db", None)
    options: dict[str, Any] = {"shape": source.shape, "domain": source.domain}
    options |= {name: value for name, value in {**defaults, **keywords}.items() if value is not None}
    recorded = dict(source.settings)
    if band := find_occupied_band(_read_batches(source, report_count), options["domain"]):
        if tuple(options["shape"]) == source.shape:
            options["shape"] = band.crop_shape(source.shape)
        if "subbands" in recorded:
            recorded["subbands"] = min(recorded["subbands"], len(band.indices))
    parameters = resolve_parameters(model, capabilities, options, recorded)
    config = parameters.config
    if stated_snr_db is not None:
        config = config.model_copy(update={"estimation_snr_db": stated_snr_db})
    if layout_fitted := capabilities.requires_layout and not config.layout:
        batches = _read_batches(source, source.reports)
        layout = fit_layout(map(band.crop_subcarriers, batches) if band else batches, config)
        config = config.model_copy(update={"layout": layout})
    subbands = config.subbands or recorded.get("subbands") or config.precoder_shape[1]
    truncation_db = recorded.get("truncation_nmse_db")
    return RunConfig(
        config,
        parameters.uplink,
        _resolve_downlink(parameters.conditions, config),
        min(subbands, config.report_shape.rows),
        layout_fitted,
        band,
        0.0 if truncation_db is None else 10 ** (truncation_db / 10),
    )


def fit_layout(batches: Iterable[ComplexArray], config: ReportConfig) -> ArrayLayout | None:
    """Return the BS array that best fits the first of `batches` that is not all zero, or None."""
    from csilink.codecs.codebooks.panel import estimate_layout

    for csi in batches:
        if len(sample := csi[find_nonzero_reports(csi)][:_SAMPLE_REPORTS]):
            return estimate_layout(to_precoders(sample, config.domain, *config.precoder_shape[:2]))
    return None


def _read_batches(source: Source, report_count: int) -> Iterator[ComplexArray]:
    size = max(1, min(_SAMPLE_REPORTS, _SAMPLE_ENTRIES // prod(source.shape)))
    for start in range(0, report_count, size):
        yield source.read(start, min(start + size, report_count))


def _resolve_downlink(conditions: Conditions, config: ReportConfig) -> Conditions:
    snr_db, users = conditions.downlink_snr_db, conditions.users
    is_requested = snr_db is not None or users is not None
    if config.domain == "precoder" or not (is_requested or config.reports_eigenvectors):
        return conditions
    ports = config.report_shape.ports
    if users and users > ports:
        raise InputError(f"users = {users} is too many: {ports} ports can serve at most {ports} users")
    return conditions.model_copy(
        update={
            "downlink_snr_db": DEFAULT_DOWNLINK_SNR_DB if snr_db is None else snr_db,
            "users": users or min(DEFAULT_USERS, ports),
        }
    )
