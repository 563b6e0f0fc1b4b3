"""Rounding fitted coefficients to the standard's amplitudes and phases. Arrays are as in `pursuit`."""

import cmath
import math

import numpy as np

from csilink.codecs.codebooks.combining.pursuit import TINY, compute_power, correlate_samples, fit_gains
from csilink.codecs.codebooks.combining.tables import (
    ABSENT,
    AMPLITUDES,
    FULL_AMPLITUDE,
    FULL_REFERENCE,
    PHASES,
    REFERENCES,
)
from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

_NEAR_ZERO = 1e-9  # Keeps rounding errors from deciding a move, or from scoring where coefficients cancel.


@compile_kernel
def _dequantise_coefficient(reference: int, amplitude: int, phase: int) -> complex:
    if amplitude == ABSENT:
        return 0j
    return complex(REFERENCES[reference] * AMPLITUDES[amplitude] * PHASES[phase])


@compile_kernel
def _quantise_amplitude(magnitude: float, reference: int) -> int:
    ratio = magnitude / REFERENCES[reference]
    if ratio < AMPLITUDES[0] / 2:
        return ABSENT
    return min(max(round(FULL_AMPLITUDE + 2 * math.log2(ratio)), 0), FULL_AMPLITUDE)


@compile_kernel
def _select_reference(polarisation: ComplexArray) -> int:
    """Of the three references around the peak, the one whose amplitudes come closest."""
    peak = TINY
    for value in polarisation.flat:
        peak = max(peak, compute_power(complex(value)))
    middle = min(max(round(FULL_REFERENCE + 2 * math.log2(peak)), 2), FULL_REFERENCE - 1)
    best, min_error = middle, np.inf
    for reference in range(middle - 1, middle + 2):
        error = 0.0
        for value in polarisation.flat:
            if value != 0:
                magnitude = abs(complex(value))
                error += compute_power(
                    magnitude
                    - _dequantise_coefficient(reference, _quantise_amplitude(magnitude, reference), 0)
                )
        if error < min_error:
            best, min_error = reference, error
    return best


@compile_kernel
def _round_coefficients(
    kept: ComplexArray, anchor: IntArray, indices: IntArray, references: IntArray
) -> None:
    """Round each coefficient, relative to the anchor, to the nearest amplitude and phase."""
    component_count, tap_count = kept.shape
    unit = kept[anchor[0], anchor[1]]
    scale = unit.conjugate() * (1 / (compute_power(unit) + TINY))
    for component in range(component_count):
        for tap in range(tap_count):
            kept[component, tap] *= scale
    kept[anchor[0], anchor[1]] = 1
    weaker = 1 - 2 * anchor[0] // component_count
    references[1 - weaker] = FULL_REFERENCE
    references[weaker] = _select_reference(
        kept[weaker * component_count // 2 : (weaker + 1) * component_count // 2]
    )
    for component in range(component_count):
        for tap in range(tap_count):
            value, reference = kept[component, tap], references[2 * component // component_count]
            amplitude, phase = ABSENT, 0
            if value != 0:
                amplitude = _quantise_amplitude(abs(value), reference)
                phase = round(cmath.phase(value) * len(PHASES) / math.tau) % len(PHASES)
            indices[0, component, tap], indices[1, component, tap] = amplitude, phase
            kept[component, tap] = _dequantise_coefficient(reference, amplitude, phase)


@compile_allocating_kernel
def _search_neighbours(
    target: ComplexArray,
    kept: ComplexArray,
    fitted: ComplexArray,
    basis: ComplexArray,
    anchor: IntArray,
    indices: IntArray,
    references: IntArray,
) -> bool:
    """Move each coefficient to the neighbour, or zero, with the best SGCS. Return whether any moved."""
    row_count, sample_count = target.shape
    correlations, norms = np.empty(sample_count, np.complex128), np.empty(sample_count)
    correlate_samples(target, fitted, 0.0, correlations, norms)
    gradients, cross_terms = np.empty_like(correlations), np.empty_like(correlations)
    moved = False
    component_count, subband_count = kept.shape
    for component in range(component_count):
        row, doppler = divmod(component, component_count // row_count)
        for tap in range(subband_count):
            amplitude, phase = indices[0, component, tap], indices[1, component, tap]
            if amplitude == ABSENT or (component == anchor[0] and tap == anchor[1]):
                continue
            atom = basis[doppler * subband_count + tap]
            for sample in range(sample_count):
                gradients[sample] = target[row, sample] * atom[sample].conjugate()
                cross_terms[sample] = 2 * fitted[row, sample].conjugate() * atom[sample]
            best, best_move = -1.0, 0j
            # Zero comes first and no change second, since the earlier one wins a tie.
            for amplitude_step, phase_step in (-amplitude - 1, 0), (0, 0), (1, 0), (-1, 0), (0, 1), (0, -1):
                new_amplitude = min(amplitude + amplitude_step, FULL_AMPLITUDE)
                new_phase = (phase + phase_step) % len(PHASES)
                move = (
                    _dequantise_coefficient(references[2 * row // row_count], new_amplitude, new_phase)
                    - kept[component, tap]
                )
                score = 0.0
                for sample in range(sample_count):
                    norm = norms[sample] + (move * cross_terms[sample]).real + compute_power(move)
                    correlation = correlations[sample] + move.conjugate() * gradients[sample]
                    score += compute_power(correlation) / max(norm, _NEAR_ZERO)
                if score > best + _NEAR_ZERO:
                    best, best_move = score, move
                    indices[0, component, tap], indices[1, component, tap] = new_amplitude, new_phase
            if compute_power(best_move) > _NEAR_ZERO:
                moved = True
                kept[component, tap] += best_move
                for sample in range(sample_count):
                    correlations[sample] += best_move.conjugate() * gradients[sample]
                    norms[sample] += (best_move * cross_terms[sample]).real + compute_power(best_move)
                    fitted[row, sample] += best_move * atom[sample]
    return moved


@compile_allocating_kernel
def quantise_coefficients(
    targets: ComplexArray,
    coefficients: ComplexArray,
    gains: ComplexArray,
    dopplers: IntArray,
    bases: ComplexArray,
    anchors: IntArray,
    sweep_count: int,
    indices: IntArray,
    references: IntArray,
) -> FloatArray:
    """Quantise each fit of a batch in place, and return its summed SGCS.

    `anchors[fit]` is the component and tap that get amplitude 1 and phase 0. The standard's indices go to
    `indices[fit, amplitude or phase, component, tap]` and `references[fit, polarisation]`.
    """
    scores, fitted = np.empty(len(targets)), np.empty_like(targets[0])
    correlations, norms = np.empty_like(gains[0]), np.empty(gains.shape[1])
    for fit in range(len(targets)):
        target, kept, basis = targets[fit], coefficients[fit], bases[dopplers[fit]]
        _round_coefficients(kept, anchors[fit], indices[fit], references[fit])
        np.dot(kept.reshape(len(target), -1), basis, fitted)
        for _ in range(sweep_count):
            if not _search_neighbours(
                target, kept, fitted, basis, anchors[fit], indices[fit], references[fit]
            ):
                break
        correlate_samples(target, fitted, _NEAR_ZERO, correlations, norms)
        scores[fit] = fit_gains(correlations, norms, gains[fit])
    return scores
