"""`carry`, as the channel service calls it."""

import hashlib
import math
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from scipy.stats import binom

from csilink.csi.errors import InputError
from csilink.csi.payload import BitPayload, SymbolPayload
from csilink.phy.allocation import MAX_PAYLOAD_BITS
from csilink.phy.awgn import compute_noise_variance
from csilink.phy.channel import Channel
from csilink.phy.config import MAX_CHANNEL_USES
from csilink.phy.modulation import demodulate_symbols
from csilink.phy.polar.segmentation import decode_message
from csilink.phy.transceiver import BitTransmission
from csilink.phy.uplink import Delivery, Modulation, UplinkConfig, carry, check_workload, on_air, uses_needed
from tests.phy.payloads import count_errors, draw_payload, draw_symbols

MODULATIONS = [None, "qpsk", "16qam", "64qam"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"snr_db": math.nan}, "snr_db"),
        ({"snr_db": math.inf}, "snr_db"),
        ({"snr_db": -30.1}, "-30"),
        ({"snr_db": 60.1}, "60"),
        ({"snr_db": 0, "channel_uses": 0}, "channel_uses"),
        ({"snr_db": 0, "channel_uses": MAX_CHANNEL_USES + 1}, "8388608"),
        ({"snr_db": 0, "code_rate": 0}, "code_rate"),
        ({"snr_db": 0, "code_rate": 1.01}, "code_rate"),
        ({"snr_db": 0, "code_rate": math.nan}, "code_rate"),
        ({"snr_db": 0, "modulation": "256qam"}, "64qam"),
        ({"snr_db": 0, "channel_uses": 100, "code_rate": 0.5}, "only one"),
        ({"channel_uses": 100}, "give snr_db"),
        ({"code_rate": 0.5}, "give snr_db"),
        ({"modulation": "qpsk"}, "give snr_db"),
        ({"uplink": "rayleigh"}, "give snr_db"),
        ({"bs_antennas": 2}, "give snr_db"),
        ({"scheduled_snr_db": 2}, "give snr_db"),
        ({"snr_db": 0, "bs_antennas": 257}, "256"),
        ({"loss_rate": 1.5}, "loss_rate"),
        ({"snr_db": 0, "scheduled_snr_db": 2, "code_rate": 0.5}, "only one"),
        ({"snr_db": 0, "uplink": "rayleigh", "uplink_delay_spread_ns": 30}, "requires uplink tdl-a or tdl-c"),
    ],
)
def test_invalid_options_are_refused(fields: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        UplinkConfig(**fields)


def test_reports_beyond_the_limits_are_refused() -> None:
    largest = draw_payload(MAX_PAYLOAD_BITS)
    with pytest.raises(InputError, match="65,535 bits"):
        carry(draw_payload(MAX_PAYLOAD_BITS + 1), UplinkConfig(snr_db=10), 0)
    with pytest.raises(InputError, match="raise the SNR"):
        carry(largest, UplinkConfig(snr_db=-30), 0)
    with pytest.raises(InputError, match="raise the code rate"):
        carry(largest, UplinkConfig(snr_db=0, code_rate=0.001), 0)
    with pytest.raises(InputError, match="index"):
        carry(largest, UplinkConfig(snr_db=0), -1)
    with pytest.raises(InputError, match="snr_db"):
        uses_needed(10, math.nan)
    with pytest.raises(InputError, match="not -1"):
        uses_needed(-1, 0)


def test_a_perfect_uplink_changes_nothing() -> None:
    bits, symbols = draw_payload(MAX_PAYLOAD_BITS + 1), draw_symbols(104)
    assert carry(bits, UplinkConfig(), 0) == Delivery(bits)
    assert carry(symbols, UplinkConfig(), 0) == Delivery(symbols, channel_uses=104)


@pytest.mark.parametrize("modulation", MODULATIONS)
@pytest.mark.parametrize("num_bits", [0, 1, 11, 12, 19, 20, 301, 1012, 1013, 1706, 1707, MAX_PAYLOAD_BITS])
def test_any_size_arrives_exactly_under_every_way_to_set_the_rate(
    num_bits: int, modulation: Modulation | None
) -> None:
    sent = draw_payload(num_bits)
    rates: list[dict[str, Any]] = [{}, {"code_rate": 1}, {"code_rate": 0.3}, {"channel_uses": num_bits + 40}]
    for rate in rates:
        delivery = carry(sent, UplinkConfig(snr_db=60, modulation=modulation, **rate), 0)
        assert (delivery.payload, delivery.loss) == (sent, None)


def test_the_lowest_snr_is_reachable() -> None:
    assert carry(draw_payload(100), UplinkConfig(snr_db=-30), 0).payload == draw_payload(100)


def test_bits_after_the_payloads_end_are_not_sent() -> None:
    assert carry(BitPayload(b"\xff\xff\xff", 10), UplinkConfig(snr_db=30), 0).payload == BitPayload(
        b"\xff\xc0", 10
    )


@pytest.mark.parametrize(
    ("num_bits", "overhead_bits"),
    [(5, 22), (12, 22 + 6), (19, 22 + 6), (300, 22 + 11), (1013, 22 + 1 + 2 * 11), (3584, 22 + 7 * 11)],
)
def test_header_crcs_and_filler_are_counted(num_bits: int, overhead_bits: int) -> None:
    delivery = carry(draw_payload(num_bits), UplinkConfig(snr_db=20, channel_uses=3300), 0)
    assert (delivery.overhead_bits, delivery.channel_uses) == (overhead_bits, 3300)


def test_a_code_rate_fixes_the_channel_uses_at_any_snr() -> None:
    for snr_db in (-10, 20):
        assert carry(draw_payload(189), UplinkConfig(snr_db=snr_db, code_rate=0.5), 0).channel_uses == 244
    uplink = UplinkConfig(snr_db=20, code_rate=0.5, modulation="16qam")
    assert carry(draw_payload(189), uplink, 0).channel_uses == 122


@pytest.mark.parametrize("uses", [1, 7, 104])
def test_a_report_too_large_for_its_grant_is_a_loss(uses: int) -> None:
    delivery = carry(draw_payload(620), UplinkConfig(snr_db=30, channel_uses=uses), 0)
    assert delivery == Delivery(None, "does-not-fit", channel_uses=uses)


def test_a_report_below_the_cliff_fails_its_crc() -> None:
    delivery = carry(draw_payload(300), UplinkConfig(snr_db=-10, channel_uses=400), 0)
    assert delivery == Delivery(None, "crc-failed", 33, 400)


def test_a_large_grant_loses_nothing() -> None:
    assert count_errors(20, UplinkConfig(snr_db=0, channel_uses=800), 3000) == (0, 0)


@pytest.mark.parametrize("named_bits", [100, 299, 301, MAX_PAYLOAD_BITS])
def test_the_receiver_learns_the_size_from_the_header_alone(named_bits: int) -> None:
    uplink, sent = UplinkConfig(snr_db=20), draw_payload(300)
    transmission = BitTransmission(sent, uplink, None)
    signal = transmission.modulate_payload()
    assert transmission.receive_payload(signal, Channel(uplink, 20, 0), lambda: None) == sent
    header = slice(uses_needed(300, 20) - uses_needed(300, 20, size_known=True))
    signal[header] = BitTransmission(draw_payload(named_bits), uplink, None).modulate_payload()[header]
    assert transmission.receive_payload(signal, Channel(uplink, 20, 0), lambda: None) is None


@pytest.mark.parametrize("snr_db", [-10, 0, 12.5, 25])
@pytest.mark.parametrize("num_bits", [0, 4, 60, 900, 4000])
def test_uses_needed_is_what_carry_takes_and_never_beats_capacity(num_bits: int, snr_db: float) -> None:
    uses = uses_needed(num_bits, snr_db)
    assert uses == carry(draw_payload(num_bits), UplinkConfig(snr_db=snr_db), 0).channel_uses
    body = uses_needed(num_bits, snr_db, size_known=True)
    assert num_bits / math.log2(1 + 10 ** (snr_db / 10)) <= body < uses
    assert (body == 0) == (num_bits == 0)


@pytest.mark.parametrize(("num_bits", "snr_db"), [(20, -10), (300, 0), (100, 10), (200, 18)])
def test_the_automatic_rate_is_safe_but_not_wasteful(num_bits: int, snr_db: float) -> None:
    assert sum(count_errors(num_bits, UplinkConfig(snr_db=snr_db), 1000)) <= 10
    degraded_uplink = UplinkConfig(snr_db=snr_db - 2, channel_uses=uses_needed(num_bits, snr_db))
    assert sum(count_errors(num_bits, degraded_uplink, 200)) > 10


def test_noise_depends_on_seed_and_index_alone() -> None:
    sent = draw_payload(189)

    def list_losses(seed: int, worker_count: int) -> list[str | None]:
        uplink = UplinkConfig(snr_db=1.2, code_rate=0.5, seed=seed)
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(lambda index: carry(sent, uplink, index).loss, range(200)))

    assert set(list_losses(1, 1)) == {None, "crc-failed"}
    assert list_losses(1, 1) == list_losses(1, 4) != list_losses(2, 1)


