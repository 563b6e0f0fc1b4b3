"""The interface between a service's handler and the server that runs it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

from csilink.codecs.clock import StageClock
from csilink.rpc.descriptors import ServiceDescriptor
from csilink.rpc.repository import ModelRepository
from csilink.rpc.server.metrics import Metrics, ReportOutcomes
from csilink.v1.report_pb2 import CODER_LLM, Report, ReportConfig

MIN_REPORT_WORK = 1024
"""Networks pad a matrix to about 32 × 32, so a smaller one takes no less time."""
MAX_SMALL_WORK = 64 * MIN_REPORT_WORK


class RequestCost(NamedTuple):
    """An estimate from a request that has not been validated yet.

    Attributes:
        work: In complex CSI values or channel uses. A request of up to `MAX_SMALL_WORK` is small.
        csi_bytes: The size of the CSI in the request or in its response.
    """

    work: int
    csi_bytes: int = 0


def estimate_codec_cost(config: ReportConfig, report_count: int) -> RequestCost:
    """Estimate the cost of encoding or decoding `report_count` reports under `config`."""
    *leading_axes, rows, ports = 1, 1, *config.shape[-4:]
    matrix_count = report_count * prod(leading_axes)
    report_work = MAX_SMALL_WORK + 1 if config.coder == CODER_LLM else MIN_REPORT_WORK
    return RequestCost(matrix_count * max(rows * ports, report_work), 8 * matrix_count * rows * ports)


@dataclass(frozen=True)
class BatchingPolicy:
    """Dynamic batching: queued requests are processed together, each with the result it would get alone.

    Attributes:
        get_batch_key: Equal for requests that may share a batch; None for one that may not.
        is_batchable: Whether requests with this one's key take less time in a batch.
        handle_requests: Returns one response for each request.
    """

    get_batch_key: Callable[[Any], Hashable | None]
    is_batchable: Callable[[ModelRepository, Any], bool]
    handle_requests: Callable[[ModelRepository, Sequence[Any], StageClock], Sequence[Any]]


@dataclass(frozen=True)
class Service:
    """A service's functions. They may run on any thread, and are pickled by name for worker processes.

    Attributes:
        descriptor: Its names and default ports.
        handle_request: Returns the response to a request, or raises `CsilinkError`. It may block.
        estimate_cost: Runs on the event loop, before a request is queued.
        record_metrics: Records a request and its response, and returns the outcome of each report.
        get_reports: The reports of a request, by which the log identifies one that failed.
        warm_up: Compiles the kernels that no model owns.
        batching: None disables dynamic batching.
    """

    descriptor: ServiceDescriptor
    handle_request: Callable[[ModelRepository, Any, StageClock], Any]
    estimate_cost: Callable[[Any], RequestCost]
    record_metrics: Callable[[Metrics, Any, Any], ReportOutcomes]
    get_reports: Callable[[Any], Sequence[Report]] = attrgetter("batch.reports")
    warm_up: Callable[[], None] | None = None
    batching: BatchingPolicy | None = None
