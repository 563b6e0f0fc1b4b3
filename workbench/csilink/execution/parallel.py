"""Running independent tasks on the local cores or on a Dask cluster.

Wherever a task runs, it has one thread and exclusive use of its process, so its result is the same. The
function, the items and the results are pickled: use a module-level function, or a `functools.partial` of one.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import contextmanager
from itertools import chain, islice
from multiprocessing.connection import Connection

from threadpoolctl import threadpool_limits

from csilink.csi.errors import InputError, ServiceError

_CONNECT_TIMEOUT_S = 10
_TASK_LOCK = threading.RLock()  # A Dask worker has several threads, but seeds and thread counts are global.
_TASK_IS_RUNNING = threading.Event()


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    ordered: bool = True,
) -> Generator[Result]:
    """Yield `function(item)` for each item, lazily, so `items` may be infinite.

    A task's error is raised here. That, or closing the generator, stops the other tasks.

    Args:
        workers: The number of processes, by default one per core. One worker, or one item, runs in this one.
        scheduler: The address of a Dask scheduler, instead of `workers`.
        ordered: Yield in the order of `items`, rather than in the order of completion.
    """
    if workers is not None and scheduler is not None:
        raise InputError("give --workers or --scheduler, not both: a cluster has its own workers")
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}")
    remaining = iter(items)
    if scheduler is None:
        first_items = list(islice(remaining, workers or os.process_cpu_count() or 1))
        remaining, workers = chain(first_items, remaining), len(first_items)
        if workers <= 1:
            yield from (_run_task(function, item) for item in remaining)
            return
    with (
        _open_process_pool(workers) if workers else _open_cluster(str(scheduler)) as (executor, count_workers)
    ):
        pending: list[Future[Result]] = []
        while True:
            free_count = max(2 * count_workers() - len(pending), 0)
            pending += [executor.submit(_run_task, function, item) for item in islice(remaining, free_count)]
            if not pending:
                return
            finished = pending[0] if ordered else wait(pending, return_when=FIRST_COMPLETED).done.pop()
            pending.remove(finished)
            yield finished.result()


def _run_task[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with _TASK_LOCK, threadpool_limits(1):
        _TASK_IS_RUNNING.set()
        try:
            return function(item)
        finally:
            _TASK_IS_RUNNING.clear()


@contextmanager
def _open_process_pool(workers: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    try:
        with reader, ProcessPoolExecutor(workers, context, _start_worker, (reader,)) as executor, writer:
            yield executor, lambda: workers
    except BrokenExecutor:
        raise ServiceError("a worker died, possibly for lack of memory; try fewer --workers") from None


def _start_worker(reader: Connection) -> None:
    # These apply to libraries that a task has yet to load; `threadpool_limits` applies to the others.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_on_close, args=(reader,), daemon=True).start()


def _exit_on_close(reader: Connection) -> None:
    """The parent closes its end when it needs no more results, or is killed."""
    reader.poll(None)
    parent = multiprocessing.parent_process()
    # Between tasks a result may be partly sent, and a live parent would wait for the rest forever.
    while parent and parent.is_alive() and not _TASK_IS_RUNNING.is_set():
        time.sleep(0.05)
    os._exit(1)


@contextmanager
def _open_cluster(scheduler: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    try:
        from distributed import Client, KilledWorker
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask: in a clone, pip install '.[cluster]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ServiceError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        executor = client.get_executor(pure=False)
        try:
            yield executor, lambda: max(len(client.nthreads()), 1)
        except KilledWorker:
            raise ServiceError("the cluster's workers died on a task; see their logs") from None
        except CancelledError:
            raise ServiceError(f"the scheduler at {scheduler} disconnected, or cancelled a task") from None
        finally:
            executor.shutdown(wait=False)
