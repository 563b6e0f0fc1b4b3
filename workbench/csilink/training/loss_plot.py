"""The plot of each training stage's loss against its steps."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from csilink.plots.figures import add_legend_below, create_panels, save_png


def plot_losses(curves: Mapping[str, list[list[float]]], units: Mapping[str, str], path: Path) -> None:
    """Write a PNG of `Trainer.curves`. `units` labels each stage's loss, by stage name prefix."""
    figure, panels = create_panels(len(curves))
    for axes, (stage, curve) in zip(panels, curves.items(), strict=True):
        steps, training, validation = np.array(curve).T
        for label, losses in {"training": training, "validation": validation}.items():
            if not np.isnan(losses).all():
                axes.plot(steps, losses, ".-", label=label)
        unit = next(unit for prefix, unit in units.items() if stage.startswith(prefix))
        axes.set(title=stage, xlabel="step", ylabel=unit)
        axes.grid(alpha=0.3)
    add_legend_below(figure)
    save_png(figure, path)
