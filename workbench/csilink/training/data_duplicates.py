"""Finding users whose CSI is the same apart from scale, phase and rounding."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from csilink.csi.arrays import ComplexArray, Domain, FloatArray, IntArray

_SIGNATURE_SIZE = 8
_TOLERANCE = 0.007  # Between signatures: a relative error of about -49 dB. float16 rounds at -66 dB.
_NEIGHBOUR_COUNT = 8
_CHUNK_ENTRIES = 2**20


def label_duplicate_groups(csi: Sequence[ComplexArray], users: IntArray, domain: Domain) -> IntArray:
    """Return a label for each report. Reports share one if a chain of same users or copies connects them.

    One receive antenna's or one layer's matrix is enough to make two reports copies.

    Args:
        csi: Arrays [report, ..., row, port] of one report shape, taken as concatenated.
        users: The user index of each report.
    """
    signatures = np.concatenate([_compute_signatures(array, domain) for array in csi])
    matrix_users = users.repeat(len(signatures) // len(users))
    is_nonzero = signatures.any(1)
    # Merging equal signatures first keeps the search linear in the number of copies.
    cells, cell_indices = np.unique(
        np.rint(signatures[is_nonzero] / _TOLERANCE * 10), axis=0, return_inverse=True
    )
    distances, neighbours = KDTree(cells).query(cells, _NEIGHBOUR_COUNT, distance_upper_bound=10)
    is_close = np.isfinite(distances)
    # The graph's nodes are the cells, then the users.
    sources = np.r_[cell_indices, np.nonzero(is_close)[0]]
    targets = np.r_[len(cells) + matrix_users[is_nonzero], np.asarray(neighbours)[is_close]]
    node_count = len(cells) + users.max() + 1
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
    labels: IntArray = connected_components(graph, directed=False)[1][len(cells) + users]
    return labels


def _compute_signatures(csi: ComplexArray, domain: Domain) -> FloatArray:
    """Return the magnitudes [matrix, signature] of fixed random projections of each normalised matrix.

    Each row of a precoder has an arbitrary scale and phase, so it is normalised and projected separately.
    """
    row_count, port_count = csi.shape[-2:]
    shape = (row_count, port_count) if domain == "precoder" else (1, row_count * port_count)
    parts = np.random.default_rng(0).normal(0, 0.5**0.5, (*shape, _SIGNATURE_SIZE, 2))
    projections, matrices = parts.view(np.complex128)[..., 0], csi.reshape(-1, *shape)
    signatures = []
    for chunk in np.array_split(matrices, -(-matrices.size // _CHUNK_ENTRIES)):
        vectors = chunk.astype(np.complex128).swapaxes(0, 1)
        energies = np.maximum(np.vecdot(vectors, vectors).real, np.finfo(np.float64).tiny)
        signatures.append(np.sqrt((np.abs(vectors @ projections) ** 2 / energies[..., None]).sum(0)))
    return np.concatenate(signatures)
