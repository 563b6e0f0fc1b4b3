import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from csilink.common.files import write_atomically
from csilink.datasets.bundled import read_sample


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def stop_command_while_writing(arguments, directory, signal_number):
    """Run `csilink`, and signal it once its temporary file exists."""
    with subprocess.Popen([sys.executable, "-m", "csilink.cli", *map(str, arguments)]) as process:
        deadline = time.monotonic() + 300
        while not any(directory.glob(".*.part")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        process.send_signal(signal_number)
    assert process.returncode == -signal_number


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "result"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_write_removes_only_stale_temporary_files_of_its_destination(tmp_path):
    unrelated = [".other.1.part", ".result.part", "result.1.part"]
    for name in ".result.1.part", *unrelated:
        (tmp_path / name).touch()
    with write_atomically(tmp_path / "result") as in_use:
        in_use.write_text("first")
        script = (
            "import sys, pathlib, csilink.common.files as files\n"
            "with files.write_atomically(pathlib.Path(sys.argv[1])): pass"
        )
        subprocess.run([sys.executable, "-c", script, tmp_path / "result"], check=True)
    assert list_names(tmp_path) == sorted([*unrelated, "result"])
    assert (tmp_path / "result").read_text() == "first"


@pytest.mark.parametrize("command", ["run", "generate"])
def test_sigterm_leaves_no_temporary_file_and_a_rerun_clears_that_of_a_kill(cli, tmp_path, command):
    (directory := tmp_path / "output").mkdir()
    if command == "run":
        np.save(tmp_path / "csi.npy", np.tile(read_sample("san-francisco").csi, (20, 1, 1)))
        arguments, short = ["run", tmp_path / "csi.npy", "--out", directory / "csi.npy"], ["--limit", 1]
    else:
        options = "--scenario cdl-a --samples 100000 --subcarriers 32 --workers 1"
        arguments, short = ["generate", *options.split(), "--out", directory / "csi.npz"], ["--samples", 1]
    stop_command_while_writing(arguments, directory, signal.SIGTERM)
    assert not list_names(directory)
    stop_command_while_writing(arguments, directory, signal.SIGKILL)
    assert cli(*arguments, *short).status == os.EX_OK
    assert list_names(directory) == [arguments[-1].name]
