"""Fitting each subband's phase and gain, which SGCS ignores. Precoders here are [subband, port or beam]."""

import numpy as np

from csilink.csi.arrays import ComplexArray

_POWER_ITERATIONS = 3
_TINY = 1e-20


def compute_wideband_phases(precoder: ComplexArray) -> ComplexArray:
    """Return factors [subband, 1] that put all subbands in phase along their strongest common direction."""
    gram = precoder @ precoder.conj().T
    coefficients = gram[:, np.vecdot(gram, gram).real.argmax()]
    for _ in range(_POWER_ITERATIONS):
        coefficients = gram @ (coefficients / np.abs(coefficients).max())
    return compute_phase_factors(coefficients.conj())


def compute_phase_factors(values: ComplexArray) -> ComplexArray:
    """Return the phases of `values` [subband] as unit factors [subband, 1]."""
    return np.asarray(np.exp(1j * np.angle(values)), np.complex64)[:, None]


def refit_precoder(precoder: ComplexArray, reconstructed: ComplexArray) -> tuple[float, ComplexArray]:
    """Return the SGCS of `reconstructed`, summed over subbands, and the target of the next trial.

    1 − SGCS is the minimum of ‖w − b·x‖² over each subband's b. With b fixed, that is a weighted squared
    error in x; the target gives the unweighted squared error the same gradient.
    """
    products = np.vecdot(reconstructed, precoder)
    factors = products / (np.vecdot(reconstructed, reconstructed).real + _TINY)
    weights = np.abs(factors) ** 2
    steps = factors.conj() / np.maximum(weights, weights.mean() + _TINY)
    next_target = reconstructed + steps[:, None] * (precoder - factors[:, None] * reconstructed)
    return float(np.vdot(factors, products).real), next_target
