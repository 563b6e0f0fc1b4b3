"""Parsing a request and its configs, at a cost that a client cannot inflate."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, cast

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError
from csilink.rpc.limits import MAX_CONFIG_BYTES, MAX_FIELDS, MAX_REPORTS
from csilink.rpc.serialisation import deserialise_config

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def parse_request(message_type: type[Message], data: bytes) -> Any:
    """Return `data` as a `message_type`, or raise `InputError`.

    Fields are counted first: an empty report takes two bytes on the wire, and about a hundred once parsed.
    """
    try:
        if len(data) > 2 * MAX_FIELDS and _has_too_many_fields(memoryview(data), message_type.DESCRIPTOR):
            raise InputError(
                f"a call takes at most {MAX_REPORTS} reports and {MAX_FIELDS:,} fields in all; split it"
            )
        return message_type.FromString(data)
    except DecodeError:
        raise InputError(f"the request is not a valid {message_type.DESCRIPTOR.name}") from None


def parse_config[C: ValidatedModel](message: Message, config_type: type[C]) -> C:
    """`deserialise_config` with a cache, because a client sends the same config with every report."""
    data = message.SerializeToString()
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(
            f"a {config_type.__name__} takes at most {MAX_CONFIG_BYTES:,} bytes, not {len(data):,}"
        )
    return cast(C, _parse_cached_config(type(message), data, config_type))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _parse_cached_config(
    message_type: type[Message], data: bytes, config_type: type[ValidatedModel]
) -> ValidatedModel:
    return deserialise_config(message_type.FromString(data), config_type)


def _has_too_many_fields(data: memoryview, descriptor: Descriptor | Any) -> bool:
    return any(total > MAX_FIELDS for total in accumulate(_count_fields(data, descriptor)))


def _count_fields(data: memoryview, descriptor: Descriptor) -> Iterator[int]:
    offset = 0
    while offset < len(data):
        yield 1
        tag, offset = _read_varint(data, offset)
        number, wire_type = divmod(tag, 8)
        if wire_type in _FIXED_BYTES:
            offset += _FIXED_BYTES[wire_type]
        elif wire_type == _VARINT:
            _, offset = _read_varint(data, offset)
        elif wire_type == _DELIMITED:
            size, offset = _read_varint(data, offset)
            body, offset = data[offset : offset + size], offset + size
            field = descriptor.fields_by_number.get(number) if number < 2**29 else None
            if field and field.message_type:
                yield from _count_fields(body, field.message_type)
            elif field and field.is_repeated:
                yield len(body)
        else:
            raise DecodeError


def _read_varint(data: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, offset + index + 1
    raise DecodeError
