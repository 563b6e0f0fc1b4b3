"""The rank indicator and the CQI, for every scheme that sends precoders. Such a payload is

    rank indicator | wideband CQI | subband differential CQIs | the scheme's payload at that rank

Each field is present only if the config asks for it. Their size does not depend on the channel, as in Part 1
of an NR CSI report.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.horizon import compute_slot_precoders
from csilink.codecs.results import Decoded, Encoded, noting_corruption
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray, find_nonzero_reports
from csilink.csi.cqi import CQI_BITS, CQI_LEVELS, EFFICIENCIES, compute_efficiency, quantise_efficiency
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.payload import BitPayload
from csilink.csi.precoders import compute_frequency_responses, compute_subband_edges
from csilink.csi.sinr import compute_layer_sinr
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload

if TYPE_CHECKING:
    from csilink.codecs.base import AnyCodec

_DIFFERENTIAL_BITS = 2
_OFFSETS = 0, 1, 2, -1  # TS 38.214 Table 5.2.2.1-1. The last two stand for "≥ 2" and "≤ −1".


@dataclass(frozen=True)
class IndicatorFormat:
    """The fields in front of a scheme's payload.

    Attributes:
        config: The report's.
        ranks: The values that the rank indicator can name: those that the scheme supports.
        configs: The scheme's resolved config for each of those ranks that fits `max_bits`.
    """

    config: ReportConfig
    ranks: tuple[int, ...]
    configs: dict[int, ReportConfig]

    @classmethod
    def resolve(cls, codec: AnyCodec, config: ReportConfig) -> Self:
        """Find the ranks that `codec` allows under `config`, whose `rank` and `subbands` are explicit.

        Raises:
            InputError: It does not support even the lowest rank.
        """
        layers = config.precoder_shape[0]

        def resolve_ranks(ranks: Sequence[int], max_bits: int | None) -> dict[int, ReportConfig]:
            lowest, *others = (
                config.model_copy(update={"rank": rank, "report_cqi": None, "max_bits": max_bits})
                for rank in ranks
            )
            resolved = [codec.resolve(lowest)]
            for other in others:
                with suppress(InputError):
                    resolved.append(codec.resolve(other))
            return {each.precoder_shape[0]: each for each in resolved}

        configs = resolve_ranks(range(1, layers + 1) if config.rank == "auto" else [layers], None)
        if codec.payload_type is not BitPayload or any(map(codec.is_stateful, configs.values())):
            raise InputError(f"model {codec.id} does not support rank auto or report_cqi; give a fixed rank")
        unbounded = cls(config, tuple(configs), configs)
        if config.max_bits is None:
            return unbounded
        return cls(
            config, unbounded.ranks, resolve_ranks(unbounded.ranks, config.max_bits - unbounded.bit_count)
        )

    @property
    def cqi_band_count(self) -> int:
        """The number of CQI values that the BS gets."""
        return {None: 0, "wideband": 1, "subband": self.config.precoder_shape[1]}[self.config.report_cqi]

    @property
    def bit_count(self) -> int:
        """The size of all the fields."""
        differentials = self.cqi_band_count if self.config.report_cqi == "subband" else 0
        return self._rank_bits + CQI_BITS * bool(self.config.report_cqi) + _DIFFERENTIAL_BITS * differentials

    @property
    def _rank_bits(self) -> int:
        return (len(self.ranks) - 1).bit_length()

    def pack(self, rank: int, wideband_cqi: int, subband_cqi: IntArray, payload: BitPayload) -> BitPayload:
        """Put the fields in front of the scheme's `payload`."""
        fields = [Bits(self.ranks.index(rank), self._rank_bits)]
        if self.config.report_cqi:
            fields.append(Bits(wideband_cqi, CQI_BITS))
        if self.config.report_cqi == "subband":
            offsets = (subband_cqi - wideband_cqi).clip(min(_OFFSETS), max(_OFFSETS)).tolist()
            fields += [Bits(_OFFSETS.index(offset), _DIFFERENTIAL_BITS) for offset in offsets]
        return to_payload(join(*fields, from_payload(payload)))

    def unpack(self, payload: BitPayload) -> tuple[int, IntArray, BitPayload]:
        """Return the rank, the CQI [band] and the scheme's payload, or raise `CorruptPayloadError`."""
        reader = BitReader(from_payload(payload))
        rank_index = reader.take(self._rank_bits).value
        if rank_index >= len(self.ranks) or self.ranks[rank_index] not in self.configs:
            raise CorruptPayloadError(f"the rank indicator {rank_index} names no allowed rank")
        cqi = np.full(self.cqi_band_count, reader.take(CQI_BITS).value if self.config.report_cqi else 0)
        if self.config.report_cqi == "subband":
            cqi += [_OFFSETS[reader.take(_DIFFERENTIAL_BITS).value] for _ in cqi]
        return self.ranks[rank_index], cqi.clip(0, CQI_LEVELS - 1), to_payload(reader.rest)


