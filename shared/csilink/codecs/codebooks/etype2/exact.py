"""Fitting precoders that lie wholly on L beams and M taps, as a codeword does.

Least squares can miss such a fit: when one row dominates, only the weakest rows determine the gains. So this
is a blind deconvolution in which all rows have equal weight. It finds the factor for each sample that
minimises the number of taps, by iteratively reweighted least squares.
"""

import numpy as np

from csilink.codecs.codebooks.combining.beams import BeamSets
from csilink.codecs.codebooks.etype2.candidates import CandidateBatch, list_initial_gains
from csilink.codecs.codebooks.etype2.codebook import Codebook, compute_dft_basis
from csilink.csi.arrays import ComplexArray, IntArray

_EPSILON = 1e-4  # Well under the minimum amplitude, 1/128, and well over the rounding of complex64.
_STARTS, _CANDIDATES = 5, 4
_FLOORS = np.geomspace(0.1, 1e-8, 16)  # At each step, the fraction of energy that leaves a tap empty.


def find_exact_candidates(codebook: Codebook, sets: BeamSets, energy: float) -> CandidateBatch | None:
    """Return a few candidates, or None if the precoders, whose energy is `energy`, cannot be a codeword."""
    captured = (np.abs(sets.targets) ** 2).sum(axis=(1, 2, 3))
    complete = np.flatnonzero(captured > energy * (1 - 1e-6))
    if not len(complete):
        return None
    targets = sets.targets[complete]
    if not _has_codeword_ranks(codebook, targets[0]):
        return None
    factors, dopplers = _estimate_dopplers(codebook, targets[0])
    coefficients = (targets * factors[:, None]) @ codebook.sample_bases[dopplers].conj().mT / targets.shape[3]
    sparsest = np.log(np.abs(coefficients) + _EPSILON).sum(axis=(1, 2, 3)).argsort()[:_CANDIDATES]
    gains = np.divide(1, factors, out=np.zeros_like(factors), where=factors != 0)
    gains = np.tile(gains, (len(sparsest), 1, 1, 1))
    batch = CandidateBatch.from_gains(codebook, sets, complete[sparsest], gains, dopplers)
    batch.coefficients[:] = coefficients[sparsest].reshape(batch.coefficients.shape)
    return batch


def _has_codeword_ranks(codebook: Codebook, targets: ComplexArray) -> bool:
    """A codeword's `targets` [layer, row, sample] span M·Q dimensions, and each subband's slots span Q."""
    by_subband = targets.reshape(*targets.shape[:2], codebook.slots, -1).transpose(0, 3, 1, 2)
    return bool(
        np.linalg.matrix_rank(targets, _EPSILON).max() <= codebook.tap_count * codebook.doppler_count
        and np.linalg.matrix_rank(by_subband, _EPSILON).max() <= codebook.doppler_count
    )


def _estimate_dopplers(codebook: Codebook, targets: ComplexArray) -> tuple[ComplexArray, IntArray]:
    """Return factors [layer, sample] that put the strongest Doppler shift at n4 = 0, and i110 [layer]."""
    slot_basis = compute_dft_basis(codebook.slots)
    basis = np.kron(slot_basis, codebook.tap_basis)
    factors = _estimate_factors(targets, basis, codebook.slots)
    energies = (np.abs((targets * factors[:, None]) @ basis.conj()) ** 2).sum(1)
    shifts = np.argsort(-energies.reshape(codebook.rank, codebook.slots, -1).sum(2))
    dopplers = (shifts[:, codebook.doppler_count - 1] - shifts[:, 0] - 1) % codebook.slots
    return factors * slot_basis[shifts[:, 0]].conj().repeat(codebook.subbands, axis=1), dopplers


def _estimate_factors(targets: ComplexArray, basis: ComplexArray, slot_count: int) -> ComplexArray:
    """From [layer, row, sample] to [layer, sample]. `basis` is square and symmetric."""
    equalised = targets / (np.linalg.norm(targets, axis=2, keepdims=True) + _EPSILON)
    norms = np.linalg.norm(equalised, axis=1) + _EPSILON
    equalised /= norms[:, None]
    gram, identity = equalised.conj().mT @ equalised, np.eye(len(basis))
    initial_gains = list_initial_gains(targets[None], slot_count)[0, :_STARTS]  # [start, layer, sample]
    factors = np.exp(-1j * np.angle(initial_gains))
    for floor in _FLOORS:
        factors /= np.linalg.norm(factors, axis=2, keepdims=True)
        tap_energies = (np.abs((equalised * factors[:, :, None]) @ basis.conj()) ** 2).sum(2) / len(basis)
        # The identity keeps the cost regular where a sample is empty.
        cost = gram * ((basis / (tap_energies + floor)[..., None, :]) @ basis.conj()) + identity
        factors = np.linalg.solve(cost, factors[..., None])[..., 0]
    sparsest = np.log(tap_energies + floor).sum(2).argmin(0)
    return np.asarray(factors[sparsest, np.arange(len(targets))] / norms)
