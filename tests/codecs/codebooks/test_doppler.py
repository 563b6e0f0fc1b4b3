"""Release 18's enhanced Type II for predicted PMI: its sizes, bitstream, omission and search."""

from contextlib import suppress
from itertools import product
from math import ceil

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.codebooks.etype2.search import Effort, search
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.precoders import normalise_vectors
from csilink.entropy.bits import BitReader, Bits, to_payload
from tests.codecs.codebooks.doppler_reference import ReferenceReport
from tests.codecs.codebooks.etype2_reference import compute_sgcs, draw_multipath_precoders, parse_bits


@pytest.fixture(scope="module")
def codec():
    return load_codec("etype2-doppler")


def make_config(n1, n2, rank, subbands, combination, slots, **options):
    """The ports are in the standard's own order."""
    shape = {"shape": (rank, subbands, 2 * n1 * n2), "domain": "precoder", "layout": (n2, n1, 2)}
    return ReportConfig(**shape, param_combination=combination, horizon=slots, **options)


def is_permitted(n1, n2, rank, subbands, combination):
    ports = 2 * n1 * n2
    return combination <= (2 if ports == 4 else 7 if ports < 32 or rank > 2 or subbands > 19 else 9)


def draw_moving_precoders(rng, report_count, slots, rank, max_doppler):
    """[report, slot, layer, 13, 32]: four paths, with Doppler shifts up to `max_doppler` cycles a slot."""
    angles, delays, dopplers = rng.random((3, 4, report_count, 1, rank, 1, 1, 1))
    phases = angles * np.arange(16) + 0.2 * delays * np.arange(13)[:, None, None]
    phases = phases + max_doppler * (2 * dopplers - 1) * np.arange(slots)[:, None, None, None, None]
    gains = rng.normal(size=(4, report_count, 1, rank, 1, 2, 1, 2)) @ [1, 1j]
    precoders = (gains * np.exp(2j * np.pi * phases)).sum(0).reshape(report_count, slots, rank, 13, 32)
    return normalise_vectors(precoders)


def measure_sgcs(codec, precoders, config):
    return compute_sgcs(precoders, codec.decode_batch(codec.encode_batch(precoders, config), config))


def assert_same_precoders(actual, expected):
    """The standard leaves a precoder undefined where its coefficients cancel."""
    np.testing.assert_allclose(actual, np.where(np.isnan(expected), actual, expected), atol=1e-6)


@pytest.mark.parametrize(
    ("combination", "expected"),
    [
        (1, [36, 60, 62, 63, 114]),
        (2, [94, 168, 170, 171, 324]),
        (3, [114, 204, 206, 207, 394]),
        (4, [114, 204, 206, 207, 394]),
        (5, [172, 318, 320, 321, 619]),
        (6, [230, 432, 434, 435, 844]),
        (7, [284, 538, 540, 541, 1056]),
        (8, [248, 466, 468, 469, 912]),
        (9, [334, 636, 638, 639, 1249]),
    ],
)
def test_the_largest_reports_of_the_reference_set_up(codec, combination, expected):
    cases = [(8, 2, rank, 13, combination, slots) for rank, slots in ((1, 1), (1, 2), (1, 4), (1, 8), (2, 4))]
    assert [codec.get_payload_bit_range(make_config(*case))[1] for case in cases] == expected
    reports = [ReferenceReport(np.random.default_rng(0), *case) for case in cases[1:]]
    assert [len("".join(report.format_groups())) for report in reports] == expected[1:]


@pytest.mark.parametrize(("n1", "n2", "subbands"), [(8, 2, 13), (4, 4, 22), (3, 2, 6), (2, 1, 9), (16, 1, 3)])
def test_the_standards_bitstream_gives_the_standards_precoders(codec, n1, n2, subbands):
    rng = np.random.default_rng(subbands)
    for index, (rank, combination) in enumerate(product((1, 2, 3, 4), range(1, 10))):
        case = n1, n2, rank, subbands, combination, (2, 4, 8, 4)[index % 4]
        config = make_config(*case)
        if not is_permitted(*case[:-1]):
            with pytest.raises(InputError, match=r"TS 38\.214"):
                codec.resolve(config)
            continue
        report = ReferenceReport(rng, *case, full=index % 3 == 0)
        bits, report_format = parse_bits(*report.format_groups()), codec.get_format(config)
        assert_same_precoders(codec.decode(to_payload(bits), config), report.compute_precoders())
        assert report_format.pack_pmi(report_format.unpack_pmi(BitReader(bits))) == bits


