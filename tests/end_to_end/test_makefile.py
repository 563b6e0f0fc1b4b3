import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def run_make(tmp_path):
    for name in "Makefile", "pyproject.toml", "constraints.txt", ".python-version":
        shutil.copy(ROOT / name, tmp_path)
    command = ["make", "--no-print-directory", "--dry-run", "demo"]
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    return lambda *arguments: subprocess.run(
        [*command, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_make_uses_the_required_python_version(run_make):
    assert f"python{PYTHON_VERSION} -m venv" in run_make().stdout


@pytest.mark.parametrize("interpreter", ["missing-python", "echo Python 3.15.1"])
def test_make_reports_an_unusable_interpreter_in_one_line(run_make, interpreter):
    result = run_make(f"PYTHON={interpreter}")
    (line,) = result.stderr.splitlines()
    assert result.returncode and not result.stdout
    assert f"uv python install {PYTHON_VERSION}" in line


def test_package_and_image_require_the_same_python_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={PYTHON_VERSION},")
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    images = [line.split()[1] for line in lines if line.startswith("FROM")]
    assert images and all(image.startswith(f"python:{PYTHON_VERSION}-") for image in images)
