"""What all plots share: panels, plain text, and small PNG files."""

import math
import re
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from csilink.common.files import write_atomically

DPI = 110
_MARKERS = "osD^vPX"
_AUTOMATIC_LABEL = re.compile(r"_(child\d+|container\d+|nolegend_)")


def escape_mathtext(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour and marker of curve `index`. The first 70 all differ."""
    return {"color": f"C{index % 10}", "marker": _MARKERS[index % len(_MARKERS)]}


def create_panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.6, 3.6)
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels. `size` is one panel's, in inches; a single panel is wider."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(6.6, columns * size[0] + 0.6), rows * size[1] + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def add_legend_below(figure: Figure) -> None:
    """Add one legend for all panels, and enlarge the figure to hold it."""
    artists: list[Any] = [
        artist
        for axes in figure.axes
        for artist in (*axes.lines, *axes.collections, *axes.patches, *axes.containers)
    ]
    entries = {
        label: artist
        for artist in artists
        # Matplotlib's own search would also drop a user's label that starts with "_".
        if (label := str(artist.get_label() or "")) and not _AUTOMATIC_LABEL.fullmatch(label)
    }
    if entries:
        entry_inches = 0.8 + 0.075 * max(map(len, entries))
        columns = max(1, min(len(entries), int(figure.get_figwidth() / entry_inches)))
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(entries) / columns))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, fontsize=9)


def render_png(figure: Figure, software: str = "csilink") -> bytes:
    """Return `figure` as a PNG with a palette, which takes a third of the space, and a Software tag."""
    rendered, compressed = BytesIO(), BytesIO()
    figure.savefig(rendered, format="png", dpi=DPI)
    image = Image.open(rendered).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    metadata = PngInfo()
    metadata.add_text("Software", software)
    image.save(compressed, "png", optimize=True, pnginfo=metadata)
    return compressed.getvalue()


def save_png(figure: Figure, path: Path, software: str = "csilink") -> None:
    """Write `render_png(figure, software)` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(render_png(figure, software))
