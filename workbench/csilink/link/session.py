"""A RAN simulator's slot loop: one call per slot, with per-UE parameters and state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, takewhile
from threading import Lock
from typing import Any

import numpy as np

from csilink.codecs.capabilities import Capabilities
from csilink.codecs.config import ArrayLayout, ReportConfig
from csilink.csi.arrays import BoolArray, ComplexArray, find_nonzero_reports, validate_csi_batch
from csilink.csi.errors import InputError
from csilink.csi.outcomes import RECEIVED, Outcome
from csilink.csi.structure.band import OccupiedBand, find_occupied_band
from csilink.link.endpoints import Endpoints
from csilink.link.feedback import DecodedReport, SlotFeedback, Transmission
from csilink.link.hold import HoldLastReport
from csilink.link.layout_check import LayoutChecker
from csilink.link.measurement import measure_slot
from csilink.link.noise import NoiseAllocator, UeId, compute_report_index
from csilink.link.pipeline import BatchResponses, Exchange, ReportParameters, ReportPipeline
from csilink.link.run_config import fit_layout, resolve_parameters
from csilink.link.tensors import convert_to_numpy
from csilink.link.ue_options import convert_options, convert_ue_ids, expand_options
from csilink.rpc.grouping import COMMON_OPTIONS
from csilink.rpc.limits import get_max_batch_size
from csilink.rpc.serialisation import deserialise_states

__all__ = ["Session", "SlotPipeline"]

_UNBOUNDED_SLOTS = 2**31 - 1

type _Update = tuple[Transmission, DecodedReport | None, bytes, bytes]
"""A report's transmission, its CSI if the BS accepted it, and the next UE and BS states."""


@dataclass(slots=True)
class _UeContext:
    """All that a session keeps about one UE. Neither end's codec state is ever sent to the other end."""

    last_slot: int = 0
    ue_state: bytes = b""
    bs_state: bytes = b""
    predictor_state: Any = None
    reports: HoldLastReport[DecodedReport] = field(default_factory=HoldLastReport)


@dataclass(frozen=True)
class _Cell:
    """What a session has derived from its slots so far.

    Attributes:
        occupancy: [1, subcarrier, 1], true where a report has had energy.
        layout: The fitted array, for a model that needs one and was given none.
        common_options: The values of `COMMON_OPTIONS`, once a report has been sent.
    """

    occupancy: BoolArray | None = None
    layout: ArrayLayout | None = None
    common_options: Mapping[str, Any] | None = None


