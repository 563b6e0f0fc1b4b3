"""The interface of a channel predictor."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from csilink.csi.arrays import ComplexArray


@runtime_checkable
class Predictor[S](Protocol):
    """Predicts one UE's channel. The object keeps no state: the link stores an `S` for each UE."""

    def update_state(self, state: S | None, estimate: ComplexArray) -> S:
        """Return the state after the next slot's estimate, without modifying `state`.

        Args:
            state: From the previous slot. It is None in the UE's first slot, and after a gap.
            estimate: complex64 [rx, subcarrier, port], with estimation noise, at the input's scale.
        """

    def predict_channels(self, state: S, steps: Sequence[int]) -> ComplexArray:
        """Return complex [step, rx, subcarrier, port], each `steps` slots after the last estimate.

        `steps` ascend, and may start at 0.
        """
