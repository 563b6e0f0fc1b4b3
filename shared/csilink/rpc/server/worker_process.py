"""Handling requests in a child process."""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import socket
from collections.abc import Sequence
from ctypes import CDLL, c_bool
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, cast

from csilink.csi.errors import CsilinkError, ServiceError
from csilink.models.store import Model
from csilink.rpc.server.logs import log_event
from csilink.rpc.server.service import Service
from csilink.rpc.server.worker import LocalWorker, Response, load_repository
from csilink.rpc.settings import ServiceSettings
from csilink.rpc.status import Failure, UnavailableError
from csilink.v1.models_pb2 import ListModelsResponse

_SPAWN = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork.
_PR_SET_PDEATHSIG = 1
_CONNECTION_ERRORS = EOFError, OSError, pickle.UnpicklingError
_WORKER_DIED = Failure.from_error(UnavailableError("a worker process died, possibly for lack of memory"))


class WorkerProcess:
    """A child process that is warm once the constructor returns. It is killed when the calling thread ends.

    Attributes:
        workers: Its general and its reserved worker, which are two threads that share the models.
        model_list: The models that it serves.

    Raises:
        CsilinkError: The process could not load `models`, or died while it did so.
    """

    def __init__(self, service: Service, settings: ServiceSettings, models: Sequence[Model]) -> None:
        connections, child_connections = zip(socket.socketpair(), socket.socketpair(), strict=True)
        cancel_flags = [_SPAWN.RawValue(c_bool) for _ in connections]
        self.process = _SPAWN.Process(target=_run_child, args=(child_connections, cancel_flags))
        self.workers = [
            _RemoteWorker(self.process, *pair) for pair in zip(connections, cancel_flags, strict=True)
        ]
        self.process.start()
        for connection in child_connections:
            connection.close()
        try:
            _send_object(connections[0], (service, settings, models))
            result = _receive_object(connections[0])
        except _CONNECTION_ERRORS:
            self.process.join()
            raise ServiceError(
                f"a worker process exited with status {self.process.exitcode} at startup"
            ) from None
        if isinstance(result, CsilinkError):
            self.process.join()
            raise result
        self.model_list: ListModelsResponse = result


class _RemoteWorker:
    """A `Worker` that forwards to a `LocalWorker` in the child process."""

    def __init__(self, process: BaseProcess, connection: socket.socket, cancel_flag: c_bool) -> None:
        self.is_alive, self.cancel_flag = True, cancel_flag
        self._process, self._connection = process, connection

    def is_batchable(self, request: Any) -> bool:
        return bool(self._call_method("is_batchable", request))

    def handle_requests(self, requests: Sequence[Any]) -> Sequence[Response]:
        responses = self._call_method("handle_requests", requests)
        return cast(Sequence[Response], responses or [_WORKER_DIED] * len(requests))

    def interrupt_requests(self) -> None:
        log_event(logging.WARNING, "worker killed", pid=self._process.pid, cause="it ignored a cancellation")
        self._process.kill()

    def _call_method(self, name: str, argument: object) -> object:
        """Return None if the process has died."""
        try:
            _send_object(self._connection, (name, argument))
            return _receive_object(self._connection)
        except _CONNECTION_ERRORS:
            self.is_alive = False
            self._process.kill()
            return None


def _send_object(connection: socket.socket, value: object) -> None:
    """Unlike `multiprocessing.Pipe`, this makes no copy of a large message at either end."""
    with connection.makefile("wb") as file:
        pickle.dump(value, file)


def _receive_object(connection: socket.socket) -> Any:
    """The two ends alternate, so the read buffer never holds part of a next object."""
    with connection.makefile("rb") as file:
        return pickle.load(file)


def _run_child(connections: Sequence[socket.socket], cancel_flags: Sequence[c_bool]) -> None:
    CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A terminal or systemd signals the whole process group, but the service needs its workers to drain.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    service, settings, models = _receive_object(connections[0])
    try:
        repository = load_repository(service, settings, models)
    except CsilinkError as error:
        _send_object(connections[0], error)
        return
    del models
    gc.freeze()
    _send_object(connections[0], repository.list_models())
    for connection, cancel_flag in zip(connections, cancel_flags, strict=True):
        Thread(target=_serve_calls, args=(connection, LocalWorker(service, repository, cancel_flag))).start()


def _serve_calls(connection: socket.socket, worker: LocalWorker) -> None:
    def call_method(name: str, argument: object) -> object:
        return getattr(worker, name)(argument)

    try:
        while True:
            _send_object(connection, call_method(*_receive_object(connection)))
    finally:
        os._exit(1)  # The parent would otherwise wait for this thread's response forever.
