"""Channel feedback in the map format. A payload is one range-coded stream: header, then map."""

from dataclasses import dataclass

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import find_grid, from_map, to_map
from csilink.codecs.context.maps.header import ZERO_HEADER, code_header
from csilink.codecs.context.maps.rate_control import MapQuantiser, QuantisedReport, make_zero_report
from csilink.codecs.context.maps.ring_model import compute_refined_cells
from csilink.codecs.context.maps.state import copy_cells
from csilink.codecs.context.maps.syntax import code_map
from csilink.codecs.context.maps.tables import ChannelTables
from csilink.codecs.context.rate import RateGoal, compute_goal, count_grid_fractions
from csilink.csi.arrays import ComplexArray
from csilink.csi.gain import normalise_reports, rescale_reports
from csilink.csi.payload import BitPayload
from csilink.csi.transform import to_angle_delay, to_frequency
from csilink.entropy.bits import from_payload, to_payload
from csilink.entropy.range_coder import Coder, StreamDecoder, StreamEncoder


@dataclass(frozen=True)
class ChannelMapStages:
    """The four stages for one channel [rows, antennas], under a resolved config."""

    tables: ChannelTables

    def analyse(
        self, csi: ComplexArray, config: ReportConfig, clock: StageClock, goal: RateGoal | None = None
    ) -> QuantisedReport:
        """Quantise `csi`, for `goal` or else for that of `config`."""
        (unit,), (norm,) = normalise_reports(csi[None])
        if not norm:
            return make_zero_report(config.matrix_shape)
        response, goal = (
            unit if config.domain == "frequency" else to_frequency(unit),
            goal or compute_goal(config),
        )
        grid = find_grid(response, config.layout, count_grid_fractions(config))
        quantiser = MapQuantiser(self.tables, to_map(response, grid), grid, float(norm), clock)
        if config.max_bits is None:
            return quantiser.search_level(goal, config.target_nmse_db is not None)
        return quantiser.search_rate_parameters(
            config, goal.max_level, lambda report: self.pack(report, config, clock)
        )

    def pack(self, report: QuantisedReport, config: ReportConfig, clock: StageClock) -> BitPayload:
        """Return the payload of `report`."""
        if report.packed:
            return report.packed
        encoder = StreamEncoder()
        self._code_report(encoder, report, config, clock)
        return to_payload(encoder.finish())

    def unpack(self, payload: BitPayload, config: ReportConfig, clock: StageClock) -> QuantisedReport:
        """Invert `pack`, or raise `CorruptPayloadError`."""
        decoder = StreamDecoder(from_payload(payload))
        report = self._code_report(decoder, make_zero_report(config.matrix_shape), config, clock)
        decoder.verify()
        return report

    def synthesise(self, report: QuantisedReport, config: ReportConfig, clock: StageClock) -> ComplexArray:
        """Return the channel, in the config's domain and at its own scale."""
        header = report.header
        if header == ZERO_HEADER:
            return copy_cells(report.state)
        geometry = header.make_geometry(config.matrix_shape)
        response = from_map(
            compute_refined_cells(self.tables.networks, geometry, report.state, clock), header.grid
        )
        csi = response if config.domain == "frequency" else to_angle_delay(response)
        scaled: ComplexArray = rescale_reports(csi[None], np.array([header.gain * 16 / geometry.scale]))[0]
        return scaled

    def _code_report(
        self, coder: Coder, report: QuantisedReport, config: ReportConfig, clock: StageClock
    ) -> QuantisedReport:
        header = code_header(coder, self.tables.priors, config, report.header)
        if header == ZERO_HEADER:
            return make_zero_report(config.matrix_shape)
        geometry = header.make_geometry(config.matrix_shape)
        return QuantisedReport(
            header, code_map(coder, self.tables.networks, geometry, report.state, report.cached, clock)
        )
