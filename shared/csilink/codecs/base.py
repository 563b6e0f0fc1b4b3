"""The interface of every feedback scheme."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from csilink.codecs.capabilities import Capabilities
from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.horizon import compute_common_precoders, compute_slot_precoders
from csilink.codecs.indicators import IndicatorFormat, decode_with_indicators, encode_with_indicators
from csilink.codecs.receivers import decode_per_antenna, encode_per_antenna, get_per_antenna_config
from csilink.codecs.results import CodecState, Decoded, Encoded, noting_corruption
from csilink.codecs.runtime import RuntimeOptions
from csilink.csi.arrays import ComplexArray, FloatArray, validate_csi_batch
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.payload import BitPayload, Payload, SymbolPayload
from csilink.csi.precoders import normalise_vectors
from csilink.csi.sinr import DEFAULT_DOWNLINK_SNR_DB
from csilink.models.store import Model

__all__ = ["AnyCodec", "Codec", "CodecState", "Decoded", "Encoded", "noting_corruption"]

_CHUNK_REPORTS = 32
_CHUNK_ENTRIES = 2**20
_COMMON_SETTINGS = frozenset({"shape", "domain", "feedback", "report_cqi", "horizon"})

_REPORT_LEVEL_SETTINGS = "shape", "max_bits", "rank", "report_cqi", "horizon"


class Codec[P: (BitPayload, SymbolPayload)](ABC):
    """Both ends of one scheme with one model. The object keeps no state, so threads may share it.

    In channel feedback a scheme gets one receive antenna at a time, so its `shape` has two entries, unless it
    overrides `supports_joint_antennas`. In eigenvector feedback it gets and returns
    [report, *precoder_shape], and may rotate each layer's phase in each subband freely. It gets unit norms,
    or zeros where there is no energy, and may return any norms.

    Attributes:
        payload_type: `BitPayload` or `SymbolPayload`.
        settings: The optional fields of `ReportConfig` that the scheme reads. With "rank" and "subbands" it
            feeds back eigenvectors; with "feedback" as well, channels too. With "horizon" it gets and returns
            precoders with `config.slot_axis` after the report axis; any other scheme sees one slot.
    """

    payload_type: type[P]
    settings: ClassVar[frozenset[str]]

    def __init__(self, model: Model) -> None:
        self.id, self.card, self.fingerprint = model.id, model.card, model.fingerprint

    @cached_property
    def capabilities(self) -> Capabilities:
        """What follows from `settings`."""
        return Capabilities.from_settings(self.settings)

    @property
    @abstractmethod
    def native_config(self) -> ReportConfig:
        """A config for the shape that the model was trained on."""

    @abstractmethod
    def _resolve(self, config: ReportConfig) -> ReportConfig:
        """Fill in the scheme's defaults, or raise `InputError` if the model cannot serve `config`."""

    @abstractmethod
    def _encode(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> Sequence[P] | Encoded[P]:
        """Encode at least one report of validated CSI, under a resolved config.

        A scheme that drops delay taps returns `Encoded`, so that the link can report the truncation error.
        """

    @abstractmethod
    def _decode(self, payloads: Sequence[P], config: ReportConfig, clock: StageClock) -> Decoded:
        """Decode at least one payload, under a resolved config."""

    def _encode_stateful(
        self, csi: ComplexArray, states: Sequence[CodecState], config: ReportConfig, clock: StageClock
    ) -> Encoded[P]:
        """Replaces `_encode` where `is_stateful`. Each report has all its antennas, and its UE's state."""
        raise NotImplementedError

    def _decode_stateful(
        self, payloads: Sequence[P], states: Sequence[CodecState], config: ReportConfig, clock: StageClock
    ) -> Decoded:
        """Replaces `_decode` where `is_stateful`. State that feeds an entropy model must be integer."""
        raise NotImplementedError

    def _decode_batch_invariant(
        self, payloads: Sequence[P], config: ReportConfig, clock: StageClock
    ) -> Decoded:
        """`_decode`, with each report bit for bit as if it were decoded alone."""
        return self._decode(payloads, config, clock)

    def _get_payload_bit_range(self, config: ReportConfig) -> tuple[int, int | None]:
        """`get_payload_bit_range` at a fixed rank. The scheme's defaults may still be unset in `config`."""
        return config.min_payload_bits, None

    def configure_runtime(self, runtime: RuntimeOptions) -> None:  # noqa: B027
        """Apply the operator's options, once after loading. Only a scheme with a torch network needs this."""

    def is_stateful(self, config: ReportConfig) -> bool:
        """Whether a report under the resolved `config` depends on the UE's earlier reports."""
        return False

    def supports_joint_antennas(self, config: ReportConfig) -> bool:
        """Whether the scheme takes a channel's receive antennas together, as [report, rx, rows, ports]."""
        return self.is_stateful(config)

    def supports_dynamic_batching(self, config: ReportConfig) -> bool:
        """Whether a batch-invariant decode under the resolved `config` is faster than separate decodes."""
        return False

    def resolve(self, config: ReportConfig) -> ReportConfig:
        """Return `config` with every default made explicit.

        Raises:
            InputError: The model does not support `config`.
        """
        config = config.resolve_feedback(self.id, self.capabilities)
        requested = {name for name, value in vars(config).items() if value is not None}
        if unsupported := requested - _COMMON_SETTINGS - self.settings:
            raise InputError(
                f"model {self.id} does not support the parameter {', '.join(sorted(unsupported))}; "
                f"supported: {', '.join(sorted(self.settings)) or 'none'}"
            )
        if config.max_bits is not None and config.max_bits < (
            minimum := self.get_payload_bit_range(config)[0]
        ):
            raise InputError(f"max_bits: such a report needs at least {minimum} (got {config.max_bits})")
        if config.reports_indicators:
            inner = next(iter(IndicatorFormat.resolve(self, config).configs.values()))
        elif self._is_coded_per_antenna(config):
            inner = self._resolve(get_per_antenna_config(config))
        else:
            return self._resolve(config)
        return inner.model_copy(update={name: getattr(config, name) for name in _REPORT_LEVEL_SETTINGS})

    def get_payload_bit_range(self, config: ReportConfig) -> tuple[int, int | None]:
        """Return the lowest valid `max_bits`, and the largest payload or None if there is no useful bound.

        Both include the rank indicator and the CQI, and neither depends on `config.max_bits`.
        """
        config = config.resolve_feedback(self.id, self.capabilities).model_copy(update={"max_bits": None})
        if not config.reports_indicators:
            return self._get_payload_bit_range(config)
        indicators = IndicatorFormat.resolve(self, config)
        minima, maxima = zip(*map(self._get_payload_bit_range, indicators.configs.values()), strict=True)
        return indicators.bit_count + minima[0], None if None in maxima else indicators.bit_count + max(
            maxima
        )

    def encode(self, csi: ArrayLike, config: ReportConfig) -> P:
        """Return the payload of one complex report of `config.input_shape`."""
        if np.shape(csi) != config.input_shape:
            raise InputError(
                f"the CSI has shape {np.shape(csi)}, but the ReportConfig says {config.input_shape}"
            )
        return self.encode_batch(np.asarray(csi)[None], config)[0]

    def decode(self, payload: Payload, config: ReportConfig) -> ComplexArray:
        """Return complex64 `config.reconstructed_shape`, or raise `CorruptPayloadError`."""
        csi: ComplexArray = self.decode_batch([payload], config)[0]
        return csi

    def encode_batch(self, csi: ArrayLike, config: ReportConfig, clock: StageClock | None = None) -> list[P]:
        """Return one payload for each report of complex `csi` [report, *config.input_shape]."""
        return list(self.encode_each(csi, config, clock).payloads)

    def decode_batch(self, payloads: Sequence[Payload], config: ReportConfig) -> ComplexArray:
        """Return complex64 [report, *config.reconstructed_shape], or raise `CorruptPayloadError`."""
        decoded = self.decode_each(payloads, config)
        for index, reason in decoded.corrupt.items():
            raise CorruptPayloadError(f"payload {index}: {reason}")
        return decoded.csi

    def encode_each(
        self,
        csi: ArrayLike,
        config: ReportConfig,
        clock: StageClock | None = None,
        *,
        states: Sequence[CodecState] | None = None,
        downlink_snr_db: ArrayLike = DEFAULT_DOWNLINK_SNR_DB,
    ) -> Encoded[P]:
        """Encode a batch, and return the payloads with what else the UE knows about them.

        Args:
            csi: complex [report, *config.input_shape], at any scale.
            config: It need not be resolved.
            clock: Receives the time of each stage.
            states: For each report, its UE's entry of the last `Encoded.states`. By default all are empty.
            downlink_snr_db: A scalar or [report], for rank "auto" and `report_cqi`: the mean SNR at one
                receive antenna if one port sent with all the power.
        """
        config, batch = self.resolve(config), validate_csi_batch(csi, config.input_shape)
        states, clock = _resolve_states(states, len(batch)), clock or StageClock()
        snr_db = _resolve_snr(downlink_snr_db, len(batch))
        parts: list[Encoded[P]] = [
            self._encode_chunk(batch[chunk], states[chunk], snr_db[chunk], config, clock)
            for chunk in _split_batch(len(batch), config)
        ]
        return Encoded(
            [payload for part in parts for payload in part.payloads],
            np.concatenate([np.empty(0), *(part.truncated for part in parts)]),
            [state for part in parts for state in part.states],
        )

    def decode_each(
        self,
        payloads: Sequence[Payload],
        config: ReportConfig,
        clock: StageClock | None = None,
        *,
        states: Sequence[CodecState] | None = None,
        batch_invariant: bool = False,
    ) -> Decoded:
        """Decode a batch. A corrupt payload is listed in the result, and does not affect the others.

        Args:
            payloads: Of the scheme's `payload_type`.
            config: The one that the UE was given.
            clock: Receives the time of each stage.
            states: For each report, its UE's entry of the last `Decoded.states`. By default all are empty.
            batch_invariant: Make each report bit for bit what it would be alone, at some cost in speed.
        """
        config, clock = self.resolve(config), clock or StageClock()
        typed = [payload for payload in payloads if isinstance(payload, self.payload_type)]
        if len(typed) != len(payloads):
            raise InputError(f"{self.id} decodes a {self.payload_type.__name__} and nothing else")
        if config.reports_indicators:
            return decode_with_indicators(self, typed, config, clock, batch_invariant)
        states = _resolve_states(states, len(typed))
        csi = np.empty((len(typed), *config.reconstructed_shape), np.complex64)
        corrupt: dict[int, str] = {}
        next_states: list[CodecState] = []
        for chunk in _split_batch(len(typed), config):
            part = self._decode_chunk(typed[chunk], states[chunk], config, clock, batch_invariant)
            csi[chunk] = part.csi
            corrupt |= {chunk.start + index: reason for index, reason in sorted(part.corrupt.items())}
            next_states += part.states
        csi[list(corrupt)] = 0
        if not config.reports_eigenvectors:
            return Decoded(csi, corrupt, next_states)
        ranks = np.full(len(csi), config.precoder_shape[0])
        ranks[list(corrupt)] = 0
        return Decoded(csi, corrupt, next_states, ranks)

    def warm_up(self) -> None:
        """Compile and run every kernel once, so that no report's latency includes compilation."""
        self._run_round_trip(self.native_config)

    def _run_round_trip(self, config: ReportConfig) -> None:
        self.decode(self.encode(np.ones(config.input_shape, np.complex64), config), config)

    def _merges_slots(self, config: ReportConfig) -> bool:
        return bool(config.slot_axis) and not self.capabilities.doppler_domain

    def _is_coded_per_antenna(self, config: ReportConfig) -> bool:
        return len(config.shape) == 3 and not (
            config.reports_eigenvectors or self.supports_joint_antennas(config)
        )

    def _encode_chunk(
        self,
        csi: ComplexArray,
        states: Sequence[CodecState],
        snr_db: FloatArray,
        config: ReportConfig,
        clock: StageClock,
    ) -> Encoded[P]:
        if config.reports_indicators:
            return encode_with_indicators(self, csi, snr_db, config, clock)
        merges_slots = self._merges_slots(config)
        if config.reports_eigenvectors:
            with clock.timing("lossy_encode"):
                csi = (compute_common_precoders if merges_slots else compute_slot_precoders)(csi, config)
        elif merges_slots:
            csi = csi.mean(1, dtype=np.complex128).astype(np.complex64)
        if merges_slots:
            config = config.model_copy(update={"horizon": None})
        if self._is_coded_per_antenna(config):
            return encode_per_antenna(self, csi, config, clock)
        if self.is_stateful(config):
            return self._encode_stateful(csi, states, config, clock)
        encoded = self._encode(csi, config, clock)
        return encoded if isinstance(encoded, Encoded) else Encoded(encoded, np.full(len(csi), np.nan))

    def _decode_chunk(
        self,
        payloads: Sequence[P],
        states: Sequence[CodecState],
        config: ReportConfig,
        clock: StageClock,
        batch_invariant: bool,
    ) -> Decoded:
        if self._merges_slots(config):
            one_slot = config.model_copy(update={"horizon": None})
            decoded = self._decode_chunk(payloads, states, one_slot, clock, batch_invariant)
            return replace(decoded, csi=decoded.csi[:, None].repeat(config.report_shape.slots, 1))
        if self._is_coded_per_antenna(config):
            return decode_per_antenna(self, payloads, config, clock, batch_invariant)
        if self.is_stateful(config):
            decoded = self._decode_stateful(payloads, states, config, clock)
        else:
            decoded = (self._decode_batch_invariant if batch_invariant else self._decode)(
                payloads, config, clock
            )
        if not config.reports_eigenvectors:
            return decoded
        return replace(decoded, csi=normalise_vectors(decoded.csi).reshape(-1, *config.reconstructed_shape))


type AnyCodec = Codec[Any]


def _resolve_states(states: Sequence[CodecState] | None, report_count: int) -> Sequence[CodecState]:
    if states is not None and len(states) != report_count:
        raise InputError(f"states has {len(states)} entries; expected one for each of {report_count} reports")
    return [b""] * report_count if states is None else states


def _resolve_snr(snr_db: ArrayLike, report_count: int) -> FloatArray:
    values = np.asarray(snr_db, np.float64)
    if values.shape not in ((), (report_count,)) or not np.isfinite(values).all():
        raise InputError(
            f"downlink_snr_db must be one finite number, or one for each of {report_count} reports"
        )
    return np.full(report_count, values)


def _split_batch(report_count: int, config: ReportConfig) -> list[slice]:
    """Chunks small enough to keep memory flat and working data in cache."""
    size = max(1, min(_CHUNK_REPORTS, _CHUNK_ENTRIES // config.report_shape.entry_count))
    return [slice(start, start + size) for start in range(0, report_count, size)]
