"""The metrics on a context model's card."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from csilink.codecs.base import AnyCodec
from csilink.codecs.config import Feedback, ReportConfig
from csilink.csi.arrays import ComplexArray, Domain
from csilink.csi.precoders import to_precoders
from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.training.data import TrainingData

QUALITIES = 0, 20, 40, 60, 100
MAX_BITS = 32, 64, 128, 256
_MAX_ENTRIES, _MAX_PRECODERS = 200 * 32 * 32, 100


def evaluate_held_out(codec: AnyCodec, data: TrainingData, feedback: Feedback) -> dict[str, Any]:
    """Return the card's metrics on the first held-out reports of `data`."""
    if feedback == "channel":
        return evaluate_channels(
            codec, data.held_out[: max(1, _MAX_ENTRIES // data.held_out[0].size)], data.domain
        )
    recorded = {name: data.sources[0].get(name) for name in ("layout", "subbands")}
    return evaluate_precoders(codec, data.held_out[:_MAX_PRECODERS], domain=data.domain, **recorded)


def evaluate_channels(
    codec: AnyCodec, csi: ComplexArray, domain: Domain, qualities: Sequence[float] = QUALITIES
) -> dict[str, Any]:
    """Return the mean bits and NMSE at each quality, from real payloads."""
    bits, errors = [], []
    for quality in qualities:
        config = ReportConfig(shape=csi.shape[1:], domain=domain, quality=quality)
        payloads = codec.encode_batch(csi, config)
        bits.append(round(float(np.mean([payload.num_bits for payload in payloads])), 1))
        errors.append(round(nmse_db(error_ratios(csi, codec.decode_batch(payloads, config))), 2))
    return {"reports": len(csi), "quality": list(qualities), "payload_bits": bits, "nmse_db": errors}


def evaluate_precoders(codec: AnyCodec, csi: ComplexArray, **fields: Any) -> dict[str, Any]:
    """Return the mean bits and SGCS at rank 1 for each of `MAX_BITS`, from real payloads."""
    bits, similarities = [], []
    for max_bits in MAX_BITS:
        config = ReportConfig(shape=csi.shape[1:], rank=1, max_bits=max_bits, **fields)
        payloads = codec.encode_batch(csi, config)
        precoders = to_precoders(csi, config.domain, *config.precoder_shape[:2])
        bits.append(round(float(np.mean([payload.num_bits for payload in payloads])), 1))
        similarities.append(
            round(float(sgcs(precoders, codec.decode_batch(payloads, config), "precoder").mean()), 4)
        )
    return {"reports": len(csi), "max_bits": list(MAX_BITS), "payload_bits": bits, "sgcs": similarities}
