"""From precoders to one range-coded stream and back: each layer's header and map, one layer after another.

Under `max_bits` each layer is allocated an equal part of what the layers before it have left.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import from_map
from csilink.codecs.context.maps.precoders.header import ZERO_HEADER, HeaderCode, PrecoderHeader
from csilink.codecs.context.maps.precoders.search import FULL_EFFORT, Candidate, LayerSearch, SearchEffort
from csilink.codecs.context.maps.ring_model import (
    NO_DISTRIBUTIONS,
    CachedDistributions,
    compute_refined_cells,
)
from csilink.codecs.context.maps.state import REMAINING_BITS, CoefficientState, MapGeometry, create_state
from csilink.codecs.context.maps.syntax import code_map
from csilink.codecs.context.maps.tables import PrecoderTables
from csilink.codecs.context.rate import compute_goal
from csilink.csi.arrays import ComplexArray
from csilink.csi.payload import BitPayload
from csilink.entropy.bits import from_payload, to_payload
from csilink.entropy.range_coder import Coder, StreamDecoder, StreamEncoder
from csilink.integer_nn.fixed_point import ONE


@dataclass(frozen=True)
class QuantisedLayer:
    """The integers that a payload carries for one layer. `pack` and `unpack` preserve them on any CPU."""

    header: PrecoderHeader
    geometry: MapGeometry
    state: CoefficientState
    cached: CachedDistributions = NO_DISTRIBUTIONS


class LayerBitBudget:
    """The layers so far and the remaining bits, identical at both ends."""

    def __init__(self, tables: PrecoderTables, config: ReportConfig) -> None:
        self._tables, self._config = tables, config
        self.layers: list[QuantisedLayer] = []
        self._remaining_q12 = (config.max_bits or 0) * ONE
        self.code = HeaderCode(tables.priors, config, None)

    @property
    def allocation_q12(self) -> int:
        """The next layer's budget, or 0 without `max_bits`."""
        remaining_layers = self._config.precoder_shape[0] - len(self.layers)
        return max(1, self._remaining_q12 // remaining_layers) if self._config.max_bits else 0

    def make_geometry(self, header: PrecoderHeader) -> MapGeometry:
        """Return the geometry of the next layer's map."""
        return self.code.make_geometry(
            header, self.allocation_q12 and max(1, self.allocation_q12 - self.code.compute_cost_q12(header))
        )

    def append_layer(self, layer: QuantisedLayer) -> QuantisedLayer:
        """Append `layer`, deduct its bits and return it."""
        unspent = int(layer.state.counters[REMAINING_BITS])
        self._remaining_q12 -= self.code.compute_cost_q12(layer.header) + layer.geometry.budget - unspent
        self.layers.append(layer)
        if layer.header.height and not self.code.first:
            self.code = HeaderCode(self._tables.priors, self._config, layer.header.grid)
        return layer

    def make_zero_layer(self) -> QuantisedLayer:
        """Return an all-zero next layer."""
        geometry = self.make_geometry(ZERO_HEADER)
        return QuantisedLayer(ZERO_HEADER, geometry, create_state(geometry))


@dataclass(frozen=True)
class PrecoderMapStages:
    """The four stages for one report of precoders [layer, subband, port], under a resolved config."""

    tables: PrecoderTables

    def search_layers(
        self, precoders: ComplexArray, config: ReportConfig, effort: SearchEffort, clock: StageClock
    ) -> Iterator[tuple[QuantisedLayer, HeaderCode, Candidate | None]]:
        """Yield each quantised layer, with its header code and its candidate for training."""
        budget = LayerBitBudget(self.tables, config)
        for precoder in precoders:
            code = budget.code
            arguments = (
                self.tables.networks,
                code,
                precoder,
                budget.allocation_q12,
                compute_goal(config),
                clock,
            )
            for candidate in LayerSearch(*arguments).rank_candidates(effort) if precoder.any() else ():
                layer = QuantisedLayer(
                    candidate.header,
                    candidate.geometry,
                    candidate.quantised.state,
                    candidate.quantised.cached,
                )
                if self._fits_limit([*budget.layers, layer], config, clock):
                    yield budget.append_layer(layer), code, candidate
                    break
            else:
                yield budget.append_layer(budget.make_zero_layer()), code, None

    def analyse(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> list[QuantisedLayer]:
        """Quantise each layer."""
        return [layer for layer, *_ in self.search_layers(csi, config, FULL_EFFORT, clock)]

    def pack(self, report: list[QuantisedLayer], config: ReportConfig, clock: StageClock) -> BitPayload:
        """Return the payload of `report`."""
        encoder = StreamEncoder()
        self._code_layers(encoder, report, config, clock)
        return to_payload(encoder.finish())

    def unpack(self, payload: BitPayload, config: ReportConfig, clock: StageClock) -> list[QuantisedLayer]:
        """Invert `pack`, or raise `CorruptPayloadError`."""
        decoder, unknown = (
            StreamDecoder(from_payload(payload)),
            LayerBitBudget(self.tables, config).make_zero_layer(),
        )
        layers = self._code_layers(decoder, [unknown] * config.precoder_shape[0], config, clock)
        decoder.verify()
        return layers

    def synthesise(
        self, report: list[QuantisedLayer], config: ReportConfig, clock: StageClock
    ) -> ComplexArray:
        """Return the precoders, at any norm."""
        precoders = np.zeros(config.precoder_shape, np.complex64)
        for precoder, layer in zip(precoders, report, strict=True):
            if layer.header.height:
                cells = compute_refined_cells(self.tables.networks, layer.geometry, layer.state, clock)
                precoder[:] = from_map(cells, layer.header.grid)
        return precoders

    def _fits_limit(self, layers: list[QuantisedLayer], config: ReportConfig, clock: StageClock) -> bool:
        """Budgets count ideal lengths. The real one is a bit or two more, so the last layer checks it."""
        if config.max_bits is None or len(layers) < config.precoder_shape[0]:
            return True
        return self.pack(layers, config, clock).num_bits <= config.max_bits

    def _code_layers(
        self, coder: Coder, sent: list[QuantisedLayer], config: ReportConfig, clock: StageClock
    ) -> list[QuantisedLayer]:
        budget = LayerBitBudget(self.tables, config)
        for layer in sent:
            header = budget.code.code_header(coder, layer.header)
            geometry = budget.make_geometry(header)
            if header.height:
                state = code_map(coder, self.tables.networks, geometry, layer.state, layer.cached, clock)
            else:
                state = create_state(geometry)
            budget.append_layer(QuantisedLayer(header, geometry, state))
        return budget.layers
