"""`csilink sweep`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from csilink.cli.link_options import add_link_options
from csilink.cli.options import DEFAULT_MODEL, DomainOption, JsonOption, LlmOption
from csilink.cli.reading import AxesOption, KeyOption, SchedulerOption, WorkersOption
from csilink.common.output_directory import open_output_directory
from csilink.csi.errors import InputError
from csilink.experiments.axes import AXES


@add_link_options(AXES, lists=True)
def sweep_options(
    paths: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files of CSI, a recipe in a .toml file, or both.")
    ],
    *,
    model: Annotated[
        list[str] | None,
        Option(help="Ids or directories; BD-rates are against the first.", show_default=DEFAULT_MODEL),
    ] = None,
    out: Annotated[Path, Option(help="The output directory. Its finished points are not run again.")] = Path(
        "sweep"
    ),
    title: Annotated[
        str | None, Option(help="The title of the plots.", show_default="the file's name")
    ] = None,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    limit: Annotated[int | None, Option(help="Use only this many reports, from the start.")] = None,
    max_trials: Annotated[
        int | None,
        Option(
            help="Repeat the reports under fresh noise, up to this many in total.", show_default="one pass"
        ),
    ] = None,
    enough_losses: Annotated[
        int | None, Option(help="Stop repeating once this many reports are lost.", show_default="100")
    ] = None,
    device: Annotated[
        str | None, Option(help="The torch device of the lossy networks.", show_default="cpu")
    ] = None,
    llm: LlmOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
    settings: dict[str, Any],
) -> None:
    """Run the link at every combination of options; write CSV, plots and an HTML report.

    Each option after --json takes a list, such as --c 0,0.5,1 or --snr-db none,-10:10:5. Options override the
    recipe. Repeat the command to resume it.
    """
    from csilink.cli.terminal import create_progress_bar, print_notice, print_table
    from csilink.experiments.sweep.charts import list_charts
    from csilink.experiments.sweep.comparisons import compare_schemes
    from csilink.experiments.sweep.recipe import build_recipe
    from csilink.experiments.sweep.report import serialise_sweep, write_report
    from csilink.experiments.sweep.run import HTML_NAME, resolve_sweep, run_sweep
    from csilink.experiments.sweep.tables import build_point_tables, build_savings_table, build_table

    recipe_paths = [path for path in paths if path.suffix.lower() == ".toml"]
    data_paths = [path for path in paths if path not in recipe_paths]
    if len(recipe_paths) > 1:
        raise InputError(f"give at most one recipe, not {' '.join(map(str, recipe_paths))}")
    if missing := [path for path in data_paths[1:] if not path.exists()]:
        raise InputError(
            f"there is no file {missing[0]}; if it is an option's value, join values with commas"
        )
    file = data_paths[0] if len(data_paths) == 1 else data_paths or None
    overrides = settings | {"file": file, "domain": domain, "key": key, "axes": axes}
    overrides |= {"model": model, "title": title, "device": device, "llm": llm, "limit": limit}
    overrides |= {"max_trials": max_trials, "enough_losses": enough_losses}
    config = resolve_sweep(build_recipe(next(iter(recipe_paths), None), overrides, DEFAULT_MODEL))
    with open_output_directory(out) as directory, create_progress_bar(transient=True) as progress:
        sweep = run_sweep(config, directory, progress, workers, scheduler)
        progress.add_task("plots", total=None)
        charts = list_charts(sweep.results)
        comparisons = compare_schemes(sweep, charts)
        write_report(sweep, charts, comparisons, directory)
    if as_json:
        print(json.dumps(serialise_sweep(sweep, comparisons)))
    else:
        for table_title, table in build_point_tables(sweep.results, with_margins=False):
            print_table(table_title, *table)
        if comparisons.savings:
            print_table("Bits at equal quality", *build_savings_table(comparisons.savings))
        if gains := comparisons.tables["gains"]:
            print_table("Gains over eType II at equal bits", *build_table(gains))
    for dataset in sweep.datasets.values():
        print_notice(f"Read {dataset.description}")
    run_count = len(sweep.points) - sweep.reused_count
    print_notice(f"Points: ran {run_count}, reused {sweep.reused_count}. Open {out / HTML_NAME}")
