"""Latency and bits against c or, if there is only one c, latency and throughput against the load."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csilink.experiments.loadtest.metrics import PERCENTILES, LoadPoint
from csilink.experiments.loadtest.run import LoadTestResult
from csilink.plots.figures import add_legend_below, create_panels, escape_mathtext, get_line_style

_STAGE_LABELS = {"lossless_decode": "lossless decoding at the BS (ms)", "total": "total latency (ms)"}


def draw_load_test(result: LoadTestResult) -> Figure:
    """Return one panel for each latency, and one for the payload size or the throughput."""
    varies_c = len({point.c for point in result.points}) > 1
    curves: dict[str, dict[float, LoadPoint]] = {}
    for point in result.points:
        load = point.load
        if varies_c:
            curves.setdefault(str(load), {})[point.c or 0] = point
        elif load.ues:
            curves.setdefault("session (per slot)", {})[1e3 * load.ues / point.period_ms] = point
        else:
            curves.setdefault("open loop" if load.rate else "closed loop", {})[
                load.rate or point.reports_per_s
            ] = point

    stages = [
        stage for stage in _STAGE_LABELS if any(point.summary[f"{stage}_ms"] for point in result.points)
    ]
    figure, panels = create_panels(len(stages) + 1, size=(3.3, 3.1))
    for index, (label, curve) in enumerate(curves.items()):
        points, style = dict(sorted(curve.items())), get_line_style(index)
        for axes, stage in zip(panels, stages, strict=False):
            _draw_latency(axes, points, stage, label, style)
        if not varies_c:
            panels[-1].plot(list(points), [point.reports_per_s for point in points.values()], **style)
    if varies_c:
        largest = max(curves.values(), key=lambda curve: sum(len(point.answered) for point in curve.values()))
        bits = {c: point.summary["payload_bits"] or math.nan for c, point in sorted(largest.items())}
        panels[-1].plot(list(bits), list(bits.values()), "ko-")
    if fit := result.fit:
        label = f"Eq. 24 on unbatched decodes: T_lm = {fit.t_lm_us:.1f} µs"
        panels[0].plot([0, 1], [fit.predict_decode_ms(0), fit.predict_decode_ms(1)], "k:", label=label)

    for axes, stage in zip(panels, stages, strict=False):
        minimum, maximum = axes.yaxis.get_data_interval()
        axes.set_ylabel(_STAGE_LABELS[stage])
        if stage == "total" and maximum > 30 * minimum:
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
    panels[-1].set_ylabel("payload (bits per report)" if varies_c else "answered (reports/s)")
    for axes in panels:
        axes.set_xlabel("c (fraction of symbols for the FM)" if varies_c else "offered load (reports/s)")
        axes.grid(alpha=0.3)
    figure.suptitle(escape_mathtext(f"{result.info.id} over gRPC"), fontsize=11)
    add_legend_below(figure)
    return figure


def _draw_latency(
    axes: Axes, points: dict[float, LoadPoint], stage: str, label: str, style: dict[str, Any]
) -> None:
    latencies = {x: latency for x, point in points.items() if (latency := point.summary[f"{stage}_ms"])}
    p50, p95, p99 = ([latency[name] for latency in latencies.values()] for name in PERCENTILES)
    axes.plot(list(latencies), p50, label=f"{label}: median, shaded to p95", **style)
    axes.fill_between(list(latencies), p50, p95, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(list(latencies), p99, "--", linewidth=1, markersize=3, label=f"{label}: p99", **style)
