"""The files that a sweep writes beside its points: CSV, JSON, the plots and one HTML page."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from csilink.common.output_directory import OutputDirectory
from csilink.experiments.sweep.charts import Chart, get_family
from csilink.experiments.sweep.comparisons import Comparisons
from csilink.experiments.sweep.draw import draw_chart
from csilink.experiments.sweep.labels import RATE_METRICS, get_label
from csilink.experiments.sweep.run import CSV_NAME, HTML_NAME, JSON_NAME, Sweep
from csilink.experiments.sweep.sample_plots import draw_constellations, draw_reconstructions
from csilink.experiments.sweep.tables import build_point_tables, build_savings_table, build_table, format_csv
from csilink.plots.figures import render_png
from csilink.plots.pages import format_csv_rows, format_latex, render_page


def serialise_sweep(sweep: Sweep, comparisons: Comparisons) -> dict[str, Any]:
    """Return the content of results.json."""
    datasets = {
        name: {"description": each.description, "reports": each.report_count, "digest": each.digest}
        for name, each in sweep.datasets.items()
    }
    return {
        "format_version": 1,
        "recipe": sweep.recipe.model_dump(mode="json"),
        "data": next(iter(datasets.values())),
        "files": datasets,
        "points": [result.model_dump(mode="json", exclude={"jackknife"}) for result in sweep.results],
        "bd_rates": [saving._asdict() for saving in comparisons.savings],
        **comparisons.tables,
    }


def write_report(
    sweep: Sweep, charts: list[Chart], comparisons: Comparisons, directory: OutputDirectory
) -> None:
    """Write the tables, the plots and the page to `directory`, and delete the outdated ones that it owns."""
    contents = {
        CSV_NAME: format_csv(sweep.results).encode(),
        JSON_NAME: (json.dumps(serialise_sweep(sweep, comparisons), indent=1) + "\n").encode(),
    }
    tables = {name: build_table(rows) for name, rows in comparisons.tables.items() if rows}
    for name, table in tables.items():
        contents[f"tables/{name}.csv"] = format_csv_rows(comparisons.tables[name]).encode()
        contents[f"tables/{name}.tex"] = format_latex(table, text_column_count=3).encode()
    images = []
    for stem, caption, figure in _draw_figures(sweep, charts):
        png = contents[f"plots/{stem}.png"] = render_png(figure)
        images.append((caption, b64encode(png).decode()))
    page = render_page(
        __name__,
        "report.html.j2",
        sweep=sweep,
        images=images,
        savings=build_savings_table(comparisons.savings),
        tables=tables,
        points=build_point_tables(sweep.results, with_margins=True),
        fingerprints={result.model: result.fingerprint for result in sweep.results},
        seeds=sorted({result.settings["seed"] for result in sweep.results}),
        versions=sorted({entry for result in sweep.results for entry in result.versions.items()}),
        recipe=sweep.recipe.model_dump_json(exclude_defaults=True),
    )
    contents[HTML_NAME] = page.encode()
    directory.check_available(*contents)
    directory.remove_files(
        *(name for name in directory.owned_names - set(contents) if name.startswith(("plots/", "tables/")))
    )
    for name, content in contents.items():
        with directory.write_file(name) as temporary_path:
            temporary_path.write_bytes(content)


def _draw_figures(sweep: Sweep, charts: list[Chart]) -> Iterator[tuple[str, str, Figure]]:
    """Yield each figure with the stem of its file name and its caption."""
    families = list(dict.fromkeys(get_family(result.model) for result in sweep.results))
    for chart in charts:
        for page, figure in enumerate(draw_chart(chart, sweep.title, families, sweep.recipe.published), 1):
            yield chart.name + (f"-{page}" if page > 1 else ""), _format_caption(chart), figure
    if plot := draw_reconstructions(sweep):
        caption = "True and reconstructed CSI of the first report, at each scheme's point of median SGCS."
        yield "true-and-rebuilt", caption, plot
    if plot := draw_constellations(sweep):
        yield "constellation", "The symbols of the first few reports, at each scheme's highest SNR.", plot


def _format_caption(chart: Chart) -> str:
    y = get_label(chart.y)
    caption = f"{y[0].upper()}{y[1:]} against {get_label(chart.x)}."
    if chart.name == "rate-distortion-complexity":
        return f"{caption} A higher c leaves fewer symbols to the serial LM, so decoding is faster."
    if chart.x in RATE_METRICS:
        return f"{caption} A line joins a scheme's Pareto front; faint markers are its other points."
    if chart.y == "report_loss_rate":
        return f"{caption} Where no report was lost, a triangle marks the upper end of the interval."
    return caption
