"""The fixed transforms between a channel of unit norm and a network's input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from csilink.codecs.semcsinet.alignment import align_response, make_second_path, restore_response
from csilink.codecs.semcsinet.architecture import SECOND_PATH_AMPLITUDES, Architecture
from csilink.codecs.semcsinet.cqi import compute_cqi_features
from csilink.csi.arrays import IntArray


def transform_to_bins(response: Tensor) -> Tensor:
    """Return the angle-delay bins [report, bin] of `response` [report, subcarrier, antenna]."""
    bins: Tensor = torch.fft.fft(torch.fft.ifft(response, dim=1, norm="ortho"), norm="ortho")
    return bins.flatten(1)


@dataclass(frozen=True)
class FrontEnd:
    """Alignment and the KLT, each if the architecture has it.

    Attributes:
        basis: The KLT, complex [component, subcarrier·antenna], or None. See `from_bin_basis`.
    """

    architecture: Architecture
    basis: Tensor | None

    @classmethod
    def from_bin_basis(cls, architecture: Architecture, bin_basis: Tensor | None) -> FrontEnd:
        """Take the KLT as models store it, complex [component, angle-delay bin]."""
        if bin_basis is None:
            return cls(architecture, None)
        bins = bin_basis.unflatten(1, architecture.shape)
        basis = torch.fft.ifft(torch.fft.fft(bins, dim=1, norm="ortho"), norm="ortho")
        return cls(architecture, basis.flatten(1))

    def analyse_response(self, response: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x` [report, 2·component], with real and imaginary parts interleaved, and the path indices.

        Args:
            response: Complex [report, subcarrier, antenna], of unit norm and of the basis's precision.
        """
        residual, path_indices = align_response(response, self.architecture)
        x = residual.flatten(1) if self.basis is None else residual.flatten(1) @ self.basis.mH
        return torch.view_as_real(x).flatten(1), path_indices

    def synthesise_response(self, x: Tensor, path_indices: Tensor) -> Tensor:
        """Invert `analyse_response`, apart from what lies outside the KLT's subspace."""
        values = torch.view_as_complex(x.unflatten(1, (-1, 2)))
        residual = (values if self.basis is None else values @ self.basis).unflatten(
            1, self.architecture.shape
        )
        return restore_response(residual, path_indices, self.architecture)

    def compute_features(self, cqi: IntArray, path_indices: Tensor) -> Tensor:
        """Return `q`, float64 [report, feature], from `cqi` [report, band] and the second path."""
        features = torch.from_numpy(compute_cqi_features(cqi)).to(path_indices.device)
        if self.basis is None or not self.architecture.second_path:
            return features
        path = make_second_path(path_indices, self.architecture, self.basis.dtype).flatten(1)
        components = torch.view_as_real(path @ self.basis[: self.architecture.path_component_count].mH)
        level_count = len(SECOND_PATH_AMPLITUDES)
        levels = torch.nn.functional.one_hot(path_indices[:, 1] % level_count, level_count)
        return torch.cat(
            [features, levels, 8 * components.flatten(1)], 1
        )  # The factor gives about unit norm.
