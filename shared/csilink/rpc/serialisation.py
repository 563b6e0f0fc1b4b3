"""Conversion between the library's types and the protocol's messages."""

from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import blake2b
from math import isnan, nan, prod
from typing import Any

import numpy as np
from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.message import Message

from csilink.common.validation import ValidatedModel
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.outcomes import UPLINK_LOSSES, Outcome
from csilink.csi.payload import BitPayload, Payload, SymbolPayload, get_payload_bits
from csilink.entropy.bits import from_payload, to_payload
from csilink.v1 import report_pb2 as pb

_COMPLEX64 = np.dtype("<c8")


def serialise_config[M: Message](config: ValidatedModel, message_type: type[M]) -> M:
    """Return `config` as a `message_type`, whose fields have the same names."""
    return serialise_fields(vars(config), message_type)


def serialise_fields[M: Message](values: Mapping[str, Any], message_type: type[M]) -> M:
    """Return validated config `values`, by field name, as a `message_type`. None leaves a field unset.

    A name such as "per-report" becomes the enum value SELECTION_PER_REPORT.
    """
    fields = {name: value for name, value in values.items() if value is not None}
    for name, value in fields.items():
        field = message_type.DESCRIPTOR.fields_by_name[name]
        if field.enum_type:
            fields[name] = _get_enum_number(field.enum_type, value)
        elif field.message_type:
            fields[name] = dict(value)
    if fields.get("rank") == "auto":
        fields |= {"rank": None, "auto_rank": True}
    return message_type(**fields)


def deserialise_config[C: ValidatedModel](message: Message, config_type: type[C]) -> C:
    """Return `message` as a `config_type`, or raise `InputError` if a value is invalid."""
    fields: dict[str, Any] = {}
    for field, value in message.ListFields():
        fields[field.name] = _get_enum_name(field.enum_type, value) if field.enum_type else value
        if field.is_repeated:
            fields[field.name] = dict(value) if field.message_type else tuple(value)
    if fields.pop("auto_rank", False) and fields.setdefault("rank", "auto") != "auto":
        raise InputError(f"auto_rank and rank = {fields['rank']} exclude each other; set only one")
    return config_type(**fields)


@cache
def get_outcome_name(number: int) -> Outcome:
    """Return the `Outcome` of a protocol enum value."""
    return Outcome(_get_enum_name(pb.Outcome.DESCRIPTOR, number))


def get_outcome_number(outcome: str) -> pb.Outcome.ValueType:
    """Return the protocol enum value of an `Outcome`."""
    return pb.Outcome.ValueType(_get_enum_number(pb.Outcome.DESCRIPTOR, outcome))


def serialise_csi(csi: ComplexArray) -> pb.CsiBatch:
    """Return complex `csi` [report, ...] as little-endian complex64 bytes."""
    return pb.CsiBatch(shape=csi.shape, data=csi.astype(_COMPLEX64, copy=False).tobytes())


def deserialise_csi(message: pb.CsiBatch) -> ComplexArray:
    """Return read-only complex64 [report, (slot,) (rx,) row, port], or raise `InputError`."""
    shape, data = list(message.shape), message.data
    if len(shape) not in (3, 4, 5) or 0 in shape[1:] or prod(shape[1:]) >= 2**32:
        raise InputError(
            f"csi.shape must be [reports, (slots,) (rx,) subcarriers, antennas], not {shape[:8]}"
        )
    if len(data) != prod(shape) * _COMPLEX64.itemsize:
        raise InputError(f"complex64 CSI of shape {shape} takes {prod(shape) * 8} bytes, not {len(data)}")
    return np.frombuffer(data, _COMPLEX64).reshape(shape)


def serialise_states(states: Iterable[bytes]) -> list[pb.CodecState]:
    """Return one message for each codec state, or none if every state is empty."""
    messages = [pb.CodecState(data=state) for state in states]
    return messages if any(message.data for message in messages) else []


def deserialise_states(messages: Iterable[pb.CodecState], report_count: int) -> list[bytes]:
    """Return the codec state of each of `report_count` reports. No message means that all are empty."""
    states = [message.data for message in messages] or [b""] * report_count
    if len(states) != report_count:
        raise InputError(f"states has {len(states)} entries; expected 0, or {report_count} (one per report)")
    return states


def set_payload(report: pb.Report, payload: Payload) -> None:
    """Store `payload` in `report`."""
    if isinstance(payload, SymbolPayload):
        report.symbols.symbols = payload.symbols.astype(_COMPLEX64, copy=False).tobytes()
        message = report.symbols.side
    else:
        message = report.bits
    bits = get_payload_bits(payload)
    message.data, message.num_bits = bits.data, bits.num_bits


def get_payload(report: pb.Report) -> Payload:
    """Return the payload of `report`, or raise `CorruptPayloadError` if it is absent or malformed."""
    if report.HasField("bits"):
        return BitPayload(report.bits.data, report.bits.num_bits)
    if not report.HasField("symbols"):
        raise CorruptPayloadError("the report has no payload")
    symbols, side = report.symbols.symbols, report.symbols.side
    if len(symbols) % _COMPLEX64.itemsize:
        raise CorruptPayloadError(f"{len(symbols)} bytes are not a whole number of complex64 symbols")
    return SymbolPayload(np.frombuffer(symbols, _COMPLEX64).copy(), BitPayload(side.data, side.num_bits))


def build_report_message(payload: Payload, index: int, truncated_fraction: float = nan) -> pb.Report:
    """Return a report with `payload`, its size and digest, and `truncated_fraction` unless that is NaN."""
    bits = get_payload_bits(payload)
    report = pb.Report(index=index, sent_bits=bits.num_bits, sent_digest=_compute_digest(bits))
    set_payload(report, payload)
    if not isnan(truncated_fraction):
        report.truncated_share = truncated_fraction
    return report


def matches_digest(report: pb.Report, payload: Payload) -> bool:
    """Return whether `payload` starts with the bits that the UE sent. Padding after them is ignored."""
    bits = get_payload_bits(payload)
    return (
        bits.num_bits >= report.sent_bits
        and _compute_digest(BitPayload(bits.data, report.sent_bits)) == report.sent_digest
    )


def is_lost(report: pb.Report) -> bool:
    """Return whether `report` is marked as lost before the decoder."""
    return report.outcome in _UPLINK_LOSS_NUMBERS


def _get_enum_prefix(enum: EnumDescriptor | Any) -> str:
    return str(enum.values_by_number[0].name.removesuffix("UNSPECIFIED"))


def _get_enum_number(enum: EnumDescriptor | Any, name: str) -> int:
    return int(enum.values_by_name[_get_enum_prefix(enum) + name.upper().replace("-", "_")].number)


def _get_enum_name(enum: EnumDescriptor | Any, number: int) -> str:
    if number not in enum.values_by_number:
        raise InputError(f"{number} is not a value of {enum.name}")
    name: str = enum.values_by_number[number].name
    return name.removeprefix(_get_enum_prefix(enum)).lower().replace("_", "-")


def _compute_digest(bits: BitPayload) -> bytes:
    return blake2b(to_payload(from_payload(bits)).data, digest_size=8).digest()


_UPLINK_LOSS_NUMBERS = frozenset(map(get_outcome_number, UPLINK_LOSSES))
