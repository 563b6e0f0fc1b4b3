"""SemCSINet: CSI to channel symbols and back, with the CQI known at both ends."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.base import Codec, Decoded, noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.runtime import RuntimeOptions
from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.cqi import compute_band_gains_db, decode_cqi, encode_cqi
from csilink.codecs.semcsinet.front_end import FrontEnd
from csilink.codecs.semcsinet.network import make_network
from csilink.codecs.semcsinet.side_information import SideInformationFormat
from csilink.common.devices import resolve_device
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.cqi import select_cqi
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.gain import decode_gain, encode_gain, normalise_reports, rescale_reports
from csilink.csi.payload import SymbolPayload
from csilink.csi.transform import to_angle_delay, to_frequency
from csilink.models.store import Model
from csilink.models.weights import load_weights


def read_bin_basis(model: Model) -> Tensor | None:
    """Return the model's KLT, complex128 [component, angle-delay bin], if it has one."""
    architecture = Architecture(**model.card.architecture)
    if not architecture.klt:
        return None
    parts = torch.tensor(model.tensors["basis"], dtype=torch.float64)
    return torch.view_as_complex(parts.view(architecture.component_count, -1, 2))


class SemcsinetCodec(Codec[SymbolPayload]):
    """Maps CSI of the model's shape to `architecture.channel_uses` symbols and fixed-size side bits."""

    payload_type = SymbolPayload
    settings = frozenset({"link_budget_db", "cqi"})

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.architecture = architecture = Architecture(**model.card.architecture)
        self._side_format = SideInformationFormat(architecture)
        # In single precision, rounding that varies with the batch size would occasionally change a level.
        self._front_end = FrontEnd.from_bin_basis(architecture, read_bin_basis(model))
        self._network = make_network(architecture).double()
        load_weights(self._network, model.get_section("network"))
        self._device = torch.device("cpu")

    def configure_runtime(self, runtime: RuntimeOptions) -> None:
        self._device = resolve_device(runtime.device)
        self._network.to(self._device)

    @property
    def native_config(self) -> ReportConfig:
        return ReportConfig(shape=self.architecture.shape)

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        shape, band_count = self.architecture.shape, self.architecture.cqi_count
        if config.shape != shape:
            raise InputError(
                f"{self.id} takes CSI of shape {shape}, not {config.shape}; "
                "`csilink train semcsinet` makes a model for another shape"
            )
        if not band_count:
            if config.cqi is not None or config.link_budget_db is not None:
                raise InputError(f"model {self.id} has no CQI, and does not support cqi or link_budget_db")
        elif config.cqi is None:
            if config.link_budget_db is None:
                return config.model_copy(update={"link_budget_db": self.architecture.link_budget_db})
        elif config.link_budget_db is not None:
            raise InputError("link_budget_db is used only to derive the CQI; set it or cqi, not both")
        elif len(config.cqi) != band_count:
            raise InputError(f"cqi must have length {band_count} for model {self.id}, got {len(config.cqi)}")
        return config

    @torch.inference_mode()
    def _encode(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> list[SymbolPayload]:
        with clock.timing("lossy_encode"):
            normalised, norms = normalise_reports(csi)
            response = normalised if config.domain == "frequency" else to_frequency(normalised)
            cqi_fields = encode_cqi(self._select_cqi(response, norms, config), self.architecture)
            x, path_indices = self._front_end.analyse_response(torch.tensor(response, dtype=torch.complex128))
            parts = self._run_network(self._network.encode, x, cqi_fields, path_indices)
            fields = np.column_stack([encode_gain(norms), path_indices.numpy(), cqi_fields]).tolist()
            side_bits = map(self._side_format.pack_fields, fields)
            return list(map(SymbolPayload, parts.float().numpy().view(np.complex64), side_bits, strict=True))

    def _select_cqi(self, response: ComplexArray, norms: FloatArray, config: ReportConfig) -> IntArray:
        if config.cqi is not None:
            return np.tile(config.cqi, (len(response), 1))
        gains_db = compute_band_gains_db(response * norms[:, None, None], self.architecture.cqi)
        return select_cqi(gains_db + (config.link_budget_db or 0.0))

    @torch.inference_mode()
    def _decode(self, payloads: Sequence[SymbolPayload], config: ReportConfig, clock: StageClock) -> Decoded:
        with clock.timing("lossy_decode"):
            received = np.zeros((len(payloads), self.architecture.channel_uses), np.complex128)
            fields = np.zeros((len(payloads), len(self._side_format.widths)), np.int64)
            corrupt: dict[int, str] = {}
            for index, payload in enumerate(payloads):
                with noting_corruption(corrupt, index):
                    received[index], fields[index] = self._parse_payload(payload)
            gain_codes, path_fields, cqi_fields = self._side_format.split_fields(fields)
            parts, path_indices = torch.from_numpy(received.view(np.float64)), torch.from_numpy(path_fields)
            x = self._run_network(self._network.decode, parts, cqi_fields, path_indices)
            response = self._front_end.synthesise_response(x, path_indices).numpy()
            normalised = response if config.domain == "frequency" else to_angle_delay(response)
            return Decoded(rescale_reports(normalised, decode_gain(gain_codes[:, 0])), corrupt)

    def _run_network(
        self,
        method: Callable[[Tensor, Tensor], Tensor],
        inputs: Tensor,
        cqi_fields: IntArray,
        path_indices: Tensor,
    ) -> Tensor:
        q = self._front_end.compute_features(decode_cqi(cqi_fields, self.architecture), path_indices)
        return method(inputs.to(self._device), q.to(self._device)).cpu()

    def _parse_payload(self, payload: SymbolPayload) -> tuple[ComplexArray, list[int]]:
        if len(payload.symbols) != (symbol_count := self.architecture.channel_uses):
            raise CorruptPayloadError(f"expected {symbol_count} symbols, found {len(payload.symbols)}")
        return payload.symbols, self._side_format.unpack_fields(payload.side)
