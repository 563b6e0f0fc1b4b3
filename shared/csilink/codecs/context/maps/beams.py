"""From CSI to its sparsest angle-delay map, with the strongest path in the middle, and back.

The axes are delay, polarisation, array row and array column. Each gets a unitary DFT whose grid is moved by a
fraction of a bin. A phase ramp then makes the leakage of one path real multiples of its peak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy import fft

from csilink.codecs.config import ArrayLayout
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import ComplexArray, FloatArray

_LINE_COUNT = 8  # The grid of one axis is chosen on this many of the strongest lines along it.
_LAYOUT_FRACTIONS = 4
_MAX_MATRIX_DFT_SIZE = 64  # Up to this size a matrix product is quicker than an FFT.
_FIRST_LAYOUT_PREFERENCE = (
    0.96  # Another layout must be clearly sparser to offset the bits of its further shifts.
)


@dataclass(frozen=True)
class Grid:
    """The array layout, and the offset of the DFT grid on each axis."""

    layout: ArrayLayout
    shifts: tuple[int, ...]
    """Where the peak lies on each axis, in steps of 1 / `fractions` bins."""
    fractions: int


def get_axis_sizes(rows: int, layout: ArrayLayout) -> tuple[int, ...]:
    """Return the sizes of the delay, polarisation, array row and array column axes."""
    return rows, *layout[::-1]


@cache
def list_layouts(antennas: int) -> tuple[ArrayLayout, ...]:
    """Return the UE's candidates if the config names no layout. The linear array is the first."""
    sides = [
        (columns, antennas // columns) for columns in range(antennas // 2, 3, -1) if antennas % columns == 0
    ]
    single = [(columns, rows, 1) for columns, rows in sides]
    return (
        (antennas, 1, 1),
        *single,
        *((columns, rows // 2, 2) for columns, rows in sides if rows % 2 == 0 and rows > 2),
    )


def find_grid(response: ComplexArray, layout: ArrayLayout | None, fractions: int) -> Grid:
    """Return the grid that minimises the L1 norm of `response` [subcarrier, antenna], axis by axis."""
    taps = _select_strongest_lines(fft.ifft(response, axis=0))
    layout = layout or find_layout(taps, list_layouts(taps.shape[1]))
    sizes = get_axis_sizes(len(response), layout)
    steps = [0] * len(sizes)
    lines, beams = taps.reshape(-1, *sizes[1:]), response.reshape(sizes)
    for axis in 3, 2, 1:
        if sizes[axis] > 1:
            steps[axis], lines, _ = _find_sparsest_step(lines, axis, fractions)
            beams = _transform_axis(beams, axis, steps[axis] / fractions)
    # Conjugating turns the delay axis's inverse DFT into a forward one.
    steps[0], *_ = _find_sparsest_step(
        _select_strongest_lines(beams.reshape(len(beams), -1).T).conj(), 1, fractions
    )
    peak = np.unravel_index(np.abs(_transform_axis(beams, 0, steps[0] / fractions)).argmax(), sizes)
    bins = [int(index - size // 2) % size for index, size in zip(peak, sizes, strict=True)]
    return Grid(
        layout, tuple(whole * fractions + step for whole, step in zip(bins, steps, strict=True)), fractions
    )


def to_map(response: ComplexArray, grid: Grid) -> ComplexArray:
    """Return the map [delay, beam] of `response` [subcarrier, antenna], with its peak at `get_peak_cell`."""
    return to_beams(to_taps(response, grid.shifts[0] / grid.fractions), grid)


def to_taps(response: ComplexArray, shift: float = 0) -> ComplexArray:
    """Apply `to_map` along the first axis only."""
    return _transform_axis(response[..., None, None], 0, shift)[..., 0, 0] if len(response) > 1 else response


def to_beams(response: ComplexArray, grid: Grid) -> ComplexArray:
    """Apply `to_map` along the second axis only."""
    beams = response.reshape(get_axis_sizes(len(response), grid.layout))
    for axis in 1, 2, 3:
        if beams.shape[axis] > 1:
            beams = _transform_axis(beams, axis, grid.shifts[axis] / grid.fractions)
    return beams.reshape(response.shape)


def from_map(cells: ComplexArray, grid: Grid) -> ComplexArray:
    """Invert `to_map`."""
    beams = from_taps(cells, grid.shifts[0] / grid.fractions).reshape(get_axis_sizes(len(cells), grid.layout))
    for axis in 1, 2, 3:
        if beams.shape[axis] > 1:
            beams = _restore_axis(beams, axis, grid.shifts[axis] / grid.fractions)
    return beams.reshape(cells.shape)


def from_taps(cells: ComplexArray, shift: float = 0) -> ComplexArray:
    """Invert `to_taps`."""
    return _restore_axis(cells[..., None, None], 0, shift)[..., 0, 0] if len(cells) > 1 else cells


@lru_cache(64)
def make_oversampled_dft(size: int, fractions: int) -> ComplexArray:
    """Return the matrix [element, bin · fraction] of an unnormalised DFT with `fractions` steps in a bin."""
    matrix: ComplexArray = fft.fft(np.eye(size), size * fractions).astype(np.complex64)
    return matrix


def get_peak_cell(rows: int, layout: ArrayLayout) -> tuple[int, int]:
    """Return the row and column of a map at which the grid puts the peak."""
    columns, array_rows, polarisations = layout
    return rows // 2, (polarisations // 2 * array_rows + array_rows // 2) * columns + columns // 2


def _transform_axis(x: ComplexArray, axis: int, shift: float) -> ComplexArray:
    """Return the DFT along `axis`, with bin `shift` moved to the middle."""
    ramp, output_ramp = _make_phase_ramps(x.shape[axis], axis, shift)
    beams: ComplexArray = (fft.fft if axis else fft.ifft)(x * ramp, axis=axis, norm="ortho") * output_ramp
    return beams


def _restore_axis(beams: ComplexArray, axis: int, shift: float) -> ComplexArray:
    ramp, output_ramp = _make_phase_ramps(beams.shape[axis], axis, shift)
    x: ComplexArray = (fft.ifft if axis else fft.fft)(beams * output_ramp.conj(), axis=axis, norm="ortho")
    return x * ramp.conj()


@lru_cache(2048)
def _make_phase_ramps(size: int, axis: int, shift: float) -> tuple[ComplexArray, ComplexArray]:
    phase_rotation = (-1j if axis else 1j) * np.pi / size * np.arange(size).reshape(-1, *(1,) * (3 - axis))
    return np.exp(2 * (shift - size // 2) * phase_rotation).astype(np.complex64), np.exp(
        phase_rotation
    ).astype(np.complex64)


def _select_strongest_lines(lines: ComplexArray) -> ComplexArray:
    strongest: ComplexArray = lines[np.vecdot(lines, lines).real.argsort()[-_LINE_COUNT:]]
    return strongest


def _find_sparsest_step(x: ComplexArray, axis: int, fractions: int) -> tuple[int, ComplexArray, float]:
    """Return the grid step along `axis` with the lowest L1 norm, the unnormalised DFT, and that norm."""
    size, lines = x.shape[axis], x.swapaxes(axis, -1)
    if size <= _MAX_MATRIX_DFT_SIZE:
        fine = lines.reshape(-1, size) @ make_oversampled_dft(size, fractions)
    else:
        fine = fft.fft(lines, size * fractions)
    step, norm = _find_min_column(np.abs(fine).reshape(-1, fractions))
    return step, fine[..., step::fractions].reshape(lines.shape).swapaxes(axis, -1), norm


@compile_kernel
def _find_min_column(sizes: FloatArray) -> tuple[int, float]:
    """Return the column with the lowest sum, and that sum."""
    best, min_sum = 0, np.inf
    for column in range(sizes.shape[1]):
        total = np.float32(0)
        for row in range(len(sizes)):
            total += sizes[row, column]
        if total < min_sum:
            best, min_sum = column, float(total)
    return best, min_sum


def find_layout(taps: ComplexArray, layouts: Sequence[ArrayLayout]) -> ArrayLayout:
    """Return the one of `layouts` under which the strongest `taps` [tap, antenna] are sparsest in angle."""
    if len(layouts) == 1:
        return layouts[0]
    strongest = _select_strongest_lines(taps)

    def compute_l1_norm(layout: ArrayLayout) -> float:
        lines, norm = strongest.reshape(-1, *layout[::-1]), 0.0
        for axis in 3, 2, 1:
            if lines.shape[axis] > 1:
                _, lines, norm = _find_sparsest_step(lines, axis, _LAYOUT_FRACTIONS)
        return norm * (_FIRST_LAYOUT_PREFERENCE if layout == layouts[0] else 1)

    return min(layouts, key=compute_l1_norm)
