"""Null subcarriers (guard bands, DC, the gaps of a comb), which are configuration and not channel.

A codec that received them would spend its bits on the sharp edges between them and their neighbours.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from csilink.csi.arrays import BoolArray, ComplexArray, Domain, IntArray

_MAX_GAP_WIDTH = 12
"""Wider gaps are removed instead of interpolated. The gap at the centre of a 160 MHz Wi-Fi channel has 11."""
_MAX_WINDOW_LENGTH = 16
_DIAGONAL_LOADINGS = 1e-2, 1e-3, 1e-4, 1e-5, 1e-6
"""Relative to the mean power; one for each iteration."""


@dataclass(frozen=True)
class OccupiedBand:
    """The subcarriers that a codec receives. Arrays are complex [report, (rx,) subcarrier, antenna].

    Attributes:
        subcarrier_count: The size of the subcarrier axis with the null subcarriers.
        indices: The subcarriers that `crop_subcarriers` keeps.
        is_gap: For each of `indices`, whether it is null. Narrow gaps stay, so that the spacing is uniform.
    """

    subcarrier_count: int
    indices: IntArray
    is_gap: BoolArray

    @property
    def null_indices(self) -> IntArray:
        """The subcarriers that are zero in every report."""
        return np.setdiff1d(np.arange(self.subcarrier_count), self.indices[~self.is_gap])

    def crop_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that `crop_subcarriers` gives an array of `shape`."""
        return *shape[:-2], len(self.indices), shape[-1]

    def crop_subcarriers(self, csi: ComplexArray) -> ComplexArray:
        """Return `csi` without its guard bands. The gaps remain zero, so no value changes."""
        return csi.take(self.indices, axis=-2)

    def fill_gaps(self, cropped: ComplexArray) -> ComplexArray:
        """Return `cropped` with its gaps interpolated, each report on its own. This is the codec's input."""
        if not self.is_gap.any():
            return cropped
        filled, gaps = cropped.copy(), np.flatnonzero(self.is_gap)
        for report in filled:
            if report.any():
                by_subcarrier = report.swapaxes(0, -2)
                values = _interpolate_rows(by_subcarrier.reshape(len(self.indices), -1), gaps)
                by_subcarrier[gaps] = values.reshape(len(gaps), *by_subcarrier.shape[1:])
        return filled

    def clear_gaps(self, cropped: ComplexArray) -> None:
        """Set the gaps of a reconstruction to zero, in place."""
        cropped[..., self.is_gap, :] = 0

    def restore_subcarriers(self, cropped: ComplexArray) -> ComplexArray:
        """Invert `crop_subcarriers`, with zeros at every null subcarrier."""
        csi = np.zeros((*cropped.shape[:-2], self.subcarrier_count, cropped.shape[-1]), cropped.dtype)
        csi[..., self.indices[~self.is_gap], :] = cropped[..., ~self.is_gap, :]
        return csi


def find_occupied_band(batches: Iterable[ComplexArray], domain: Domain) -> OccupiedBand | None:
    """Return the band without the subcarriers that are zero in every report, or None if there are none.

    Args:
        batches: All reports, as complex [report, (rx,) subcarrier, antenna]. Iteration stops as soon as every
            subcarrier has been nonzero, which is usually in the first batch.
        domain: Only the frequency domain has null subcarriers.
    """
    if domain != "frequency":
        return None
    is_occupied = np.zeros(1, bool)
    for batch in batches:
        is_occupied = is_occupied | batch.any(axis=(*range(batch.ndim - 2), -1))
        if is_occupied.all():
            return None
    if not len(occupied := np.flatnonzero(is_occupied)):
        return None
    steps = np.diff(occupied)
    stride = max(int(np.gcd.reduce(steps)), 1)
    segments = np.split(occupied, np.flatnonzero(steps > stride * (_MAX_GAP_WIDTH + 1)) + 1)
    indices = np.concatenate([np.arange(segment[0], segment[-1] + 1, stride) for segment in segments])
    return OccupiedBand(len(is_occupied), indices, ~is_occupied[indices])


def _interpolate_rows(values: ComplexArray, gaps: IntArray) -> ComplexArray:
    """Return the rows `gaps` of `values` [subcarrier, antenna] that best continue the other rows.

    A channel of few paths has sliding windows of low rank. Each iteration estimates their covariance R, then
    minimises the sum of xᴴ·R⁻¹·x over all windows x, which is a banded least-squares problem in the gaps.
    """
    from scipy.linalg import solveh_banded

    row_count = len(values)
    length = min(_MAX_WINDOW_LENGTH, row_count // 3 + 1)
    scale = np.abs(values).max()
    known = values.astype(np.complex128) / scale
    padded = np.pad(known, ((length - 1, length - 1), (0, 0)))
    neighbours = sliding_window_view(padded, 2 * length - 1, axis=0)[gaps]
    # Gap g is at position p of the window that starts at g - p, if that window lies inside the band.
    positions = np.arange(length)
    is_inside = (gaps[:, None] >= positions) & (gaps[:, None] - positions <= row_count - length)
    later_gaps = np.pad(gaps, (0, length), constant_values=row_count + length)
    distances = sliding_window_view(later_gaps, min(length, len(gaps)))[: len(gaps)] - gaps[:, None]
    filled = known.copy()
    for loading in _DIAGONAL_LOADINGS:
        windows = sliding_window_view(filled, length, axis=0).reshape(-1, length)
        covariance = windows.T @ windows.conj()
        precision = np.linalg.inv(covariance / covariance.trace() * length + loading * np.eye(length))
        by_lag = np.zeros((length, 2 * length), np.complex128)
        by_lag[positions[:, None], length - 1 + positions - positions[:, None]] = precision
        couplings = is_inside @ by_lag  # [gap, lag + length - 1]; the last lag is out of range and zero.
        lower_band = np.take_along_axis(couplings, length - 1 + distances.clip(max=length), 1).T.conj()
        filled[gaps] = solveh_banded(lower_band, -np.matvec(neighbours, couplings[:, :-1]), lower=True)
    return np.asarray(filled[gaps] * scale)
