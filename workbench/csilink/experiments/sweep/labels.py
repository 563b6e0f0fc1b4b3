"""The coordinates of charts, and their labels, from the declarations of options and metrics."""

from collections.abc import Container, Iterable
from typing import Any

from csilink.evaluation.metrics import METRICS
from csilink.experiments.axes import AXES, collect_axes, format_value
from csilink.link.conditions import Conditions
from csilink.phy.config import BIT_PAYLOAD_OPTIONS, UplinkConfig

BITS, BITS_PER_SLOT = RATE_METRICS = "payload_bits", "bits_per_slot"
FILE = "file"
"""The setting that names a result's file, in a sweep over several."""
QUALITY_METRICS = [name for name, metric in METRICS.items() if metric.better]
_SCHEME_OPTIONS = {"seed", "predict", "predictor", *BIT_PAYLOAD_OPTIONS}
_CONDITION_AXES = [
    axis for axis in collect_axes(UplinkConfig, Conditions).values() if axis.name not in _SCHEME_OPTIONS
]
CONDITIONS = [FILE, *(axis.name for axis in _CONDITION_AXES)]
"""The settings that all schemes in a panel share. Any other option belongs to a scheme, and so to a curve."""
NUMERIC_CONDITIONS = [axis.name for axis in _CONDITION_AXES if axis.syntax in ("int", "float")]
COORDINATES = [*QUALITY_METRICS, *RATE_METRICS, "report_loss_rate", "bler", "mean_rank", *NUMERIC_CONDITIONS]


def get_label(name: str) -> str:
    """Return the label of a metric or an option on a plot axis, with its unit."""
    declaration = METRICS.get(name) or AXES[name].info
    label = declaration.label or name.replace("_", " ")
    return f"{label} ({declaration.unit})" if declaration.unit else label


def describe_settings(settings: Iterable[tuple[str, Any]], only: Container[str] | None = None) -> str:
    """Return the text of a legend or a title for `settings`, or for those of them that `only` names."""
    return ", ".join(_format_legend(name, value) for name, value in settings if only is None or name in only)


def _format_legend(name: str, value: Any) -> str:
    if name == FILE:
        return str(value)
    info = AXES[name].info
    template = info.legend or f"{info.label or name.replace('_', ' ')} {{}} {info.unit}"
    return template.format(format_value(value)).strip()
