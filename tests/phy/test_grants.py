"""Payloads that are sized to a grant and sent without a size header."""

import math

import pytest

from csilink.csi.errors import InputError
from csilink.csi.payload import BitPayload
from csilink.phy.uplink import (
    Delivery,
    UplinkConfig,
    carry,
    compute_max_payload_bits,
    compute_min_channel_uses,
    uses_needed,
)
from tests.phy.payloads import count_errors, draw_payload, draw_symbols


def test_104_uses_at_0_db_carry_over_48_bits_with_only_a_crc():
    uplink = UplinkConfig(snr_db=0, channel_uses=104)
    capacity = compute_max_payload_bits(uplink)
    assert 48 <= capacity < 104 * math.log2(1 + 1) - 11
    sent = draw_payload(capacity)
    assert carry(sent, uplink, 0, block_bits=capacity) == Delivery(sent, None, 11, 104)
    assert sum(count_errors(capacity, uplink, 1000, size_known=True)) <= 10


def test_a_short_payload_is_zero_padded_and_the_padding_is_overhead():
    delivery = carry(BitPayload(b"\xff\xff", 10), UplinkConfig(snr_db=20, channel_uses=50), 0, block_bits=30)
    assert delivery == Delivery(BitPayload(b"\xff\xc0\0\0", 30), None, 20 + 11, 50)


def test_a_payload_longer_than_the_block_does_not_fit():
    delivery = carry(draw_payload(31), UplinkConfig(snr_db=20, channel_uses=50), 0, block_bits=30)
    assert delivery == Delivery(None, "does-not-fit", channel_uses=50)


@pytest.mark.parametrize("modulation", [None, "qpsk", "16qam", "64qam"])
@pytest.mark.parametrize("rate", [{}, {"code_rate": 1}, {"code_rate": 0.3}, {"channel_uses": 40}], ids=str)
def test_every_short_block_arrives_and_up_to_11_bits_have_no_overhead(rate, modulation):
    uplink = UplinkConfig(snr_db=60, modulation=modulation, **rate)
    for bit_count in range(1, 22):
        delivery = carry(draw_payload(bit_count, 1), uplink, 0, block_bits=bit_count)
        assert delivery.payload == draw_payload(bit_count, 1)
        assert delivery.overhead_bits == (0 if bit_count <= 11 else 6 if bit_count < 20 else 11)


@pytest.mark.parametrize(
    "options",
    [{"snr_db": -10}, {"snr_db": 0.37}, {"snr_db": 25}, {"snr_db": 9, "uplink": "tdl-c", "bs_antennas": 2}],
    ids=str,
)
def test_the_minimum_grant_is_the_first_with_enough_capacity(options):
    capacities = [
        compute_max_payload_bits(UplinkConfig(channel_uses=uses, **options)) for uses in range(1, 700)
    ]
    assert capacities == sorted(capacities)
    for bit_count in 1, 2, 3, 11, 12, 20, 25:
        expected = next(uses for uses, capacity in enumerate(capacities, 1) if capacity >= bit_count)
        assert compute_min_channel_uses(bit_count, UplinkConfig(**options)) == expected


def test_the_capacity_follows_the_scheduled_snr_and_can_be_zero():
    assert compute_max_payload_bits(UplinkConfig(snr_db=0)) is None
    assert compute_max_payload_bits(UplinkConfig(snr_db=-10, channel_uses=20)) == 0
    uses = uses_needed(200, 5, size_known=True)
    assert compute_max_payload_bits(UplinkConfig(snr_db=-10, scheduled_snr_db=5, channel_uses=uses)) in (
        200,
        201,
    )


def test_invalid_sizes_are_refused():
    uplink = UplinkConfig(snr_db=0, channel_uses=104)
    with pytest.raises(InputError, match=r"block_bits: .* 1 to 65,535 bits a report, not 0"):
        carry(draw_payload(0), uplink, 0, block_bits=0)
    with pytest.raises(InputError, match="omit block_bits"):
        carry(draw_symbols(10), uplink, 0, block_bits=10)
    with pytest.raises(InputError, match="no grant of up to 8,388,608"):
        compute_min_channel_uses(1000, UplinkConfig(snr_db=-30, uplink="rayleigh"))


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("model", "antenna_count"), [("awgn", 1), ("rayleigh", 2), ("tdl-a", 2), ("tdl-c", 1)]
)
def test_a_full_grant_loses_at_most_one_percent(model, antenna_count):
    report_count = 3000
    for snr_db in 0, 10, 20:
        for uses in 3, 24, 104, 400:
            options = {"uplink": model, "bs_antennas": antenna_count, "seed": snr_db + uses}
            uplink = UplinkConfig(snr_db=snr_db, channel_uses=uses, **options)
            if capacity := compute_max_payload_bits(uplink):
                error_rate = sum(count_errors(capacity, uplink, report_count, size_known=True)) / report_count
                print(f"\n{model}, {snr_db} dB, {uses} uses: {capacity} bits, {error_rate:.2%}", end="")
                assert error_rate <= 0.01


def test_a_block_of_mostly_padding_is_as_reliable_as_any_other():
    uplink = UplinkConfig(snr_db=10, channel_uses=1664)
    block_bits = compute_max_payload_bits(uplink)
    losses = [carry(BitPayload(b"\xa5", 8), uplink, index, block_bits=block_bits).loss for index in range(60)]
    assert sum(map(bool, losses)) <= 1
