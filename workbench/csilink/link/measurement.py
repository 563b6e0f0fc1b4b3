"""The UE before its encoder: it estimates its channel, predicts it, and decides whether a report is due."""

from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from csilink.common.plugins import discover_plugins
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.csi.structure.band import OccupiedBand
from csilink.csi.transform import to_angle_delay, to_frequency
from csilink.link.noise import add_estimation_noise
from csilink.link.pipeline import ReportParameters
from csilink.prediction import Predictor

_PREDICTORS = {"autoregressive": "csilink.prediction:AutoregressivePredictor"}


def measure_slot(
    csi: ComplexArray,
    parameters: ReportParameters,
    band: OccupiedBand | None,
    slot: int,
    index: int,
    state: Any,
) -> tuple[ComplexArray | None, Any]:
    """Return the encoder's input, or None if no report is due, and the predictor's next state.

    Args:
        csi: One UE's true CSI in this slot, of `config.shape`. The UE sees nothing of later slots.
        parameters: The UE's.
        band: If given, `csi` is cropped to it.
        slot: The slot's number, which `report_every` applies to.
        index: With the seed, it determines the estimation noise.
        state: The predictor's, from this UE's previous slot, or None.
    """
    config, conditions = parameters.config, parameters.conditions
    is_due = slot % (conditions.report_every or 1) == 0
    if not (is_due or conditions.predict):
        return None, None
    estimate = band.fill_gaps(csi[None])[0] if band else csi
    if conditions.estimation_snr_db is not None:
        estimate = add_estimation_noise(estimate, conditions.estimation_snr_db, parameters.uplink.seed, index)
    if not conditions.predict:
        return np.broadcast_to(estimate, config.input_shape), None

    predictor, has_taps = _resolve_predictor(conditions.predictor), config.domain == "angle-delay"
    channel = (to_frequency(estimate) if has_taps else estimate).reshape(-1, *config.matrix_shape)
    state = predictor.update_state(
        state, channel.astype(np.complex64)
    )  # The copy is the predictor's to keep.
    if not is_due:
        return None, state
    steps = range(conditions.delay_slots, conditions.delay_slots + config.report_shape.slots)
    predicted = np.asarray(predictor.predict_channels(state, steps))
    if predicted.shape != (expected := (len(steps), *channel.shape)) or not np.isfinite(predicted).all():
        raise InputError(
            f"{type(predictor).__name__}.predict_channels must return finite values of shape {expected}; "
            f"it returned shape {predicted.shape}"
        )
    return (to_angle_delay(predicted) if has_taps else predicted).reshape(config.input_shape), state


def measure_block(
    csi: ComplexArray,
    rows: list[int],
    parameters: ReportParameters,
    band: OccupiedBand | None,
    first_index: int,
) -> Iterator[tuple[int, ComplexArray]]:
    """Yield the row and the encoder's input of each report that is due.

    Args:
        csi: [report, *config.shape], with each user's slots in consecutive rows.
        rows: Those that are not all zero, in ascending order.
        parameters: The run's.
        band: If given, `csi` is cropped to it.
        first_index: Of row 0.
    """
    state, previous_row = None, -1
    for row in rows:
        slot = row % parameters.conditions.slots
        state = state if slot and row == previous_row + 1 else None
        report, state = measure_slot(csi[row], parameters, band, slot, first_index + row, state)
        previous_row = row
        if report is not None:
            yield row, report


def _resolve_predictor(predictor: object) -> Predictor[Any]:
    if predictor is None or isinstance(predictor, str):
        return _load_predictor(predictor or "autoregressive")
    return predictor  # type: ignore[return-value]


@cache
def _load_predictor(name: str) -> Predictor[Any]:
    predictors = discover_plugins(_PREDICTORS, "csilink.predictors")
    if name not in predictors:
        raise InputError(f"predictor {name!r} is not installed; available: {', '.join(predictors)}")
    predictor: Predictor[Any] = resolve_name(predictors[name])()
    return predictor