class SlotPipeline:
    """The state and the logic of a session, without I/O. `Session` and `AsyncSession` drive it.

    Args:
        model: The model's id.
        capabilities: The model's.
        noise: Supplies the seed if `settings` has none.
        ue_timeout_slots: A UE that is absent from more consecutive slots than this has left, and its state
            is discarded.
        batch_size: The most UEs in one call to a service. By default as many as a message can hold.
        refuse_small_grant: Raise `InputError` if no UE's grant can carry the smallest payload.
        **settings: The defaults of `Session.report`.
    """

    def __init__(
        self,
        model: str,
        capabilities: Capabilities,
        noise: NoiseAllocator,
        *,
        ue_timeout_slots: int = 8,
        batch_size: int | None = None,
        refuse_small_grant: bool = True,
        **settings: Any,
    ) -> None:
        if ue_timeout_slots < 0:
            raise InputError(f"ue_timeout_slots must be at least 0, not {ue_timeout_slots}")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        self._model, self._capabilities, self._timeout_slots = model, capabilities, ue_timeout_slots
        self._batch_size, self._refuse_small_grant = batch_size, refuse_small_grant
        self._defaults = convert_options(settings)
        if "seed" not in self._defaults:
            self._defaults["seed"] = noise.allocate_seed()
        self._slot, self._cell = 0, _Cell()
        self._contexts: dict[UeId, _UeContext] = {}  # Ordered by last_slot.

    def exchange_slot(
        self, batch: Any, ue_ids: Iterable[UeId] | None, settings: Mapping[str, Any]
    ) -> Exchange[SlotFeedback]:
        """Run one slot; see `Session.report`. The state changes only after the last response."""
        if isinstance(batch, list | tuple):
            for entry in batch:
                _check_unchanged("shape", tuple(np.shape(entry)), tuple(np.shape(batch[0])))
        csi = validate_csi_batch(convert_to_numpy(batch))
        ids = convert_ue_ids(range(len(csi)) if ue_ids is None else ue_ids)
        if len(ids) != len(csi):
            raise InputError(f"ue_ids has {len(ids)} entries, but the CSI {csi.shape} has {len(csi)} UEs")
        cell, band, parameters = self._resolve_slot(csi, ids, convert_options(settings))
        if not self._cell.common_options:
            options = {**self._defaults, **settings}
            LayoutChecker().check_batch(csi, self._capabilities, options, has_ue_ids=ue_ids is not None)
        contexts = [self._contexts.get(ue_id) or _UeContext() for ue_id in ids]
        batch_size = min(
            self._batch_size or len(csi) or 1, get_max_batch_size(parameters[0].config.input_shape)
        )

        slot, transmissions, predictor_states = self._slot, [Transmission()] * len(ids), [None] * len(ids)

        def measure_ues() -> Iterator[tuple[int, int, ComplexArray]]:
            for row in np.flatnonzero(find_nonzero_reports(csi)).tolist():
                context, index = contexts[row], compute_report_index(ids[row], slot)
                is_consecutive = context.last_slot == slot - 1 and not has_new_band
                report, predictor_states[row] = measure_slot(
                    band.crop_subcarriers(csi[row]) if band else csi[row],
                    parameters[row % len(parameters)],
                    band,
                    slot,
                    index,
                    context.predictor_state if is_consecutive else None,
                )
                transmissions[row] = Transmission(Outcome.IDLE)
                if report is not None:
                    yield row, index, report

        has_new_band = not np.array_equal(cell.occupancy, self._cell.occupancy)  # type: ignore[arg-type]
        updates: list[tuple[int, _Update]] = []
        for reports in batched(measure_ues(), batch_size, strict=False):
            rows, indices, inputs = zip(*reports, strict=True)
            selected = [parameters[row] for row in rows] if len(parameters) > 1 else parameters
            pipeline = ReportPipeline(self._model, selected, refuse_small_grant=self._refuse_small_grant)
            responses = yield from pipeline.exchange_batch(
                np.stack(inputs),
                indices,
                [contexts[row].ue_state for row in rows],
                [contexts[row].bs_state for row in rows],
            )
            updates += zip(rows, _parse_responses(responses, selected[0].config, band), strict=True)

        for context, state in zip(contexts, predictor_states, strict=True):
            context.predictor_state = state
        for row, (transmission, report, ue_state, bs_state) in updates:
            transmissions[row], context = transmission, contexts[row]
            context.ue_state, context.bs_state = ue_state, bs_state
            if report:
                context.reports.add_report(
                    report, slot, parameters[row % len(parameters)].conditions.delay_slots
                )
        self._advance_slot(cell, zip(ids, contexts, strict=True))
        held = [context.reports.select_report(slot) for context in contexts]
        shapes = _get_feedback_shapes([each.config for each in parameters], csi.shape[1:])
        return SlotFeedback.assemble_slot(slot, transmissions, held, *shapes, batch)

    def remove_ues(self, ue_ids: Iterable[UeId]) -> None:
        """Discard the state of `ue_ids`. An unknown id is ignored."""
        for ue_id in convert_ue_ids(ue_ids):
            self._contexts.pop(ue_id, None)

    def _resolve_slot(
        self, csi: ComplexArray, ids: Sequence[UeId], overrides: Mapping[str, Any]
    ) -> tuple[_Cell, OccupiedBand | None, list[ReportParameters]]:
        """Return the next `_Cell`, the coded subcarriers, and the parameters of each UE or of all."""
        cell, shape = self._cell, csi.shape[1:]
        records = expand_options([self._defaults, overrides], len(csi))
        if not len(csi):  # With no UE there is no per-UE SNR, without which a grant would be invalid.
            records = [
                {name: value for name, value in records[0].items() if name in ReportConfig.model_fields}
            ]
        if tuple(expected := records[0].get("shape", shape)) != shape:
            raise InputError(f"each UE's CSI has shape {shape}, but shape is {tuple(expected)}")
        if cell.common_options:
            _check_unchanged("shape", shape, cell.common_options["shape"])
        if cell.occupancy is None or not cell.occupancy.all():
            occupancy = csi.any(axis=(*range(csi.ndim - 2), -1))[None, :, None]
            cell = replace(
                cell, occupancy=occupancy if cell.occupancy is None else occupancy | cell.occupancy
            )
        assert cell.occupancy is not None
        has_energy = cell.occupancy.any()
        band = find_occupied_band(
            [cell.occupancy.astype(np.complex64)], records[0].get("domain", "frequency")
        )

        def resolve_ue(row: int) -> ReportParameters:
            options = records[row] | {"shape": band.crop_shape(shape) if band else shape}
            recorded = {"slots": _UNBOUNDED_SLOTS} | ({"layout": cell.layout} if cell.layout else {})
            try:
                return resolve_parameters(self._model, self._capabilities, options, recorded)
            except InputError as error:
                raise InputError(f"UE {ids[row]!r}: {error}" if len(records) > 1 else error) from None

        if self._capabilities.requires_layout and not cell.layout and any("layout" not in r for r in records):
            sample = band.crop_subcarriers(csi) if band else csi
            cell = replace(cell, layout=fit_layout([sample], resolve_ue(0).config))
        parameters = list(map(resolve_ue, range(len(records))))
        common = {name: getattr(parameters[0].config, name) for name in COMMON_OPTIONS} | {"shape": shape}
        for name, expected in (cell.common_options or common).items():
            for each in parameters if name != "shape" else ():
                _check_unchanged(name, getattr(each.config, name), expected)
        return replace(cell, common_options=common) if has_energy else self._cell, band, parameters

    def _advance_slot(self, cell: _Cell, present: Iterable[tuple[UeId, _UeContext]]) -> None:
        for ue_id, context in present:
            context.last_slot = self._slot
            self._contexts.pop(ue_id, None)
            self._contexts[ue_id] = context
        oldest_slot = self._slot - self._timeout_slots
        for ue_id in list(takewhile(lambda key: self._contexts[key].last_slot < oldest_slot, self._contexts)):
            del self._contexts[ue_id]
        self._slot, self._cell = self._slot + 1, cell


