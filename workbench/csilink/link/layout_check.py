"""When an array in memory is checked against the documented axes."""

from collections.abc import Mapping
from math import prod
from typing import Any

from csilink.codecs.capabilities import Capabilities
from csilink.csi.arrays import ComplexArray
from csilink.csi.structure.check import check_array_layout

_MIN_MATRIX_ENTRIES = 256  # Smaller reports show structure along a wrong axis by chance.


class LayoutChecker:
    """Checks each shape once, so that a slot loop does not pay for it in every call."""

    def __init__(self) -> None:
        self._accepted: set[tuple[object, ...]] = set()

    def check_batch(
        self,
        csi: ComplexArray,
        capabilities: Capabilities,
        settings: Mapping[str, Any],
        *,
        has_ue_ids: bool = False,
    ) -> None:
        """Raise `InputError` if the values of `csi` [report, ...] clearly contradict its axes.

        Args:
            csi: Validated.
            capabilities: The model's.
            settings: The caller's keywords. `shape` or `slots` labels the array, which is then not checked.
            has_ue_ids: The caller has stated that each report is another UE's.
        """
        names = {name for name, value in settings.items() if value is not None}
        if names & {"shape", "slots"} or prod(csi.shape[-2:]) < _MIN_MATRIX_ENTRIES:
            return
        is_eigenvector_feedback = (
            not capabilities.channel_feedback
            or str(settings.get("feedback")) == "eigenvector"
            or bool(names & {"rank", "subbands", "report_cqi"})
        )
        may_be_one_ue = is_eigenvector_feedback and not (has_ue_ids or "users" in names)
        if (key := (csi.shape, str(settings.get("domain")), may_be_one_ue)) not in self._accepted:
            check_array_layout(csi, settings.get("domain"), is_eigenvector_feedback=may_be_one_ue)
            self._accepted.add(key)
