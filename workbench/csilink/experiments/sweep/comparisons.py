"""Tables that compare schemes: BD-rates, gains over eType II, and generalisation across files."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from csilink.evaluation.metrics import METRICS
from csilink.experiments.sweep.bd_rate import compute_bd_rate, compute_bd_rate_interval, find_pareto_front
from csilink.experiments.sweep.charts import (
    Chart,
    ChartCurve,
    find_varying_names,
    get_family,
    get_rate_point,
    group_items,
    orient_quality,
)
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.inputs import load_model
from csilink.experiments.sweep.labels import BITS, CONDITIONS, FILE, describe_settings
from csilink.experiments.sweep.run import Sweep

type Row = dict[str, Any]
"""A table's cells by header. A number stays a number, and None is a missing value."""

_BASELINE = "etype2"
_PAYLOAD_CLASSES = {"up to 80": (0, 80), "100 to 140": (100, 140), "230 or more": (230, np.inf)}
"""The payload classes of TR 38.843, in bits per layer."""
_GAIN_CONDITIONS = *CONDITIONS, "rank", "subbands", "report_cqi", "predict"


class Saving(NamedTuple):
    """One BD-rate. The field names are keys of results.json.

    Attributes:
        quality: The metric that is held equal.
        circumstances: The title of the panel.
        over: The range of that metric which both schemes reach.
        interval: The paired 95% confidence interval of `bd_rate_percent`, if there is one.
    """

    scheme: str
    reference: str
    quality: str
    circumstances: str
    bd_rate_percent: float
    over: list[float]
    interval: tuple[float, float] | None


class Comparisons(NamedTuple):
    """A sweep's BD-rates, and its other comparison tables by name. A table may have no rows."""

    savings: list[Saving]
    tables: dict[str, list[Row]]


def compare_schemes(sweep: Sweep, charts: list[Chart]) -> Comparisons:
    """Return all comparisons of `sweep`, whose charts are `charts`."""
    tables = {"gains": list_gains(sweep.results), "generalisation": _list_generalisation(sweep)}
    return Comparisons(list(_list_savings(charts)), tables)


def _list_savings(charts: Iterable[Chart]) -> Iterator[Saving]:
    """Yield the BD-rate of each curve against the first of its panel, except for percentiles."""
    for chart in charts:
        if "-against-bits" not in chart.name or METRICS[chart.y].interval == "clipped-bootstrap":
            continue
        for title, (reference, *others) in chart.panels.items():
            for curve in others:
                pair = reference, curve
                points = ([get_rate_point(result, chart) for result in each.results] for each in pair)
                if bd_rate := compute_bd_rate(*points):
                    ends = sorted(orient_quality(end, chart.y) for end in bd_rate[1:])
                    replicates = (_get_replicates(each, chart) for each in pair)
                    interval = compute_bd_rate_interval(bd_rate.percent, *replicates)
                    yield Saving(
                        curve.label, reference.label, chart.y, title, bd_rate.percent, ends, interval
                    )


def _get_replicates(curve: ChartCurve, chart: Chart) -> list[list[tuple[float, float]]]:
    """Return the rate points [omitted block][result], or nothing if a result has no jackknife values."""
    columns = [[result.jackknife.get(name, []) for name in (chart.x, chart.y)] for result in curve.results]
    if len({len(values) for pair in columns for values in pair}) > 1:
        return []
    return [
        [(rates[block], orient_quality(qualities[block], chart.y)) for rates, qualities in columns]
        for block in range(len(columns[0][0]))
    ]


