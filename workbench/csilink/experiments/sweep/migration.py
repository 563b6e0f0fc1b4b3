"""Output directories of release 0.2.0, which have no manifest and some results that fixes have outdated."""

import json
import re
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from csilink.codecs.base import AnyCodec
from csilink.common.output_directory import OutputDirectory
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.inputs import DatasetSummary
from csilink.experiments.sweep.points import SweepPoint
from csilink.phy.small_block import MAX_MESSAGE_BITS

PREVIOUS_VERSION = "0.2.0"

_QUALITY_MARGIN_DB = 6  # A mean this close to the bound has reports above it.
_POINT_NAME = re.compile(r"[0-9a-f]{24}\.json")
_PLOT_NAME = re.compile(
    r"((nmse-db|sgcs|[sm]u-se(-p5)?|report-loss-rate|channel-uses)-against-"
    r"(bits|channel-uses|(estimation-|downlink-)?snr-db|(delay-)?slots|users)"
    r"|rate-distortion-complexity|true-and-rebuilt|constellation)(-\d+)?\.png"
)


def adopt_previous_files(directory: OutputDirectory) -> None:
    """Add to the manifest each file whose name and content show that a sweep of 0.2.0 wrote it.

    A plot qualifies only if the sweep's HTML page embeds the same bytes.
    """
    if any(name.startswith("points/") for name in directory.owned_names):
        return
    root, names = directory.path, []
    for path in root.glob("points/*.json"):
        with suppress(ValueError):
            if _POINT_NAME.fullmatch(path.name) and PointResult.model_validate_json(_read_file(path)):
                names.append(f"points/{path.name}")
    if not names:
        return
    with suppress(ValueError, TypeError):
        if {*json.loads(_read_file(root / "results.json"))} == {
            "format_version",
            "recipe",
            "data",
            "points",
            "bd_rates",
        }:
            names.append("results.json")
    if re.match(
        rb"model,.*,data_digest,python_version,.*,torch_version\r\n", _read_file(root / "results.csv")
    ):
        names.append("results.csv")
    if b": csilink sweep</title>" in (page := _read_file(root / "report.html")):
        names.append("report.html")
        for path in root.glob("plots/*.png"):
            if _PLOT_NAME.fullmatch(path.name) and b'base64,%b"' % b64encode(_read_file(path)) in page:
                names.append(f"plots/{path.name}")
    directory.adopt_files(*names)


def is_outdated(result: PointResult, point: SweepPoint, codec: AnyCodec, dataset: DatasetSummary) -> bool:
    """Return whether a later fix changes the correct value of a metric in a `result` of 0.2.0."""
    values = {name: estimate.value for name, estimate in result.metrics.items()}
    has_small_block_code = (
        "snr_db" in point.settings and 0 < values.get("payload_bits", 0) <= MAX_MESSAGE_BITS
    )
    is_zero_padded = (
        "quantiser_bits" in codec.settings and dataset.sample.shape[-2] < codec.native_config.shape[-2]
    )
    return (
        values["crc_missed_rate"] > 0
        or "mu_se" in values
        or point.block_bits is not None
        or values.get("side_channel_uses", 0) != point.side_channel_uses
        or "estimation_snr_db" in codec.settings.intersection(point.settings)
        or dataset.has_null_subcarriers
        or has_small_block_code
        or is_zero_padded
        or _has_outdated_quality(point, values, dataset)
    )


def _has_outdated_quality(point: SweepPoint, values: dict[str, float], dataset: DatasetSummary) -> bool:
    """`quality` now bounds each report's error at 3 − 0.3·quality dB, and spans all receive antennas."""
    if (quality := point.settings.get("quality")) is None:
        return False
    if "nmse_db" in values and len(dataset.sample.shape) > 2:
        return True
    mean_error = 10 ** (values["nmse_db"] / 10) if "nmse_db" in values else 1 - values["sgcs"]
    return bool(mean_error > 10 ** ((3 - 0.3 * quality - _QUALITY_MARGIN_DB) / 10))


def _read_file(path: Path) -> bytes:
    """Return the content of a regular file, and nothing for a link or any other path."""
    return path.read_bytes() if path.is_file() and not path.is_symlink() else b""
