"""The polar list decoder against Sionna's SCL-8, on the same LLRs and one thread."""

from collections.abc import Callable
from functools import partial

import numpy as np

from csilink.experiments.bench.timing import check_symbols, time_tasks
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.awgn import add_awgn, compute_noise_variance
from csilink.phy.modulation import demodulate_symbols, modulate_bits
from csilink.phy.polar.block import decode_block, encode_block
from csilink.phy.polar.construction import PolarCode, build_polar_code
from csilink.phy.polar.list_decoder import LIST_SIZE

CODES = ((200, 400), (450, 900))
BATCH_SIZE = 128
SNR_DB = 3.0
"""Near enough to the waterfall for the list to work, and far enough for every codeword to decode."""

Decoder = Callable[[LlrArray], BitArray]


def benchmark_polar_decoder(repeats: int) -> dict[str, float]:
    """Median ms per codeword, and Sionna's time over csilink's, for each of `CODES`, alone and in a batch.

    The keys are `polar_<k>_<n>_<single or batch>_<ms, sionna_ms or speedup>`.
    """
    return {
        name: value
        for k, n in CODES
        for name, value in _benchmark_code(build_polar_code(k, n), repeats).items()
    }


def _benchmark_code(code: PolarCode, repeats: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    messages = rng.integers(0, 2, (BATCH_SIZE, code.message_bits), np.uint8)
    symbols = modulate_bits(np.concatenate([encode_block(message, code) for message in messages]), "qpsk")
    llrs = demodulate_symbols(add_awgn(symbols, SNR_DB, rng), "qpsk", compute_noise_variance(SNR_DB)).reshape(
        BATCH_SIZE, -1
    )
    decoders = {"csilink": _create_csilink_decoder(code), "Sionna": _create_sionna_decoder(code)}
    # Each round has other codewords in front, so that the branch predictor cannot learn one.
    orders = [
        np.random.default_rng(round_index).permutation(BATCH_SIZE) for round_index in range(repeats + 1)
    ]
    rounds = [(llrs[rows], messages[rows]) for rows in orders]

    def decode_round(name: str, size: int, round_index: int) -> None:
        received, sent = rounds[round_index]
        check_symbols(np.array_equal(decoders[name](received[:size]), sent[:size]), name)

    metrics: dict[str, float] = {}
    for mode, size in ("single", 1), ("batch", BATCH_SIZE):
        seconds = time_tasks({name: partial(decode_round, name, size) for name in decoders}, repeats)
        csilink_ms, sionna_ms = (1e3 * value / size for value in seconds.values())
        name = f"polar_{code.message_bits}_{code.coded_bits}_{mode}"
        metrics |= {
            f"{name}_ms": csilink_ms,
            f"{name}_sionna_ms": sionna_ms,
            f"{name}_speedup": sionna_ms / csilink_ms,
        }
    return metrics


def _create_csilink_decoder(code: PolarCode) -> Decoder:
    def decode_codewords(llrs: LlrArray) -> BitArray:
        return np.array([message for row in llrs if (message := decode_block(row, code)) is not None])

    return decode_codewords


def _create_sionna_decoder(code: PolarCode) -> Decoder:
    import torch
    from sionna.phy.fec.polar import Polar5GDecoder, Polar5GEncoder

    encoder = Polar5GEncoder(code.message_bits, code.coded_bits, device="cpu")
    decoder = Polar5GDecoder(encoder, "SCL", list_size=LIST_SIZE, device="cpu")

    def decode_codewords(llrs: LlrArray) -> BitArray:
        with torch.inference_mode():
            return np.asarray(decoder(torch.from_numpy(-llrs)).numpy(), np.uint8)

    return decode_codewords
