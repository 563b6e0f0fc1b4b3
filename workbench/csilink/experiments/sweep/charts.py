"""Which results form a curve, which curves share a panel, and which panels make a chart."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from csilink.evaluation.metrics import METRICS
from csilink.experiments.sweep.bd_rate import RatePoint
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.labels import (
    BITS,
    BITS_PER_SLOT,
    CONDITIONS,
    NUMERIC_CONDITIONS,
    QUALITY_METRICS,
    describe_settings,
)

type Settings = tuple[tuple[str, Any], ...]

_IMPLICIT_SETTINGS = ("slots", 1), ("delay_slots", 0), ("feedback", "channel")
_PERIOD = "report_every"
_LINK_ADAPTATION_SOURCES = "throughput", "bler"


class _Marker(NamedTuple):
    """One result in one chart, with its settings split into the panel's and the curve's."""

    result: PointResult
    scheme: str
    panel_settings: Settings
    curve_settings: Settings

    def remove_panel_setting(self, name: str) -> _Marker:
        """Return a copy whose panel does not depend on the setting `name`."""
        return self._replace(panel_settings=tuple(item for item in self.panel_settings if item[0] != name))


@dataclass(frozen=True)
class ChartCurve:
    """The results of one scheme that a line joins, and the settings that they share."""

    label: str
    family: str
    settings: Settings
    results: list[PointResult]


@dataclass(frozen=True)
class Chart:
    """One metric against a metric or an option.

    Attributes:
        name: The stem of its file name.
        subtitle: The conditions that all its panels share.
        panels: The curves of each panel, by title.
    """

    name: str
    x: str
    y: str
    subtitle: str
    panels: dict[str, list[ChartCurve]]


def get_family(model: str) -> str:
    """Return the name shared by the models that differ from `model` only in their compression ratio."""
    return re.sub(r"(?<=.)-cr\d+$", "", model)


def orient_quality(value: float, metric: str) -> float:
    """Negate `value` if lower is better for `metric`. Applying it twice restores the value."""
    return -value if METRICS[metric].better == "lower" else value


def get_rate_point(result: PointResult, chart: Chart) -> RatePoint:
    """Return the rate and the oriented quality of `result` in a chart against one of `RATE_METRICS`."""
    rate = result.metrics.get(chart.x, result.metrics[BITS])  # A result of 0.2.0 reports in every slot.
    return rate.value, orient_quality(result.metrics[chart.y].value, chart.y)


def find_varying_names(settings: Sequence[Iterable[tuple[str, Any]]]) -> set[str]:
    """Return the names whose value is not the same in all `settings`."""
    tables = list(map(dict, settings))
    names = set().union(*tables)
    return {name for name in names if any(table.get(name) != tables[0].get(name) for table in tables)}


def group_items[T](items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """Return `items` by `key`, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def list_charts(results: list[PointResult]) -> list[Chart]:
    """Return every chart for which `results` have a curve."""
    charts = [_build_rate_chart(results, y) for y in QUALITY_METRICS]
    charts.append(_build_complexity_chart(results))
    lossy = [
        each
        for each in results
        if "loss_rate" in each.settings or ("snr_db" in each.settings and BITS in each.metrics)
    ]
    adaptive = [each for each in results if each.settings.get("rank") == "auto"]
    for x in NUMERIC_CONDITIONS:
        charts += [_build_condition_chart(results, x, y) for y in (*QUALITY_METRICS, "bler")]
        charts.append(_build_condition_chart(lossy, x, "report_loss_rate"))
        charts.append(_build_condition_chart(adaptive, x, "mean_rank"))
    without_grant = [each for each in results if "channel_uses" not in each.settings]
    charts.append(_build_condition_chart(without_grant, "snr_db", "channel_uses"))
    return [chart for chart in charts if chart.panels]


def _list_markers(results: Iterable[PointResult], y: str) -> Iterator[_Marker]:
    for result in results:
        metric = METRICS[y]
        if y not in result.metrics or (metric.scope == "multi-user" and result.settings["users"] == 1):
            continue
        settings = {name: _convert_lists(value) for name, value in result.settings.items()}
        # Throughput has link adaptation, in which the rank is a choice of the scheme.
        shared_names = [*CONDITIONS] if metric.source in _LINK_ADAPTATION_SOURCES else [*CONDITIONS, "rank"]
        if metric.scope != "feedback":
            settings.setdefault("rank", 1)  # A reconstructed channel is precoded with one layer.
        else:
            shared_names += ["feedback", "subbands"]  # The SGCS of channels is not that of precoders.
            if settings.get("rank") != "auto":
                settings.pop("downlink_snr_db", None)
        if metric.scope != "multi-user":
            settings.pop("users", None)
        panel_settings = tuple((name, settings.pop(name)) for name in shared_names if name in settings)
        yield _Marker(result, result.model, panel_settings, tuple(settings.items()))


