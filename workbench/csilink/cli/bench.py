"""`csilink bench`"""

import json
import platform
from pkgutil import resolve_name
from typing import Annotated, Literal

from typer import Option

from csilink.cli.options import JsonOption

PARTS = {
    "lm": (
        "lm:benchmark_lossless_coder",
        "TCLNet's lossless coder, the paper's LM shape; _us is µs per symbol, at c = 0",
    ),
    "lossy": (
        "lossy:benchmark_lossy_networks",
        "TCLNet's lossy networks for one report; P is one step of the paper's LM in PyTorch",
    ),
    "context": ("context:benchmark_context_codec", "The context codec, encode plus decode"),
    "codebooks": (
        "codebooks:benchmark_codebooks",
        "Finding and packing a codebook's report, eigenvectors included",
    ),
    "prediction": ("prediction:benchmark_predictor", "Channel prediction for one UE and one slot"),
    "polar": ("polar:benchmark_polar_decoder", "The polar list decoder against Sionna's"),
    "link": ("link:benchmark_link", "A whole report, with the coded uplink at 10 dB"),
    "session": ("session:benchmark_slot", "One slot of 64 UEs through a session, against a plain batch"),
    "memory": ("session:benchmark_memory", "Resident memory of a session of 10,000 UEs over 100 slots"),
    "command": (
        "command:benchmark_command_line",
        "The command line's start, and `run` on a short and a long file",
    ),
    "interfaces": (
        "interfaces:benchmark_interfaces",
        "Latency in ms per report, by model, shape, reports and interface",
    ),
}
"""Each part's `module:function` in `csilink.experiments.bench`, and its title."""
_SLOW_PARTS = "memory", "interfaces"


def run_benchmarks(
    only: Annotated[
        Literal[
            "lm",
            "lossy",
            "context",
            "codebooks",
            "prediction",
            "polar",
            "link",
            "session",
            "memory",
            "command",
            "interfaces",
        ]
        | None,
        Option(help="Run one part.", show_default=f"all but {' and '.join(_SLOW_PARTS)}"),
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Rounds to take the median of.")] = 15,
    as_json: JsonOption = False,
) -> None:
    """Measure speed against reference runtimes. Compare values within one run, on an idle machine."""
    import torch

    from csilink.cli.terminal import print_notice, print_table
    from csilink.common.threads import limit_torch_threads

    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    results = {}
    for part, (function_name, title) in PARTS.items():
        if only == part or (only is None and part not in _SLOW_PARTS):
            print_notice(f"Timing {part} on {cpu}...")
            with limit_torch_threads():
                benchmark = resolve_name(f"csilink.experiments.bench.{function_name}")
                metrics = results[part] = benchmark(repeats)
            if not as_json:
                rows = ([name, "–" if value is None else f"{value:,.4g}"] for name, value in metrics.items())
                print_table(title, ["metric", "value"], rows)
            if metrics.get("onnx_runtime_us", 0) is None:
                print_notice("To time ONNX Runtime too, install csilink's extra `bench`.")
    if as_json:
        print(json.dumps({"cpu": cpu, **results}))
