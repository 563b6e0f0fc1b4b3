"""A load test's JSON, and the files of its output directory."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from csilink.common.output_directory import OutputDirectory
from csilink.experiments.loadtest.metrics import group_points, select_point
from csilink.experiments.loadtest.options import Load
from csilink.experiments.loadtest.run import LoadTestResult
from csilink.experiments.loadtest.tables import build_tables, format_findings
from csilink.experiments.versions import get_package_versions
from csilink.plots.pages import format_csv_rows, render_page

FILENAMES = "loadtest.json", "loadtest.csv", "loadtest.png", "loadtest.html"


def serialise_result(result: LoadTestResult) -> dict[str, Any]:
    """Return what `--json` prints."""
    config, budget, choices = result.config, result.config.budget, []
    for load, points in group_points(result.points).items():
        is_met, point, latency_ms = select_point(points, budget)
        c = point.c if point else None
        choice = {"met": is_met, "c": c if is_met else None, "closest_c": None if is_met else c}
        choices.append({**load.serialise_fields(), **choice, "latency_ms": latency_ms})
    budget_fields = {name.removeprefix("budget_"): value for name, value in budget}
    load_lists = {
        name: [value for load in config.loads if (value := getattr(load, name))] for name in Load.model_fields
    }
    return {
        "points": [point.summary for point in result.points],
        "fit": result.fit and result.fit._asdict(),
        "fit_withheld": result.fit_withheld_reason,
        "budget": budget.budget_ms and budget_fields | {"choices": choices},
        "format_version": 1,
        "model": result.info.id,
        "fingerprint": result.info.fingerprint,
        "versions": get_package_versions(),
        "traffic": {"c": config.c_values, **load_lists, **dict(config.schedule), "settings": config.settings},
    }


def write_report(result: LoadTestResult, png: bytes, directory: OutputDirectory) -> None:
    """Write `FILENAMES` to `directory`. `png` is the plot."""
    content = serialise_result(result)
    rows = [{"model": result.info.id, **dict(_flatten_fields(point))} for point in content["points"]]
    columns = [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if any(row.get(name) is not None for row in rows)
    ]
    page = render_page(
        __name__,
        "report.html.j2",
        content=content,
        png=b64encode(png).decode(),
        findings=list(format_findings(result)),
        tables=list(build_tables(result)),
        traffic=json.dumps(content["traffic"]),
    )
    csv = format_csv_rows([{name: row.get(name) for name in columns} for row in rows])
    files = (json.dumps(content, indent=1) + "\n").encode(), csv.encode(), png, page.encode()
    for name, data in zip(FILENAMES, files, strict=True):
        with directory.write_file(name) as temporary_path:
            temporary_path.write_bytes(data)


def _flatten_fields(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_fields(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value
