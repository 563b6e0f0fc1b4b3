"""The context codec: its options and limits, and the choice of stages for a config."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import Feedback, ReportConfig
from csilink.codecs.context.maps.channels import ChannelMapStages
from csilink.codecs.context.maps.precoders.layers import PrecoderMapStages
from csilink.codecs.context.maps.tables import PRECODER_SECTION, read_channel_tables, read_precoder_tables
from csilink.codecs.context.paths.channels import ChannelPathStages
from csilink.codecs.context.paths.precoders import PrecoderPathStages
from csilink.codecs.context.paths.stream import PATH_SECTIONS, read_path_networks
from csilink.codecs.context.rate import DEFAULT_QUALITY
from csilink.codecs.staged import StagedCodec, unpack_each
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.csi.errors import InputError
from csilink.csi.payload import BitPayload
from csilink.models.store import Model, select_section

MAX_SUBCARRIERS = 1024
MAX_JOINT_ENTRIES = 1 << 20
"""The receive antennas of a larger channel are coded separately."""
MAX_LAYER_ENTRIES = 1 << 15
"""Subbands times ports. The search for a layer makes about 22 passes over them."""


class Stages[R](Protocol):
    """The stages of `StagedCodec` for one report, whose integers are an `R`."""

    def analyse(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> R: ...
    def pack(self, report: R, config: ReportConfig, clock: StageClock) -> BitPayload: ...
    def unpack(self, payload: BitPayload, config: ReportConfig, clock: StageClock) -> R: ...
    def synthesise(self, report: R, config: ReportConfig, clock: StageClock) -> ComplexArray: ...


def check_limits(config: ReportConfig) -> None:
    """Raise `InputError` if a report of `config` is too large for the context codec."""
    rows, ports = config.precoder_shape[1:] if config.reports_eigenvectors else config.matrix_shape
    if rows > MAX_SUBCARRIERS:
        raise InputError(
            f"the context codec takes up to {MAX_SUBCARRIERS} subcarriers, taps or subbands; got {rows}"
        )
    if config.reports_eigenvectors and rows * ports > MAX_LAYER_ENTRIES:
        raise InputError(
            f"the context codec takes up to {MAX_LAYER_ENTRIES:,} subbands × ports; got {rows} × {ports}, "
            f"so set subbands to at most {MAX_LAYER_ENTRIES // ports}"
        )


def create_stages(tensors: dict[str, IntArray]) -> dict[Feedback, Stages[Any]]:
    """Return the stages of each feedback type that a model has tables for. Path networks are optional."""
    stages: dict[Feedback, Stages[Any]] = {}
    section = select_section(tensors, PRECODER_SECTION)
    if not section or "tails" in tensors:
        channel_maps = stages["channel"] = ChannelMapStages(read_channel_tables(tensors))
        if paths := select_section(tensors, PATH_SECTIONS["channel"]):
            stages["channel"] = ChannelPathStages(read_path_networks(paths), channel_maps)
    if section:
        precoder_maps = stages["eigenvector"] = PrecoderMapStages(read_precoder_tables(section))
        if paths := select_section(tensors, PATH_SECTIONS["eigenvector"]):
            stages["eigenvector"] = PrecoderPathStages(read_path_networks(paths), precoder_maps)
    return stages


class ContextCodec(StagedCodec[list[Any]]):
    """Learned context models in front of an entropy coder. In a batch, None is a corrupt report."""

    settings = frozenset(
        {
            "quality",
            "max_bits",
            "target_nmse_db",
            "estimation_snr_db",
            "layout",
            "feedback",
            "rank",
            "subbands",
        }
    )

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.stages = create_stages(model.tensors)

    @property
    def native_config(self) -> ReportConfig:
        return ReportConfig(shape=(32, 32), feedback=next(iter(self.stages)))

    def supports_joint_antennas(self, config: ReportConfig) -> bool:
        has_paths = isinstance(self.stages.get("channel"), ChannelPathStages)
        return has_paths and config.report_shape.entry_count <= MAX_JOINT_ENTRIES

    def analyse(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> tuple[list[Any], None]:
        stages = self._get_stages(config)
        return [stages.analyse(report, config, clock) for report in csi], None

    def pack(self, batch: list[Any], config: ReportConfig, clock: StageClock) -> list[BitPayload]:
        stages = self._get_stages(config)
        return [stages.pack(report, config, clock) for report in batch]

    def unpack(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock, corrupt: dict[int, str]
    ) -> list[Any]:
        stages = self._get_stages(config)
        return unpack_each(payloads, lambda payload: stages.unpack(payload, config, clock), corrupt)

    def synthesise(self, batch: list[Any], config: ReportConfig, clock: StageClock) -> ComplexArray:
        stages = self._get_stages(config)
        shape = config.precoder_shape if config.reports_eigenvectors else config.shape
        csi = np.zeros((len(batch), *shape), np.complex64)
        for index, report in enumerate(batch):
            if report is not None:
                csi[index] = stages.synthesise(report, config, clock)
        return csi

    def warm_up(self) -> None:
        # Only noise reaches the map format.
        noise = np.random.default_rng(0).standard_normal((8, 8, 2), np.float32).view(np.complex64)[..., 0]
        for feedback in self.stages:
            for rate in {"quality": 60}, {"max_bits": 200}:
                config = ReportConfig(shape=noise.shape, feedback=feedback, **rate)
                self.decode_batch(self.encode_batch([noise, np.ones_like(noise)], config), config)

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        self._get_stages(config)
        check_limits(config)
        if config.layout and math.prod(config.layout) != config.shape[-1]:
            raise InputError(
                f"layout {config.layout} has {math.prod(config.layout)} antennas; "
                f"the CSI has {config.shape[-1]}"
            )
        if config.reports_eigenvectors and config.target_nmse_db is not None:
            raise InputError(
                "target_nmse_db needs channel feedback; for eigenvectors give quality or max_bits"
            )
        rates = [
            name for name in ("quality", "max_bits", "target_nmse_db") if getattr(config, name) is not None
        ]
        if len(rates) > 1:
            raise InputError(f"give {rates[0]} or {rates[1]}, not both")
        return config if rates else config.model_copy(update={"quality": DEFAULT_QUALITY})

    def _get_stages(self, config: ReportConfig) -> Stages[Any]:
        feedback: Feedback = "eigenvector" if config.reports_eigenvectors else "channel"
        if feedback not in self.stages:
            raise InputError(
                f"model {self.id} has no tables for {feedback} feedback; use the model context, "
                f"or add them with `csilink train context FILE --feedback {feedback} --from {self.id}`"
            )
        return self.stages[feedback]
