"""Starting a service's workers, and replacing worker processes that die."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import c_bool
from threading import Thread

from csilink.csi.errors import CsilinkError, InputError
from csilink.models.store import Model, list_models, read_model
from csilink.rpc.server.logs import log_event
from csilink.rpc.server.service import Service
from csilink.rpc.server.work_queue import WorkQueue
from csilink.rpc.server.worker import LocalWorker, load_repository
from csilink.rpc.server.worker_process import WorkerProcess
from csilink.rpc.settings import ServiceSettings
from csilink.v1.models_pb2 import ListModelsResponse

_MAX_RESTART_DELAY_S = 30


def read_served_models(service: Service, settings: ServiceSettings) -> list[Model]:
    """Read the models that `settings` selects. No model file is read again while the service runs."""
    if not service.descriptor.has_models:
        return []
    directories = list_models(settings.model_dir)
    if unknown_ids := [model_id for model_id in settings.models or () if model_id not in directories]:
        raise InputError(f"models: {unknown_ids[0]!r} is not one of {', '.join(directories)}")
    return [read_model(directories[model_id]) for model_id in dict.fromkeys(settings.models or directories)]


def start_workers(
    service: Service, settings: ServiceSettings, queue: WorkQueue, on_change: Callable[[], object]
) -> ListModelsResponse:
    """Add warm workers to `queue`, and return the models that they serve.

    Args:
        on_change: Called on another thread after a worker process has been added or removed.
    """
    models = read_served_models(service, settings)
    if settings.workers > 1:
        return _ProcessPool(
            lambda: WorkerProcess(service, settings, models), queue, on_change
        ).start_processes(settings.workers)
    repository = load_repository(service, settings, models)
    for index in range(settings.threads + (settings.threads > 1)):
        queue.add_worker(LocalWorker(service, repository, c_bool()), is_reserved=index == settings.threads)
    return repository.list_models()


class _ProcessPool:
    """Runs one supervisor thread for each worker process."""

    def __init__(
        self, create_process: Callable[[], WorkerProcess], queue: WorkQueue, on_change: Callable[[], object]
    ) -> None:
        self._create_process, self._queue, self._on_change = create_process, queue, on_change
        self._startups: list[Future[ListModelsResponse]] = []

    def start_processes(self, process_count: int) -> ListModelsResponse:
        self._startups = [Future() for _ in range(process_count)]
        for startup in self._startups:
            Thread(target=self._supervise_process, args=(startup,), daemon=True).start()
        return [startup.result() for startup in self._startups][0]  # noqa: RUF015

    def _supervise_process(self, startup: Future[ListModelsResponse]) -> None:
        try:
            child = self._start_process()
        except Exception as error:
            startup.set_exception(error)
            return
        startup.set_result(child.model_list)
        if any(each.exception() for each in self._startups):
            return  # The service exits, and the end of this thread kills the process.
        while True:
            child.process.join()
            self._queue.remove_workers(child.workers)
            self._on_change()
            log_event(logging.ERROR, "worker died", pid=child.process.pid, status=child.process.exitcode)
            child = self._restart_process()

    def _start_process(self) -> WorkerProcess:
        child = self._create_process()
        for index, worker in enumerate(child.workers):
            self._queue.add_worker(worker, is_reserved=index > 0)
        self._on_change()
        return child

    def _restart_process(self) -> WorkerProcess:
        delay_s = 1
        while True:
            try:
                return self._start_process()
            except (CsilinkError, OSError) as error:
                log_event(logging.ERROR, "worker failed to start", cause=str(error), retry_s=delay_s)
            time.sleep(delay_s)
            delay_s = min(2 * delay_s, _MAX_RESTART_DELAY_S)
