"""Fitting the alignment template, and aligning training data on the trainer's device."""

import torch
from torch import Tensor, fft

from csilink.codecs.tclnet.alignment import STEPS_PER_BIN, find_occupied_taps
from csilink.codecs.tclnet.architecture import Alignment, Architecture
from csilink.csi.arrays import ComplexArray, Domain

_TEMPLATE_ITERATIONS = 8
_MAX_TEMPLATE_ENTRIES = 8_000 * 32 * 32
_CHUNK_ENTRIES = 2**20


def shift_windows(taps: Tensor, template: Tensor, alignment: Alignment) -> Tensor:
    """The windows of the codec's `align_reports`, computed in torch and without host synchronisation.

    Args:
        taps: complex64 [report, delay, antenna], with at least as many delay taps as `template`.
        template: [Na, Nt], on the same device.
        alignment: The axes that may be shifted.

    Returns:
        complex64 [report, Na, Nt] in the angle-delay domain.
    """
    tap_count, antenna_count = template.shape
    if alignment == "none":
        return fft.fft(taps[:, :tap_count], norm="ortho")  # type: ignore[no-any-return]
    delay_step = STEPS_PER_BIN if alignment == "delay-angle" else 1
    if alignment == "delay-angle":
        taps = fft.ifft(fft.fft(taps, dim=1), STEPS_PER_BIN * taps.shape[1], 1) * STEPS_PER_BIN
    oversampled: Tensor = fft.fft(taps, STEPS_PER_BIN * antenna_count) / antenna_count**0.5
    grid = oversampled.shape[1:]
    weights = template.new_zeros(grid)
    weights[: tap_count * delay_step : delay_step, ::STEPS_PER_BIN] = template
    power = torch.view_as_real(oversampled).square().sum(3)
    energies = fft.irfft2(fft.rfft2(power) * fft.rfft2(weights).conj(), grid)
    shifts = (energies.flatten(1) if alignment == "delay-angle" else energies[:, 0]).argmax(1)[:, None, None]
    delays = shifts // grid[1] + delay_step * torch.arange(tap_count, device=taps.device)[:, None]
    angles = shifts + STEPS_PER_BIN * torch.arange(antenna_count, device=taps.device)
    indices = delays % grid[0] * grid[1] + angles % grid[1]
    return oversampled.flatten(1).gather(1, indices.flatten(1)).view(-1, tap_count, antenna_count)


def extract_windows(csi: ComplexArray, domain: Domain, template: Tensor, alignment: Alignment) -> Tensor:
    """Align `csi` [report, row, Nt] at unit norm: complex64 [report, Na, Nt] on `template.device`."""
    occupied = find_occupied_taps(template.cpu().numpy(), csi.shape[1], alignment)
    windows = template.new_zeros(len(csi), *template.shape, dtype=torch.complex64)
    chunk_size = max(1, _CHUNK_ENTRIES // csi[0].size)
    for start in range(0, len(csi), chunk_size):
        chunk = torch.tensor(csi[start : start + chunk_size], device=template.device)
        # The squares of usual path gains underflow in single precision.
        unit = normalise_windows(chunk.to(torch.complex128), 0.0).to(torch.complex64)
        taps = fft.ifft(unit, dim=1 if domain == "frequency" else 2, norm="ortho")
        windows[start : start + chunk_size, occupied] = shift_windows(taps, template[occupied], alignment)
    return windows


def normalise_windows(windows: Tensor, min_norm: float = 1e-12) -> Tensor:
    """Scale each of the complex `windows` [report, Na, Nt] to unit norm."""
    norms: Tensor = torch.linalg.vector_norm(torch.view_as_real(windows), dim=(1, 2, 3))
    return windows / norms.clamp(min=min_norm)[:, None, None]


def fit_template(
    csi: ComplexArray, domain: Domain, architecture: Architecture, device: torch.device
) -> Tensor:
    """Alternate between aligning to the template and setting it to the KLT's retained fraction of each bin.

    Returns:
        [Na, Nt] on the CPU.
    """
    csi, alignment = csi[: max(1, _MAX_TEMPLATE_ENTRIES // csi[0].size)], architecture.alignment
    template = torch.zeros(architecture.taps, architecture.antennas)
    rows = architecture.taps // 4 if alignment == "delay-angle" else slice(None)
    template[rows, architecture.antennas // 2] = 1
    basis_size = -(-architecture.latents // 2)
    for _ in range(1 if alignment == "none" else _TEMPLATE_ITERATIONS):
        windows = extract_windows(csi, domain, template.to(device), alignment).flatten(1).cpu()
        # A randomised SVD is accurate enough here, and far faster than the exact one.
        basis = torch.svd_lowrank(windows, min(basis_size + 16, *windows.shape))[2][:, :basis_size]
        template = basis.abs().square().sum(1).view_as(template)
    return template


def find_strongest_taps(windows: Tensor, tap_count: int) -> int:
    """The index of the first of the `tap_count` consecutive taps with the most energy."""
    return int(windows.abs().square().sum((0, 2)).unfold(0, tap_count, 1).sum(1).argmax())
