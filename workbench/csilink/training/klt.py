"""The Karhunen-Loève transform: the best linear compressor, and a starting point for networks."""

import torch
from torch import Tensor

_MIN_BINS = 1024


def compute_klt_basis(samples: Tensor, size: int) -> Tensor:
    """The `size` strongest eigenvectors [size, bin] of the covariance of complex `samples` [sample, bin].

    The basis is on the CPU, and the coefficients are `samples @ basis.mH`. Only the strongest bins enter the
    covariance, which bounds the cost.
    """
    bins = samples.abs().square().sum(0).argsort(descending=True, stable=True)[: max(_MIN_BINS, 2 * size)]
    strongest = samples[:, bins]
    _, vectors = torch.linalg.eigh((strongest.mT @ strongest.conj()).cpu())
    basis: Tensor = vectors.new_zeros(size, samples.shape[1])
    basis[:, bins.cpu()] = vectors.flip(1)[:, :size].mT
    return basis


def to_real_matrix(basis: Tensor) -> Tensor:
    """The map from samples to coefficients, both with interleaved re/im: [2·size, 2·bin]."""
    return torch.view_as_real(torch.stack([basis, 1j * basis], 1)).flatten(2).flatten(0, 1)
