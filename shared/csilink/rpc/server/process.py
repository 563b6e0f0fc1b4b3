"""A service as a process: its event loop, its signals and its exit."""

import asyncio
import gc
import json
import logging
import os
import signal
import sys

import uvloop

from csilink.rpc.server.allocator import limit_malloc_arenas
from csilink.rpc.server.lifecycle import run_server
from csilink.rpc.server.logs import configure_logging, log_event
from csilink.rpc.server.service import Service
from csilink.rpc.settings import ServiceSettings

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_EXIT_TIMEOUT_S = 2.5
"""So long after the drain's end, SIGALRM kills a process that native code has kept from exiting."""


def run_until_stopped(service: Service, settings: ServiceSettings, as_child: bool = False) -> None:
    """Print the addresses as a line of JSON once SERVING, serve until SIGINT or SIGTERM, drain, and exit.

    Args:
        as_child: Also stop when stdin closes, which is how a child learns that its parent was killed.
    """
    configure_logging(service.descriptor.name, settings.log_level)
    limit_malloc_arenas()
    uvloop.run(_serve_until_stopped(service, settings, as_child))


async def _serve_until_stopped(service: Service, settings: ServiceSettings, as_child: bool) -> None:
    loop, stop_requested = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        # Until SERVING there is nothing to drain, and a compilation cannot be interrupted.
        loop.add_signal_handler(number, os._exit, 0)
    async with run_server(service, settings) as addresses:
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop_requested.set)
        if as_child:
            loop.add_reader(sys.stdin, stop_requested.set)
        gc.freeze()  # A full collection over the imported libraries would stall a request for 100 ms.
        print(json.dumps(addresses), flush=True)
        log_event(logging.INFO, "SERVING", **addresses)
        await stop_requested.wait()
        signal.setitimer(signal.ITIMER_REAL, settings.drain_s + _EXIT_TIMEOUT_S)
        if as_child:
            loop.remove_reader(sys.stdin)
        log_event(logging.INFO, "draining")
    log_event(logging.INFO, "stopped")
    os._exit(0)  # A normal exit would wait for threads that a codec has started, and for worker processes.
