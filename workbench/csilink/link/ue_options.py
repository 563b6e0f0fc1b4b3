"""The keywords of a session, each a scalar or one value per UE, and the UEs' ids."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from csilink.codecs.config import ReportConfig
from csilink.csi.errors import InputError
from csilink.link.conditions import Conditions
from csilink.link.noise import UeId
from csilink.link.tensors import is_tensor
from csilink.phy.config import UplinkConfig
from csilink.v1 import report_pb2

_OPTIONS = {*ReportConfig.model_fields, *UplinkConfig.model_fields, *Conditions.model_fields} - {
    "slots",
    "users",
}
_TUPLE_OPTIONS = {field.name for field in report_pb2.ReportConfig.DESCRIPTOR.fields if field.is_repeated}


def convert_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keywords` as Python values, without those that are None. Refuse unknown names."""
    if unknown := keywords.keys() - _OPTIONS:
        raise InputError(
            f"a session has no option {', '.join(sorted(unknown))}; it has {', '.join(sorted(_OPTIONS))}"
        )
    return {name: _convert_value(value) for name, value in keywords.items() if value is not None}


def is_per_ue(name: str, value: Any) -> bool:
    """Return whether a converted `value` has one entry per UE. A layout of (8, 2, 2) is a single value."""
    if not isinstance(value, list):
        return False
    return name not in _TUPLE_OPTIONS or any(isinstance(item, list | Mapping | None) for item in value)


def expand_options(layers: Sequence[Mapping[str, Any]], ue_count: int) -> list[dict[str, Any]]:
    """Return each UE's options, or a single entry if all are scalars.

    Args:
        layers: Results of `convert_options`. A later one overrides an earlier one, except where it has None.
        ue_count: The length of every per-UE value.
    """
    records: list[dict[str, Any]] = [{}]
    for name, value in (item for layer in layers for item in layer.items()):
        if not is_per_ue(name, value):
            value = [value] * len(records)
        elif len(value) != ue_count:
            raise InputError(f"{name} has {len(value)} values; expected a scalar, or {ue_count} (one per UE)")
        elif len(records) < ue_count:
            records = [records[0].copy() for _ in value]
        for record, item in zip(records, value, strict=False):  # A slot without UEs has no values.
            if item is not None:
                record[name] = item
    return records


def convert_ue_ids(ue_ids: Iterable[UeId]) -> list[UeId]:
    """Return `ue_ids` as distinct Python integers or strings, or raise `InputError`."""
    ids = _convert_value(ue_ids)
    if not isinstance(ids, list) or not all(isinstance(ue_id, int | str) for ue_id in ids):
        raise InputError(f"ue_ids must be a sequence of integers or strings, not {ids!r:.60}")
    if repeated := [ue_id for ue_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"ue_ids must be distinct, but {repeated[0]!r} occurs more than once")
    return ids


def _convert_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set | frozenset):
        return [_convert_value(item) for item in value]
    return value
