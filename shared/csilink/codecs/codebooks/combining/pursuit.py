"""Fitting one layer's unquantised coefficients to its SGCS, by hard thresholding pursuit.

With x a sample's target on the chosen beams and c its precoder, the SGCS |xᴴc|² / |c|² is |x|² minus the
minimum |x − g·c|² over a complex gain g, which absorbs the sample's free phase and normalisation. The steps
are Gauss-Newton steps on that error. The package's docstring defines the axes.
"""

from typing import NamedTuple

import numpy as np

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

TINY = 1e-30
FORBIDDEN, ALLOWED, REQUIRED = range(3)
# The gain absorbs a change to a row as far as that row fills the sample. Just under 1 damps the steps.
_ABSORBED = 0.97


class _Workspace(NamedTuple):
    fitted: ComplexArray
    """c [row, sample]"""
    correlations: ComplexArray
    """cᴴx [sample]"""
    norms: FloatArray
    """|c|² and the noise [sample]"""
    gradients: ComplexArray
    curvatures: FloatArray
    """Of the error against each entry of `fitted`."""
    proposed: ComplexArray
    """Each coefficient's optimum, with the others fixed: [component, tap]."""
    reductions: FloatArray
    """The error reduction that each of those gives: [tap, component]."""
    ranking: FloatArray
    taps: IntArray
    indices: IntArray


@compile_kernel
def compute_power(value: complex) -> float:
    """Return |value|², without a square root."""
    return value.real * value.real + value.imag * value.imag


@compile_kernel
def correlate_samples(
    target: ComplexArray, fitted: ComplexArray, noise: float, correlations: ComplexArray, norms: FloatArray
) -> None:
    """Write each sample's cᴴx, and its |c|² plus a quantisation noise of `noise` times the mean."""
    total = 0.0
    for sample in range(len(norms)):
        correlation, norm = 0j, 0.0
        for row in range(len(target)):
            correlation += fitted[row, sample].conjugate() * target[row, sample]
            norm += compute_power(fitted[row, sample])
        correlations[sample], norms[sample] = correlation, norm
        total += norm
    for sample in range(len(norms)):
        norms[sample] += noise * total / len(norms) + TINY


@compile_kernel
def fit_gains(correlations: ComplexArray, norms: FloatArray, gains: ComplexArray) -> float:
    """Write each sample's least-squares gain to `gains`, and return the SGCS summed over the samples."""
    score = 0.0
    for sample in range(len(gains)):
        inverse = 1 / norms[sample]
        gains[sample] = correlations[sample] * inverse
        score += compute_power(correlations[sample]) * inverse
    return score


@compile_kernel
def _linearise_row(
    target: ComplexArray, gains: ComplexArray, row: int, workspace: _Workspace
) -> tuple[float, float]:
    """Fill in a row's gradients and curvatures. Return its coefficients' curvature, and the sum of |g|²."""
    gradients, curvatures = workspace.gradients, workspace.curvatures
    curvature = total = TINY
    for sample in range(len(gains)):
        weight, fitted = compute_power(gains[sample]), workspace.fitted[row, sample]
        gradients[row, sample] = gains[sample].conjugate() * target[row, sample] - weight * fitted
        curvatures[sample] = weight * (1 - _ABSORBED * compute_power(fitted) / workspace.norms[sample])
        curvature += curvatures[sample]
        total += weight
    return curvature, total


@compile_kernel
def _select_largest(values: FloatArray, count: int, indices: IntArray) -> None:
    """Put the indices of the `count` largest values at the start of `indices`, largest first."""
    for index in range(len(values)):
        slot = min(index, count)
        while slot and values[indices[slot - 1]] < values[index]:
            indices[slot] = indices[slot - 1]
            slot -= 1
        indices[slot] = index


