"""The table of commands, and the one place where an error becomes a message and an exit status."""

import os
import re
import sys
from pkgutil import resolve_name
from typing import Any

from typer import Typer, TyperException
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from csilink.common.files import install_termination_handler
from csilink.csi.errors import CsilinkError

USER_ERROR = 2

COMMANDS = {
    "demo": ("demo:run_demo", "Run the schemes on bundled CSI, through the services."),
    "run": ("run:run_link", "Feed back a file of CSI and print its metrics."),
    "serve": ("serve:run_service", "Run one service until it is interrupted."),
    "health": ("serve:check_health", "Query the gRPC health of a service."),
    "models": ("models:print_models", "List the models."),
    "generate": ("generate:generate_dataset", "Generate a data set of channels."),
    "inspect": ("inspect:inspect_file", "Show how a file of CSI is read and what it holds."),
    "bench": ("bench:run_benchmarks", "Measure speed against reference runtimes."),
    "ablate": ("ablate:run_ablation", "Repeat SemCSINet's ablation of the CQI."),
    "analyse": ("analyse:run_analysis", "Analyse the dependence between CQI and CSI."),
    "sweep": ("sweep:sweep_options", "Run the link over a grid of options and write a report."),
    "loadtest": ("loadtest:run_loadtest", "Measure the latency of the services under load."),
    "train": ("train:train", "Train a model on your CSI."),
}
"""By name: a function or a `Typer` in this package, and its summary. Only the invoked one is imported."""

_BOOLEAN_LIST = re.compile(r"((true|false|none)(,|$))+", re.IGNORECASE)


class _Command(TyperCommand):
    """Lets a Boolean option stand alone as a flag, although it also takes a value or a list."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {flag for each in self.params if each.metavar == "true|false" for flag in each.opts}
        completed = [
            f"{token}=true" if token in flags and not _BOOLEAN_LIST.fullmatch(following) else token
            for token, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, completed)


class _LazyGroup(TyperGroup):
    """Lists placeholders, and imports a command when it is invoked."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, remaining = super().resolve_command(ctx, args)
        return name, load_command(args[0]), remaining


def load_command(name: str) -> Any:
    """Import the command `name` of `COMMANDS` and return it as a Typer command or group."""
    target, app = resolve_name(f"csilink.cli.{COMMANDS[name][0]}"), Typer(rich_markup_mode=None)
    if isinstance(target, Typer):
        app.add_typer(target, name=name)
    else:
        app.command(name, cls=_Command)(target)
    return get_group(app).commands[name]


def main() -> None:
    """Run the command in `sys.argv` and exit with its status."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's failures are reported as `CsilinkError`.
    install_termination_handler()
    group = _LazyGroup(
        help="A CSI feedback link simulator.",
        commands=[TyperCommand(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
        rich_markup_mode=None,
    )
    try:
        sys.exit(group.main(sys.argv[1:] or ["--help"], "csilink", standalone_mode=False))
    except TyperException as error:
        _exit_with_error(f"{error.format_message().rstrip('.')}; see --help")
    except CsilinkError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _exit_with_error(message: str) -> None:
    print("csilink:", " ".join(message.split("\n")).replace("\t", ""), file=sys.stderr)
    sys.exit(USER_ERROR)
