"""The time of one slot of channel prediction, in units of P."""

from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.experiments.bench.reference_runtimes import time_tasks_with_p
from csilink.prediction import AutoregressivePredictor

SLOT_COUNT, DELAY_SLOTS = 16, 2


def benchmark_predictor(repeats: int) -> dict[str, float]:
    """Return the time to update one UE's state and predict its channel of 4 × 52 × 32, at 30 km/h."""
    *past, estimate = generate_csi(Scenario(scenario="uma-3gpp", samples=1, speed_kmh=30, slots=SLOT_COUNT))
    predictor, state = AutoregressivePredictor(), None
    for channel in past:
        state = predictor.update_state(state, channel)

    def predict_slot(_: int) -> None:
        predictor.predict_channels(predictor.update_state(state, estimate), [DELAY_SLOTS])

    seconds, p = time_tasks_with_p({"slot": predict_slot}, repeats)
    return {"p_ms": 1e3 * p, "slot_ms": 1e3 * seconds["slot"], "slot_in_p": seconds["slot"] / p}
