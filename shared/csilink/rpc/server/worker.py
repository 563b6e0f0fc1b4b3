"""Handling requests on a thread of this process."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_bool, c_ulong, py_object, pythonapi
from threading import get_ident
from traceback import walk_stack
from typing import Any, Protocol

from google.protobuf.message import Message

from csilink.codecs.clock import Stage, StageClock
from csilink.codecs.registry import create_codec
from csilink.codecs.runtime import RuntimeOptions
from csilink.models.store import Model
from csilink.rpc.repository import ModelRepository
from csilink.rpc.server.service import Service
from csilink.rpc.settings import ServiceSettings
from csilink.rpc.status import CANCELLED, Failure

type Response = Message | Failure

_UNINTERRUPTIBLE_MODULES = "importlib", "numba.core"
"""An exception in the middle of an import or a compilation would corrupt state that all requests share."""


class Worker(Protocol):
    """Runs one batch at a time. Its own thread calls `is_batchable` and `handle_requests`, which block.

    Attributes:
        is_alive: False once it cannot handle requests.
        cancel_flag: While it is true, `handle_requests` stops at the next `StageClock.check_cancelled`.
    """

    is_alive: bool
    cancel_flag: c_bool

    def is_batchable(self, request: Any) -> bool:
        """Return whether requests with the batch key of `request` take less time in a batch."""

    def handle_requests(self, requests: Sequence[Any]) -> Sequence[Response]:
        """Return a response for each request. Several requests must be batchable, and have one key."""

    def interrupt_requests(self) -> None:
        """Stop a `handle_requests` that ignores `cancel_flag`. Another thread calls this."""


def load_repository(service: Service, settings: ServiceSettings, models: Iterable[Model]) -> ModelRepository:
    """Create the codecs of `models`, and run every kernel of the service once."""
    if service.warm_up:
        service.warm_up()
    runtime = RuntimeOptions(device=settings.device, llm=settings.llm)
    return ModelRepository(create_codec(model, runtime) for model in models)


class _CancelledError(BaseException):
    """Not an `Exception`, so that a codec's own handlers do not catch it."""


class LocalWorker:
    """A `Worker` that computes on the calling thread."""

    is_alive = True

    def __init__(self, service: Service, repository: ModelRepository, cancel_flag: c_bool) -> None:
        self.cancel_flag = cancel_flag
        self._service, self._repository = service, repository
        # The running thread's id. `pop` is atomic, so either the interrupter or the thread itself gets it.
        self._interruptible: dict[int, bool] = {}
        self._is_interrupted = False

    def is_batchable(self, request: Any) -> bool:
        batching = self._service.batching
        try:
            return bool(batching and batching.is_batchable(self._repository, request))
        except Exception:  # `handle_requests` reports the same error to the client.
            return False

    def handle_requests(self, requests: Sequence[Any]) -> Sequence[Response]:
        thread_id, self._is_interrupted = get_ident(), False
        try:
            try:
                self._interruptible[thread_id] = True
                return self._compute_responses(requests)
            finally:
                if not self._interruptible.pop(thread_id, False):
                    # The exception is on its way, and must arrive inside the outer `try`.
                    while not self._is_interrupted:
                        time.sleep(0)
                    time.sleep(0)
        except _CancelledError:
            return [CANCELLED] * len(requests)

    def interrupt_requests(self) -> None:
        """Raise an exception in the thread. Native code is not interrupted, and raises it on returning."""
        for thread_id in list(self._interruptible):
            modules = (
                f.f_globals.get("__name__", "") for f, _ in walk_stack(sys._current_frames()[thread_id])
            )
            is_safe = not any(module.startswith(_UNINTERRUPTIBLE_MODULES) for module in modules)
            if is_safe and self._interruptible.pop(thread_id, False):
                pythonapi.PyThreadState_SetAsyncExc(c_ulong(thread_id), py_object(_CancelledError))
                self._is_interrupted = True

    def _compute_responses(self, requests: Sequence[Any]) -> Sequence[Response]:
        clock, batching = _WorkerClock(self.cancel_flag), self._service.batching
        try:
            if batching and len(requests) > 1:
                responses = batching.handle_requests(self._repository, requests, clock)
            else:
                responses = [self._service.handle_request(self._repository, requests[0], clock)]
            return [clock.write_timing(response) for response in responses]
        except _CancelledError:
            raise
        except BaseException as error:  # A panic in constriction is no `Exception`, and would hang the call.
            if len(requests) == 1:
                return [Failure.from_error(error)]
        # Repeated separately, so that each request gets only its own error.
        return [self._compute_responses([request])[0] for request in requests]


class _WorkerClock(StageClock):
    """Adds cancellation and CPU times to the clock of one batch."""

    def __init__(self, cancel_flag: c_bool) -> None:
        super().__init__()
        self._cancel_flag = cancel_flag
        self._cpu_seconds: dict[str, float] = {}
        self._start_time, self._start_cpu_time = time.perf_counter(), time.thread_time()

    def check_cancelled(self) -> None:
        if self._cancel_flag.value:
            raise _CancelledError

    @contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        with super().timing(stage):
            start_cpu_time = time.thread_time()
            yield
            self._cpu_seconds[stage] = self._cpu_seconds.get(stage, 0.0) + time.thread_time() - start_cpu_time

    def write_timing(self, response: Any) -> Any:
        """Fill in `response.timing`, apart from the queue time, and return `response`."""
        timing = response.timing
        timing.cpu_seconds = time.thread_time() - self._start_cpu_time
        timing.handler_seconds = time.perf_counter() - self._start_time
        for stage, seconds in response.seconds_per_report.items():
            if self.seconds.get(stage):
                timing.cpu_seconds_per_report[stage] = (
                    self._cpu_seconds[stage] * seconds / self.seconds[stage]
                )
        return response
