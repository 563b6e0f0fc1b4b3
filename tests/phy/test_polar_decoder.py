"""The list decoder against a textbook one, against Sionna's, and against the CRC's false-pass probability."""

import numpy as np
import pytest
import torch
from scipy.stats import binom
from sionna.phy.fec.polar import Polar5GDecoder, Polar5GEncoder

from csilink.csi.arrays import FloatArray
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.polar.block import decode_block, encode_block
from csilink.phy.polar.construction import FROZEN, INFORMATION, PolarCode, build_polar_code
from csilink.phy.polar.crc import compute_crc_remainder
from csilink.phy.polar.list_decoder import decode_candidates
from csilink.phy.polar.segmentation import decode_message, encode_message
from csilink.phy.polar.transform import apply_polar_transform


def encode_by_kronecker(u: list[int]) -> list[int]:
    if len(u) == 1:
        return u
    left, right = encode_by_kronecker(u[: len(u) // 2]), encode_by_kronecker(u[len(u) // 2 :])
    return [a ^ b for a, b in zip(left, right, strict=True)] + right


def compute_next_llr(llrs: FloatArray, decided: list[int]) -> float:
    half = len(llrs) // 2
    if half == 0:
        return float(llrs[0])
    a, b = llrs[:half], llrs[half:]
    if len(decided) < half:
        return compute_next_llr(np.sign(a * b) * np.minimum(abs(a), abs(b)), decided)
    return compute_next_llr(b + (1 - 2 * np.array(encode_by_kronecker(decided[:half]))) * a, decided[half:])


def decode_reference_list(llrs: FloatArray, roles: BitArray) -> list[list[int]]:
    """SCL-8 a bit at a time, with every path copied and sorted."""
    paths: list[tuple[float, list[int]]] = [(0.0, [])]
    for i, role in enumerate(roles):
        extended_paths = []
        for metric, u in paths:
            llr = compute_next_llr(llrs, u)
            parity = sum(u[j] for j in range(i % 5, i, 5) if roles[j] == INFORMATION) % 2
            for bit in (0, 1) if role == INFORMATION else (0 if role == FROZEN else parity,):
                extended_paths.append((metric + max(llr if bit else -llr, 0), [*u, bit]))
        paths = sorted(extended_paths)[:8]
    return [u for _, u in paths]


def decode_ranked_inputs(llrs: LlrArray, roles: BitArray) -> list[BitArray]:
    lanes, ranking = decode_candidates(llrs, roles)
    apply_polar_transform(lanes)
    return [(lanes >> lane & 1).astype(np.uint8) for lane in ranking]


def compute_qpsk_llrs(codewords: BitArray, noise: FloatArray, snr_db: float) -> LlrArray:
    snr = 10 ** (snr_db / 10)
    return np.asarray(2 * snr * (1 - 2.0 * codewords) + 2 * snr**0.5 * noise, np.float32)


def count_block_errors(llrs: LlrArray, messages: BitArray, code: PolarCode) -> int:
    decoded = (decode_block(row, code) for row in llrs)
    return sum(m is None or (m != sent).any() for m, sent in zip(decoded, messages, strict=True))


@pytest.mark.parametrize(("a", "e"), [(12, 32), (19, 64), (16, 256), (20, 64), (50, 64), (60, 128)])
def test_the_list_is_the_textbook_decoders(a: int, e: int) -> None:
    roles = build_polar_code(a, e).roles
    for llrs in np.random.default_rng(a).normal(0.5, 1, (4, len(roles))).astype(np.float32):
        actual = [u.tolist() for u in decode_ranked_inputs(llrs, roles)]
        assert actual == decode_reference_list(llrs.astype(np.float64), roles)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e9])
def test_every_code_size_decodes_without_noise(scale: float) -> None:
    rng = np.random.default_rng(0)
    for a in [*range(40), *rng.integers(40, 4000, 40).tolist()]:
        message = rng.integers(0, 2, a, np.uint8)
        e = int((1.03 * a + 21) * np.exp(rng.uniform(0, 3)))
        llrs = (scale * (1 - 2.0 * encode_message(message, e))).astype(np.float32)
        np.testing.assert_array_equal(decode_message(llrs, a), message)


