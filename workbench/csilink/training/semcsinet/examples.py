"""Channels in the form that the networks read, on the training device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.semcsinet.alignment import align_response
from csilink.codecs.semcsinet.architecture import CQI_MODES, Architecture, CqiMode
from csilink.codecs.semcsinet.cqi import compute_band_gains_db, decode_cqi, encode_cqi
from csilink.codecs.semcsinet.front_end import FrontEnd, transform_to_bins
from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.csi.cqi import CQI_LEVELS, THRESHOLDS_DB, select_cqi
from csilink.csi.gain import normalise_reports
from csilink.training.klt import compute_klt_basis
from csilink.training.semcsinet.augmentation import VIEW_TYPE_COUNT, augment_response, shift_response

_CPU_CHUNK_ENTRIES, _GPU_CHUNK_ENTRIES = 2**17, 2**23
_MAX_BASIS_EXAMPLES = 28_000
_BASIS_CHUNK_SIZE = 64  # Selects each report's views. A checkpoint of 0.2.0 needs the same basis to resume.


@dataclass(frozen=True)
class Examples:
    """The output of `front_end` for a set of channels.

    Attributes:
        x: float32 [example, 2·component].
        path_indices: int64 [example, path].
        gains_db: The mean |H|² [example, band], for each CQI mode.
    """

    front_end: FrontEnd
    x: Tensor
    path_indices: Tensor
    gains_db: dict[CqiMode, FloatArray]

    def compute_features(self, mode: CqiMode | None = None, offsets_db: FloatArray | float = 0.0) -> Tensor:
        """Return `q`, float32 [example, feature].

        Args:
            mode: By default the architecture's. A coarser one is repeated over the architecture's bands, so
                that one network shape serves every mode.
            offsets_db: Added to the link budget: a scalar, or [example, 1].
        """
        architecture = self.front_end.architecture
        cqi = select_cqi(self.gains_db[mode or architecture.cqi] + architecture.link_budget_db + offsets_db)
        cqi = np.broadcast_to(cqi if cqi.size else 0, (len(cqi), architecture.cqi_count))
        cqi = decode_cqi(encode_cqi(cqi, architecture), architecture)
        size = _get_chunk_size(architecture, self.x.device)
        chunks = zip(np.split(cqi, range(size, len(cqi), size)), self.path_indices.split(size), strict=True)
        return torch.cat([self.front_end.compute_features(*chunk).float() for chunk in chunks])


def _iterate_views(
    response: ComplexArray, array: tuple[int, int], device: torch.device, view_count: int, chunk_size: int
) -> Iterator[tuple[Tensor, FloatArray]]:
    """Yield chunks of `response` at unit norm, with their norms: as they are, or in `view_count` views."""
    rng = np.random.default_rng(0)
    batches = map(normalise_reports, np.split(response, range(chunk_size, len(response), chunk_size)))
    chunks = [(torch.from_numpy(normalised).to(device), norms) for normalised, norms in batches]
    if not view_count:
        yield from chunks
    for first_view_index in range(view_count):
        for view_index, (chunk, norms) in enumerate(chunks, first_view_index):
            yield augment_response(chunk, view_index, array, rng), norms


def _get_chunk_size(architecture: Architecture, device: torch.device) -> int:
    entry_count = _CPU_CHUNK_ENTRIES if device.type == "cpu" else _GPU_CHUNK_ENTRIES
    return max(1, entry_count // (architecture.shape[0] * architecture.shape[1]))


def fit_bin_basis(
    response: ComplexArray, architecture: Architecture, device: torch.device, *, augment: bool
) -> Tensor | None:
    """Return the KLT [component, angle-delay bin] of training channels, if the architecture has one."""
    if not architecture.klt:
        return None
    subset = response[:_MAX_BASIS_EXAMPLES]
    view_count = augment * min(VIEW_TYPE_COUNT, _MAX_BASIS_EXAMPLES // len(subset))
    views = _iterate_views(subset, architecture.array, device, view_count, _BASIS_CHUNK_SIZE)
    bins = torch.cat([transform_to_bins(align_response(view, architecture)[0]) for view, _ in views])
    return compute_klt_basis(bins, architecture.component_count)


def make_examples(
    response: ComplexArray, front_end: FrontEnd, device: torch.device, view_count: int = 0
) -> Examples:
    """Analyse `response` [report, subcarrier, antenna], or `view_count` augmented views of each report."""
    analysed, amplitudes = [], []
    array, chunk_size = front_end.architecture.array, _get_chunk_size(front_end.architecture, device)
    rng = np.random.default_rng(1)
    for view, norms in _iterate_views(response, array, device, view_count, chunk_size):
        analysed.append(front_end.analyse_response(shift_response(view, array, rng) if view_count else view))
        powers = torch.view_as_real(view).square().sum(3).mean(2, keepdim=True)
        amplitudes.append(powers.sqrt().cpu().numpy() * norms[:, None, None])
    x, path_indices = (torch.cat(chunks) for chunks in zip(*analysed, strict=True))
    gains_db = {mode: compute_band_gains_db(np.concatenate(amplitudes), mode) for mode in CQI_MODES}
    return Examples(front_end, x, path_indices, gains_db)


def fit_link_budget(response: ComplexArray) -> float:
    """Return the link budget, in whole dB, that maximises the entropy of these channels' wideband CQI."""
    chunks = np.array_split(response, -(-response.size // _CPU_CHUNK_ENTRIES))
    gains_db = np.concatenate([compute_band_gains_db(chunk, "wideband")[:, 0] for chunk in chunks])

    def compute_entropy(budget_db: float) -> float:
        fractions = np.bincount(select_cqi(gains_db + budget_db), minlength=CQI_LEVELS) / len(gains_db)
        return float(-fractions @ np.log(np.maximum(fractions, 1e-12)))

    centre_db = round(float(np.median(THRESHOLDS_DB) - np.median(gains_db)))
    candidates_db = sorted(range(centre_db - 30, centre_db + 31), key=lambda db: abs(db - centre_db))
    return float(max(candidates_db, key=compute_entropy))
