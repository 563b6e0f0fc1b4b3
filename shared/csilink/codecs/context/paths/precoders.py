"""Eigenvector feedback in the path format. Each layer has its own paths, predicted from the earlier layers'.

Where paths cannot describe a precoder, the map format replaces them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import find_layout
from csilink.codecs.context.maps.precoders.fitting import compute_wideband_phases
from csilink.codecs.context.maps.precoders.layers import PrecoderMapStages
from csilink.codecs.context.paths.arithmetic import copy_encoder, count_bits_q4, export_stream
from csilink.codecs.context.paths.distribution import allocate_distribution
from csilink.codecs.context.paths.model import allocate_table, start_layer
from csilink.codecs.context.paths.search import LayerSearch, PassStart, convert_to_step
from csilink.codecs.context.paths.stream import PathReport, get_stream
from csilink.codecs.context.paths.syntax import MAP, MODE, PATHS, code_header
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER, RateGoal, compute_goal
from csilink.csi.arrays import ComplexArray
from csilink.csi.payload import BitPayload
from csilink.csi.quality import sgcs
from csilink.entropy.bits import BitReader, from_payload, join, to_payload
from csilink.integer_nn.dense import DenseLayers

MAX_PATH_SUBBANDS = 64
"""Fitting the subbands' phases takes quadratic time, so wider precoders are always sent as maps."""


@dataclass(frozen=True)
class PrecoderPathStages:
    """The four stages for one report of precoders [layer, subband, port], under a resolved config."""

    layers: DenseLayers
    map_stages: PrecoderMapStages

    def analyse(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> PathReport:
        """Return the report with the highest SGCS within `max_bits`, or the lowest D + λR."""
        goal, reports, needs_map = compute_goal(config), [], True
        map_report = PathReport(np.array([MAP, 0, 0, 0, 0]))
        if csi.shape[1] <= MAX_PATH_SUBBANDS or not self._fits_map(map_report, config):
            report, needs_map = self._search_paths(csi, config, goal, clock)
            reports.append(report)
        if needs_map and self._fits_map(map_report, config):
            size = get_stream(config).write_report(self.layers, map_report).size
            reports.append(
                replace(map_report, maps=self.map_stages.analyse(csi, _get_map_config(config, size), clock))
            )

        def compute_cost(report: PathReport) -> tuple[float, float]:
            error = 1 - float(sgcs(csi[None], self.synthesise(report, config, clock)[None], "precoder")[0])
            slope = (
                0 if config.max_bits else LAGRANGE_MULTIPLIER * convert_to_step(goal.level) ** 2 / len(csi)
            )
            return max(error, goal.max_error), error + slope * self.pack(report, config, clock).num_bits

        return min(reports, key=compute_cost) if len(reports) > 1 else reports[0]

    def pack(self, report: PathReport, config: ReportConfig, clock: StageClock) -> BitPayload:
        """Return the payload of `report`."""
        bits = get_stream(config).write_report(self.layers, report)
        if report.maps:
            maps = self.map_stages.pack(report.maps, _get_map_config(config, bits.size), clock)
            bits = join(bits, from_payload(maps))
        return to_payload(bits)

    def unpack(self, payload: BitPayload, config: ReportConfig, clock: StageClock) -> PathReport:
        """Invert `pack`, or raise `CorruptPayloadError`."""
        clock.check_cancelled()
        report, size = get_stream(config).read_report(self.layers, payload)
        if report.header[MODE] == PATHS:
            return report
        reader = BitReader(from_payload(payload))
        reader.take(size)
        return replace(
            report, maps=self.map_stages.unpack(to_payload(reader.rest), _get_map_config(config, size), clock)
        )

    def synthesise(self, report: PathReport, config: ReportConfig, clock: StageClock) -> ComplexArray:
        """Return the precoders, at any norm."""
        if not report.table:
            return self.map_stages.synthesise(report.maps, config, clock)
        precoders: ComplexArray = fft.fft(
            get_stream(config).synthesise_layers(report.header, report.table)[:, :, 0], axis=1
        )
        return precoders

    def _fits_map(self, map_report: PathReport, config: ReportConfig) -> bool:
        size = get_stream(config).write_report(self.layers, map_report).size
        return config.max_bits is None or config.max_bits - size >= config.min_payload_bits

    def _search_paths(
        self, precoders: ComplexArray, config: ReportConfig, goal: RateGoal, clock: StageClock
    ) -> tuple[PathReport, bool]:
        """Return the best path lists, and whether any layer's residual needs a map."""
        stream, layout = get_stream(config), 0
        aligned = [
            precoder * compute_wideband_phases(precoder) / np.linalg.norm(precoder)
            if precoder.any()
            else precoder
            for precoder in precoders
        ]
        if len(stream.layouts) > 1:
            layout = stream.layouts.index(
                find_layout(np.concatenate(fft.ifft(aligned, axis=1)), stream.layouts)
            )
        header, coder = np.array([PATHS, layout, 0, 0, 0]), stream.create_encoder()
        code_header(
            self.layers, stream.base_format, coder, allocate_distribution(), header, stream.choice_counts
        )
        path_format, geometry = stream.make_format(header), stream.make_geometry(layout, 0)
        table, row, needs_map = allocate_table(path_format), 0, False

        def begin_pass(step: float) -> PassStart:
            return PassStart(step, header, path_format, copy_encoder(coder))

        for layer, precoder in enumerate(aligned):
            search = LayerSearch(
                self.layers,
                geometry,
                stream.reorder_ports(precoder, layout),
                table,
                goal,
                clock,
                (layer, row),
            )
            if config.max_bits is None:
                candidate = search.search_by_step(convert_to_step(path_format.level), begin_pass)
            else:
                bits = (start_layer(path_format, coder, layer, row).end_q4 - count_bits_q4(coder)) / 16
                candidate = search.search_by_bits(bits, begin_pass)
            coder, row = candidate.start.coder, len(candidate.table.symbols)
            needs_map |= search.needs_map(candidate)
            for array, chosen in zip(table, candidate.table, strict=True):
                array[:row] = chosen
        return PathReport(header, candidate.table, bits=export_stream(coder)), needs_map


def _get_map_config(config: ReportConfig, used_bits: int) -> ReportConfig:
    max_bits = config.max_bits and max(config.max_bits - used_bits, config.min_payload_bits)
    return config.model_copy(update={"max_bits": max_bits})
