"""The bounded queue between the event loop and the workers."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from threading import Condition, Lock, Thread
from typing import Any, NamedTuple

from csilink.rpc.server.service import MAX_SMALL_WORK
from csilink.rpc.server.worker import Response, Worker
from csilink.rpc.status import BusyError, Failure, UnavailableError

MAX_BATCHED_REQUESTS = 32
_SLOW_JOB_S = 0.5
"""A job that has run this long counts as large, whatever its estimate was."""
_NO_WORKER = "the service has no worker that is ready; it is warming up, or replacing its workers"


@dataclass(eq=False, slots=True)
class Job:
    """One request.

    Attributes:
        work: Its `RequestCost.work`.
        on_response: Called on a worker's thread, with the response and the seconds spent in the queue.
    """

    request: Any
    work: int
    on_response: Callable[[Response, float], None]
    arrival_time: float = field(default_factory=time.perf_counter)
    is_cancelled: bool = False

    @property
    def is_small(self) -> bool:
        """Whether a reserved worker may run it."""
        return self.work <= MAX_SMALL_WORK


class _Batch(NamedTuple):
    jobs: list[Job]
    start_time: float


class WorkQueue:
    """An idle worker takes the oldest job, together with queued jobs that have the same batch key.

    A reserved worker runs only small jobs, and only while large ones occupy every general worker. Small
    requests therefore never wait for large ones to finish.

    Args:
        max_length: The number of jobs that may wait.
        get_batch_key: That of the service's `BatchingPolicy`, if it has one.
    """

    def __init__(self, max_length: int, get_batch_key: Callable[[Any], Hashable | None] | None) -> None:
        self._max_length, self._get_batch_key = max_length, get_batch_key
        self._lock = Lock()
        self._wake_general, self._wake_reserved = Condition(self._lock), Condition(self._lock)
        self._general_workers: set[Worker] = set()
        self._reserved_workers: set[Worker] = set()
        self._queued: deque[Job] = deque()
        self._running: dict[Worker, _Batch] = {}

    def __len__(self) -> int:
        return len(self._queued)

    @property
    def has_workers(self) -> bool:
        """Whether a job can be submitted."""
        return bool(self._general_workers)

    def add_worker(self, worker: Worker, *, is_reserved: bool) -> None:
        """Start a thread that passes jobs to `worker`. It is a daemon, so that no job can delay the exit."""
        with self._lock:
            (self._reserved_workers if is_reserved else self._general_workers).add(worker)
        Thread(target=self._run_worker, args=(worker, is_reserved), daemon=True).start()

    def remove_workers(self, workers: Sequence[Worker]) -> None:
        """End the threads of `workers`. If no worker is left, the queued jobs fail as unavailable."""
        with self._lock:
            self._general_workers.difference_update(workers)
            self._reserved_workers.difference_update(workers)
            while self._queued and not self._general_workers:
                job = self._queued.popleft()
                failure = Failure.from_error(UnavailableError(_NO_WORKER))
                job.on_response(failure, time.perf_counter() - job.arrival_time)
            self._wake_general.notify_all()
            self._wake_reserved.notify_all()

    def submit_job(self, job: Job) -> None:
        """Queue `job`, or raise `UnavailableError` or `BusyError`."""
        with self._lock:
            if not self._general_workers:
                raise UnavailableError(_NO_WORKER)
            # A job that an idle worker is about to take does not count.
            idle_count = len(self._general_workers.difference(self._running))
            if len(self._queued) >= self._max_length + idle_count and not self._can_overtake(job):
                raise BusyError(
                    f"the service's queue is full ({self._max_length} requests); "
                    "lower the load, or add workers or replicas"
                )
            self._queued.append(job)
            (self._wake_general if idle_count else self._wake_reserved).notify()

    def cancel_job(self, job: Job) -> bool:
        """Remove `job` from the queue. If it is running, and the rest of its batch is cancelled too, stop it.

        Returns:
            Whether a worker was asked to stop.
        """
        with self._lock:
            job.is_cancelled = True
            if job in self._queued:
                self._queued.remove(job)
            for worker, (jobs, _) in self._running.items():
                if job in jobs and all(each.is_cancelled for each in jobs):
                    worker.cancel_flag.value = True
                    return True
            return False

    def interrupt_job(self, job: Job) -> bool:
        """Interrupt the worker that still runs the cancelled `job`, and return whether there is one."""
        with self._lock:
            for worker, (jobs, _) in self._running.items():
                if job in jobs and worker.cancel_flag.value:
                    worker.interrupt_requests()
                    return True
            return False

    def _can_overtake(self, job: Job) -> bool:
        """Large jobs that fill the queue must not keep small ones from the reserved workers."""
        small_count = sum(each.is_small for each in self._queued)
        return job.is_small and bool(self._reserved_workers) and small_count < self._max_length / 4

    def _run_worker(self, worker: Worker, is_reserved: bool) -> None:
        # One call per batch, so that an idle thread holds no reference to its last request or response.
        while worker.is_alive and self._run_batch(worker, self._wait_for_job(worker, is_reserved)):
            pass
        with self._lock:
            self._running.pop(worker, None)

    def _run_batch(self, worker: Worker, jobs: list[Job]) -> bool:
        if not jobs:
            return False
        if self._queued:
            self._extend_batch(worker, jobs)
        start_time = time.perf_counter()
        for job, response in zip(jobs, worker.handle_requests([job.request for job in jobs]), strict=True):
            if not job.is_cancelled:
                job.on_response(response, start_time - job.arrival_time)
        return True

    def _wait_for_job(self, worker: Worker, is_reserved: bool) -> list[Job]:
        """Return a new batch of one job, or an empty list once `worker` has been removed."""
        with self._lock:
            self._running.pop(worker, None)
            while worker in (self._reserved_workers if is_reserved else self._general_workers):
                if job := self._find_overtaking_job() if is_reserved else next(iter(self._queued), None):
                    self._queued.remove(job)
                    worker.cancel_flag.value = False
                    self._running[worker] = _Batch([job], time.perf_counter())
                    if self._queued:
                        self._wake_reserved.notify()
                    return self._running[worker].jobs
                if is_reserved:
                    self._wake_reserved.wait(_SLOW_JOB_S if self._queued else None)
                else:
                    self._wake_general.wait()
            return []

    def _find_overtaking_job(self) -> Job | None:
        slow_start_time = time.perf_counter() - _SLOW_JOB_S
        for batch in map(self._running.get, self._general_workers):
            if batch is None or (batch.jobs[0].is_small and batch.start_time > slow_start_time):
                return None
        return min((job for job in self._queued if job.is_small), key=attrgetter("work"), default=None)

    def _extend_batch(self, worker: Worker, jobs: list[Job]) -> None:
        get_key, request = self._get_batch_key, jobs[0].request
        if not get_key or (key := get_key(request)) is None or not worker.is_batchable(request):
            return
        with self._lock:
            matches = (job for job in self._queued if get_key(job.request) == key)
            for job in list(islice(matches, MAX_BATCHED_REQUESTS - 1)):
                self._queued.remove(job)
                jobs.append(job)
                worker.cancel_flag.value = False
