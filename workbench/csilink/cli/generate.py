"""`csilink generate`"""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from csilink.cli.link_options import add_link_options
from csilink.cli.options import drop_unset_options
from csilink.cli.reading import SchedulerOption, WorkersOption
from csilink.cli.terminal import create_progress_bar
from csilink.csi.errors import InputError
from csilink.datasets.scenario import Scenario
from csilink.experiments.axes import collect_axes


@add_link_options(collect_axes(Scenario))
def generate_dataset(
    *,
    out: Annotated[Path, Option(help="The .npz file to write.")],
    settings: dict[str, Any],
    bandwidth_hz: Annotated[
        float | None, Option(help="Sets the spacing or, with --spacing-hz, the number of subcarriers.")
    ] = None,
    delay_spread_ns: Annotated[float | None, Option(help="CDL: the RMS value.", show_default="100")] = None,
    slot_ms: Annotated[float | None, Option(help="The interval between slots.", show_default="5")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Generate a file of CSI, which records its layout and settings."""
    from csilink.datasets.files import check_output_path
    from csilink.datasets.generate import generate_file
    from csilink.datasets.rays import read_rays

    check_output_path(out, ".npz")
    settings |= drop_unset_options(
        delay_spread_s=delay_spread_ns and delay_spread_ns / 1e9, slot_s=slot_ms and slot_ms / 1e3
    )
    if settings.get("scenario") == "deepmimo":
        if "ray_file" not in settings or "carrier_hz" in settings:
            raise InputError("scenario deepmimo requires --ray-file, whose rays determine --carrier-hz")
        rays = read_rays(Path(settings["ray_file"]))
        settings = drop_unset_options(samples=len(rays), carrier_hz=rays.carrier_hz) | settings
    elif "samples" not in settings:
        raise InputError("give --samples, the number of users")
    if bandwidth_hz is not None:
        settings |= _resolve_bandwidth(bandwidth_hz, settings)
    scenario = Scenario(**settings)
    with create_progress_bar(transient=True) as progress:
        on_progress = partial(
            progress.advance, progress.add_task(scenario.scenario, total=scenario.report_count)
        )
        generate_file(out, scenario, workers=workers, scheduler=scheduler, on_progress=on_progress)


def _resolve_bandwidth(bandwidth_hz: float, settings: dict[str, Any]) -> dict[str, Any]:
    if not 0 < bandwidth_hz < math.inf or {"subcarriers", "spacing_hz"} <= settings.keys():
        raise InputError("--bandwidth-hz must be above 0, and replaces either --subcarriers or --spacing-hz")
    if "spacing_hz" in settings:
        return {"subcarriers": int(bandwidth_hz // settings["spacing_hz"])}
    return {"spacing_hz": bandwidth_hz / Scenario(**settings).subcarriers}
