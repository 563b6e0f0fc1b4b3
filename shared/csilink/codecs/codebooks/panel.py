"""The antenna panels of TS 38.214 Table 5.2.2.2.1-2, and their DFT beams."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csilink.codecs.config import ArrayLayout
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError

__all__ = ["SIZES", "Panel", "estimate_layout", "find_panel"]

# (N1, N2). The first is the two-port codebook of Table 5.2.2.2.1-1.
_LINEAR = (1, 1), (2, 1), (4, 1), (6, 1), (8, 1), (12, 1), (16, 1)
_PLANAR = (2, 2), (3, 2), (4, 2), (4, 3), (6, 2), (4, 4), (8, 2)
SIZES = _LINEAR + _PLANAR
_OVERSAMPLING = 4
_LINE_PREFERENCE = 2


@dataclass(frozen=True)
class Panel:
    """N1 × N2 cross-polarised antennas."""

    n1: int
    n2: int
    n1_fastest: bool = False
    """Whether N1 varies fastest along the ports. In the standard's own numbering, N2 does."""

    @property
    def o1(self) -> int:
        return _OVERSAMPLING if self.n1 > 1 else 1

    @property
    def o2(self) -> int:
        return _OVERSAMPLING if self.n2 > 1 else 1

    @property
    def ports(self) -> int:
        return 2 * self.n1 * self.n2

    @property
    def layout(self) -> ArrayLayout:
        is_transposed = self.n2 > 1 and not self.n1_fastest
        return (self.n2, self.n1, 2) if is_transposed else (self.n1, self.n2, 2)

    def flatten_antennas(self, antennas: ComplexArray) -> ComplexArray:
        """From [..., N1, N2] to [..., port of one polarisation]."""
        return (antennas.mT if self.n1_fastest else antennas).reshape(*antennas.shape[:-2], -1)

    @cached_property
    def beams(self) -> ComplexArray:
        """v(l, m) as [l, m, N1, N2], with entries of magnitude 1."""
        first, second = (
            np.exp(2j * np.pi * np.outer(np.arange(n * o), np.arange(n)) / (n * o))
            for n, o in ((self.n1, self.o1), (self.n2, self.o2))
        )
        return np.asarray(np.einsum("la,mb->lmab", first, second))

    @cached_property
    def bases(self) -> ComplexArray:
        """The orthonormal sets of §5.2.2.2.3: [rotation O2·q1 + q2, beam N1·n2 + n1, port]."""
        size = self.n1 * self.n2
        grid = self.flatten_antennas(self.beams).reshape(self.n1, self.o1, self.n2, self.o2, size)
        return np.asarray(grid.transpose(1, 3, 2, 0, 4).reshape(-1, size, size) / np.sqrt(size))

    def project_precoders(self, precoders: ComplexArray) -> ComplexArray:
        """From [..., port] to the weights [..., polarisation, rotation, beam] of `bases`."""
        rotations, size, _ = self.bases.shape
        weights = precoders.reshape(-1, size) @ self.bases.reshape(-1, size).conj().T
        return np.asarray(weights.reshape(*precoders.shape[:-1], 2, rotations, size))


_PANELS = [Panel(n1, n2, True) for n1, n2 in _PLANAR if n1 > n2] + [Panel(n1, n2) for n1, n2 in SIZES]


def find_panel(ports: int, layout: ArrayLayout | None) -> Panel:
    """Return the panel with `ports` ports and `layout`, or raise `InputError` if the standard has none.

    N1 is the layout's longer side, or the slower side of a square, as the standard numbers its ports.
    """
    panels = _list_panels(ports)
    if layout is None and len(panels) == 1:
        return panels[0]
    for panel in panels:
        if layout == panel.layout or (panel.n2 == 1 and layout == (1, panel.n1, 2)):
            return panel
    choices = ", ".join(_format_layout(panel.layout) for panel in panels)
    if layout is None:
        raise InputError(f"a codebook needs the layout of the {ports} ports; give one of {choices}")
    raise InputError(
        f"TS 38.214 has no codebook for {ports} ports laid out as {_format_layout(layout)}, "
        f"only for {choices}"
    )


def estimate_layout(precoders: ComplexArray) -> ArrayLayout:
    """Return the standard's layout that best fits `precoders` [report, layer, subband, port].

    On the true layout, the correlation of two antennas depends almost only on their displacement.
    """
    panels = _list_panels(precoders.shape[-1])
    if len(panels) == 1:
        return panels[0].layout
    vectors = precoders.reshape(len(precoders), -1, precoders.shape[-1] // 2).astype(np.complex128)
    correlations = (vectors.mT @ vectors.conj()).reshape(len(vectors), -1)

    def compute_misfit(panel: Panel) -> float:
        positions = panel.flatten_antennas(np.arange(panel.n1)[:, None] + 1j * np.arange(panel.n2))
        steps = (positions[:, None] - positions).ravel()
        is_same_step = steps[:, None] == steps
        residuals = correlations - correlations @ (is_same_step / is_same_step.sum(0))
        spread = np.sum(np.abs(residuals) ** 2) / (len(steps) - len(set(steps)))
        # A linear array also fits every planar layout, so prefer it unless it is clearly worse.
        return float(spread + 1e-9) / (_LINE_PREFERENCE if panel.n2 == 1 else 1)

    return min(panels, key=compute_misfit).layout


def _list_panels(ports: int) -> list[Panel]:
    if panels := [panel for panel in _PANELS if panel.ports == ports]:
        return panels
    *others, last = sorted({panel.ports for panel in _PANELS})
    raise InputError(
        f"TS 38.214 has codebooks for {', '.join(map(str, others))} or {last} ports, not {ports}"
    )


def _format_layout(layout: ArrayLayout) -> str:
    return "x".join(map(str, layout))
