"""`csilink loadtest`"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from csilink.cli.link_options import add_link_options
from csilink.cli.options import DomainOption, JsonOption
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.terminal import create_progress_bar, print_notice, print_table
from csilink.common.output_directory import open_output_directory
from csilink.csi.errors import InputError
from csilink.experiments.loadtest.options import LOAD_TEST_AXES, LoadTestConfig

_MAX_FILE_REPORTS = 256


@add_link_options(LOAD_TEST_AXES, lists=True)
def run_loadtest(
    *,
    model: Annotated[str, Option(help="The id of a model that the services offer.")] = "tclnet-uma-cr16",
    file: Annotated[
        Path | None,
        Option(help=f"CSI, of which {_MAX_FILE_REPORTS} reports are sent in turn.", show_default="bundled"),
    ] = None,
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    out: Annotated[
        Path | None, Option(help="A directory for JSON, CSV, the plot and an HTML report.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Save the plot to this .png file.")] = None,
    as_json: JsonOption = False,
    ue: Annotated[str | None, Option(help="host:port of a UE service.")] = None,
    channel: Annotated[str | None, Option(help="host:port of a channel service.")] = None,
    bs: Annotated[str | None, Option(help="host:port of a BS service.")] = None,
    model_dir: Annotated[Path | None, Option(help="More models, for the services that this starts.")] = None,
    settings: dict[str, list[Any]],
) -> None:
    """Measure latency under load, on services of its own or on those at the given addresses.

    --c, --rate, --concurrency and --ues take lists, such as 0,0.5,1 or 10:50:10; the other options take one
    value. For a model that has a c, the default is --c 0:1:0.25.
    """
    from csilink.datasets.files import check_output_path, read_csi
    from csilink.execution.local_services import start_local_services
    from csilink.experiments.loadtest.plot import draw_load_test
    from csilink.experiments.loadtest.report import FILENAMES, serialise_result, write_report
    from csilink.experiments.loadtest.run import run_load_test
    from csilink.experiments.loadtest.tables import build_tables, format_findings
    from csilink.models.store import list_models
    from csilink.plots.figures import render_png, save_png
    from csilink.rpc.repository import make_unknown_model_error

    addresses: dict[str, Any] = {"ue": ue, "channel": channel, "bs": bs}
    starts_services = not any(addresses.values())
    if not starts_services and (model_dir or not all(addresses.values())):
        raise InputError("give all of --ue, --channel and --bs, without --model-dir, or none of them")
    if starts_services and model not in list_models(model_dir):
        raise make_unknown_model_error(model, list_models(model_dir))
    config = LoadTestConfig.from_lists(settings)
    if plot:
        check_output_path(plot, ".png")
    data = read_csi(file, domain, _MAX_FILE_REPORTS, key=key, axes=axes) if file else None

    with ExitStack() as outputs:
        if directory := out and outputs.enter_context(open_output_directory(out)):
            directory.check_available(*FILENAMES)
        with create_progress_bar(transient=True) as progress, ExitStack() as services:
            if starts_services:
                task = progress.add_task("starting the services", total=None)
                addresses = services.enter_context(start_local_services(model_dir, models=[model])).keywords
                progress.remove_task(task)
            result = run_load_test(model, addresses, data, config, progress)
        if data:
            print_notice(f"Read {data.description}")
        if as_json:
            print(json.dumps(serialise_result(result)))
        else:
            for title, table in build_tables(result):
                print_table(title, table.headers, table.rows)
            for line in format_findings(result):
                print(line)
        if plot:
            save_png(draw_load_test(result), plot)
        if directory:
            write_report(result, render_png(draw_load_test(result)), directory)
            print_notice(f"Wrote {directory.path / FILENAMES[-1]}")
