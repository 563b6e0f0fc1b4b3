"""Drawing a chart."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from csilink.evaluation.metrics import METRICS
from csilink.experiments.axes import AXES
from csilink.experiments.sweep.bd_rate import find_pareto_front
from csilink.experiments.sweep.charts import Chart, ChartCurve, get_rate_point, group_items
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.labels import RATE_METRICS, get_label
from csilink.experiments.sweep.recipe import PublishedCurve
from csilink.plots.figures import add_legend_below, create_panels, escape_mathtext, get_line_style

_MAX_PANELS_PER_FIGURE = 6


def draw_chart(
    chart: Chart, title: str, families: Sequence[str], published: Sequence[PublishedCurve]
) -> Iterator[Figure]:
    """Yield a figure for every few panels. The index in `families` sets a scheme's first colour."""
    styles = _assign_styles(chart, families)
    for panels in batched(chart.panels.items(), _MAX_PANELS_PER_FIGURE, strict=False):
        figure, all_axes = create_panels(len(panels), 2 if len(panels) == 4 else 3)
        for axes, (panel_title, curves) in zip(all_axes, panels, strict=True):
            axes.sharey(all_axes[0])
            for curve in curves:
                _draw_curve(axes, chart, curve, styles[curve.label])
            _draw_ideal_curve(axes, chart, curves)
            for index, other in enumerate(published):
                if {chart.x, chart.y} <= set(other.columns):
                    x, y = other.columns[chart.x], other.columns[chart.y]
                    axes.plot(x, y, f"k{'x+12'[index % 4]}:", label=escape_mathtext(other.label))
            _format_axes(axes, chart, panel_title)
        figure.suptitle(escape_mathtext(f"{title}\n{chart.subtitle}".strip()), wrap=True, fontsize=11)
        add_legend_below(figure)
        yield figure


def _assign_styles(chart: Chart, families: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the line style of each label. Curves that differ only in `side_channel` share a colour."""
    styles: dict[str, dict[str, Any]] = {}
    indices: dict[str, int] = {}
    for curve in (curve for curves in chart.panels.values() for curve in curves):
        key = curve.label.replace("side bits free", "side bits charged")
        if key not in indices:
            index, used_indices = families.index(curve.family), indices.values()
            indices[key] = max(len(families) - 1, *used_indices) + 1 if index in used_indices else index
        styles[curve.label] = get_line_style(indices[key]) | {"markersize": 4.5}
        if ("side_channel", "free") in curve.settings:
            styles[curve.label] |= {"linestyle": "--", "markerfacecolor": "white"}
    return styles


def _draw_curve(axes: Axes, chart: Chart, curve: ChartCurve, style: dict[str, Any]) -> None:
    results = sorted(curve.results, key=lambda result: _get_x(chart, result))
    x = np.array([_get_x(chart, result) for result in results])
    estimates = np.array([result.metrics[chart.y] for result in results], float)
    if chart.y == "channel_uses":
        estimates += [result.metrics.get("side_channel_uses", [0])[:1] for result in results]
    if chart.x in RATE_METRICS:
        front = set(find_pareto_front(get_rate_point(result, chart) for result in results))
        is_on_front = np.array([get_rate_point(result, chart) in front for result in results])
        faint_style: dict[str, Any] = {**style, "linestyle": "none", "alpha": 0.35}
        axes.plot(x[~is_on_front], estimates[~is_on_front, 0], **faint_style)
        x, estimates = x[is_on_front], estimates[is_on_front]
    y, low, high = estimates.T
    if chart.y == "report_loss_rate":
        axes.scatter(x[y == 0], high[y == 0], marker="v", color=style["color"], alpha=0.7)
        y = np.where(y > 0, y, np.nan)
    label = escape_mathtext(curve.label)
    axes.errorbar(x, y, [y - low, high - y], elinewidth=0.7, capsize=2, label=label, **style)


def _draw_ideal_curve(axes: Axes, chart: Chart, curves: list[ChartCurve]) -> None:
    """Draw the highest reference value at each x, since curves of different ranks have different ones."""
    if name := METRICS[chart.y].reference:
        results = [result for curve in curves for result in curve.results]
        by_x = group_items(results, lambda result: _get_x(chart, result))
        x = sorted(by_x)
        y = [
            max(each.metrics[name].value for each in (results if chart.x in RATE_METRICS else by_x[n]))
            for n in x
        ]
        axes.plot(x, y, "k-.", linewidth=1, label="ideal CSI")


def _get_x(chart: Chart, result: PointResult) -> float:
    return get_rate_point(result, chart)[0] if chart.x in RATE_METRICS else float(result.settings[chart.x])


def _format_axes(axes: Axes, chart: Chart, title: str) -> None:
    axes.set(xlabel=get_label(chart.x), ylabel=get_label(chart.y))
    axes.set_title(escape_mathtext(title), fontsize=10, wrap=True)
    axes.grid(alpha=0.3)
    if chart.y == "report_loss_rate":
        axes.update_datalim([(0, 0.1), (0, 1)], updatex=False)  # At least two labelled decades.
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if chart.x in AXES and AXES[chart.x].syntax == "int":
        axes.locator_params("x", integer=True)
    for letter, axis, name in ("x", axes.xaxis, chart.x), ("y", axes.yaxis, chart.y):
        low, high = axis.get_data_interval()
        if name in (*RATE_METRICS, "channel_uses") and high > 6 * low:
            axes.set(**{f"{letter}scale": "log"})
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
