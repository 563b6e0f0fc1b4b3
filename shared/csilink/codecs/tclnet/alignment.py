"""Centring and truncation: move a channel's energy to where the network expects it.

The UE tries every circular shift that the model allows, in half-bin steps, and keeps the one that puts the
most energy under the model's template. The shift travels in the payload.
"""

import numpy as np

from csilink.codecs.tclnet.architecture import Alignment
from csilink.csi.arrays import ComplexArray, Domain, FloatArray, IntArray
from csilink.csi.transform import to_angle_delay, to_frequency

STEPS_PER_BIN = 2


def count_shifts(shape: tuple[int, int], alignment: Alignment) -> int:
    """The number of shifts of a [row, antenna] report. In a shift's index the angle varies fastest."""
    delay_count, angle_count = shape[0] * STEPS_PER_BIN, shape[1] * STEPS_PER_BIN
    return {"delay-angle": delay_count * angle_count, "angle": angle_count, "none": 1}[alignment]


def find_occupied_taps(template: FloatArray, row_count: int, alignment: Alignment) -> slice:
    """The taps of the window that a report of `row_count` rows fills.

    A network that was trained with shifts in delay reconstructs only the taps under its `template` [Na, Nt].
    A report with fewer than Na rows is therefore placed where the template is largest.
    """
    if row_count >= len(template) or alignment != "delay-angle":
        return slice(0, row_count)
    # Integer sums make the UE and the BS agree on any CPU.
    weights = np.rint(template.astype(np.float64) * 2**20).sum(1)
    start = int(np.lib.stride_tricks.sliding_window_view(weights, row_count).sum(1).argmax())
    return slice(start, start + row_count)


def align_reports(
    csi: ComplexArray, domain: Domain, template: FloatArray, alignment: Alignment
) -> tuple[ComplexArray, IntArray]:
    """Return the best window [report, Na, Nt] of `csi` [report, row, Nt], and the index of each shift."""
    report_count, row_count, antenna_count = csi.shape
    taps, tap_count = find_occupied_taps(template, row_count, alignment), min(row_count, len(template))
    grid = row_count * STEPS_PER_BIN, antenna_count * STEPS_PER_BIN
    response = csi if domain == "frequency" else to_frequency(csi)
    oversampled = STEPS_PER_BIN * np.fft.fft(np.fft.ifft(response, grid[0], 1, "ortho"), grid[1], 2, "ortho")

    weights = np.zeros(grid, np.float32)
    weights[: tap_count * STEPS_PER_BIN : STEPS_PER_BIN, ::STEPS_PER_BIN] = template[taps]
    power = oversampled.real**2 + oversampled.imag**2
    energies = np.fft.irfft2(np.fft.rfft2(power) * np.fft.rfft2(weights).conj(), grid)
    shifts = energies.reshape(report_count, -1)[:, : count_shifts(csi.shape[1:], alignment)].argmax(1)

    delay, angle = np.divmod(shifts[:, None, None], grid[1])
    windows = np.zeros((report_count, len(template), antenna_count), np.complex64)
    windows[:, taps] = oversampled[
        np.arange(report_count)[:, None, None],
        (delay + STEPS_PER_BIN * np.arange(tap_count)[:, None]) % grid[0],
        (angle + STEPS_PER_BIN * np.arange(antenna_count)) % grid[1],
    ]
    return windows, shifts


def restore_reports(taps: ComplexArray, shifts: IntArray, row_count: int, domain: Domain) -> ComplexArray:
    """Invert `align_reports`, given the occupied `taps` of its windows: [report, row, Nt] in `domain`."""
    report_count, tap_count, antenna_count = taps.shape
    padded = np.zeros((report_count, row_count, antenna_count), np.complex64)
    padded[:, :tap_count] = taps
    delay, angle = np.divmod(shifts[:, None, None], antenna_count * STEPS_PER_BIN)
    phase_step = 2j * np.pi / STEPS_PER_BIN
    response = to_frequency(padded)
    response *= np.exp(-phase_step * delay * np.arange(row_count)[:, None] / row_count).astype(np.complex64)
    response *= np.exp(phase_step * angle * np.arange(antenna_count) / antenna_count).astype(np.complex64)
    return response if domain == "frequency" else to_angle_delay(response)