def encode_with_indicators(
    codec: AnyCodec, csi: ComplexArray, snr_db: FloatArray, config: ReportConfig, clock: StageClock
) -> Encoded[Any]:
    """Encode each report at the rank with the highest rate, its CQI included.

    Rates and CQIs are those of the precoders that the BS will reconstruct, because quantisation costs a high
    rank more than a low one. Unquantised eigenvectors give each rank an optimistic rate. Ranks are encoded in
    the order of that rate, and only while it exceeds the best rate found.

    Args:
        codec: The scheme.
        csi: The UE's channels, complex64 [report, *config.input_shape].
        snr_db: [report], as `compute_layer_sinr` takes it.
        config: Resolved.
        clock: Receives the time of the search.
    """
    indicator_format = IndicatorFormat.resolve(codec, config)
    ranks = np.array(list(indicator_format.configs))
    slots, rx, rows, ports = config.report_shape
    channels = compute_frequency_responses(csi.reshape(-1, *config.shape), config.domain)
    channels = channels.reshape(-1, slots, rx, rows, ports)
    edges = compute_subband_edges(rows, config.precoder_shape[1])

    def compute_rates(indices: IntArray, precoders: ComplexArray) -> tuple[FloatArray, FloatArray]:
        """The rate [report], and the bits per symbol and layer [report, subcarrier]."""
        sinr = compute_layer_sinr(
            channels[indices].reshape(-1, rx, rows, ports),
            precoders.reshape(-1, *precoders.shape[-3:]),
            snr_db[indices].repeat(slots),
        )
        efficiency = compute_efficiency(sinr).reshape(len(indices), slots, -1, rows).mean(1)
        return efficiency.mean(2).clip(max=EFFICIENCIES[-1]).sum(1), efficiency.mean(1)

    report_indices, bounds = np.arange(len(csi)), np.zeros((len(csi), len(ranks)))
    if len(ranks) > 1:
        with clock.timing("lossy_encode"):
            ideal = compute_slot_precoders(csi, config)
            for column, rank in enumerate(ranks):
                bounds[:, column] = compute_rates(report_indices, ideal[..., :rank, :, :])[0]
                if column:  # A layer that the channel lacks could win only by quantisation noise.
                    bounds[~find_nonzero_reports(ideal[..., rank - 1, :, :]), column] = -np.inf
    best_rates, payloads = np.full(len(csi), -np.inf), {}
    for columns in np.argsort(-bounds, axis=1, kind="stable").T:
        is_promising = bounds[report_indices, columns] > best_rates
        for column in np.unique(columns[is_promising]):
            indices, rank = np.flatnonzero(is_promising & (columns == column)), int(ranks[column])
            inner = indicator_format.configs[rank]
            candidates = codec.encode_batch(csi[indices], inner, clock)
            with clock.timing("lossy_encode"):
                precoders = codec.decode_each(candidates, inner, batch_invariant=True).csi
                rates, efficiency = compute_rates(indices, precoders)
                wideband = quantise_efficiency(efficiency.mean(1)).tolist()
                subband = quantise_efficiency(np.add.reduceat(efficiency, edges[:-1], 1) / np.diff(edges))
            for row in np.flatnonzero(rates > best_rates[indices]):
                best_rates[indices[row]] = rates[row]
                payloads[indices[row]] = indicator_format.pack(
                    rank, wideband[row], subband[row], candidates[row]
                )
    return Encoded([payloads[index] for index in report_indices], np.full(len(csi), np.nan))


def decode_with_indicators(
    codec: AnyCodec, payloads: Sequence[Any], config: ReportConfig, clock: StageClock, batch_invariant: bool
) -> Decoded:
    """Invert `encode_with_indicators`. Precoders are zero-padded to `config.reconstructed_shape`."""
    indicator_format = IndicatorFormat.resolve(codec, config)
    csi = np.zeros((len(payloads), *config.reconstructed_shape), np.complex64)
    ranks = np.zeros(len(payloads), np.int64)
    cqi = np.zeros((len(payloads), indicator_format.cqi_band_count), np.int64)
    corrupt: dict[int, str] = {}
    inner_payloads = {}
    for index, payload in enumerate(payloads):
        with noting_corruption(corrupt, index):
            ranks[index], cqi[index], inner_payloads[index] = indicator_format.unpack(payload)
    for rank in set(ranks.tolist()) - {0}:
        indices = np.flatnonzero(ranks == rank).tolist()
        part = codec.decode_each(
            [inner_payloads[index] for index in indices],
            indicator_format.configs[rank],
            clock,
            batch_invariant=batch_invariant,
        )
        csi[indices, ..., :rank, :, :] = part.csi
        corrupt |= {indices[index]: reason for index, reason in part.corrupt.items()}
    ranks[list(corrupt)] = cqi[list(corrupt)] = 0
    return Decoded(csi, corrupt, (), ranks, cqi if config.report_cqi else None)
