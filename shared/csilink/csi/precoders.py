"""From channels to the precoders that eigenvector feedback reports.

The UE receives y = H·x, so a precoder is an eigenvector of Hᴴ·H: with one receive antenna, the conjugate of
the channel. Its ports are in the order of the channel's antennas.
"""

import numpy as np

from csilink.csi.arrays import ComplexArray, Domain, IntArray
from csilink.csi.transform import to_frequency

__all__ = ["to_precoders"]

_MIN_RELATIVE_EIGENVALUE = 1e-12  # Below this lies only the rounding error of complex64.


def compute_subband_edges(subcarriers: int, subbands: int) -> IntArray:
    """Subband s spans the subcarriers from entry s up to entry s + 1. Widths differ by at most one."""
    return np.arange(subbands + 1) * subcarriers // subbands


def compute_frequency_responses(csi: ComplexArray, domain: Domain) -> ComplexArray:
    """Return `csi` [report, (rx,) rows, port] of `domain` as complex128 [report, rx, subcarrier, port]."""
    wide = csi.astype(np.complex128) if csi.ndim == 4 else csi.astype(np.complex128)[:, None]
    return to_frequency(wide) if domain == "angle-delay" else wide


def to_precoders(csi: ComplexArray, domain: Domain, rank: int, subbands: int) -> ComplexArray:
    """Return the strongest eigenvectors of each subband.

    Args:
        csi: complex [report, (rx,) rows, port]. Precoders are only normalised and limited to `rank`.
        domain: That of `csi`.
        rank: The number of layers.
        subbands: The number of equal parts of the band.

    Returns:
        complex64 [report, layer, subband, port], strongest layer first, of unit norm or else all zero.
    """
    channels = compute_frequency_responses(csi, domain)
    if domain == "precoder":
        return normalise_vectors(channels[:, :rank])
    report_count, _, subcarriers, ports = channels.shape
    edges = compute_subband_edges(subcarriers, subbands)
    indices = edges[:-1, None] + np.arange(np.diff(edges).max())
    # Rows of zeros give all subbands one width, and leave Hᴴ·H as it is.
    rows = channels[:, :, indices.clip(max=subcarriers - 1)] * (indices < edges[1:, None])[..., None]
    rows = rows.swapaxes(1, 2).reshape(report_count, subbands, -1, ports)
    columns = rows.conj().mT
    # H·Hᴴ has the same eigenvalues, and is often the smaller matrix.
    is_wide = rows.shape[2] < ports
    values, vectors = np.linalg.eigh(rows @ columns if is_wide else columns @ rows)
    strongest = (vectors * (values > _MIN_RELATIVE_EIGENVALUE * values[..., -1:])[..., None, :])[
        ..., : -rank - 1 : -1
    ]
    return normalise_vectors((columns @ strongest if is_wide else strongest).transpose(0, 3, 1, 2))


def normalise_vectors(vectors: ComplexArray) -> ComplexArray:
    """Complex64 `vectors` [..., port] at unit norm. An all-zero one stays zero."""
    norms = np.linalg.norm(vectors.astype(np.complex128, copy=False), axis=-1, keepdims=True)
    return np.ascontiguousarray(vectors / np.where(norms > 0, norms, 1), np.complex64)
