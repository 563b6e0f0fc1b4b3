"""Pinned payloads, and the decoding that checks them.

`python -m tests.contract.exactness.payloads pin` pins again the cases of shipped models that were retrained.
`... decode FILE` decodes a JSON file of cases, for a process that emulates another CPU.
"""

import hashlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from csilink.codecs import BitPayload, ReportConfig, load_codec
from csilink.codecs.clock import StageClock
from csilink.datasets.bundled import read_sample
from csilink.models.store import list_models, read_model

GOLDEN_PATH = Path(__file__).with_name("golden.json")
RELEASED_MODELS = Path(__file__).parents[2] / "fixtures/released/models"

get_codec = cache(load_codec)


@cache
def index_models_by_fingerprint():
    return {
        read_model(directory).fingerprint: directory for directory in list_models(RELEASED_MODELS).values()
    }


def project_csi(csi):
    """Four numbers that depend on every entry. One wrong symbol moves them far more than rounding does."""
    entries = csi.ravel().astype(complex)
    chirps = np.exp(1j * np.outer([1, 2], np.arange(entries.size) ** 2))
    return (chirps @ entries / (np.linalg.norm(entries) or 1)).view(float).round(7).tolist()


def decode_and_repack(codec, payloads, config):
    """Return the projections of the decoded reports, after checking that their symbols pack to `payloads`."""
    config, corrupt = codec.resolve(config), {}
    is_one_part = (
        len(config.shape) == 2 or config.reports_eigenvectors or codec.supports_joint_antennas(config)
    )
    omits_groups = config.max_bits and not codec.card.has_weights
    if is_one_part and not omits_groups:
        batch = codec.unpack(payloads, config, StageClock(), corrupt)
        assert not corrupt and list(codec.pack(batch, config, StageClock())) == payloads
    return [project_csi(csi) for csi in codec.decode_batch(payloads, config)]


def compute_float_canary():
    weights = np.random.default_rng(0).integers(-999, 999, (256, 256)).astype(np.float32) / 4096
    product = torch.from_numpy(weights) @ torch.from_numpy(weights)
    return hashlib.sha256(product.softmax(1).numpy().tobytes()).hexdigest()


def decode_case(case):
    codec, config = get_codec(case["model"]), ReportConfig(**case["config"])
    payloads = [BitPayload(bytes.fromhex(data), bit_count) for data, bit_count in case["payloads"]]
    batches = batched(payloads, case["batch_size"], strict=False)
    return [projections for batch in batches for projections in decode_and_repack(codec, list(batch), config)]


def pin_retrained_models():
    cases, csi = json.loads(GOLDEN_PATH.read_text()), read_sample("uma").csi
    for index, case in enumerate(cases):
        if case["fingerprint"] not in index_models_by_fingerprint():
            codec, config = get_codec(case["model"]), ReportConfig(**case["config"])
            payload = codec.encode(np.resize(csi[index % len(csi) :], config.input_shape), config)
            case |= {
                "fingerprint": codec.fingerprint,
                "data": payload.data.hex(),
                "num_bits": payload.num_bits,
            }
            case["projections"] = project_csi(codec.decode(payload, config))
    GOLDEN_PATH.write_text(
        "[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "\n]\n"
    )


if __name__ == "__main__":
    if sys.argv[1] == "pin":
        pin_retrained_models()
    else:
        torch.set_num_threads(3)
        with ThreadPoolExecutor(3) as pool:
            decoded = list(pool.map(decode_case, json.loads(Path(sys.argv[2]).read_text())))
        print(json.dumps({"canary": compute_float_canary(), "projections": decoded}))