def list_gains(results: list[PointResult]) -> list[Row]:
    """Return each scheme's gain over eType II in percent, at equal bits, in each payload class."""
    precoders = [
        each for each in results if each.settings["feedback"] == "eigenvector" and BITS in each.metrics
    ]
    groups = group_items(
        precoders,
        lambda each: tuple((name, each.settings[name]) for name in _GAIN_CONDITIONS if name in each.settings),
    )
    condition_names, rows = find_varying_names(list(groups)) | {"rank"}, []
    for conditions, members in groups.items():
        fronts = {
            scheme: _find_sgcs_front(scheme_results)
            for scheme, scheme_results in group_items(members, lambda each: get_family(each.model)).items()
        }
        baselines = fronts.pop(_BASELINE, [])
        for scheme, front in fronts.items():
            for payload_class, (min_bits, max_bits) in _PAYLOAD_CLASSES.items():
                candidates = [
                    each
                    for each in baselines
                    if min_bits <= _get_bits_per_layer(each) <= max_bits
                    and front[0].metrics[BITS].value <= each.metrics[BITS].value
                    and min_bits <= _get_bits_per_layer(front[-1])
                ]
                if candidates:
                    row = {"conditions": describe_settings(conditions, condition_names), "scheme": scheme}
                    rows.append(
                        row | {"bits per layer": payload_class} | _compute_gains(front, candidates[-1])
                    )
    headers = dict.fromkeys(sorted({header for row in rows for header in list(row)[5:]}))
    return [dict(list(row.items())[:5]) | {header: row.get(header) for header in headers} for row in rows]


def _get_bits_per_layer(result: PointResult) -> float:
    rank = result.metrics["mean_rank"].value if "mean_rank" in result.metrics else result.settings["rank"]
    return result.metrics[BITS].value / (1 if rank == "auto" else float(rank))


def _find_sgcs_front(results: list[PointResult]) -> list[PointResult]:
    by_point = {(each.metrics[BITS].value, each.metrics["sgcs"].value): each for each in results}
    return [by_point[point] for point in find_pareto_front(by_point)]


def _compute_gains(front: list[PointResult], baseline: PointResult) -> Row:
    """Interpolate `front` in log bits at the baseline's payload. Above its last point, use that point."""
    bits = baseline.metrics[BITS].value
    front_bits = [each.metrics[BITS].value for each in front]
    row: Row = {"eType II bits": round(bits, 1), "scheme's bits": round(min(bits, front_bits[-1]), 1)}
    for name, estimate in baseline.metrics.items():
        layer = name.removeprefix("sgcs_per_layer_")
        is_reported = name == "throughput" or layer != name
        if is_reported and estimate.value and all(name in each.metrics for each in front):
            value = np.interp(np.log(bits), np.log(front_bits), [each.metrics[name].value for each in front])
            header = "throughput" if name == "throughput" else f"SGCS of layer {layer}"
            row[f"{header} (%)"] = round(100 * (float(value) / estimate.value - 1), 1)
    return row


def _list_generalisation(sweep: Sweep) -> list[Row]:
    """Return a row for each model and combination of options, with its bits and quality on each file."""
    if len(sweep.datasets) < 2:
        return []
    rows = []
    pairs = zip(sweep.points, sweep.results, strict=True)
    for location, model_pairs in group_items(pairs, lambda pair: pair[0].location).items():
        card = load_model(location, sweep.recipe).card
        sources = dict.fromkeys(
            str(entry.get("scenario") or entry.get("file", "unknown")) for entry in card.data
        )
        trained_on = ", ".join(sources) or ("not recorded" if card.has_weights else "nothing")
        by_options = group_items(model_pairs, lambda pair: tuple(pair[0].requested.items()))
        option_names = find_varying_names(list(by_options))
        for options, members in by_options.items():
            row: Row = {"model": members[0][0].model, "trained on": trained_on}
            row["options"] = describe_settings(options, option_names)
            rows.append((row, {result.settings[FILE]: result.metrics for _, result in members}))
    columns = {BITS: ("bits", 1), "nmse_db": ("NMSE (dB)", 2), "sgcs": ("SGCS", 3)}
    return [
        row
        | {
            f"{file}: {header}": round(metrics[file][name].value, digits)
            if name in metrics.get(file, {})
            else None
            for file in sweep.datasets
            for name, (header, digits) in columns.items()
            if any(name in each.get(file, {}) for _, each in rows)
        }
        for row, metrics in rows
    ]
