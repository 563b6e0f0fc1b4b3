"""A sweep's results as tables: for the terminal, the HTML page and CSV."""

from typing import Any

from csilink.experiments.axes import AXES, format_value
from csilink.experiments.sweep.charts import find_varying_names, group_items
from csilink.experiments.sweep.comparisons import Row, Saving
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.intervals import MetricEstimate
from csilink.experiments.sweep.labels import BITS, BITS_PER_SLOT, FILE, describe_settings, get_label
from csilink.experiments.sweep.points import is_lossy
from csilink.plots.pages import Table, format_csv_rows

_COLUMNS = {
    BITS: ("bits", 1),
    BITS_PER_SLOT: ("bits per slot", 1),
    "nmse_db": ("NMSE (dB)", 2),
    "sgcs": ("SGCS", 3),
    "mean_rank": ("mean rank", 2),
    "throughput": ("throughput (bit/s/Hz)", 2),
    "su_se": ("SU SE (bit/s/Hz)", 2),
    "mu_se": ("MU SE (bit/s/Hz)", 2),
}
"""The metrics in a table of points, each with its header and its decimal places."""


def build_savings_table(savings: list[Saving]) -> Table:
    """Return a row for each BD-rate."""
    rows = [
        [
            saving.scheme,
            saving.reference,
            ", ".join(filter(None, [get_label(saving.quality), saving.circumstances])),
            f"{saving.over[0]:.4g} to {saving.over[1]:.4g}",
            f"{saving.bd_rate_percent:+.1f}%",
            "{:+.1f}% to {:+.1f}%".format(*saving.interval) if saving.interval else "–",
        ]
        for saving in savings
    ]
    return Table(["scheme", "against", "at equal", "common range", "BD-rate", "95% interval"], rows)


def build_table(rows: list[Row]) -> Table:
    """Return `rows`, which have the same keys, as text."""
    cells = [["–" if cell is None else str(cell) for cell in row.values()] for row in rows]
    return Table(list(rows[0]), cells)


def build_point_tables(results: list[PointResult], with_margins: bool) -> list[tuple[str, Table]]:
    """Return a title and a table for each set of a model's points that have the same option names."""
    tables = []
    has_precoders = any(result.settings["feedback"] == "eigenvector" for result in results)
    for model, model_results in group_items(results, lambda result: result.model).items():
        model_names = find_varying_names([result.settings.items() for result in model_results])
        model_names |= {"feedback"} if has_precoders else set()
        for rows in group_items(model_results, lambda result: tuple(result.settings)).values():
            column_names = find_varying_names([result.settings.items() for result in rows])
            constants = describe_settings(rows[0].settings.items(), model_names - column_names)
            title = ", ".join(filter(None, [model, constants]))
            tables.append((title, _build_point_table(rows, column_names, with_margins)))
    return tables


def _build_point_table(results: list[PointResult], option_names: set[str], with_margins: bool) -> Table:
    columns = {
        name.replace("snr_db", "SNR (dB)").replace("_", " "): [
            format_value(result.settings[name]) for result in results
        ]
        for name in (FILE, *AXES)
        if name in option_names
    }
    is_informative = {
        "mu_se": any(result.settings.get("users") != 1 for result in results),
        "mean_rank": any(result.settings.get("rank") == "auto" for result in results),
        BITS_PER_SLOT: any("report_every" in result.settings for result in results),
    }
    for name, (header, digits) in _COLUMNS.items():
        if any(name in result.metrics for result in results) and is_informative.get(name, True):
            columns[header] = [_format_cell(each.metrics.get(name), digits, with_margins) for each in results]
    if is_lossy(results[0].settings):
        columns["lost"] = [
            f"{round(each.metrics['report_loss_rate'].value * each.trials)}/{each.trials}" for each in results
        ]
    return Table(list(columns), list(map(list, zip(*columns.values(), strict=True))))


def _format_cell(estimate: MetricEstimate | None, digits: int, with_margin: bool) -> str:
    if estimate is None:
        return "–"
    value, low, high = estimate
    if not with_margin or low is None or high is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} ± {max(value - low, high - value):.{digits}f}"


def format_csv(results: list[PointResult]) -> str:
    """Return a header and a row for each result."""
    option_names = [name for name in (FILE, *AXES) if any(name in result.settings for result in results)]
    metric_names = list(dict.fromkeys(name for result in results for name in result.metrics))
    return format_csv_rows([_flatten_result(result, option_names, metric_names) for result in results])


def _flatten_result(result: PointResult, option_names: list[str], metric_names: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {"model": result.model}
    for name in option_names:
        value = result.settings.get(name)
        column = "granted_uses" if name == "channel_uses" else name
        row[column] = format_value(value) if isinstance(value, list) else value
    row |= {"trials": result.trials, "skipped": result.skipped}
    for name in metric_names:
        row |= zip((name, f"{name}_low", f"{name}_high"), result.metrics.get(name, [None] * 3), strict=True)
    row |= result.model_dump(include={"fingerprint", "data_digest", "format_version"})
    return row | {f"{name}_version": version for name, version in result.versions.items()}
