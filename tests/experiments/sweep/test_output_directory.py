"""What a sweep may replace or delete, in a new directory and in one that release 0.2.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest

from csilink.common.output_directory import open_output_directory

COMMAND = "sweep", "recipe.toml", "--workers", 1


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of the released output directory, beside its recipe in the working directory."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "released", tmp_path / "copy"))
    return Path("sweep")


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def test_a_released_directory_is_reused_with_the_same_metrics(cli, released):
    expected = json.loads((released / "results.json").read_text())
    result = cli(*COMMAND, "--json")
    assert "ran 0, reused 4" in result.err
    assert json.loads(result.out)["points"] == expected["points"]


def test_released_points_have_the_metrics_that_a_new_run_gives(cli, released):
    expected = json.loads((released / "results.json").read_text())["points"]
    actual = json.loads(cli(*COMMAND, "--out", "new", "--json").out)["points"]
    for new, old in zip(actual, expected, strict=True):
        assert new["settings"] == old["settings"]
        for name, estimate in old["figures"].items():
            assert new["figures"][name] == pytest.approx(estimate, abs=1e-6), name


@pytest.mark.parametrize("metric", ["crc_missed_rate", "mu_se"])
def test_a_released_point_that_a_fix_outdated_is_run_again(cli, released, metric):
    path = min(released.glob("points/*.json"))
    point = json.loads(path.read_text())
    point["figures"][metric] = [0.5, 0, 1]
    path.write_text(json.dumps(point))
    assert "ran 1, reused 3" in cli(*COMMAND).err


def test_only_the_sweeps_own_plots_are_deleted_from_a_released_directory(cli, released):
    constellation = (released / "plots/constellation.png").read_bytes()
    user_files = {
        "plots/paper.png": constellation,
        "plots/sgcs-against-users.png": b"edited",
        "notes": b"text",
    }
    write_files(released, user_files)
    assert cli(*COMMAND, "--snr-db", "none", "--code-rate", "none").status == 0
    assert not (released / "plots/constellation.png").exists()
    assert user_files.items() <= read_files(released).items()


def test_a_directory_with_points_and_plots_of_a_user_keeps_them(cli, released):
    user_files = {
        "points/a.json": b"{}",
        f"points/{'0' * 24}.json": b"[]",
        "plots/constellation-2.png": b"png",
    }
    write_files(Path("thesis"), user_files)
    for _ in range(2):
        assert cli(*COMMAND, "--out", "thesis", "--model", "type1", "--param-combination", "none").status == 0
    assert user_files.items() <= read_files(Path("thesis")).items()


@pytest.mark.parametrize(
    "name", ["results.csv", "results.json", "report.html", "plots/sgcs-against-bits.png"]
)
def test_a_users_file_with_the_name_of_an_output_is_refused_and_kept(cli, released, name):
    write_files(released, {name: b"a user's"})
    result = cli(*COMMAND)
    assert result.status == 2 and "was not written by csilink" in result.err
    assert (released / name).read_bytes() == b"a user's"


def test_a_second_sweep_in_one_directory_is_refused(cli, released):
    with open_output_directory(released):
        before = read_files(released)
        result = cli(*COMMAND)
        assert result.status == 2 and "locked by another run" in result.err
        assert read_files(released) == before
