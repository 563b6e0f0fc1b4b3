"""Aligned training windows on the trainer's device, and their augmentation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.tclnet.architecture import Alignment
from csilink.training.klt import compute_klt_basis
from csilink.training.tclnet.template import shift_windows

_MAX_KLT_REPORTS, _MAX_PROBE_REPORTS = 4096, 512
_MAX_ERROR_GROWTH = 1.5  # 1.8 dB, which is more than augmentation gains.
_NEGLIGIBLE_ERROR = 1e-4


@dataclass(frozen=True)
class WindowDataset:
    """Windows that a training step augments on their device.

    Attributes:
        windows: complex64 [report, Na, Nt] at unit norm, in the angle-delay domain.
        template: [Na, Nt], on the same device.
        alignment: The axes in which the windows are aligned to `template`.
        augments: Whether `get_windows` applies its random numbers.
    """

    windows: Tensor
    template: Tensor
    alignment: Alignment
    augments: bool

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> tuple[Tensor, Tensor]:
        """Random arguments for `get_windows`, on the CPU."""
        indices = rng.integers(len(self.windows), size=batch_size)
        return torch.from_numpy(indices), torch.from_numpy(rng.random((3, batch_size, 1, 1), np.float32))

    def get_windows(self, indices: Tensor, uniforms: Tensor) -> Tensor:
        """The windows at `indices`, as float32 [report, Na, Nt, re/im].

        Augmentation reverses half of the arrays, adds an angle shift of up to half a bin and a common phase,
        and aligns in angle again. Each result is the channel of a mirrored or slightly rotated scene.

        Args:
            indices: [report].
            uniforms: [3, report, 1, 1] in [0, 1), for the reversal, the shift and the phase.
        """
        windows = self.windows[indices]
        if self.augments:
            reversal, shift, phase = uniforms
            taps = torch.fft.ifft(windows, norm="ortho")
            taps = torch.where(reversal < 0.5, taps.flip(2), taps)
            positions = torch.arange(taps.shape[2], device=taps.device) / taps.shape[2]
            angles = 2 * math.pi * (phase + (shift - 0.5) * positions)
            rotated = taps * torch.complex(angles.cos(), angles.sin())
            windows = shift_windows(rotated, self.template, "none" if self.alignment == "none" else "angle")
        return torch.view_as_real(windows)


def is_augmentation_valid(training: WindowDataset, held_out: WindowDataset, latent_count: int) -> bool:
    """Return whether augmented windows resemble the data, by the error of the data's KLT on them.

    They do not where the scene is fixed, or where reversing the antenna axis does not mirror the array.
    """
    basis = compute_klt_basis(training.windows[:_MAX_KLT_REPORTS].flatten(1), -(-latent_count // 2))
    indices, uniforms = (
        each.to(held_out.windows.device)
        for each in held_out.sample_batch(np.random.default_rng(0), _MAX_PROBE_REPORTS)
    )
    original, augmented = (
        1 - float((windows.flatten(1).cpu() @ basis.mH).abs().square().sum(1).mean())
        for windows in (
            held_out.windows[indices],
            torch.view_as_complex(held_out.get_windows(indices, uniforms)),
        )
    )
    return augmented <= _MAX_ERROR_GROWTH * original + _NEGLIGIBLE_ERROR
