import sys
from typing import NamedTuple

import pytest
from hypothesis import settings

from csilink.cli.main import main
from csilink.codecs import load_codec
from csilink.common.threads import limit_torch_threads
from csilink.datasets.bundled import read_sample
from csilink.datasets.files import write_csi
from csilink.execution.local_services import start_local_services

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TINY = "--cr 1/16 --lm-blocks 1 --lm-width 32 --lossy-steps 3 --lm-steps 12"


class CliResult(NamedTuple):
    status: int
    out: str
    err: str


def run_main(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, "argv", ["csilink", *map(str, arguments)])
        main()
    return stopped.value.code or 0


@pytest.fixture(scope="session", autouse=True)
def _one_torch_thread():
    with limit_torch_threads():
        yield


@pytest.fixture
def cli(capsys):
    """Runs `csilink` in this process."""
    return lambda *arguments: CliResult(run_main(*arguments), *capsys.readouterr())


@pytest.fixture(scope="session")
def uma():
    """64 reports [delay, angle]."""
    csi = read_sample("uma").csi
    csi.setflags(write=False)
    return csi


@pytest.fixture(scope="session")
def tclnet():
    return load_codec("tclnet-uma-cr16")


@pytest.fixture(scope="session")
def context():
    return load_codec("context")


@pytest.fixture(scope="session")
def tiny_options():
    return TINY.split()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, uma, tiny_options):
    """A second TCLNet for 32 antennas, alone in its parent directory."""
    data = tmp_path_factory.mktemp("data") / "uma.npz"
    write_csi(data, uma, "angle-delay", {})
    directory = tmp_path_factory.mktemp("models") / "tiny"
    options = "--taps", 8, "--alignment", "delay-angle", *tiny_options
    assert run_main("train", "tclnet", data, "--out", directory, *options) == 0
    return directory


@pytest.fixture(scope="session")
def services(tiny_model):
    with start_local_services(tiny_model.parent) as running:
        yield running
