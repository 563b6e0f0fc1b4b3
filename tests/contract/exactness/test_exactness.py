"""Symbols to bytes and back is exact: in every release, and on every CPU."""

import json
import os
import subprocess
import sys
from itertools import cycle, product

import numpy as np
import pytest
import torch

from csilink.codecs import BitPayload, ReportConfig
from csilink.models.store import list_models, read_model
from tests.contract.exactness import payloads as pinned

GOLDEN = json.loads(pinned.GOLDEN_PATH.read_text())
TOLERANCE = 5e-5
ANOTHER_CPU = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3,X86_V4,AVX512_ICL,AVX512_SPR",
    "NUMBA_CPU_NAME": "generic",
}
TCLNET_SETTINGS = [
    ("tclnet-uma-cr16", {"c": c, "selection": selection, "quantiser_bits": bits})
    for c, selection, bits in product([0, 0.3, 0.6, 0.9, 1], ["static", "per-report"], [5, 7])
]
CONTEXT_SETTINGS = [
    *product(["context", "context-cost"], [{"quality": quality} for quality in (15, 25, 35, 50, 70, 100)]),
    *product(["context"], [{"max_bits": bits} for bits in (100, 200, 500, 2000)]),
    *product(["context"], [{"layout": layout} for layout in [(32, 1, 1), (8, 4, 1), (16, 1, 2), (4, 4, 2)]]),
    ("context", {"shape": (3, 32, 32), "max_bits": 400}),
    ("context", {"shape": (3, 32, 32), "rank": 2, "max_bits": 200}),
]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: f"{case['model']} {case['config']}")
def test_golden_payloads_decode_to_the_pinned_csi(case):
    codec = pinned.get_codec(pinned.index_models_by_fingerprint()[case["fingerprint"]])
    payload = BitPayload(bytes.fromhex(case["data"]), case["num_bits"])
    (projections,) = pinned.decode_and_repack(codec, [payload], ReportConfig(**case["config"]))
    assert projections == pytest.approx(case["projections"], abs=TOLERANCE)


def test_every_shipped_entropy_model_has_golden_payloads():
    models = map(read_model, list_models().values())
    fingerprints = {model.fingerprint for model in models if model.card.scheme != "semcsinet"}
    assert fingerprints <= {case["fingerprint"] for case in GOLDEN}


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs a recent x86"
)
@pytest.mark.parametrize(
    ("settings", "report_count"),
    [
        pytest.param(CONTEXT_SETTINGS, 10, id="context-10"),
        pytest.param(CONTEXT_SETTINGS, 100, id="context-100", marks=pytest.mark.acceptance),
        pytest.param(TCLNET_SETTINGS, 100, id="tclnet-100", marks=pytest.mark.acceptance),
    ],
)
def test_reports_decode_exactly_on_another_cpu(uma, tmp_path, settings, report_count):
    rng = np.random.default_rng(0)
    cases, expected = [], []
    for (model, options), batch_size in zip(settings, cycle([1, 7, 32]), strict=False):
        options = {"shape": (32, 32), "domain": "angle-delay"} | options
        codec, config = pinned.get_codec(model), ReportConfig(**options)
        # Sums of two users with random complex weights make every report a new one.
        size = 2, report_count, *config.shape[:-2]
        weights = rng.normal(size=size) ** 3 * np.exp(2j * np.pi * rng.random(size))
        csi = (weights[..., None, None] * uma[rng.integers(len(uma), size=size)]).sum(0)
        payloads = codec.encode_batch(csi, config)
        expected.append([pinned.project_csi(report) for report in codec.decode_batch(payloads, config)])
        in_hex = [(payload.data.hex(), payload.num_bits) for payload in payloads]
        cases.append({"model": model, "config": options, "payloads": in_hex, "batch_size": batch_size})
    (tmp_path / "cases.json").write_text(json.dumps(cases))

    command = [sys.executable, "-P", pinned.__file__, "decode", tmp_path / "cases.json"]
    actual = json.loads(subprocess.check_output(command, env=os.environ | ANOTHER_CPU))
    assert actual["canary"] != pinned.compute_float_canary()
    assert len({str(report) for case in expected for report in case}) == len(settings) * report_count
    np.testing.assert_allclose(actual["projections"], expected, atol=TOLERANCE)
