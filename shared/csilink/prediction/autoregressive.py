"""Linear prediction of each delay-beam cell, fitted online to the UE's own estimates.

A cell holds few paths, so its Doppler spectrum is far narrower than the whole channel's. The receive antennas
and the two polarisations see the same Doppler shifts with other phases, so they share one filter, and even a
few slots give enough equations for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from csilink.csi.arrays import ComplexArray, FloatArray

_TINY = 1e-300
_ERROR_FORGETTING = 0.7
_MAX_POWER_GAIN = 4  # Of a predicted cell over its strongest slot in the history.


@dataclass(frozen=True)
class AutoregressiveState:
    """What the predictor keeps about one UE. Its size is constant after `order` + 1 slots.

    Attributes:
        estimate: The last one, as given.
        history: [cell, lag, series], newest first. A series is one receive antenna and half of the ports.
        covariance: [cell, lag, lag] of `history`, summed over series and, with forgetting, over slots.
        filters: [cell, lag]. They predict the next slot from the newest entries of `history`.
        errors: The energy of the estimates, of the errors of `filters` and of the errors of holding, summed
            with forgetting. Each error is that of a prediction made before the estimate was seen.
    """

    estimate: ComplexArray
    history: ComplexArray
    covariance: ComplexArray
    filters: ComplexArray
    errors: FloatArray


@dataclass(frozen=True)
class AutoregressivePredictor:
    """The default `Predictor`. It needs no training, no array layout and no knowledge of the speed.

    Attributes:
        order: The most past slots that a filter combines.
        forgetting: The weight of a slot's statistics relative to the next slot's.
        neighbour_weight: Of the adjacent beams' and delays' statistics in a cell's.
        shrinkage: Of the whole UE's statistics in a cell's, at the cell's power.
        loading: Diagonal loading, relative to the cell's power.
        max_error_fraction: It holds the last estimate if its errors exceed this fraction of the energy.
    """

    order: int = 6
    forgetting: float = 0.95
    neighbour_weight: float = 0.03
    shrinkage: float = 0.002
    loading: float = 1e-5
    max_error_fraction: float = 0.95

    def update_state(self, state: AutoregressiveState | None, estimate: ComplexArray) -> AutoregressiveState:
        """Add `estimate` [rx, subcarrier, port] to the statistics, and refit the filters."""
        cells = _transform_to_cells(estimate)[:, None]
        if state is None:
            return AutoregressiveState(
                estimate, cells, cells[:, :0], np.ones((len(cells), 1), complex), np.zeros(3)
            )
        residuals = cells, cells - _apply_filters(state.filters, state.history), cells - state.history[:, :1]
        errors = np.array([np.vdot(residual, residual).real for residual in residuals])
        history = np.concatenate([cells, state.history[:, : self.order]], axis=1)
        covariance = history @ history.conj().mT
        if state.history.shape == history.shape:  # Until then, each slot raises the order.
            covariance += self.forgetting * state.covariance
        # The first filter only holds, so its error says nothing about the fitted ones.
        errors = errors + _ERROR_FORGETTING * state.errors if state.history.shape[1] > 1 else np.zeros(3)
        filters = self._fit_filters(covariance, estimate.shape[1])
        return AutoregressiveState(estimate, history, covariance, filters, errors)

    def predict_channels(self, state: AutoregressiveState, steps: Sequence[int]) -> ComplexArray:
        """Return [step, rx, subcarrier, port]. Where it cannot predict, that is the last estimate."""
        channels = np.repeat(state.estimate[None], len(steps), axis=0)
        energy, error, hold_error = state.errors
        if state.history.shape[1] == 1 or error > min(hold_error, self.max_error_fraction * energy):
            return channels
        history = state.history
        max_powers = _MAX_POWER_GAIN * np.vecdot(history, history).real.max(1)
        for step in range(1, max(steps) + 1):
            cells = _apply_filters(state.filters, history)
            powers = np.vecdot(cells, cells).real[:, 0]
            # A least-squares filter need not be stable.
            cells *= np.sqrt(np.minimum(1, max_powers / np.maximum(powers, _TINY)))[:, None, None]
            history = np.concatenate([cells, history[:, :-1]], axis=1)
            if step in steps:
                channels[steps.index(step)] = _transform_from_cells(cells[:, 0], state.estimate.shape)
        return channels

    def _fit_filters(self, covariance: ComplexArray, delay_count: int) -> ComplexArray:
        """Solve each cell's regularised normal equations."""
        size = covariance.shape[1]
        grid = covariance.reshape(delay_count, -1, size, size)
        neighbours = sum(np.roll(grid, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        pooled = (grid + self.neighbour_weight * neighbours).reshape(covariance.shape)
        pooled += pooled[:, ::-1, ::-1].conj()  # A sum of Doppler tones obeys the same filter backwards.
        powers = np.einsum("cii->c", pooled).real[:, None, None] + _TINY
        prior = self.shrinkage * pooled.sum(0) / powers.sum() + self.loading / size * np.eye(size)
        normalised = pooled / powers + prior
        return np.linalg.solve(normalised[:, 1:, 1:], normalised[:, 1:, :1])[..., 0].conj()


def _apply_filters(filters: ComplexArray, history: ComplexArray) -> ComplexArray:
    return filters[:, None] @ history[:, : filters.shape[1]]


def _transform_to_cells(channel: ComplexArray) -> ComplexArray:
    """From [rx, subcarrier, port] to complex128 [delay and beam, series]."""
    rx, subcarriers, ports = channel.shape
    halves = channel.reshape(rx, subcarriers, 2 - ports % 2, -1).transpose(1, 3, 0, 2)
    cells = fft.fft2(halves.astype(np.complex128, order="C"), axes=(0, 1), overwrite_x=True)
    return np.asarray(cells.reshape(subcarriers * halves.shape[1], -1))


def _transform_from_cells(cells: ComplexArray, shape: tuple[int, ...]) -> ComplexArray:
    rx, subcarriers, ports = shape
    halves = fft.ifft2(cells.reshape(subcarriers, -1, rx, 2 - ports % 2), axes=(0, 1))
    return np.asarray(halves.transpose(2, 0, 3, 1).reshape(shape))
