import pytest

from csilink.common.output_directory import open_output_directory
from csilink.csi.errors import InputError


def write_text(directory, name, text):
    with directory.write_file(name) as path:
        path.write_text(text)


def list_files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


def test_only_recorded_files_are_replaced_or_deleted(tmp_path):
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots/user.png").write_text("user")
    with open_output_directory(tmp_path) as directory:
        write_text(directory, "plots/nmse.png", "first")
        write_text(directory, "points/1.json", "first")
    with open_output_directory(tmp_path) as directory:
        write_text(directory, "plots/nmse.png", "second")
        with pytest.raises(InputError, match=r"user\.png exists"):
            write_text(directory, "plots/user.png", "second")
        assert (tmp_path / "plots/nmse.png").read_text() == "second"
        directory.remove_files("plots/user.png", "plots/nmse.png", "points/1.json")
    assert list_files(tmp_path) == ["plots", "plots/user.png"]
    assert (tmp_path / "plots/user.png").read_text() == "user"


def test_a_removed_name_is_no_longer_owned(tmp_path):
    with open_output_directory(tmp_path) as directory:
        write_text(directory, "kept", "")
        write_text(directory, "plot.png", "")
        directory.remove_files("plot.png")
    (tmp_path / "plot.png").write_text("user")
    with open_output_directory(tmp_path) as directory, pytest.raises(InputError, match="exists"):
        write_text(directory, "plot.png", "")


def test_a_second_run_is_refused_until_the_first_ends(tmp_path):
    with open_output_directory(tmp_path) as directory:
        with pytest.raises(InputError, match="locked by another run"), open_output_directory(tmp_path):
            pass
        write_text(directory, "result", "")
    with open_output_directory(tmp_path) as directory:
        assert directory.owned_names == {"result"}


def test_temporary_files_of_a_killed_run_are_removed(tmp_path):
    with open_output_directory(tmp_path) as directory:
        write_text(directory, "points/1.json", "")
    for name in ".1.json.7.part", ".user.7.part":
        (tmp_path / "points" / name).touch()
    with open_output_directory(tmp_path):
        assert list_files(tmp_path / "points") == [".user.7.part", "1.json"]
