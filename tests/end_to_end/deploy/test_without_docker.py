"""All of the compose demo that can run with no Docker engine: the same commands, as processes on loopback."""

import json
import math
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from csilink.rpc.descriptors import SERVICES

pytestmark = pytest.mark.acceptance

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"


def execute_dockerfile(root):
    """Execute the build stage under `root`. Returns the final image's variables and entry point."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<=[ =])/(build|opt|var)/", rf"{root}/\1/", text)
    build, final = (
        [line.split(" ", 1) for line in stage.splitlines()[1:] if line and not line.startswith("#")]
        for stage in text.split("\nFROM ")[1:]
    )
    # TORCH_INDEX stays empty, so that torch comes from wherever this machine's pip gets it.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for instruction, arguments in build:
        if instruction == "RUN":
            subprocess.run(arguments, shell=True, env=environment, check=True)
        elif instruction == "ENV":
            environment |= parse_variables(arguments)
        elif instruction == "COPY":
            copy_path(*arguments.split())
    final = dict(final)
    return parse_variables(os.path.expandvars(final["ENV"])), json.loads(final["ENTRYPOINT"])


def parse_variables(line):
    return dict(pair.split("=", 1) for pair in shlex.split(line))


def copy_path(source, target):
    if source == ".":
        for line in (ROOT / ".dockerignore").read_text().splitlines():
            if line.startswith("!"):
                copy_path(line[1:], Path(target, line[1:]))
    elif (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / source, target)


def find_free_addresses(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def wait_until(condition, timeout_s):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(2)


def test_the_image_s_wheel_runs_the_compose_demo_and_fills_the_dashboard(tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is not on PATH; docs/deploy.md says where to get it")
    image, entry_point = execute_dockerfile(tmp_path)
    containers = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    ports = [port for service in SERVICES.values() for port in (service.port, service.metrics_port)]
    prometheus, *addresses = find_free_addresses(1 + len(ports))
    address_by_port = dict(zip(ports, addresses, strict=True))

    def rewrite_addresses(text):
        text = text.replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"[\w.]+:(\d{4,5})\b", lambda address: address_by_port[int(address[1])], text)

    def get_process_arguments(name, command):
        environment = {
            key: rewrite_addresses(value) for key, value in containers[name]["environment"].items()
        }
        if service := SERVICES.get(name):
            environment["CSILINK_PORT"] = address_by_port[service.port].rpartition(":")[2]
            environment["CSILINK_METRICS_PORT"] = address_by_port[service.metrics_port].rpartition(":")[2]
        return {"args": list(map(rewrite_addresses, command)), "env": image | environment, "cwd": tmp_path}

    def is_healthy(name):
        assert processes[name].poll() is None
        test_type, *command = containers[name]["healthcheck"]["test"]
        return (
            test_type == "CMD"
            and subprocess.run(**get_process_arguments(name, command), capture_output=True).returncode == 0
        )

    def query_prometheus(expression):
        with suppress(OSError):  # Prometheus may still be starting.
            url = f"http://{prometheus}/api/v1/query?{urlencode({'query': expression})}"
            with build_opener(ProxyHandler({})).open(url, timeout=10) as page:
                series = json.load(page)["data"]["result"]
            return [
                (each["metric"], value) for each in series if math.isfinite(value := float(each["value"][1]))
            ]
        return []

    with ExitStack() as stack:

        def start_process(**arguments):
            process = stack.enter_context(subprocess.Popen(**arguments))
            stack.callback(process.kill)
            return process

        processes = {
            name: start_process(**get_process_arguments(name, entry_point + containers[name]["command"]))
            for name in SERVICES
        }
        (tmp_path / "prometheus.yml").write_text(rewrite_addresses((DEPLOY / "prometheus.yml").read_text()))
        options = "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=warn"
        start_process(args=["prometheus", *options, f"--web.listen-address={prometheus}"], cwd=tmp_path)
        wait_until(lambda: all(map(is_healthy, containers["demo"]["depends_on"])), 900)
        wait_until(lambda: len(query_prometheus("up == 1")) == 3, 60)

        tables = subprocess.check_output(
            **get_process_arguments("demo", entry_point + containers["demo"]["command"]), text=True
        )
        assert "lossless" in tables and "SemCSINet" in tables
        end_time = time.time()
        wait_until(lambda: len(query_prometheus(f"timestamp(up) > {end_time + 2}")) == 3, 60)
        panels = json.loads((DEPLOY / "grafana/csilink.json").read_text())["panels"]
        series_by_title = {
            panel["title"]: query_prometheus(target["expr"])
            for panel in panels
            for target in panel["targets"]
        }
        print({title: len(series) for title, series in series_by_title.items()})
        assert all(series_by_title.values())

        bits = {labels["c"]: value for labels, value in series_by_title["Mean payload bits against c"]}
        assert len(bits) == 6 and f"{bits['0.4']:.1f}" in tables
        lost = series_by_title["Reports lost or wrong against SNR (dB)"]
        by_snr = {labels["snr_db"]: value for labels, value in lost if labels["model"].startswith("tclnet")}
        assert by_snr["-10"] > by_snr["10"]

        for process in processes.values():
            process.terminate()
        assert [process.wait(35) for process in processes.values()] == [0] * 3
    assert any(Path(image["NUMBA_CACHE_DIR"]).rglob("*.nbi")) and not any((tmp_path / "opt").rglob("*.nbi"))
