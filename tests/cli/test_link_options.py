"""Options that are generated from their declarations."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from csilink.cli import models
from csilink.cli.link_options import add_link_options
from csilink.cli.main import load_command
from csilink.codecs import ReportConfig
from csilink.common.options import declare_option, list_options
from csilink.common.validation import ValidatedModel
from csilink.experiments.axes import LINK_AXES, collect_axes
from csilink.link import Conditions
from csilink.phy.config import UplinkConfig

RELEASED_FLAGS = """--feedback --rank --subbands --param-combination --codebook-mode --quality
--max-bits --layout --coder --c --selection --quantiser-bits --link-budget-db --cqi --snr-db
--channel-uses --code-rate --modulation --seed --estimation-snr-db --slots --delay-slots --downlink-snr-db
--users"""


class Switches(ValidatedModel):
    verbose: bool = declare_option(False, "A flag.")


@pytest.fixture
def parse_arguments(cli, monkeypatch):
    def parse_arguments(arguments, lists=False):
        @add_link_options(LINK_AXES | collect_axes(Switches), lists=lists)
        def print_settings(name: str, *, settings: dict):
            print(json.dumps(settings))

        monkeypatch.setattr(models, "print_models", print_settings)
        return json.loads(cli("models", *arguments.split()).out)

    return parse_arguments


def test_single_values_are_parsed_and_unset_options_are_omitted(parse_arguments):
    arguments = "--verbose NAME --rank auto --layout 8x4 --cqi 3,4 --snr-db -3 --quality none"
    assert parse_arguments(f"{arguments} --options b=1,2 --options a=x") == {
        "verbose": True,
        "rank": "auto",
        "layout": [8, 4, 1],
        "cqi": [3, 4],
        "snr_db": -3,
        "options": [["a", "x"], ["b", "1,2"]],
    }


def test_lists_join_commas_ranges_and_repeats(parse_arguments):
    settings = parse_arguments("NAME --verbose false,true --snr-db none,-5:5:5 --snr-db 9", lists=True)
    assert settings == {"verbose": [False, True], "snr_db": [None, -5, 0, 5, 9]}


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_every_released_flag_is_kept(command):
    flags = {flag for parameter in load_command(command).params for flag in parameter.opts}
    assert flags >= set(RELEASED_FLAGS.split())


def test_every_config_field_is_declared():
    for config_type in ReportConfig, UplinkConfig, Conditions:
        assert set(config_type.model_fields) - {"shape", "domain"} == set(list_options(config_type))


_NEW_OPTION_SCRIPT = """
import contextlib, sys
from csilink.cli.main import main
from csilink.cli.reference import render_pages
from csilink.experiments.sweep.labels import describe_settings
for command in "run --json --body-loss-db 3", "sweep --json --workers 1 --body-loss-db 0,3":
    sys.argv = ["csilink", *command.split(), "csi.npy", "--model", "type1", "--layout", "2x1x2"]
    with contextlib.suppress(SystemExit):
        main()
print(describe_settings([("body_loss_db", 3.0)]))
print(render_pages()["options.md"])
"""


def test_a_new_option_needs_only_its_declaration_and_the_code_that_uses_it(tmp_path):
    """It is added to a copy of the `link` package, which shadows the installed one."""
    source_directory = Path(sys.modules[Conditions.__module__].__file__).parent
    package = shutil.copytree(source_directory, tmp_path / "source" / "csilink" / "link")
    declaration = (
        'body_loss_db: float = declare_option(0, "Attenuation.", ge=0, label="body loss", unit="dB")'
    )
    for name, old, new in (
        ("conditions.py", "    slots: int =", f"    {declaration}\n    slots: int ="),
        (
            "scoring.py",
            "snr_db=snr_db,",
            "snr_db=snr_db - run.conditions.body_loss_db,",
        ),
    ):
        source = (package / name).read_text()
        assert old in source
        (package / name).write_text(source.replace(old, new))
    np.save(tmp_path / "csi.npy", np.ones((4, 4, 4), np.complex64) * np.array([1, 1j, -1, -1j]))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "source")}
    command = [sys.executable, "-c", _NEW_OPTION_SCRIPT]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run_json, sweep_json, legend, reference = output.split("\n", 3)
    expected = np.log2(1 + 4 * 10 ** np.array([1, 0.7]))
    assert json.loads(run_json)["su_se_ideal"] == pytest.approx(expected[1])
    points = json.loads(sweep_json)["points"]
    assert [point["figures"]["su_se_ideal"][0] for point in points] == pytest.approx(expected)
    assert (tmp_path / "sweep" / "plots" / "su-se-against-body-loss-db.png").exists()
    assert legend == "body loss 3 dB"
    assert "| `--body-loss-db` | `float`, ≥ 0, in dB | 0 | Attenuation. |" in reference
