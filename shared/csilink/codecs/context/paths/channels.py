"""Channel feedback in the path format. All receive antennas share each path's delay and angles.

Where paths cannot describe a channel, a map of each antenna codes their residual, or replaces them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import find_layout
from csilink.codecs.context.maps.channels import ChannelMapStages
from csilink.codecs.context.paths.arithmetic import count_bits_q4, export_stream
from csilink.codecs.context.paths.distribution import allocate_distribution
from csilink.codecs.context.paths.model import allocate_table
from csilink.codecs.context.paths.search import LayerCandidate, LayerSearch, PassStart, convert_to_step
from csilink.codecs.context.paths.steering import WINDOW_FACTORS
from csilink.codecs.context.paths.stream import PathReport, PathStream, get_stream
from csilink.codecs.context.paths.syntax import (
    GAIN,
    LEVEL,
    LEVEL_CHOICES,
    LEVEL_STRIDE,
    MAP,
    MIN_GAIN_OCTAVE,
    MODE,
    PATHS,
    PATHS_AND_MAP,
    ZERO,
    code_header,
    count_gain_steps,
    decode_level,
)
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER, LEVELS_PER_OCTAVE, RateGoal, compute_goal
from csilink.codecs.receivers import get_per_antenna_config, join_parts, split_parts
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.csi.gain import normalise_reports, rescale_reports
from csilink.csi.payload import BitPayload, get_payload_bits
from csilink.csi.quality import compute_energies, error_ratios
from csilink.entropy.bits import BitReader, from_payload, join, to_payload
from csilink.integer_nn.dense import DenseLayers


@dataclass(frozen=True)
class ChannelPathStages:
    """The four stages for one channel of `config.shape`, under a resolved config."""

    layers: DenseLayers
    map_stages: ChannelMapStages

    def analyse(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> PathReport:
        """Return the report with the lowest D + λR, or the best one for `max_bits` or `target_nmse_db`."""
        stream, goal = get_stream(config), compute_goal(config)
        (unit,), (norm,) = normalise_reports(csi.reshape(1, -1, stream.shape[2]))
        if not norm:
            return _make_pathless_report(ZERO)
        candidate, needs_map = self._search_paths(
            unit.reshape(stream.shape), float(norm), config, goal, clock
        )
        report = PathReport(
            candidate.start.header, candidate.table, bits=export_stream(candidate.start.coder)
        )
        if len(candidate.table.symbols) == 1:
            report = _make_pathless_report(ZERO)
        if not needs_map:
            return report

        def compute_cost(report: PathReport) -> tuple[float, float]:
            reconstructed = self.synthesise(report, config, clock)
            error = float(error_ratios(csi[None], reconstructed[None])[0])
            if config.max_bits is not None:
                return error, 0
            bits = self.pack(report, config, clock).num_bits
            slope = LAGRANGE_MULTIPLIER * convert_to_step(min(goal.level, goal.max_level)) ** 2
            return max(error, goal.max_error), error + slope * bits

        bases = [_make_pathless_report(MAP)]
        if report.table:
            bases.append(PathReport(np.r_[PATHS_AND_MAP, report.header[1:]], report.table))
        with_maps = [self._add_maps(base, csi, config, goal, clock) for base in bases]
        return min([report, *filter(None, with_maps)], key=compute_cost)

    def pack(self, report: PathReport, config: ReportConfig, clock: StageClock) -> BitPayload:
        """Return the payload of `report`."""
        bits = get_stream(config).write_report(self.layers, report)
        if report.maps:
            map_config = _get_map_config(config, bits.size)
            parts = join_parts([self.map_stages.pack(part, map_config, clock) for part in report.maps])
            bits = join(bits, from_payload(get_payload_bits(parts)))
        return to_payload(bits)

    def unpack(self, payload: BitPayload, config: ReportConfig, clock: StageClock) -> PathReport:
        """Invert `pack`, or raise `CorruptPayloadError`."""
        clock.check_cancelled()
        report, size = get_stream(config).read_report(self.layers, payload)
        if report.header[MODE] not in (MAP, PATHS_AND_MAP):
            return report
        reader, map_config = BitReader(from_payload(payload)), _get_map_config(config, size)
        reader.take(size)
        parts = split_parts(to_payload(reader.rest), config.report_shape.rx)
        return replace(
            report, maps=[self.map_stages.unpack(get_payload_bits(part), map_config, clock) for part in parts]
        )

    def synthesise(self, report: PathReport, config: ReportConfig, clock: StageClock) -> ComplexArray:
        """Return the channel, in the config's domain and at its own scale."""
        clock.check_cancelled()
        stream = get_stream(config)
        csi = np.zeros(stream.shape, np.complex64)
        if report.table:
            taps = stream.synthesise_layers(report.header, report.table)[0].swapaxes(0, 1)
            in_steps = fft.fft(taps, axis=1 if config.domain == "frequency" else 2, norm="ortho")
            csi = rescale_reports(in_steps, np.full(len(csi), _decode_step(stream, report.header)))
        if report.maps:
            map_config = get_per_antenna_config(config)
            maps = np.stack([self.map_stages.synthesise(part, map_config, clock) for part in report.maps])
            csi = rescale_reports(csi.astype(np.complex128) + maps, np.ones(len(csi)))
        return csi.reshape(config.shape)

    def _search_paths(
        self, unit: ComplexArray, norm: float, config: ReportConfig, goal: RateGoal, clock: StageClock
    ) -> tuple[LayerCandidate, bool]:
        """Return the best path list for `unit` [rx, rows, ports], and whether its residual needs a map."""
        stream, distribution = get_stream(config), allocate_distribution()
        base = stream.base_format
        taps = fft.ifft(unit, axis=1 if config.domain == "frequency" else 2, norm="ortho").swapaxes(0, 1)
        layout = stream.layouts.index(find_layout(taps.reshape(-1, unit.shape[2]), stream.layouts))
        matrix = stream.reorder_ports(taps, layout).reshape(len(taps), -1)
        geometry = stream.make_geometry(layout, base.window * (len(WINDOW_FACTORS) - 1))
        table = allocate_table(base._replace(gain_count=geometry.gain_count))
        search = LayerSearch(self.layers, geometry, matrix, table, goal, clock)

        def begin_pass(step: float) -> PassStart:
            offset = round((-LEVELS_PER_OCTAVE * math.log2(step) - base.level) / LEVEL_STRIDE)
            nominal = base.level // LEVEL_STRIDE
            symbol = min(max(offset, -nominal), LEVEL_CHOICES - 1 - nominal) % LEVEL_CHOICES
            level = decode_level(base.level, symbol)
            gain = math.floor((math.log2(norm) - MIN_GAIN_OCTAVE) * count_gain_steps(level))
            header, coder = (
                np.array([PATHS, layout, search.geometry.window, symbol, gain]),
                stream.create_encoder(),
            )
            code_header(self.layers, base, coder, distribution, header, stream.choice_counts)
            # Under `quality` the paths ignore the gain's rounding, so they do not depend on the CSI's scale.
            step = (
                convert_to_step(level) if config.quality is not None else _decode_step(stream, header) / norm
            )
            return PassStart(step, header, stream.make_format(header), coder)

        if config.max_bits is not None:
            header_bits = count_bits_q4(begin_pass(0.05).coder) / 16
            candidate = search.search_by_bits(config.max_bits - header_bits, begin_pass)
        elif config.target_nmse_db is not None:
            candidate = search.search_by_error(begin_pass)
        else:
            candidate = search.search_by_step(convert_to_step(base.level), begin_pass)
        return candidate, search.needs_map(candidate)

    def _add_maps(
        self, report: PathReport, csi: ComplexArray, config: ReportConfig, goal: RateGoal, clock: StageClock
    ) -> PathReport | None:
        """Return `report` with a map of each antenna's residual, or None if too few bits remain."""
        stream = get_stream(config)
        # The mode is an input of the networks, and so moves the centroids.
        report, size = stream.read_report(self.layers, to_payload(stream.write_report(self.layers, report)))
        if config.max_bits is not None and config.max_bits - size < config.min_payload_bits:
            return None
        difference = csi.astype(np.complex128) - self.synthesise(report, config, clock)
        residuals = rescale_reports(difference.reshape(stream.shape), np.ones(stream.shape[0]))
        fractions = (compute_energies(residuals) / compute_energies(csi[None])).clip(min=1e-30)
        # The antennas share one step, and the allowed error in proportion to their residuals.
        max_error, map_config = goal.max_error / fractions.sum(), _get_map_config(config, size)
        goals = [goal.rescale(fraction)._replace(max_error=max_error) for fraction in fractions.tolist()]
        maps = [
            self.map_stages.analyse(part, map_config, clock, goal)
            for part, goal in zip(residuals, goals, strict=True)
        ]
        return replace(report, maps=maps)


def _make_pathless_report(mode: int) -> PathReport:
    return PathReport(np.array([mode, 0, 0, 0, 0]))


def _decode_step(stream: PathStream, header: IntArray) -> float:
    """Return the quantiser step at the CSI's own scale."""
    level = decode_level(stream.base_format.level, int(header[LEVEL]))
    return convert_to_step(level) * float(
        2 ** ((header[GAIN] + 0.5) / count_gain_steps(level) + MIN_GAIN_OCTAVE)
    )


def _get_map_config(config: ReportConfig, used_bits: int) -> ReportConfig:
    """Return the config of each antenna's map, after `used_bits` of the payload."""
    max_bits = config.max_bits and max(config.max_bits - used_bits, config.min_payload_bits)
    return get_per_antenna_config(config.model_copy(update={"max_bits": max_bits}))
