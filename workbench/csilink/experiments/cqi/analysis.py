"""SemCSINet's analysis (§IV-B3): the mutual information between a CQI and the normalised channel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import euclidean_distances

from csilink.codecs.semcsinet.alignment import align_response
from csilink.codecs.semcsinet.architecture import Architecture, CqiMode
from csilink.codecs.semcsinet.cqi import compute_band_gains_db
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.cqi import CQI_LEVELS, select_cqi
from csilink.csi.gain import normalise_reports
from csilink.experiments.cqi.information import estimate_entropy, estimate_mutual_information
from csilink.plots.figures import create_panels, escape_mathtext

_MODES: tuple[CqiMode, ...] = "wideband", "subband"
_PERPLEXITY = 30


@dataclass(frozen=True)
class AnalysisRow:
    """The estimates for one CQI mode. Field names are JSON keys."""

    cqi: CqiMode
    entropy_bits: float
    mutual_information_bits: float | None
    """With H / ‖H‖, as in the paper."""
    aligned_mutual_information_bits: float | None
    """With H / ‖H‖ after alignment to its strongest path."""
    shuffled_mutual_information_bits: float | None
    """With the CQIs permuted among the users. The true value is 0."""
    share_used: float
    """The fraction of the users whose CQI occurs at least twice. The estimator excludes the others."""


@dataclass(frozen=True)
class CqiAnalysis:
    """The analysis of a set of users, with the array and the link budget of `architecture`."""

    response: ComplexArray
    """[user, subcarrier, antenna]"""
    architecture: Architecture
    seed: int

    def compute_rows(self, neighbour_count: int) -> list[AnalysisRow]:
        """Return the estimates for wideband and subband CQI, with k = `neighbour_count`."""
        rows = []
        for mode in _MODES:
            cqi = self._select_cqi(mode)
            shuffled = np.random.default_rng(self.seed).permutation(cqi)
            of_normalised, of_aligned, of_shuffled = (
                estimate_mutual_information(self._distances[form], values, neighbour_count)
                for form, values in (("normalised", cqi), ("aligned", cqi), ("normalised", shuffled))
            )
            rows.append(
                AnalysisRow(
                    mode,
                    estimate_entropy(cqi),
                    of_normalised.bits,
                    of_aligned.bits,
                    of_shuffled.bits,
                    of_normalised.used_fraction,
                )
            )
        return rows

    def plot_embedding(self, title: str) -> Figure:
        """Plot t-SNE of the channels in both forms, coloured by wideband CQI."""
        figure, panels = create_panels(len(self._distances), size=(4.2, 3.6))
        perplexity = min(_PERPLEXITY, (len(self.response) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, metric="precomputed", init="random", random_state=self.seed)
        for axes, (form, distances) in zip(panels, self._distances.items(), strict=True):
            x, y = tsne.fit_transform(distances).T
            points = axes.scatter(
                x,
                y,
                c=self._select_cqi("wideband")[:, 0],
                s=7,
                linewidths=0,
                cmap=colormaps["viridis"].resampled(CQI_LEVELS),
                vmin=-0.5,
                vmax=CQI_LEVELS - 0.5,
            )
            axes.set(title=f"{form} H", xlabel="t-SNE 1 (no unit)", ylabel="t-SNE 2 (no unit)")
            axes.set(xticks=[], yticks=[])
        figure.colorbar(points, ax=panels, label="wideband CQI (index)", ticks=range(0, CQI_LEVELS, 3))
        figure.suptitle(escape_mathtext(title), wrap=True)
        return figure

    def _select_cqi(self, mode: CqiMode) -> IntArray:
        return select_cqi(compute_band_gains_db(self.response, mode) + self.architecture.link_budget_db)

    @cached_property
    def _distances(self) -> dict[str, FloatArray]:
        normalised = normalise_reports(self.response)[0]
        aligned = [
            align_response(chunk, self.architecture)[0] for chunk in torch.from_numpy(normalised).split(64)
        ]
        forms = {"normalised": normalised, "aligned": torch.cat(aligned).numpy()}
        return {
            form: euclidean_distances(np.asarray(h, np.complex128, "C").reshape(len(h), -1).view(np.float64))
            for form, h in forms.items()
        }
