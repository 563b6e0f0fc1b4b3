"""Statistics of a file's reports, from which a user can tell whether it was read correctly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, find_nonzero_reports
from csilink.csi.quality import compute_energies
from csilink.csi.structure.band import OccupiedBand, find_occupied_band
from csilink.csi.transform import to_angle_delay
from csilink.datasets.source import CsiSource

_DELAY_DYNAMIC_RANGE = 10**-2.5
"""Taps more than 25 dB below a report's strongest do not count towards its delay spread."""
_STRONGEST_FRACTION = 0.1


@dataclass(frozen=True)
class Inspection:
    """What `inspect_source` found.

    Attributes:
        summary: JSON-serialisable values by name. docs/data.md defines them.
        mean_power: [delay, angle], the mean of the reports' power maps, each normalised to sum to 1.
        first_power: [delay, angle], that of the first report that is not zero.
    """

    summary: dict[str, Any]
    mean_power: FloatArray
    first_power: FloatArray


def inspect_source(source: CsiSource, limit: int | None = None) -> Inspection:
    """Compute the statistics of the first `limit` reports, or of all, one chunk at a time."""
    band = find_occupied_band(source.chunks(limit), source.domain)
    map_shape = (band.crop_shape(source.shape) if band else source.shape)[-2:]
    total_power, first_power = np.zeros(map_shape), np.zeros(map_shape)
    report_count, gains_db, spreads, concentrations = 0, [], [], []
    for chunk in source.chunks(limit):
        report_count += len(chunk)
        if not len(csi := chunk[find_nonzero_reports(chunk)]):
            continue
        gains_db += (10 * np.log10(compute_energies(csi) / csi[0].size)).tolist()
        powers = _compute_power_maps(csi, source, band)
        first_power = first_power if first_power.any() else powers[0]
        total_power += powers.sum(0)
        spreads += _compute_delay_spreads(powers.sum(2)).tolist()
        ascending = np.sort(powers.reshape(len(powers), -1))
        concentrations += ascending[:, -max(int(_STRONGEST_FRACTION * powers[0].size), 1) :].sum(1).tolist()

    spread_taps = float(np.median(spreads)) if spreads and source.domain != "precoder" else None
    bandwidth_hz = source.settings.get("spacing_hz", 0) * source.settings.get("subcarriers", 0)
    spread_ns = 1e9 * spread_taps / bandwidth_hz if spread_taps and bandwidth_hz and not band else None
    summary = {
        "description": source.description,
        "reports": source.reports,
        "shape": list(source.shape),
        "domain": source.domain,
        "inspected": report_count,
        "skipped": report_count - len(gains_db),
        "null_subcarriers": band.null_indices.tolist() if band else [],
        **{
            f"gain_db_{name}": float(np.quantile(gains_db, quantile)) if gains_db else None
            for name, quantile in (("min", 0), ("p50", 0.5), ("max", 1))
        },
        "delay_spread_taps": spread_taps,
        "delay_spread_ns": spread_ns,
        "concentration": float(np.median(concentrations)) if concentrations else None,
        "settings": source.settings,
    }
    return Inspection(summary, total_power / max(len(gains_db), 1), first_power)


def _compute_power_maps(csi: ComplexArray, source: CsiSource, band: OccupiedBand | None) -> FloatArray:
    """Return [report, delay, angle], summed over receive antennas and normalised to sum to 1."""
    maps: ComplexArray = (band.crop_subcarriers(csi) if band else csi).astype(np.complex128)
    if source.domain != "angle-delay":
        maps = to_angle_delay(maps)
    powers = (np.abs(maps) ** 2).reshape(len(maps), -1, *maps.shape[-2:]).sum(1)
    return np.asarray(powers / powers.sum(axis=(1, 2), keepdims=True))


def _compute_delay_spreads(profiles: FloatArray) -> FloatArray:
    """Return the RMS width in taps of each circular profile [report, delay], measured around its peak."""
    tap_count = profiles.shape[1]
    weights = profiles * (profiles >= _DELAY_DYNAMIC_RANGE * profiles.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    # Paths arrive after the strongest more often than before it, so the circle is cut a quarter before it.
    delays = (np.arange(tap_count) - profiles.argmax(1)[:, None] + tap_count // 4) % tap_count
    deviations = delays - np.vecdot(weights, delays)[:, None]
    return np.asarray(np.sqrt(np.vecdot(weights, deviations**2)))