@pytest.mark.parametrize(("uses", "copies"), [(None, (1, 1)), (200_000, (1, 1)), (500_000, (3, 2))])
def test_symbols_get_noise_and_spare_uses_repeat_them(uses: int | None, copies: tuple[int, int]) -> None:
    sent = draw_symbols(200_000)
    delivery = carry(sent, UplinkConfig(snr_db=-5, channel_uses=uses), 0)
    assert isinstance(delivery.payload, SymbolPayload)
    assert (delivery.payload.side, delivery.channel_uses) == (sent.side, uses or 200_000)
    assert delivery.payload.symbols.dtype == np.complex64
    power = (abs(delivery.payload.symbols - sent.symbols) ** 2).reshape(2, -1).mean(axis=1)
    np.testing.assert_allclose(10 * np.log10(power * copies), 5, atol=0.05)


def test_symbols_refuse_what_cannot_apply_to_them() -> None:
    sent = draw_symbols(104)
    assert carry(sent, UplinkConfig(snr_db=0, channel_uses=103), 0).loss == "does-not-fit"
    for uplink in (UplinkConfig(snr_db=0, code_rate=0.5), UplinkConfig(snr_db=0, modulation="qpsk")):
        with pytest.raises(InputError, match="symbols, not bits"):
            carry(sent, uplink, 0)