@compile_kernel
def _threshold_coefficients(
    kept: ComplexArray,
    tap_count: int,
    count: int,
    tap_constraints: IntArray,
    threshold: float,
    workspace: _Workspace,
) -> float:
    """Keep `count` of the proposed coefficients on `tap_count` taps; return the weakest's error reduction.

    A tap is ranked by its coefficients' error reductions above `threshold`, the last step's result.
    """
    component_count, subband_count = kept.shape
    ranking, reductions = workspace.ranking, workspace.reductions
    for tap in range(subband_count):
        ranking[tap] = 0.0
        for component in range(component_count):
            kept[component, tap] = 0
            ranking[tap] += max(reductions[tap, component] - threshold, 1e-3 * reductions[tap, component])
        if tap_constraints[tap] != ALLOWED:
            ranking[tap] = np.inf if tap_constraints[tap] == REQUIRED else -1.0
    _select_largest(ranking[:subband_count], tap_count, workspace.taps)
    peak = 0
    for slot in range(tap_count):
        for component in range(component_count):
            ranking[slot * component_count + component] = reductions[workspace.taps[slot], component]
            if slot == 0 and ranking[component] > ranking[peak]:
                peak = component
    if tap_constraints[workspace.taps[0]] == REQUIRED:
        ranking[peak] = np.inf
    _select_largest(ranking[: tap_count * component_count], count, workspace.indices)
    for index in workspace.indices[:count]:
        component, tap = index % component_count, workspace.taps[index // component_count]
        kept[component, tap], threshold = workspace.proposed[component, tap], reductions[tap, component]
    return threshold


@compile_kernel
def _refit_coefficients(
    target: ComplexArray,
    kept: ComplexArray,
    gains: ComplexArray,
    basis: ComplexArray,
    noise: float,
    workspace: _Workspace,
) -> None:
    """Update the non-zero coefficients [row, atom] one by one, and the gains after each row."""
    row_count, sample_count = target.shape
    for row in range(row_count):
        fit_gains(workspace.correlations, workspace.norms, gains)
        curvature, total = _linearise_row(target, gains, row, workspace)
        for atom in range(len(basis)):
            if kept[row, atom] == 0:
                continue
            gradient = -noise * total * kept[row, atom]
            for sample in range(sample_count):
                gradient += workspace.gradients[row, sample] * basis[atom, sample].conjugate()
            move = gradient * (1 / (curvature + noise * total))
            kept[row, atom] += move
            for sample in range(sample_count):
                change, old = move * basis[atom, sample], workspace.fitted[row, sample]
                workspace.gradients[row, sample] -= workspace.curvatures[sample] * change
                workspace.fitted[row, sample] = old + change
                workspace.correlations[sample] += change.conjugate() * target[row, sample]
                workspace.norms[sample] += compute_power(old + change) - compute_power(old)


@compile_allocating_kernel
def fit_coefficients(
    targets: ComplexArray,
    coefficients: ComplexArray,
    gains: ComplexArray,
    dopplers: IntArray,
    bases: ComplexArray,
    limits: IntArray,
    tap_constraints: IntArray,
    tap_count: int,
    steps: int,
    noise: float,
) -> FloatArray:
    """Improve each fit of a batch in place, and return its summed SGCS.

    A fit uses the basis `bases[dopplers[fit]]`, which is [atom, sample]. It keeps `limits[fit]` coefficients
    on `tap_count` taps. `tap_constraints[fit, tap]` is FORBIDDEN, ALLOWED or REQUIRED.
    """
    fit_count, row_count, sample_count = targets.shape
    _, component_count, subband_count = coefficients.shape
    scores, curvatures = np.empty(fit_count), np.empty(row_count)
    adjoints = np.ascontiguousarray(np.conj(bases).transpose(0, 2, 1))
    workspace = _Workspace(
        np.empty_like(targets[0]),
        np.empty_like(gains[0]),
        np.empty(sample_count),
        np.empty_like(targets[0]),
        np.empty(sample_count),
        np.empty_like(coefficients[0]),
        np.empty((subband_count, component_count)),
        np.empty(subband_count * component_count),
        np.empty(tap_count + 1, np.int64),
        np.empty(tap_count * component_count + 1, np.int64),
    )
    for fit in range(fit_count):
        target, kept, gain, threshold = targets[fit], coefficients[fit], gains[fit], 0.0
        count, constraints = min(limits[fit], tap_count * component_count), tap_constraints[fit]
        basis, kept_by_row = bases[dopplers[fit]], kept.reshape(row_count, -1)
        np.dot(kept_by_row, basis, workspace.fitted)
        correlate_samples(target, workspace.fitted, noise, workspace.correlations, workspace.norms)
        for _ in range(steps):
            is_initialised = kept.any()
            for row in range(row_count):
                curvatures[row] = _linearise_row(target, gain, row, workspace)[0]
            np.dot(workspace.gradients, adjoints[dopplers[fit]], workspace.proposed.reshape(row_count, -1))
            for component in range(component_count):
                curvature = curvatures[component * row_count // component_count]
                for tap in range(subband_count):
                    optimum = kept[component, tap] + workspace.proposed[component, tap] * (1 / curvature)
                    workspace.proposed[component, tap] = optimum
                    workspace.reductions[tap, component] = compute_power(optimum) * curvature
            threshold = _threshold_coefficients(kept, tap_count, count, constraints, threshold, workspace)
            np.dot(kept_by_row, basis, workspace.fitted)
            correlate_samples(target, workspace.fitted, noise, workspace.correlations, workspace.norms)
            if is_initialised:
                _refit_coefficients(target, kept_by_row, gain, basis, noise, workspace)
            scores[fit] = fit_gains(workspace.correlations, workspace.norms, gain)
    return scores
