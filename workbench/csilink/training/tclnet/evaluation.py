"""The metrics on a TCLNet's model card. Bits are means per report."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig, Selection
from csilink.codecs.runtime import RuntimeOptions
from csilink.codecs.tclnet.architecture import MIN_QUANTISER_BITS
from csilink.codecs.tclnet.codec import QuantisedReports, TclnetCodec
from csilink.codecs.tclnet.lm import LanguageModel
from csilink.csi.arrays import ComplexArray, Domain, FloatArray, IntArray
from csilink.csi.gain import GAIN_BITS
from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.entropy.range_coder import encode_stream
from csilink.models.store import Model
from csilink.models.weights import load_weights

__all__ = ["evaluate"]

C_VALUES = 0.0, 0.2, 0.4, 0.6, 0.8, 1.0
_BATCH_SIZE = 32
_CLOCK = StageClock()  # No stage is timed here.


def compute_nmse_by_quantiser(model: Model, csi: ComplexArray, domain: Domain) -> dict[int, float]:
    """The NMSE in dB of `csi` [report, row, antenna], by quantiser bits."""
    codec = _create_codec(model)
    configs = {
        bits: ReportConfig(shape=csi.shape[1:], domain=domain, quantiser_bits=bits)
        for bits in range(MIN_QUANTISER_BITS, codec.architecture.quantiser_bits + 1)
    }
    return {
        bits: nmse_db(error_ratios(csi, _run_lossy_stages(codec, csi, config)[1]))
        for bits, config in configs.items()
    }


def evaluate(
    model: Model, csi: ComplexArray, domain: Domain, quantiser_bits: int | None = None
) -> dict[str, Any]:
    """Measure the NMSE and the payload bits of `model`, as the "measured" entry of its card.

    Args:
        model: A TCLNet or a baseline.
        csi: complex64 [report, row, antenna], with no all-zero report.
        domain: The domain of `csi`.
        quantiser_bits: By default, the model's default.
    """
    codec = _create_codec(model)
    config = codec.resolve(ReportConfig(shape=csi.shape[1:], domain=domain, quantiser_bits=quantiser_bits))
    batches, csi_hat = _run_lossy_stages(codec, csi, config)
    coding = codec.resolve_coding(config)
    return {
        "reports": len(csi),
        "quantiser_bits": coding.bits,
        "nmse_db": round(nmse_db(error_ratios(csi, csi_hat)), 2),
        "sgcs": round(float(sgcs(csi, csi_hat, domain).mean()), 4),
        "gain_and_shift_bits": GAIN_BITS + codec.count_shift_bits(config),
        "c": list(C_VALUES),
        "payload_bits": {
            selection: [
                _compute_mean_bits(codec, batches, config, c=c, selection=selection) for c in C_VALUES
            ]
            for selection in get_args(Selection.__value__)
        },
        "framing_bits": {
            selection: [
                codec.lossless.count_framing_bits(replace(coding, c=c, selection=selection)) for c in C_VALUES
            ]
            for selection in get_args(Selection.__value__)
        },
        "symbol_bits": _compute_symbol_bits(
            codec, model, np.concatenate([batch.symbols for batch in batches]), coding.bits
        ),
    }


def _create_codec(model: Model) -> TclnetCodec:
    codec = TclnetCodec(model)
    codec.configure_runtime(RuntimeOptions())
    return codec


def _run_lossy_stages(
    codec: TclnetCodec, csi: ComplexArray, config: ReportConfig
) -> tuple[list[QuantisedReports], ComplexArray]:
    batches = [
        codec.analyse(csi[start : start + _BATCH_SIZE], config, _CLOCK)[0]
        for start in range(0, len(csi), _BATCH_SIZE)
    ]
    return batches, np.concatenate([codec.synthesise(batch, config, _CLOCK) for batch in batches])


def _compute_mean_bits(
    codec: TclnetCodec, batches: list[QuantisedReports], config: ReportConfig, **settings: Any
) -> float:
    config = config.model_copy(update=settings)
    return round(
        float(
            np.mean([payload.num_bits for batch in batches for payload in codec.pack(batch, config, _CLOCK)])
        ),
        1,
    )


def _compute_symbol_bits(codec: TclnetCodec, model: Model, symbols: IntArray, bits: int) -> dict[str, float]:
    """The mean bits of a report's symbols under each probability model, ideal and range-coded."""
    order = codec.lossless.order
    fm_frequencies = codec.lossless.get_fm_frequencies(order, bits)
    marginal = np.broadcast_to(fm_frequencies.sum(0), fm_frequencies.shape)
    float_lm = LanguageModel(codec.architecture)
    load_weights(float_lm, model.get_section("float_lm"))
    positions = torch.tensor(order[None]).long()
    lengths = []
    for sequence in symbols[:, order]:
        lm_frequencies = codec.lossless.lm.compute_frequencies(sequence, order, bits)
        lengths.append(
            {
                "fixed_length": bits * len(order),
                "single_marginal": _compute_ideal_length(sequence, marginal),
                "fm": _compute_ideal_length(sequence, fm_frequencies),
                "fm_stream": encode_stream(sequence, fm_frequencies).size,
                "float_lm": float(
                    float_lm.compute_code_lengths(torch.tensor(sequence[None]).long(), positions, bits).sum()
                ),
                "integer_lm": _compute_ideal_length(sequence, lm_frequencies),
                "lm_stream": encode_stream(sequence, lm_frequencies).size,
            }
        )
    return {name: round(float(np.mean([length[name] for length in lengths])), 2) for name in lengths[0]}


def _compute_ideal_length(symbols: IntArray, frequencies: FloatArray) -> float:
    # The range coder gives every symbol a probability of at least 2**-24.
    return float(
        -np.log2(
            (frequencies[np.arange(len(symbols)), symbols] / frequencies.sum(1)).clip(min=2.0**-24)
        ).sum()
    )
