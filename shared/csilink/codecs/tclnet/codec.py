"""TCLNet, or a baseline network, from CSI to payload and back. A payload is

    gain | alignment shift | the lossless compressor's part

and for an all-zero report, the gain alone.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from csilink.codecs.base import noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig, Selection
from csilink.codecs.runtime import RuntimeOptions
from csilink.codecs.staged import StagedCodec
from csilink.codecs.tclnet.alignment import align_reports, count_shifts, find_occupied_taps, restore_reports
from csilink.codecs.tclnet.architecture import MIN_QUANTISER_BITS, Architecture
from csilink.codecs.tclnet.coding import EntropyCodingConfig, SymbolCoder
from csilink.codecs.tclnet.fixed_length import FixedLengthCoder
from csilink.codecs.tclnet.inference import prepare_for_inference
from csilink.codecs.tclnet.integer_lm import IntegerLm
from csilink.codecs.tclnet.llm import LlmCoder, load_text_model
from csilink.codecs.tclnet.lossless import LosslessCoder
from csilink.codecs.tclnet.networks.autoencoder import build_network
from csilink.codecs.tclnet.quantiser import dequantise_latents, quantise_latents
from csilink.common.devices import resolve_device
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.gain import GAIN_BITS, decode_gain, encode_gain, normalise_reports, rescale_reports
from csilink.csi.payload import BitPayload
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload
from csilink.models.store import Model
from csilink.models.weights import load_weights

_CPU_SLICE_BINS = 8 * 32 * 32  # Larger slices are barely faster, and each thread retains its peak memory.
_SLICE_ENTRIES = 2**17
MAX_REPORT_SYMBOLS = {None: 16_384, "hybrid": 16_384, "llm": 1024}
"""By coder: the limit on receive antennas × latents, since a language model decodes them serially."""


@dataclass(frozen=True)
class QuantisedReports:
    """The gain codes, shift indices and symbols that a batch of payloads carries."""

    gains: IntArray
    shifts: IntArray
    symbols: IntArray
    """[report, Z]"""

    def __getitem__(self, reports: slice) -> QuantisedReports:
        return QuantisedReports(self.gains[reports], self.shifts[reports], self.symbols[reports])


class TclnetCodec(StagedCodec[QuantisedReports]):
    """Alignment, a lossy network, a uniform quantiser and one of three symbol coders."""

    settings = frozenset({"coder", "c", "selection", "quantiser_bits"})

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.architecture = Architecture(**model.card.architecture)
        self._network = build_network(self.architecture)
        load_weights(self._network, model.get_section("lossy"))
        self._template = model.tensors["template"]
        self._limit = float(model.tensors["quantiser_limit"])
        self._default_selection: Selection = "per-report" if model.tensors["prefers_per_report"] else "static"
        self._default_bits = int(model.tensors["default_quantiser_bits"])
        lm = IntegerLm(model.get_section("integer_lm"), self.architecture)
        self.lossless = LosslessCoder(
            lm, model.tensors["fm_counts"], model.tensors["lm_order"], self.architecture.framing
        )
        self._coders: dict[str | None, SymbolCoder] = {
            None: self.lossless,
            "fixed": FixedLengthCoder(self.architecture.latents),
        }
        self._device = torch.device("cpu")

    def configure_runtime(self, runtime: RuntimeOptions) -> None:
        self._device = resolve_device(runtime.device)
        prepare_for_inference(self._network, self._device)
        if runtime.llm is not None:
            self._coders["llm"] = LlmCoder(self.architecture.latents, load_text_model(runtime.llm))

    def supports_dynamic_batching(self, config: ReportConfig) -> bool:
        return not config.coder and self.lossless.count_lm_symbols(self.resolve_coding(config).c) > 0

    @property
    def native_config(self) -> ReportConfig:
        return ReportConfig(shape=(self.architecture.taps, self.architecture.antennas), domain="angle-delay")

    def resolve_coding(self, config: ReportConfig) -> EntropyCodingConfig:
        """The entropy coding parameters of `config`, with the model's defaults."""
        bits = config.quantiser_bits or self._default_bits
        return EntropyCodingConfig(config.c or 0.0, config.selection or self._default_selection, bits)

    def count_shift_bits(self, config: ReportConfig) -> int:
        """The size of the payload's shift field."""
        return (self._count_shifts(config) - 1).bit_length()

    def analyse(
        self, csi: ComplexArray, config: ReportConfig, clock: StageClock
    ) -> tuple[QuantisedReports, FloatArray]:
        parts = [
            self._analyse_slice(csi[each], config) for each in self._iterate_slices(len(csi), config, clock)
        ]
        gains, shifts, symbols, truncated = map(np.concatenate, zip(*parts, strict=True))
        return QuantisedReports(gains, shifts, symbols), truncated

    def synthesise(self, batch: QuantisedReports, config: ReportConfig, clock: StageClock) -> ComplexArray:
        slices = self._iterate_slices(len(batch.gains), config, clock)
        return np.concatenate([self._synthesise_slice(batch[each], config) for each in slices])

    def pack(self, batch: QuantisedReports, config: ReportConfig, clock: StageClock) -> list[BitPayload]:
        coder, coding, payloads = self._coders[config.coder], self.resolve_coding(config), []
        for gain, shift, symbols in zip(
            batch.gains.tolist(), batch.shifts.tolist(), batch.symbols, strict=True
        ):
            fields = [Bits(gain, GAIN_BITS)]
            if gain:
                fields += (
                    Bits(shift, self.count_shift_bits(config)),
                    coder.encode_symbols(symbols, coding, clock),
                )
            payloads.append(to_payload(join(*fields)))
        return payloads

    def unpack(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock, corrupt: dict[int, str]
    ) -> QuantisedReports:
        coder, coding = self._coders[config.coder], self.resolve_coding(config)
        max_bits = GAIN_BITS + self.count_shift_bits(config) + coder.compute_max_bits(coding)
        gains, shifts = np.zeros((2, len(payloads)), np.int64)
        parts = {}
        for report, payload in enumerate(payloads):
            with noting_corruption(corrupt, report):
                reader = BitReader(from_payload(BitPayload(payload.data, min(payload.num_bits, max_bits))))
                gains[report] = reader.take(GAIN_BITS).value
                if gains[report]:
                    shifts[report] = reader.take(self.count_shift_bits(config)).value
                    if shifts[report] >= self._count_shifts(config):
                        raise CorruptPayloadError("the payload's shift index is out of range")
                    parts[report] = reader.rest
        coded = list(parts)
        symbols = np.zeros((len(payloads), self.architecture.latents), np.int32)
        symbols[coded], damaged = coder.decode_parts(list(parts.values()), coding, clock)
        corrupt |= {coded[index]: reason for index, reason in damaged.items()}
        return QuantisedReports(gains, shifts, symbols)

    def warm_up(self) -> None:
        # This one config runs both streams and the kernel of per-report selection.
        self._run_round_trip(self.native_config.model_copy(update={"c": 0.5, "selection": "per-report"}))

    def resolve(self, config: ReportConfig) -> ReportConfig:
        # `_resolve` sees only one receive antenna.
        symbol_count = config.report_shape.rx * self.architecture.latents
        if symbol_count > (limit := MAX_REPORT_SYMBOLS.get(config.coder, math.inf)):
            raise InputError(
                f"shape {list(config.shape)} makes {symbol_count} symbols per report, and coder "
                f"'{config.coder or 'hybrid'}' takes at most {limit}; use fewer receive antennas or latents"
            )
        return super().resolve(config)

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        antenna_count, max_bits = self.architecture.antennas, self.architecture.quantiser_bits
        coding = self.resolve_coding(config)
        if config.shape[1] != antenna_count:
            swapped = "; swap the last two axes" if config.shape[0] == antenna_count else ""
            raise InputError(
                f"{self.id} takes reports of shape [any, {antenna_count} antennas], not {list(config.shape)}"
                f"{swapped or '; train a model for this array with `csilink train tclnet`'}"
            )
        if not MIN_QUANTISER_BITS <= coding.bits <= max_bits:
            raise InputError(
                f"quantiser_bits must be from {MIN_QUANTISER_BITS} to {max_bits}, not {coding.bits}"
            )
        if config.coder in (None, "hybrid"):
            hybrid = {"coder": None, "c": coding.c, "selection": coding.selection}
            return config.model_copy(update={"quantiser_bits": coding.bits, **hybrid})
        if config.c is not None or config.selection:
            raise InputError(f"coder '{config.coder}' does not support the parameters c and selection")
        if config.coder not in self._coders:
            raise InputError("the coder 'llm' needs a text model; give --llm to this command or the service")
        return config.model_copy(update={"quantiser_bits": coding.bits})

    def _count_shifts(self, config: ReportConfig) -> int:
        return count_shifts(config.matrix_shape, self.architecture.alignment)

    def _iterate_slices(self, report_count: int, config: ReportConfig, clock: StageClock) -> Iterator[slice]:
        """Split a batch so that memory is bounded, and check for cancellation before each slice."""
        network_size = (
            _CPU_SLICE_BINS // self.architecture.bins if self._device.type == "cpu" else report_count
        )
        size = max(1, min(network_size, _SLICE_ENTRIES // math.prod(config.matrix_shape)))
        for start in range(0, report_count, size):
            clock.check_cancelled()
            yield slice(start, start + size)

    def _analyse_slice(
        self, csi: ComplexArray, config: ReportConfig
    ) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """The fields of `QuantisedReports`, and the truncated energy fractions."""
        unit, norms = normalise_reports(csi)
        windows, shifts = align_reports(unit, config.domain, self._template, self.architecture.alignment)
        window_norms = np.linalg.norm(windows, axis=(1, 2))
        gains = encode_gain(norms * window_norms)
        # Dividing by the coded gain, and not the exact one, lets the latents compensate for its rounding.
        windows = rescale_reports(windows, norms / np.where(gains > 0, decode_gain(gains), np.inf))
        z = self._run_module(self._network.encoder, windows.view(np.float32).reshape(*windows.shape, 2))
        truncated = (1 - window_norms**2).clip(0) * (norms > 0) * (csi.shape[1] > self.architecture.taps)
        return gains, shifts, quantise_latents(z, self._limit, self.resolve_coding(config).bits), truncated

    def _synthesise_slice(self, batch: QuantisedReports, config: ReportConfig) -> ComplexArray:
        z_hat = dequantise_latents(batch.symbols, self._limit, self.resolve_coding(config).bits)
        windows = self._run_module(self._network.decoder, z_hat).view(np.complex64)[..., 0]
        taps = find_occupied_taps(self._template, config.shape[0], self.architecture.alignment)
        csi = restore_reports(windows[:, taps], batch.shifts, config.shape[0], config.domain)
        return rescale_reports(csi, decode_gain(batch.gains))

    @torch.inference_mode()
    def _run_module(self, module: torch.nn.Module, inputs: FloatArray) -> FloatArray:
        outputs: torch.Tensor = module(torch.from_numpy(inputs).to(self._device))
        return outputs.cpu().contiguous().numpy()
