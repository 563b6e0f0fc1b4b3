"""A load test's result as tables and sentences, for the terminal and the HTML page."""

from collections.abc import Iterator

from csilink.experiments.loadtest.metrics import LoadPoint, group_points, list_stages, select_point
from csilink.experiments.loadtest.run import LoadTestResult
from csilink.plots.pages import Table

_COLUMNS = {
    "c": ("c", "g"),
    "payload_bits": ("bits", ".1f"),
    "reports_per_s": ("reports/s", ".1f"),
    **{
        name: (name.replace("_", " "), "d")
        for name in ("sent", "refused", "timed_out", "unavailable", "lost")
    },
}


def build_tables(result: LoadTestResult) -> Iterator[tuple[str, Table]]:
    """Yield the title and content of each table: two for each load, and one more for a session."""
    for load, points in group_points(result.points).items():
        rows = [
            [_format_cell(each.summary[name], spec) for name, (_, spec) in _COLUMNS.items()]
            for each in points
        ]
        yield f"{result.info.id}, {load}", Table([header for header, _ in _COLUMNS.values()], rows)
        headers = ["stage", "c", "mean", "CPU", "p50", "p95", "p99"]
        rows = [
            [stage, _format_cell(point.c, "g"), *cells]
            for stage in list_stages(points)
            for point in points
            if (cells := _format_stage(point, stage))
        ]
        unit = "slot" if load.ues else "report"
        yield (
            f"Latency in ms per {unit}, from the time it was due; the means add up to the total",
            Table(headers, rows),
        )
        if load.ues:
            rows = [
                [
                    _format_cell(point.c, "g"),
                    str(point.summary["late_slots"]),
                    *(f"{n:.1f}" for n in counts.values()),
                ]
                for point in points
                if (counts := point.summary["ues_per_core"])
            ]
            title = f"UEs per core at a period of {result.config.schedule.period_ms:g} ms, from CPU time"
            yield title, Table(["c", "late slots", "UE", "channel", "BS", "all three"], rows)


def format_findings(result: LoadTestResult) -> Iterator[str]:
    """Yield one line on the fit, and one on the budget at each load."""
    if fit := result.fit:
        low_us, high_us = fit.t_lm_interval_us
        yield (
            f"Eq. 24 on {fit.decodes:,} unbatched decodes: T_lm = {fit.t_lm_us:.1f} µs "
            f"(95% interval {low_us:.1f} to {high_us:.1f}), Z = {fit.latents}, "
            f"intercept {fit.intercept_ms:.2f} ms"
            + ("" if fit.r_squared is None else f", R² = {fit.r_squared:.4f}")
        )
    if result.fit_withheld_reason:
        yield f"Eq. 24 cannot be fitted, because {result.fit_withheld_reason}."
    budget = result.config.budget
    for load, points in group_points(result.points).items() if budget.budget_ms else ():
        is_met, point, latency_ms = select_point(points, budget)
        verdict = "met" if is_met else "not met"
        if point and point.c is not None:
            verdict = (
                f"smallest payload at c = {point.c:g}" if is_met else f"not met; closest at c = {point.c:g}"
            )
        if point:
            unanswered_count = len(point.samples) - len(point.answered)
            verdict += f" ({latency_ms:.2f} ms" + (
                f", {unanswered_count} unanswered)" if unanswered_count else ")"
            )
        limit = f"{budget.budget_stage} {budget.budget_percentile} within {budget.budget_ms:g} ms"
        yield f"{limit}, {load}: {verdict}"


def _format_stage(point: LoadPoint, stage: str) -> list[str]:
    """A stage that is nested in another has percentiles only."""
    if not (percentiles := point.summary.get(f"{stage}_ms")):
        return []
    means = point.summary["breakdown_ms"].get(stage, {})
    return [_format_cell(ms, ".2f") for ms in (means.get("wall"), means.get("cpu"), *percentiles.values())]


def _format_cell(value: float | None, spec: str) -> str:
    return "–" if value is None else format(value, spec)
