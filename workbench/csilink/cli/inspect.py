"""`csilink inspect`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from csilink.cli.options import DomainOption, JsonOption
from csilink.cli.reading import AxesOption, KeyOption
from csilink.cli.terminal import print_table

if TYPE_CHECKING:
    from csilink.datasets.inspection import Inspection

_DYNAMIC_RANGE_DB = 40


def inspect_file(
    file: Annotated[Path, Argument(help="A file of CSI, or a DeepMIMO v4 scenario directory.")],
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    limit: Annotated[int | None, Option(min=1, help="Inspect only the first reports.")] = None,
    plot: Annotated[Path | None, Option(help="Save the mean angle-delay power to this .png file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a file of CSI is read and what it holds."""
    from csilink.datasets.files import check_output_path, open_csi
    from csilink.datasets.inspection import inspect_source

    if plot:
        check_output_path(plot, ".png")
    with open_csi(file, domain, key=key, axes=axes) as source:
        inspection = inspect_source(source, limit)
    if plot:
        _plot_power(inspection, file.name, plot)
    if as_json:
        print(json.dumps(inspection.summary))
        return
    values = dict(inspection.summary)
    values |= {f"settings.{name}": value for name, value in values.pop("settings").items()}
    rows = [[name, _format_value(value)] for name, value in values.items() if value not in (None, [])]
    print_table(file.name, ["quantity", "value"], rows, numeric=False)


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.400}"


def _plot_power(inspection: Inspection, title: str, path: Path) -> None:
    """The mean shows the delay profile that users share, and one report shows whether it is sparse."""
    import numpy as np

    from csilink.plots.figures import create_panels, escape_mathtext, save_png

    figure, panels = create_panels(2, size=(4.0, 3.6))
    tap_count, angle_count = inspection.mean_power.shape
    # Leakage puts energy just before tap 0, which is the end of the circular delay axis.
    first_tap, first_angle = (
        0 if inspection.summary["domain"] == "angle-delay" else -(tap_count // 4),
        -(angle_count // 2),
    )
    extent = first_angle - 0.5, first_angle + angle_count - 0.5, first_tap + tap_count - 0.5, first_tap - 0.5
    report_count = inspection.summary["inspected"] - inspection.summary["skipped"]
    maps = {
        f"Mean of {report_count:,} reports": inspection.mean_power,
        "First report": inspection.first_power,
    }
    for panel, (label, power) in zip(panels, maps.items(), strict=True):
        relative = np.roll(power, (-first_tap, -first_angle), (0, 1)) / (power.max() or 1)
        levels_db = 10 * np.log10(np.maximum(relative, 10 ** (-_DYNAMIC_RANGE_DB / 10)))
        image = panel.imshow(levels_db, aspect="auto", extent=extent, vmin=-_DYNAMIC_RANGE_DB, vmax=0)
        panel.set(title=label, xlabel="Angle (DFT bin)", ylabel="Delay (tap)")
        panel.locator_params(integer=True)
    figure.colorbar(image, ax=panels, label="Power relative to the peak (dB)")
    figure.suptitle(escape_mathtext(title))
    save_png(figure, path)
