"""Plots of single reports: true beside reconstructed CSI, and the symbols that the BS receives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from csilink.common.threads import limit_torch_threads
from csilink.csi.arrays import ComplexArray, Domain, FloatArray
from csilink.csi.precoders import to_precoders
from csilink.csi.transform import to_angle_delay
from csilink.experiments.sweep.charts import get_family, group_items
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.inputs import load_model
from csilink.experiments.sweep.labels import BITS, describe_settings
from csilink.experiments.sweep.points import SweepPoint
from csilink.experiments.sweep.run import Sweep
from csilink.link.source import ArraySource
from csilink.phy.uplink import on_air
from csilink.plots.figures import add_legend_below, create_panels, escape_mathtext

_MAX_SCHEMES, _MAX_RECEIVED_SYMBOLS, _MAX_SENT_SYMBOLS, _FLOOR_DB = 6, 3000, 400, -40


class _EvaluatedPoint(NamedTuple):
    point: SweepPoint
    result: PointResult


def draw_reconstructions(sweep: Sweep) -> Figure | None:
    """Draw the first report, at the point of each scheme that has the median SGCS."""
    points = [
        sorted(members, key=lambda each: each.result.metrics["sgcs"].value)[len(members) // 2].point
        for members in _group_delivering_points(sweep)
    ]
    if not points:
        return None
    figure, all_axes = create_panels(2 * len(points), columns=2, size=(3.6, 2.7))
    sample = _get_sample(sweep)
    csi, domain = sample.csi[:1], sample.domain
    for point, left, right in zip(points, all_axes[::2], all_axes[1::2], strict=True):
        keywords = _get_single_slot_keywords(point)
        blocks: list[ComplexArray] = []
        link = load_model(point.location, sweep.recipe).link
        summary = link.run_source(
            sample, limit=1, keep=blocks.append, refuse_small_grant=False, **keywords
        ).summary()
        is_precoder = point.settings["feedback"] == "eigenvector"
        true = to_precoders(csi, domain, 1, point.settings["subbands"]) if is_precoder else csi
        maps = [
            _compute_magnitudes(each[0], "precoder" if is_precoder else domain) for each in (true, *blocks)
        ]
        details = [
            f"{summary[BITS]:.0f} bits" if summary[BITS] else f"{summary['channel_uses']:.0f} channel uses",
            f"SGCS {summary['sgcs']:.2f}" if is_precoder else f"NMSE {summary['nmse_db']:.1f} dB",
            describe_settings(point.settings.items(), ["snr_db"]),
        ]
        titles = "true", f"reconstructed by {point.model}\n{', '.join(filter(None, details))}"
        for axes, magnitudes, title in zip((left, right), maps, titles, strict=True):
            decibels = 20 * np.log10(np.maximum(magnitudes / maps[0].max(), 1e-9))
            image = axes.imshow(decibels, vmin=_FLOOR_DB, vmax=0, aspect="auto", interpolation="nearest")
            axes.set(xlabel="angle (DFT bin)", ylabel="subband (index)" if is_precoder else "delay (tap)")
            axes.locator_params(integer=True)
            axes.set_title(escape_mathtext(title), fontsize=9)
    figure.colorbar(image, ax=all_axes, label="magnitude against the true peak (dB)", aspect=15 * len(points))
    return figure


def draw_constellations(sweep: Sweep) -> Figure | None:
    """Draw the symbols of the first few reports, at each scheme's highest SNR."""
    symbols_by_title = {}
    for members in _group_delivering_points(sweep):
        if noisy := [point for point, _ in members if "snr_db" in point.settings]:
            point = max(noisy, key=lambda point: point.settings["snr_db"])
            if (symbols := _transmit_sample(sweep, point)).size:
                symbols_by_title[f"{point.model}\nuplink at {point.settings['snr_db']:g} dB"] = symbols
    if not symbols_by_title:
        return None
    figure, all_axes = create_panels(len(symbols_by_title), size=(3.2, 3.2))
    for axes, (title, (sent, received)) in zip(all_axes, symbols_by_title.items(), strict=True):
        axes.plot(received.real, received.imag, ".", markersize=2.5, alpha=0.5, label="received")
        distinct = np.unique(sent[:_MAX_SENT_SYMBOLS])
        axes.plot(distinct.real, distinct.imag, "+", color="C3", markersize=6, label="sent")
        limit = 1.1 * float(np.abs(np.r_[received.real, received.imag]).max())
        axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
        axes.set(xlabel="in-phase (√Es)", ylabel="quadrature (√Es)")
        axes.set_title(escape_mathtext(title), fontsize=9)
    add_legend_below(figure)
    return figure


def _group_delivering_points(sweep: Sweep) -> list[list[_EvaluatedPoint]]:
    """Return, for each scheme, the points on the first file at which most reports arrive."""
    points: Iterator[_EvaluatedPoint] = map(_EvaluatedPoint, sweep.points, sweep.results, strict=True)
    points = (each for each in points if each.point.path == sweep.points[0].path)
    delivering = (each for each in points if each.result.metrics["report_loss_rate"].value < 0.5)
    return list(group_items(delivering, lambda each: get_family(each.point.model)).values())[:_MAX_SCHEMES]


def _get_sample(sweep: Sweep) -> ArraySource:
    return next(iter(sweep.datasets.values())).sample


def _get_single_slot_keywords(point: SweepPoint) -> dict[str, Any]:
    """Return the keywords of `point` without the options that need a moving user."""
    return point.keywords | {
        "slots": 1,
        "delay_slots": 0,
        "report_every": None,
        "predict": None,
        "horizon": None,
    }


def _compute_magnitudes(report: ComplexArray, domain: Domain) -> FloatArray:
    """Return the magnitudes [delay or subband, angle] of the first receive antenna or layer."""
    matrix = report.reshape(-1, *report.shape[-2:])[0].astype(np.complex128)
    if domain == "precoder":
        return np.abs(np.fft.fft(matrix, norm="ortho"))
    return np.abs(to_angle_delay(matrix) if domain == "frequency" else matrix)


def _transmit_sample(sweep: Sweep, point: SweepPoint) -> ComplexArray:
    """Return the symbols [sent or received, channel use] of the sample reports."""
    model = load_model(point.location, sweep.recipe)
    run_config = model.link.resolve_config(_get_sample(sweep), **_get_single_slot_keywords(point))
    config = run_config.config.model_copy(update={"max_bits": point.block_bits or run_config.config.max_bits})
    with limit_torch_threads():
        payloads = model.codec.encode_batch(_get_sample(sweep).csi, config)
    parts = [
        np.stack(on_air(payload, run_config.uplink, index, block_bits=point.block_bits))
        for index, payload in enumerate(payloads)
    ]
    return np.concatenate(parts, axis=1)[:, :_MAX_RECEIVED_SYMBOLS]
