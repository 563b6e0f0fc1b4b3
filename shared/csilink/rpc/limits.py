"""The limits on calls. Both ends apply the same ones, and the client splits larger batches."""

from math import prod

from csilink.csi.errors import InputError

MAX_MESSAGE_BYTES = 64 << 20
MAX_REPORTS = 1024
MAX_ENTRIES = 4 << 20
"""Complex CSI values in one call. They take half of `MAX_MESSAGE_BYTES`; the rest is for other fields."""
MAX_FIELDS = 1 << 16
"""Protobuf fields in one message, counting each byte of a packed list. A full batch has fewer."""
MAX_CONFIG_BYTES = 16 << 10
MAX_OPEN_STREAMS = 256
MAX_OPEN_UNARY_CALLS = 1024

MESSAGE_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]


def get_max_batch_size(shape: tuple[int, ...] = ()) -> int:
    """Return the maximum number of reports of `shape` in one call."""
    return min(MAX_REPORTS, MAX_ENTRIES // prod(shape))


def check_batch(report_count: int, shape: tuple[int, ...] = ()) -> None:
    """Raise `InputError` if `report_count` reports of `shape` exceed the limits of one call."""
    if report_count > (max_count := get_max_batch_size(shape)):
        raise InputError(f"a call takes at most {max_count} such reports, not {report_count}; split it")
