import itertools
import math
import operator
import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from csilink.csi.errors import InputError, ServiceError
from csilink.datasets.scenario import Scenario
from csilink.execution import parallel
from csilink.execution.parallel import parallel_map


@pytest.fixture(params=["one", "two", "cluster"])
def backend(request):
    if request.param == "cluster":
        return {"scheduler": request.getfixturevalue("scheduler")}
    return {"workers": 1 if request.param == "one" else 2}


def test_results_keep_their_order_and_items_may_be_infinite(backend):
    with closing(parallel_map(math.factorial, itertools.count(), **backend)) as results:
        assert list(itertools.islice(results, 9)) == [math.factorial(n) for n in range(9)]
    assert list(parallel_map(abs, [], **backend)) == []


def test_a_tasks_error_is_raised_unchanged(backend):
    with pytest.raises(InputError, match="samples"):
        list(parallel_map(operator.call, [partial(Scenario, samples=n) for n in (1, 0, 1)], **backend))


def test_unordered_results_pass_a_slow_task_which_closing_stops():
    tasks = [partial(time.sleep, 3600), os.getpid, partial(os.getenv, "OMP_NUM_THREADS")]
    with closing(parallel_map(operator.call, tasks, workers=2, ordered=False)) as results:
        assert {type(result) if result != "1" else result for result in itertools.islice(results, 2)} == {
            int,
            "1",
        }


def test_one_worker_or_one_item_runs_in_this_process():
    assert set(parallel_map(operator.call, [os.getpid] * 2, workers=1)) == {os.getpid()}
    assert set(parallel_map(operator.call, [os.getpid], workers=8)) == {os.getpid()}


def test_a_dead_worker_is_reported():
    with pytest.raises(ServiceError, match="worker died"):
        list(parallel_map(os._exit, [1, 1], workers=2))


PARENT_SCRIPT = """
import os, time
from csilink.execution.parallel import parallel_map

def run_task(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

if __name__ == "__main__":
    list(parallel_map(run_task, range(9), workers=2))
"""


def test_workers_end_with_a_killed_parent(tmp_path):
    Path(tmp_path, "parent.py").write_text(PARENT_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, tmp_path / "parent.py"], **pipes) as parent:
        workers = {int(parent.stdout.readline()) for _ in range(2)}
        parent.kill()
        # The pipe ends only once every process that inherited it has.
        assert len(workers) == 2 and parent.communicate(timeout=120)[0] == b""


def test_a_cluster_that_cannot_be_used_is_named(monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ServiceError, match=f"cannot reach a Dask scheduler at {address}"):
            next(parallel_map(abs, [1], scheduler=address))
        with pytest.raises(InputError, match="not both"):
            next(parallel_map(abs, [1], scheduler=address, workers=2))
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match=r"\[cluster\]"):
            next(parallel_map(abs, [1], scheduler=address))
