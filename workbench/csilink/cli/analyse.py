"""`csilink analyse`"""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from csilink.cli.options import ArrayOption, DomainOption, JsonOption, LinkBudgetOption, parse_array
from csilink.cli.reading import AxesOption, KeyOption
from csilink.csi.errors import InputError

_PLOT_SOFTWARE = "csilink analyse"


def run_analysis(
    files: Annotated[list[Path], Argument(help="CSI with its path loss kept.")],
    domain: DomainOption = None,
    key: KeyOption = None,
    axes: AxesOption = None,
    array: ArrayOption = None,
    link_budget_db: LinkBudgetOption = None,
    samples: Annotated[int, Option(min=10, max=10_000, help="The maximum number of users to sample.")] = 2000,
    neighbours: Annotated[int, Option(min=1, help="k of the k-NN estimator.")] = 3,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Of the sample and of t-SNE.")] = 0,
    plot: Annotated[Path | None, Option(help="Save the t-SNE plot to this .png file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Repeat SemCSINet's analysis: the CQI's entropy, its information about H, and a t-SNE plot."""
    if not find_spec("sklearn"):
        raise InputError("analyse needs scikit-learn: in a clone, pip install '.[analysis]'")

    import numpy as np

    from csilink.cli.terminal import print_table
    from csilink.datasets.files import check_output_path
    from csilink.experiments.cqi.analysis import CqiAnalysis
    from csilink.plots.figures import save_png
    from csilink.training.data import load_training_data
    from csilink.training.semcsinet.data import convert_to_responses, make_architecture

    array_shape = parse_array(array)
    if plot:
        check_output_path(plot, ".png")
        _check_plot_replaceable(plot)
    data = convert_to_responses(load_training_data(files, domain, seed, key=key, axes=axes))
    # The ratio affects neither the CQI nor the alignment.
    architecture = make_architecture(data, Fraction(1, 16), array_shape, link_budget_db)
    users = np.concatenate([data.train[:samples], data.held_out])[:samples]
    analysis = CqiAnalysis(users, architecture, seed)
    rows = analysis.compute_rows(neighbours)
    title = f"{', '.join(file.name for file in files)}: {len(users):,} users"
    if plot:
        save_png(analysis.plot_embedding(title), plot, software=_PLOT_SOFTWARE)
    if as_json:
        settings = {"users": len(users), "link_budget_db": architecture.link_budget_db}
        print(
            json.dumps(settings | {"neighbours": neighbours, "seed": seed, "rows": list(map(asdict, rows))})
        )
        return
    print_table(
        f"{title}, link budget {architecture.link_budget_db:g} dB",
        ["CQI", "entropy", "information about H/‖H‖", "once aligned", "if shuffled", "users used"],
        [
            [cqi, *("–" if value is None else f"{value:.2f}" for value in bits), f"{share_used:.0%}"]
            for cqi, *bits, share_used in (asdict(row).values() for row in rows)
        ],
        "In bits. Users with a unique CQI are excluded. If there are many, all estimates are too low.",
    )


def _check_plot_replaceable(path: Path) -> None:
    """A plot records in its metadata that this command wrote it."""
    from PIL import Image

    with suppress(OSError), Image.open(path) as image:
        if image.info.get("Software") == _PLOT_SOFTWARE:
            return
    if os.path.lexists(path):
        raise InputError(
            f"{path} exists and was not written by {_PLOT_SOFTWARE}; move it, or choose another --plot"
        )
