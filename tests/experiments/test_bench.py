import json
from pkgutil import resolve_name

import pytest

from csilink.cli.bench import PARTS


def test_bench_times_every_reference_runtime(cli):
    metrics = json.loads(cli("bench", "--only", "lm", "--repeats", 1, "--json").out)["lm"]
    assert metrics["times_as_fast_as_onnx_runtime"] == pytest.approx(
        metrics["onnx_runtime_us"] / metrics["decode_us"]
    )
    assert metrics["times_as_fast_as_pytorch"] == pytest.approx(metrics["pytorch_us"] / metrics["decode_us"])


def test_every_part_can_be_selected_and_resolved(cli):
    choices = cli("bench", "--only", "unknown").err
    for part, (function_name, _) in PARTS.items():
        assert repr(part) in choices and callable(resolve_name(f"csilink.experiments.bench.{function_name}"))