@pytest.mark.parametrize("case", [(1, 13, 3, 4), (2, 13, 7, 8), (3, 22, 5, 2), (4, 13, 2, 4)], ids=str)
def test_omission_removes_the_groups_of_lowest_priority(codec, case):
    report = ReferenceReport(np.random.default_rng(0), 8, 2, *case)
    groups = report.format_groups()
    pmi = codec.get_format(make_config(8, 2, *case)).unpack_pmi(BitReader(parse_bits(*groups)))
    retained_count = ceil(len(report.coefficients) / 2) - report.rank
    for group_count, first_omitted in (2, retained_count), (1, 0):
        config = make_config(8, 2, *case, max_bits=len("".join(groups[: group_count + 1])) - 1)
        bits = codec.get_format(config).pack_pmi(pmi)
        assert bits == parse_bits(*groups[:group_count])
        for key in report.list_reported_keys()[first_omitted:]:
            del report.coefficients[key]
        actual, expected = codec.decode(to_payload(bits), config), report.compute_precoders()
        if group_count == 2:
            assert_same_precoders(actual, expected)
        elif report.rank > 1:  # At rank 1, i18 needs the bitmap. Without i110, each slot's phase is unknown.
            assert compute_sgcs(actual, expected) == pytest.approx(1)


@pytest.mark.parametrize(("rank", "subbands"), [(1, 13), (2, 13), (2, 26), (4, 13)])
@pytest.mark.parametrize("horizon", [None, 1])
def test_one_slot_is_release_16(codec, rank, subbands, horizon):
    release_16, rng = load_codec("etype2"), np.random.default_rng(0)
    precoders = draw_multipath_precoders(rng, rank, subbands, 32)
    rows = {2: 2, 3: 3, 6: 5, 7: 6, 8: 7, 9: 8} | ({4: 3, 5: 4} if rank <= 2 else {})
    for (combination, row), max_bits in product(rows.items(), (None, 100 * rank)):
        if is_permitted(8, 2, rank, subbands, combination):
            config = make_config(8, 2, rank, subbands, combination, horizon, max_bits=max_bits)
            reference = make_config(8, 2, rank, subbands, row, None, max_bits=max_bits)
            payload = codec.encode(precoders, config)
            assert payload == release_16.encode(precoders, reference)
            np.testing.assert_array_equal(
                codec.decode(payload, config), release_16.decode(payload, reference)
            )


def search_codewords(codec, rng, rank, slots, combinations):
    """The SGCS on a codeword of each combination, with a random phase in every slot and subband."""
    scores = []
    for combination in combinations:
        case = 8, 2, rank, 13, combination, slots
        if is_permitted(*case[:-1]):
            config = make_config(*case)
            sent = codec.decode(to_payload(parse_bits(*ReferenceReport(rng, *case).format_groups())), config)
            rotated = sent * np.exp(2j * np.pi * rng.random((slots, rank, 13, 1)))
            scores.append(measure_sgcs(codec, rotated[None], config))
    return scores


@pytest.mark.parametrize(("rank", "slots"), [(1, 2), (1, 4), (1, 8), (2, 4), (3, 2), (4, 4)])
def test_a_codeword_comes_back(codec, rank, slots):
    scores = np.array(search_codewords(codec, np.random.default_rng(rank), rank, slots, (1, 2, 3, 5, 7, 8)))
    assert np.mean(scores > 1 - 1e-6) >= 0.6 and scores.min() > 0.99


@pytest.mark.acceptance
@pytest.mark.parametrize("slots", [2, 4, 8])
def test_nearly_all_codewords_come_back_exactly(codec, slots):
    rng = np.random.default_rng(0)
    scores = np.concatenate(
        [search_codewords(codec, rng, rank, slots, range(1, 10)) for rank in (1, 2, 3, 4) * 3]
    )
    print(
        f"\nN4 = {slots}: {np.sum(scores > 1 - 1e-6)} of {len(scores)} exact, worst SGCS {scores.min():.4f}"
    )
    assert np.mean(scores > 1 - 1e-6) > 0.9 and scores.min() > 0.99