def _convert_lists(value: Any) -> Any:
    """Turn JSON's lists back into tuples, which are hashable."""
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value


def _list_rate_markers(results: list[PointResult], y: str, curve_names: Iterable[str] = ()) -> list[_Marker]:
    """Numeric options vary along a curve, except `curve_names`. Any other option separates curves."""
    with_bits = [result for result in results if BITS in result.metrics]
    perfect = [result for result in with_bits if "snr_db" not in result.settings]
    return [
        marker._replace(
            scheme=get_family(marker.scheme),
            curve_settings=tuple(
                (name, value)
                for name, value in marker.curve_settings
                if name in curve_names or isinstance(value, str | tuple | bool)
            ),
        )
        for marker in _list_markers(perfect or with_bits, y)
    ]


def _build_rate_chart(results: list[PointResult], y: str) -> Chart:
    markers = _list_rate_markers(results, y, ["rank"])
    is_perfect = all("snr_db" not in marker.result.settings for marker in markers)
    x, name = BITS, f"{y}-against-bits"
    if len({marker.result.settings.get(_PERIOD, 1) for marker in markers}) > 1:
        # The period varies along each curve, whose Pareto front then has every scheme at its best one.
        x, name = BITS_PER_SLOT, f"{name}-per-slot"
        markers = [marker.remove_panel_setting(_PERIOD) for marker in markers]
    compares_points = len({marker.panel_settings for marker in markers}) < max(len(markers), 2)
    return _build_chart(name, x, y, markers if compares_points else [], min_length=1 if is_perfect else 2)


def _build_complexity_chart(results: list[PointResult]) -> Chart:
    """TCLNet's Fig. 7: a curve for each c through the ratios or, with one ratio, through the quantisers."""
    quantised = [result for result in results if "quantiser_bits" in result.settings]
    markers = _list_rate_markers(quantised, "nmse_db", ["c"])
    if len({marker.result.model for marker in markers}) > len({marker.scheme for marker in markers}):
        markers = [
            each._replace(
                panel_settings=(
                    *each.panel_settings,
                    ("quantiser_bits", each.result.settings["quantiser_bits"]),
                )
            )
            for each in markers
        ]
    is_swept = len({marker.result.settings.get("c") for marker in markers}) > 1
    return _build_chart("rate-distortion-complexity", BITS, "nmse_db", markers if is_swept else [], 1)


def _build_condition_chart(results: list[PointResult], x: str, y: str) -> Chart:
    markers = [
        marker.remove_panel_setting(x)
        for marker in _list_markers((result for result in results if x in result.settings), y)
        if x in dict(marker.panel_settings)
    ]
    is_swept = len({marker.result.settings[x] for marker in markers}) > 1
    return _build_chart(f"{y}-against-{x}", x, y, markers if is_swept else [], min_length=2)


def _build_chart(name: str, x: str, y: str, markers: list[_Marker], min_length: int) -> Chart:
    """Keep the panels in which at least one curve has `min_length` results."""
    lengths = Counter(marker[1:] for marker in markers)
    kept_panels = [panel for (_, panel, _), length in lengths.items() if length >= min_length]
    markers = [marker for marker in markers if marker.panel_settings in kept_panels]
    # A title names what separates the panels, and a label what separates the curves of one scheme.
    title_names = find_varying_names(kept_panels)
    label_names = {
        scheme: find_varying_names(list({each.curve_settings for each in members})) | {"side_channel"}
        for scheme, members in group_items(markers, lambda marker: marker.scheme).items()
    }
    panels: dict[str, list[ChartCurve]] = {}
    for (scheme, panel, settings), members in group_items(markers, lambda marker: marker[1:]).items():
        title = describe_settings(panel, title_names) or ", ".join(
            f"no {each}" for each in sorted(title_names)
        )
        label = ", ".join(filter(None, [scheme, describe_settings(settings, label_names[scheme])]))
        curve = ChartCurve(label, get_family(scheme), settings, [marker.result for marker in members])
        panels.setdefault(title, []).append(curve)
    first_panel = kept_panels[0] if kept_panels else ()
    shared = [item for item in first_panel if item[0] not in title_names and item not in _IMPLICIT_SETTINGS]
    return Chart(name.replace("_", "-"), x, y, describe_settings(shared), panels)
