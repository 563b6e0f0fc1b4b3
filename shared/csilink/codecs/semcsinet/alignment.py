"""The paths that the side bits describe: the strongest, to which a channel is aligned, and a second one.

Alignment moves the strongest path to zero delay, broadside and zero phase, so that a network need not learn
every position of it. A response is complex [report, subcarrier, antenna] of unit norm, on any device.
`path_indices` is int64 [report, path], with one column for each entry of `get_path_index_limits`.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.semcsinet.architecture import SECOND_PATH_AMPLITUDES, Architecture

_SECOND_PATH_PHASES = 8


def get_path_index_limits(architecture: Architecture) -> list[int]:
    """Return the number of values of each path index that the side bits carry."""
    position_count = math.prod(_get_grid_shape(architecture))
    limits = [
        position_count * 2**architecture.phase_bits,
        position_count * _SECOND_PATH_PHASES * len(SECOND_PATH_AMPLITUDES),
    ]
    return limits[: architecture.aligned + architecture.second_path]


def align_response(response: Tensor, architecture: Architecture) -> tuple[Tensor, Tensor]:
    """Return the aligned `response` less its second path, and `path_indices`."""
    if not architecture.aligned:
        return response, response.new_empty((len(response), 0), dtype=torch.int64)
    phase_count = 2**architecture.phase_bits
    first, _ = _find_strongest_path(response, phase_count, architecture)
    aligned = response * _make_path(first, phase_count, architecture, response.dtype).conj()
    if not architecture.second_path:
        return aligned, first[:, None]
    # The aligned strongest path is constant, so subtracting the mean removes it.
    second, amplitudes = _find_strongest_path(
        aligned - aligned.mean((1, 2), keepdim=True), _SECOND_PATH_PHASES, architecture
    )
    levels = (amplitudes[:, None] - amplitudes.new_tensor(SECOND_PATH_AMPLITUDES)).abs().argmin(1)
    path_indices = torch.stack([first, second * len(SECOND_PATH_AMPLITUDES) + levels], 1)
    return aligned - make_second_path(path_indices, architecture, response.dtype), path_indices


def restore_response(residual: Tensor, path_indices: Tensor, architecture: Architecture) -> Tensor:
    """Invert `align_response`."""
    if not architecture.aligned:
        return residual
    if architecture.second_path:
        residual = residual + make_second_path(path_indices, architecture, residual.dtype)
    return residual * _make_path(path_indices[:, 0], 2**architecture.phase_bits, architecture, residual.dtype)


def make_second_path(path_indices: Tensor, architecture: Architecture, dtype: torch.dtype) -> Tensor:
    """Return the response of the second path, relative to the aligned channel."""
    indices, level_count = path_indices[:, 1], len(SECOND_PATH_AMPLITUDES)
    path = _make_path(indices // level_count, _SECOND_PATH_PHASES, architecture, dtype)
    amplitudes = path.new_tensor(SECOND_PATH_AMPLITUDES) / math.sqrt(math.prod(architecture.shape))
    return path * amplitudes[indices % level_count, None, None]


def _get_grid_shape(architecture: Architecture) -> list[int]:
    """Return the number of delays, vertical directions and horizontal directions."""
    sizes = architecture.subcarriers, *reversed(architecture.array)
    return [size * architecture.steps_per_bin if size > 1 else 1 for size in sizes]


def _find_strongest_path(
    response: Tensor, phase_count: int, architecture: Architecture
) -> tuple[Tensor, Tensor]:
    """Return its flat index in [delay, vertical direction, horizontal direction, phase], and its norm."""
    delay_count, *direction_shape = _get_grid_shape(architecture)
    reports = torch.arange(len(response), device=response.device)
    # Delay, direction, then delay again in that direction: far cheaper than searching the whole grid.
    taps = torch.fft.fft(response.mT, delay_count)
    strongest_tap = taps[reports, :, _compute_power(taps).sum(1).argmax(1)]
    spectrum = torch.fft.fft2(strongest_tap.unflatten(1, architecture.array[::-1]), direction_shape)
    directions = _compute_power(spectrum).flatten(1).argmax(1)
    _, beams = _make_tables(architecture, response.dtype, response.device)
    beam_taps = (beams[directions, None].conj() @ taps)[:, 0]
    delays = _compute_power(beam_taps).argmax(1)
    peaks = beam_taps[reports, delays]
    phases = (peaks.angle() / math.tau * phase_count).round().long() % phase_count
    indices = (delays * math.prod(direction_shape) + directions) * phase_count + phases
    return indices, peaks.abs() / math.sqrt(math.prod(architecture.shape))


def _compute_power(values: Tensor) -> Tensor:
    return values.real.square().addcmul_(values.imag, values.imag)


def _make_path(indices: Tensor, phase_count: int, architecture: Architecture, dtype: torch.dtype) -> Tensor:
    """Return the unit-modulus response of the paths that `_find_strongest_path` indexes."""
    delay_slopes, beams = _make_tables(architecture, dtype, indices.device)
    positions, phases = indices // phase_count, (indices % phase_count).double() * (math.tau / phase_count)
    angles = torch.outer(positions // len(beams), delay_slopes).add_(phases[:, None])
    return (1j * angles).exp().to(dtype)[:, :, None] * beams[positions % len(beams), None]


@lru_cache(maxsize=8)
def _make_tables(
    architecture: Architecture, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return each subcarrier's phase per delay step, and the steering vectors [direction, antenna]."""
    delay_count, *direction_shape = _get_grid_shape(architecture)
    delay_slopes = np.arange(architecture.subcarriers) * (math.tau / delay_count)
    vertical, horizontal = (
        np.exp(1j * math.tau / step_count * np.outer(np.arange(step_count), np.arange(element_count)))
        for step_count, element_count in zip(direction_shape, reversed(architecture.array), strict=True)
    )
    return torch.tensor(delay_slopes, device=device), torch.tensor(np.kron(vertical, horizontal)).to(
        device, dtype
    )