class Session:
    """The CSI feedback of one cell, slot by slot. Create one with `Link.session`. Threads may share it."""

    def __init__(self, pipeline: SlotPipeline, endpoints: Endpoints) -> None:
        self._pipeline, self._endpoints, self._lock = pipeline, endpoints, Lock()

    def report(self, csi: Any, ue_ids: Sequence[UeId] | None = None, **settings: Any) -> SlotFeedback:
        """Run one slot, and return what the BS then holds for each UE. An error leaves the session unchanged.

        Args:
            csi: Complex [ue, (rx,) subcarrier, antenna], NumPy or torch, at any scale. A UE whose CSI is all
                zero sends nothing.
            ue_ids: Distinct integers or strings, by default 0, 1, 2 and so on. A new id joins the session.
            **settings: Fields of `ReportConfig`, `UplinkConfig` and `Conditions`, each a scalar or one value
                per UE. They override the session's for this slot.
        """
        with self._lock:
            return self._endpoints.run_exchange(self._pipeline.exchange_slot(csi, ue_ids, settings))

    def remove_ues(self, ue_ids: Sequence[UeId]) -> None:
        """Discard the state of UEs that have left, without waiting for `ue_timeout_slots`."""
        with self._lock:
            self._pipeline.remove_ues(ue_ids)


def _check_unchanged(name: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise InputError(
            f"all reports of a session must agree in {name}, but it is {actual} and {expected}; "
            "use one session for each"
        )


def _parse_responses(
    responses: BatchResponses, config: ReportConfig, band: OccupiedBand | None
) -> Iterator[_Update]:
    csi, encoded, decoded = responses.csi, responses.encoded, responses.decoded
    csi = csi if config.slot_axis else csi[:, None]
    if band and not config.reports_eigenvectors:
        csi = band.restore_subcarriers(csi)
    has_layers = config.reports_eigenvectors and csi.ndim == 5
    channel_rank = min(config.report_shape.rx, config.report_shape.ports)
    for entry, outcome, sent, cost, verdict, ue_state, bs_state in zip(
        csi,
        responses.outcomes,
        encoded.batch.reports,
        responses.carried.costs,
        decoded.verdicts,
        deserialise_states(encoded.states, len(csi)),
        deserialise_states(decoded.states, len(csi)),
        strict=True,
    ):
        side_bits = sent.sent_bits if sent.HasField("symbols") else 0
        transmission = Transmission(
            outcome,
            verdict.cause,
            sent.sent_bits - side_bits,
            side_bits,
            cost.overhead_bits,
            cost.channel_uses,
        )
        report = None
        if outcome in RECEIVED:  # The copy releases the batch, which one UE would otherwise keep alive.
            values = (entry[:, : verdict.rank] if has_layers else entry).copy()
            report = DecodedReport(values, verdict.rank or channel_rank, tuple(verdict.cqi))
        yield transmission, report, ue_state, bs_state


def _get_feedback_shapes(
    configs: Sequence[ReportConfig], input_shape: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Return the shape of one UE's entry of `SlotFeedback.csi`, and that of `SlotFeedback.cqi` or None."""
    if not configs[0].reports_eigenvectors:
        return input_shape, None
    shape, formats = (
        max(each.reconstructed_shape[len(each.slot_axis) :] for each in configs),
        {each.report_cqi for each in configs},
    )
    return shape, shape[-2:-1] if "subband" in formats else () if "wideband" in formats else None
