import json
import subprocess
import sys
from pathlib import Path

from csilink.cli.main import COMMANDS

_IMPORT_SCRIPT = """
import contextlib, io, sys
from csilink.cli.main import main
modules, *commands = sys.argv[1:]
for command in commands:
    sys.argv = ["csilink", *command.split(), "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main()
    assert output.getvalue().startswith("Usage:"), command
    assert not set(modules.split()) & set(sys.modules), (command, set(modules.split()) & set(sys.modules))
"""


def check_help_imports(forbidden_modules, *commands):
    process = subprocess.run(
        [sys.executable, "-c", _IMPORT_SCRIPT, forbidden_modules, *commands], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_the_list_of_commands_imports_no_library():
    check_help_imports("numpy pydantic torch numba grpc", "")


def test_the_help_of_a_command_imports_no_runtime():
    check_help_imports("torch numba grpc", *COMMANDS)


def test_a_misspelt_command_gets_a_suggestion(cli):
    result = cli("swep")
    assert result.status == 2 and "'sweep'" in result.err and result.err.count("\n") == 1


def test_models_lists_shipped_and_custom_models(cli):
    assert "tclnet-uma-cr16" in cli("models").out
    model_directory = Path(__file__).parents[1] / "fixtures" / "released" / "models"
    cards = json.loads(cli("models", "--json", "--model-dir", model_directory).out)
    assert (cards["tclnet-0.2"]["scheme"], cards["etype2"]["scheme"]) == ("tclnet", "etype2")