def test_one_bad_block_or_a_filler_bit_loses_the_message() -> None:
    llrs = (1 - 2.0 * encode_message(np.ones(2000, np.uint8), 4000)).astype(np.float32)
    llrs[-1000:] = np.random.default_rng(0).standard_normal(1000)
    assert decode_message(llrs, 2000) is None
    assert (
        decode_message((1 - 2.0 * encode_message(np.ones(12, np.uint8), 64)).astype(np.float32), 11) is None
    )


def test_a_block_of_the_wrong_size_is_refused() -> None:
    with pytest.raises(ValueError, match="19 bits; expected 20"):
        encode_block(np.zeros(19, np.uint8), build_polar_code(20, 64))
    with pytest.raises(ValueError, match="63 entries; expected 64"):
        decode_block(np.zeros(63, np.float32), build_polar_code(20, 64))


@pytest.mark.parametrize(
    ("a", "e", "snr_db", "blocks"),
    [
        (200, 400, 1.2, 400),
        pytest.param(200, 400, 2.0, 6000, marks=pytest.mark.acceptance),
        pytest.param(450, 900, 1.6, 2500, marks=pytest.mark.acceptance),
    ],
)
def test_bler_is_within_a_tenth_of_a_db_of_sionnas(a: int, e: int, snr_db: float, blocks: int) -> None:
    """Both decoders see the same noise, so that most of the sampling error cancels."""
    rng, code = np.random.default_rng(0), build_polar_code(a, e)
    messages = rng.integers(0, 2, (blocks, a), np.uint8)
    codewords = np.array([encode_block(message, code) for message in messages])
    noise = rng.standard_normal(codewords.shape)
    sionna = Polar5GDecoder(Polar5GEncoder(a, e), "SCL", list_size=8)
    logits = torch.from_numpy(-compute_qpsk_llrs(codewords, noise, snr_db))
    reference = int((torch.cat([sionna(x) for x in logits.split(100)]).numpy() != messages).any(axis=1).sum())
    offsets = (0.1, 0.0, -0.1)
    actual = [
        count_block_errors(compute_qpsk_llrs(codewords, noise, snr_db + db), messages, code) for db in offsets
    ]
    gap = np.interp(np.log(reference), np.log(actual), offsets)
    print(f"\n({a}, {e}), {snr_db} dB: {actual[1]} errors in {blocks}, Sionna {reference}, gap {gap:+.3f} dB")
    assert actual[0] <= reference <= actual[2]


@pytest.mark.parametrize(
    ("a", "trials"),
    [
        (16, 3000),
        pytest.param(16, 40_000, marks=pytest.mark.acceptance),
        pytest.param(40, 100_000, marks=pytest.mark.acceptance),
    ],
)
def test_noise_passes_the_crc_as_often_as_its_length_and_the_list_size_say(a: int, trials: int) -> None:
    code = build_polar_code(a, 128)
    passed = np.empty((trials, 8), np.bool_)
    for trial, llrs in enumerate(np.random.default_rng(0).standard_normal((trials, 128), np.float32)):
        blocks = [u[code.roles == INFORMATION] for u in decode_ranked_inputs(llrs, code.roles)]
        passed[trial] = [compute_crc_remainder(block, code.crc_bits) == 0 for block in blocks]
    for checked in (1, 2, 4, 8):
        # Each candidate passes with probability 2^−L. Two both pass only if they differ by a CRC codeword.
        rate, bound = passed[:, :checked].any(axis=1).mean(), checked / 2**code.crc_bits
        print(f"\nCRC-{code.crc_bits}, {checked} candidates: {rate:.3%} pass, against {bound:.3%}", end="")
        independent = 1 - (1 - 2.0**-code.crc_bits) ** checked
        assert binom.ppf(1e-3, trials, independent) <= rate * trials <= binom.isf(1e-3, trials, bound)
