"""Transforms of a channel that leave its probability approximately unchanged."""

import math

import numpy as np
import torch
from torch import Tensor

VIEW_TYPE_COUNT = 8


def augment_response(
    response: Tensor, view_index: int, array: tuple[int, int], rng: np.random.Generator
) -> Tensor:
    """Return a view of `response` [report, subcarrier, antenna], with the same singular values.

    Each of the three lowest bits of `view_index` enables one transform.
    """
    cube = response.unflatten(2, array[::-1])
    if view_index & 1:  # The mirror image of the scene.
        cube = cube.flip(3)
    if view_index & 2:  # The same paths, with conjugate gains.
        cube = cube.flip(1, 2, 3).conj().resolve_conj()
    return _perturb_channel(cube.flatten(2), rng) if view_index & 4 else cube.flatten(2)


def shift_response(response: Tensor, array: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Shift each report of `response` by up to half a bin in delay and in direction."""
    cube: Tensor = response.unflatten(2, array[::-1])
    for axis, size in enumerate(cube.shape[1:], 1):
        cycles = np.outer(rng.uniform(-0.5, 0.5, len(cube)), np.arange(size) / size)
        cube = cube * _make_phasors(cycles, cube)[:, :, None, None].movedim(1, axis)
    return cube.flatten(2)


def _perturb_channel(response: Tensor, rng: np.random.Generator) -> Tensor:
    """Rotate the phase of the strongest direction against the others, as moving by a wavelength does."""
    reports = torch.arange(len(response), device=response.device)
    direction = response[reports, torch.view_as_real(response).square().sum((2, 3)).argmax(1)][:, None]
    for _ in range(2):  # Power iteration.
        direction = torch.nn.functional.normalize((response @ direction.mH).mH @ response, dim=2)
    strongest = response @ direction.mH * direction
    return response + (_make_phasors(rng.random((len(response), 1, 1)), response) - 1) * strongest


def _make_phasors(cycles: np.typing.ArrayLike, like: Tensor) -> Tensor:
    return (1j * math.tau * torch.as_tensor(cycles, dtype=torch.float32, device=like.device)).exp()
