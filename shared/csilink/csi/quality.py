"""Reconstruction metrics. They hold at any scale of input."""

import numpy as np

from csilink.csi.arrays import ComplexArray, Domain, FloatArray, get_report_axes
from csilink.csi.precoders import compute_frequency_responses

__all__ = ["error_ratios", "nmse_db", "sgcs"]


def compute_energies(csi: ComplexArray) -> FloatArray:
    """Return ‖H‖² [report], in double precision: the squares of typical gains underflow in single."""
    wide = csi.astype(np.complex128, copy=False)
    return np.asarray(np.vecdot(wide, wide).real.sum(get_report_axes(csi)[:-1]))


def error_ratios(csi: ComplexArray, csi_hat: ComplexArray) -> FloatArray:
    """Return ‖H − Ĥ‖² / ‖H‖² [report], for complex [report, ...] in which no report of `csi` is all zero."""
    wide = csi.astype(np.complex128)
    return compute_energies(wide - csi_hat) / compute_energies(wide)


def nmse_db(ratios: FloatArray) -> float:
    """Return the NMSE in dB of `error_ratios` [report]. The mean is taken before the logarithm."""
    return float(10 * np.log10(max(ratios.mean(), np.finfo(np.float64).tiny)))


def sgcs(csi: ComplexArray, csi_hat: ComplexArray, domain: Domain) -> FloatArray:
    """Return the squared generalised cosine similarity [report], from 0 to 1.

    It is averaged over the subcarriers on which `csi` is not zero. Each receive antenna or layer is compared
    on its own, and counts equally.

    Args:
        csi: The reference, complex [report, (rx or layer,) rows, port].
        csi_hat: The reconstruction, of the same shape.
        domain: That of both.
    """
    return np.asarray(np.nanmean(compute_layer_sgcs(csi, csi_hat, domain), axis=1))


def compute_layer_sgcs(csi: ComplexArray, csi_hat: ComplexArray, domain: Domain) -> FloatArray:
    """`sgcs` as [report, layer or receive antenna]; NaN where all of `csi` is zero."""
    h, h_hat = compute_frequency_responses(csi, domain), compute_frequency_responses(csi_hat, domain)
    powers = np.vecdot(h, h).real
    products = powers * np.vecdot(h_hat, h_hat).real
    squares = np.abs(np.vecdot(h_hat, h)) ** 2 / np.where(products > 0, products, 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(squares.sum(2) / (powers > 0).sum(2))