def test_on_air_returns_the_symbols_that_carry_decodes() -> None:
    payload, uplink = BitPayload(bytes(range(25)), 200), UplinkConfig(snr_db=1, code_rate=0.5, seed=3)
    losses = []
    for index in range(40):
        sent, received = on_air(payload, uplink, index)
        np.testing.assert_allclose(np.abs(sent), 1, rtol=1e-6)
        losses.append(
            decode_message(demodulate_symbols(received, "qpsk", compute_noise_variance(1)), 200) is None
        )
        assert losses[-1] == bool(carry(payload, uplink, index).loss)
    assert 0 < sum(losses) < 40
    assert not len(on_air(payload, UplinkConfig(snr_db=1, channel_uses=20), 0)[1])
    symbols, uplink = draw_symbols(104), UplinkConfig(snr_db=0, channel_uses=300)
    assert np.array_equal(on_air(symbols, uplink, 5)[1], carry(symbols, uplink, 5).payload.symbols)


@pytest.mark.parametrize(
    ("options", "report_count", "expected"),
    [
        ({"snr_db": -9.37}, 30, "13555415b214"),
        ({"snr_db": 12.5}, 30, "7ef0c7675742"),
        ({"snr_db": 0, "code_rate": 0.5}, 30, "10664d282bf9"),
        ({"snr_db": -6, "code_rate": 0.5}, 30, "b443857de099"),
        ({"snr_db": 7, "code_rate": 0.5, "modulation": "16qam"}, 30, "3d4165604d82"),
        ({"snr_db": 12, "code_rate": 0.5, "modulation": "64qam"}, 30, "2e6b1b0bf4bc"),
        ({"snr_db": -26.2, "code_rate": 0.002}, 4, "2731d763a6cb"),
    ],
)
def test_awgn_deliveries_without_a_grant_equal_those_of_release_0_2(options, report_count, expected):
    digest, rng, uplink = hashlib.sha256(), np.random.default_rng(0), UplinkConfig(seed=7, **options)
    for num_bits in 1, 8, 19, 100, 400:
        for index in range(report_count):
            delivery = carry(BitPayload(rng.bytes(num_bits // 8 + 1), num_bits), uplink, index)
            received = delivery.payload and (delivery.payload.data, delivery.payload.num_bits)
            digest.update(
                repr((received, delivery.loss, delivery.overhead_bits, delivery.channel_uses)).encode()
            )
    assert digest.hexdigest()[:12] == expected


def test_awgn_symbols_equal_those_of_release_0_2():
    delivery = carry(SymbolPayload(np.ones(3, np.complex64)), UplinkConfig(snr_db=3, seed=7), 5)
    expected = [1.704181 + 0.5905422j, 0.9449281 + 0.3304406j, 0.6355126 - 0.8194475j]
    np.testing.assert_allclose(delivery.payload.symbols, expected, atol=2e-7)


@pytest.mark.parametrize("options", [{}, {"snr_db": 1.2, "code_rate": 0.5}, {"snr_db": 9, "uplink": "tdl-a"}])
def test_erasures_have_the_given_probability_and_change_no_other_report(options):
    sent, report_count = draw_payload(40), 600
    baseline = [carry(sent, UplinkConfig(**options), index) for index in range(report_count)]
    actual = [carry(sent, UplinkConfig(loss_rate=0.3, **options), index) for index in range(report_count)]
    for delivery, expected in zip(actual, baseline, strict=True):
        assert delivery in (expected, Delivery(None, "erased", expected.overhead_bits, expected.channel_uses))
    erased_count = sum(delivery.loss == "erased" for delivery in actual)
    assert binom.ppf(1e-3, report_count, 0.3) <= erased_count <= binom.isf(1e-3, report_count, 0.3)
    assert carry(draw_symbols(9), UplinkConfig(loss_rate=1), 0) == Delivery(None, "erased", channel_uses=9)


def test_the_largest_report_has_bounded_memory_and_checks_for_cancellation_throughout():
    uplink, checks = (
        UplinkConfig(snr_db=0, channel_uses=MAX_CHANNEL_USES, uplink="tdl-c", bs_antennas=256),
        [],
    )
    tracemalloc.start()
    delivery = carry(draw_payload(300), uplink, 0, check_cancelled=lambda: checks.append(None))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert delivery.payload == draw_payload(300)
    assert peak_bytes < 250e6 and len(checks) > 100

    def raise_timeout():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        carry(draw_payload(300), UplinkConfig(snr_db=0), 0, check_cancelled=raise_timeout)


def test_work_beyond_the_limits_is_refused_before_it_starts():
    uplink = UplinkConfig(snr_db=0, channel_uses=MAX_CHANNEL_USES)
    check_workload([(draw_payload(8), uplink, None)] * 32)
    with pytest.raises(InputError, match="268,435,456 channel uses"):
        check_workload([(draw_payload(8), uplink, None)] * 33)
    with pytest.raises(InputError, match="16,777,216"):
        carry(draw_payload(300), UplinkConfig(snr_db=0, channel_uses=MAX_CHANNEL_USES, modulation="64qam"), 0)


def test_warm_up_leaves_nothing_to_compile_and_imports_no_torch() -> None:
    script = """
import sys
from numba.core.event import install_recorder
from csilink.csi.payload import BitPayload
from csilink.phy.uplink import UplinkConfig, carry, warm_up_uplink

warm_up_uplink()
with install_recorder("numba:compiler_lock") as compilations:
    for rate in ({}, {"code_rate": 0.9, "modulation": "16qam"}, {"channel_uses": 5000}, {"uplink": "tdl-c"}):
        for snr_db in (-10, 5, 20):
            for num_bits in (0, 300, 4000):
                carry(BitPayload(bytes(500), num_bits), UplinkConfig(snr_db=snr_db, **rate), 0)
assert not compilations.buffer and not {"torch", "sionna"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.acceptance
@pytest.mark.parametrize("num_bits", [20, 100, 300, 900, 1500, 4000])
def test_the_automatic_rate_loses_at_most_one_percent(num_bits: int) -> None:
    report_count = 2000
    for seed, snr_db in enumerate(range(-10, 26, 5)):
        error_count = sum(
            count_errors(num_bits, UplinkConfig(snr_db=snr_db, seed=num_bits + seed), report_count)
        )
        uses = uses_needed(num_bits, snr_db)
        print(
            f"\n{num_bits} bits, {snr_db} dB: {uses} uses, {error_count / report_count:.2%} lost or wrong",
            end="",
        )
        assert error_count <= 0.01 * report_count


@pytest.mark.acceptance
def test_the_crc_misses_as_many_errors_as_eight_tries_at_eleven_bits_allow() -> None:
    report_count, failed, missed = 40_000, 0, 0
    for seed, snr_db in enumerate((-0.5, 0.25, 1.0)):
        uplink = UplinkConfig(snr_db=snr_db, channel_uses=160, seed=seed)
        lost, wrong = count_errors(100, uplink, report_count)
        failed, missed = failed + lost + wrong, missed + wrong
        print(f"\n{snr_db} dB: {lost} of {report_count} lost, {wrong} wrong", end="")
    print(f"\nthe CRC missed {missed} of {failed} errors: {missed / failed:.3%}, against {8 / 2**11:.3%}")
    assert binom.ppf(1e-3, failed, 8 / 2**11) <= missed <= binom.isf(1e-3, failed, 8 / 2**11)
