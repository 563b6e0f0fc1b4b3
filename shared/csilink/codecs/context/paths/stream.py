"""The header and path list of one config: their formats, and the way from symbols to bits and to a matrix."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from csilink.codecs.config import ArrayLayout, ReportConfig
from csilink.codecs.context.maps.precoders.header import list_layouts
from csilink.codecs.context.paths.arithmetic import (
    ArithmeticCoder,
    create_decoder,
    create_encoder,
    export_stream,
    terminate_stream,
)
from csilink.codecs.context.paths.distribution import LAYER_WIDTHS, allocate_distribution
from csilink.codecs.context.paths.model import NETWORK_NAMES, PathFormat, PathTable, allocate_table
from csilink.codecs.context.paths.search import count_max_paths
from csilink.codecs.context.paths.steering import (
    WINDOW_FACTORS,
    Geometry,
    allocate_paths,
    allocate_vectors,
    compute_span,
    synthesise_paths,
)
from csilink.codecs.context.paths.syntax import (
    GAIN_OCTAVES,
    HEADER_FIELDS,
    LAYOUT,
    LEVEL,
    LEVEL_CHOICES,
    LEVEL_STRIDE,
    MODE,
    PATHS,
    PATHS_AND_MAP,
    WINDOW,
    code_header,
    code_layers,
    decode_level,
)
from csilink.codecs.context.rate import LEVELS_PER_DB, compute_level, compute_scale_q4
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.csi.payload import BitPayload
from csilink.entropy.bits import Bits
from csilink.integer_nn.dense import DenseLayers, read_layers

PATH_SECTIONS = {"channel": "channel_paths", "eigenvector": "precoder_paths"}
"""By feedback type, the section of a model's tensors that holds the path format's networks."""
_MIN_WINDOW_TAPS = 8


@dataclass(frozen=True)
class PathReport:
    """The integers that a payload carries. `pack` and `unpack` preserve them on any CPU.

    Attributes:
        header: int64 [field]; see `syntax`.
        table: The rows of all layers, or None in a mode without paths.
        maps: What the map stages' `analyse` returned, or None in a mode without a map.
        bits: The stream of the header and paths, if the quantiser has already written it.
    """

    header: IntArray
    table: PathTable | None = None
    maps: Any = None
    bits: Bits | None = None


class PathStream:
    """What a resolved config fixes about the stream. `get_stream` caches it."""

    def __init__(self, config: ReportConfig) -> None:
        is_precoder = config.reports_eigenvectors
        self.shape = config.precoder_shape if is_precoder else tuple(config.report_shape[1:])
        """Layers or receive antennas, rows and ports."""
        layer_count, rx_count = (self.shape[0], 1) if is_precoder else (1, self.shape[0])
        _, rows, ports = self.shape
        self.layouts = _list_candidate_layouts(config.layout, ports)
        has_window = config.domain == "angle-delay" and rows >= _MIN_WINDOW_TAPS and not is_precoder
        level = round(-LEVELS_PER_DB * (config.target_nmse_db or 0))
        if config.quality is not None:
            level = compute_level(config.quality, (rows, ports)) + 16 * (rx_count - 1).bit_length()
        snr_db = config.estimation_snr_db
        self.base_format = PathFormat(
            (rows, ports, 1),
            1,
            rx_count,
            layer_count,
            count_max_paths(rx_count * rows * ports),
            int(is_precoder),
            int(has_window),
            config.max_bits or 0,
            min(level, LEVEL_STRIDE * LEVEL_CHOICES - 1),
            0,
            int(config.target_nmse_db is not None),
            0 if snr_db is None else 200 + round(LEVELS_PER_DB * snr_db),
        )
        """That of a linear array at the nominal level, under which the header is coded."""
        counts = [4, len(self.layouts), len(WINDOW_FACTORS) if has_window else 1, LEVEL_CHOICES, GAIN_OCTAVES]
        self.choice_counts = np.array([2, len(self.layouts), 1, 1, 1] if is_precoder else counts, np.int64)

    def make_geometry(self, layout_index: int, window: int) -> Geometry:
        """Return the geometry of one layer's matrix."""
        columns, rows, polarisations = self.layouts[layout_index]
        sizes = self.shape[1], max(columns, rows), min(columns, rows)
        return Geometry(sizes, self.base_format.gain_count * polarisations, window)

    def reorder_ports(self, csi: ComplexArray, layout_index: int, is_inverse: bool = False) -> ComplexArray:
        """Return contiguous `csi` [..., port] with the array's longer side varying fastest."""
        columns, rows, _ = self.layouts[layout_index]
        if columns >= rows:
            return np.ascontiguousarray(csi)
        sides = (columns, rows) if is_inverse else (rows, columns)
        return np.ascontiguousarray(csi.reshape(-1, *sides).mT).reshape(csi.shape)

    def make_format(self, header: IntArray) -> PathFormat:
        """Return the format of the path list that follows `header`."""
        base, symbols = self.base_format, header.tolist()
        geometry, level = (
            self.make_geometry(symbols[LAYOUT], symbols[WINDOW]),
            decode_level(base.level, symbols[LEVEL]),
        )
        return base._replace(
            sizes=(compute_span(geometry, 0), *geometry.sizes[1:]),
            polarisation_count=geometry.gain_count // base.gain_count,
            gain_count=geometry.gain_count,
            window=geometry.window,
            max_bits=base.max_bits if symbols[MODE] == PATHS else 0,
            level=level,
            energy=compute_scale_q4(level) ** 2 >> 8 if level or not base.is_precoder else 0,
        )

    def create_encoder(self) -> ArithmeticCoder:
        """Return an encoder with space for the longest stream."""
        base = self.base_format
        return create_encoder(
            HEADER_FIELDS + base.layer_count * (base.max_paths + 1) * (4 * base.gain_count + 4)
        )

    def write_report(self, layers: DenseLayers, report: PathReport) -> Bits:
        """Return the stream of the report's header and paths."""
        if report.bits:
            return report.bits
        encoder = self.create_encoder()
        self._code_report(layers, encoder, report)
        return export_stream(encoder)

    def read_report(self, layers: DenseLayers, payload: BitPayload) -> tuple[PathReport, int]:
        """Return the header and paths at the start of `payload`, and their length in bits.

        Raises:
            CorruptPayloadError: The payload does not start with a complete stream.
        """
        bits = np.unpackbits(np.frombuffer(payload.data, np.uint8), count=payload.num_bits)
        coder = create_decoder(bits)
        report = self._code_report(layers, coder, PathReport(np.zeros(HEADER_FIELDS, np.int64)))
        if (size := terminate_stream(coder)) < 0:
            raise CorruptPayloadError("the payload's path list is truncated or corrupt")
        return report, size

    def synthesise_layers(self, header: IntArray, table: PathTable) -> ComplexArray:
        """Return complex64 [layer, tap, receive antenna, port], in steps."""
        geometry = self.make_geometry(int(header[LAYOUT]), int(header[WINDOW]))
        shape = self.shape[1], self.base_format.gain_count * self.shape[2]
        matrices = np.zeros((self.base_format.layer_count, *shape), np.complex64)
        paths, vectors = allocate_paths(1, shape), allocate_vectors(shape)
        ends = [-1, *np.flatnonzero(table.symbols[:, 0] == 0).tolist()]
        for matrix, (before, end) in zip(matrices, pairwise(ends), strict=True):
            synthesise_paths(geometry, table.values[before + 1 : end], paths, matrix, vectors)
        return self.reorder_ports(
            matrices.reshape(*matrices.shape[:2], -1, self.shape[2]), int(header[LAYOUT]), True
        )

    def _code_report(self, layers: DenseLayers, coder: ArithmeticCoder, report: PathReport) -> PathReport:
        header, distribution = report.header.copy(), allocate_distribution()
        code_header(layers, self.base_format, coder, distribution, header, self.choice_counts)
        if header[MODE] not in (PATHS, PATHS_AND_MAP):
            return PathReport(header)
        path_format = self.make_format(header)
        table = allocate_table(path_format)
        if report.table:
            table.symbols[: len(report.table.symbols)] = report.table.symbols
        row_count = code_layers(layers, path_format, coder, distribution, table)
        return PathReport(header, PathTable(*(array[:row_count].copy() for array in table)))


get_stream = lru_cache(64)(PathStream)


def _list_candidate_layouts(layout: ArrayLayout | None, ports: int) -> list[ArrayLayout]:
    """Return the layouts that a header can name, the preferred one first."""
    if layout is None:
        plausible = (each for each in list_layouts(ports) if each[2] == 2 or each[0] >= min(each[1], 4))
        return list(dict.fromkeys([(ports, 1, 1), *plausible]))
    # TS 38.214 numbers ports along the rows first, which is the same array with its sides swapped.
    columns, rows, polarisations = layout
    return (
        [layout] if min(columns, rows) == 1 or columns == rows else [layout, (rows, columns, polarisations)]
    )


def read_path_networks(section: dict[str, IntArray]) -> DenseLayers:
    """Validate and pack the tensors of one of `PATH_SECTIONS`."""
    sizes = {
        f"{name}.{index}": (outputs, inputs)
        for name in NETWORK_NAMES
        for index, (inputs, outputs) in enumerate(pairwise(LAYER_WIDTHS))
    }
    return read_layers(section, sizes)