@pytest.mark.parametrize(("rank", "slots"), [(1, 4), (2, 2), (2, 8)])
def test_the_search_beats_the_textbooks_and_ignores_each_samples_phase(codec, rank, slots):
    rng, config = np.random.default_rng(0), make_config(16, 1, rank, 13, 3, slots)
    targets, codebook = draw_moving_precoders(rng, 4, slots, rank, 0.25), codec.get_format(config).codebook
    actual = measure_sgcs(codec, targets, config)
    rotated = targets * 1j ** rng.integers(4, size=(*targets.shape[:-1], 1))
    assert measure_sgcs(codec, rotated, config) == pytest.approx(actual, abs=1e-3)
    textbook = [codebook.precoders(search(codebook, target, Effort())) for target in targets]
    assert actual > compute_sgcs(targets, textbook) + 0.01


def test_it_beats_release_16_with_more_bits_on_a_moving_channel_and_matches_it_on_a_static_one(codec):
    release_16, rng = load_codec("etype2"), np.random.default_rng(0)
    moving, static = (draw_moving_precoders(rng, 8, 4, 1, max_doppler) for max_doppler in (0.28, 0))
    doppler, smaller, larger = (make_config(16, 1, 1, 13, combination, 4) for combination in (3, 3, 6))
    assert measure_sgcs(codec, moving, doppler) > measure_sgcs(release_16, moving, larger) + 0.03
    assert measure_sgcs(codec, static, doppler) > measure_sgcs(release_16, static, smaller)


@pytest.mark.parametrize(("rank", "slots"), [(1, 4), (2, 2)])
def test_more_bits_give_a_better_precoder(codec, rank, slots):
    targets = draw_moving_precoders(np.random.default_rng(0), 4, slots, rank, 0.25)
    configs = [
        make_config(16, 1, rank, 13, None, slots, max_bits=rank * bits) for bits in (20, 60, 100, 140, 220)
    ]
    assert (np.diff([measure_sgcs(codec, targets, config) for config in configs]) > 0).all()


@pytest.mark.parametrize(
    ("n1", "n2", "subbands", "combination", "slots"),
    [(2, 1, 1, 1, 8), (2, 1, 5, 2, 4), (4, 2, 2, 6, 2), (3, 2, 20, 1, 2)],
)
def test_any_input_and_max_bits_give_a_valid_report(codec, n1, n2, subbands, combination, slots):
    rng = np.random.default_rng(subbands)
    for rank in 1, 2, 4:
        case = n1, n2, rank, subbands, combination, slots
        shape, (min_bits, max_bits) = (
            make_config(*case).input_shape,
            codec.get_payload_bit_range(make_config(*case)),
        )
        noise, mask = rng.normal(size=(*shape, 2)) @ [1, 1j], rng.random((*shape[:-1], 1)) < 0.5
        targets = np.array([mask * noise, mask * np.ones_like(noise), 0 * noise])
        for bit_limit in min_bits, int(rng.integers(min_bits, max_bits)), max_bits - 1:
            config = make_config(*case, max_bits=bit_limit)
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                payloads = codec.encode_batch(targets, config)
            assert max(payload.num_bits for payload in payloads) <= bit_limit
            np.testing.assert_allclose(np.linalg.norm(codec.decode_batch(payloads, config), axis=-1), 1, 1e-5)


@pytest.mark.parametrize("case", [(1, 13, 1, 4), (2, 22, 2, 8), (4, 5, 3, 2)], ids=str)
def test_a_corrupted_payload_is_refused_or_is_another_valid_report(codec, case):
    report_format, accepted_count = codec.get_format(make_config(8, 2, *case)), 0
    bits = parse_bits(*ReferenceReport(np.random.default_rng(0), 8, 2, *case).format_groups())
    for value in (bits.value ^ 1 << index for index in range(bits.size)):
        with suppress(CorruptPayloadError):
            pmi = report_format.unpack_pmi(reader := BitReader(Bits(value, bits.size)))
            np.testing.assert_allclose(np.linalg.norm(report_format.compute_precoders(pmi), axis=-1), 1)
            assert report_format.pack_pmi(pmi).value == value >> reader.rest.size
            accepted_count += 1
    assert 0 < accepted_count < bits.size


def test_the_unused_doppler_index_is_refused(codec):
    case = 8, 2, 1, 13, 3, 4
    report = ReferenceReport(np.random.default_rng(0), *case)
    report.i110 = [3]
    with pytest.raises(CorruptPayloadError, match="Doppler index is out of range: 3 > 2"):
        codec.decode(to_payload(parse_bits(*report.format_groups())), make_config(*case))
