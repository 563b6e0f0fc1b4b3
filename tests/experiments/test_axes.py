"""The parser of option values."""

import pytest

from csilink.experiments.axes import parse_axis


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("c", "0:0.4:0.1", [0, 0.1, 0.2, 0.3, 0.4]),
        ("snr_db", ["None, 5:-5:-5", 5, "20"], [None, 5, 0, -5, 20]),
        ("max_bits", "1e2:300:1e2", [100, 200, 300]),
        ("layout", "8x4,8x2x2", [(8, 4, 1), (8, 2, 2)]),
        ("layout", [8, 2, 2], [(8, 2, 2)]),
        ("layout", [[8, 4], [8, 2, 2]], [(8, 4, 1), (8, 2, 2)]),
        ("cqi", "3,4x5", [(3,), (4, 5)]),
        ("modulation", "qpsk,16qam", ["qpsk", "16qam"]),
        ("seed", 2**64 - 1, [2**64 - 1]),
        ("rank", "1:2:1,auto", [1, 2, "auto"]),
        ("options", ["b=x", "a=1,2"], [(("a", "1"), ("b", "x")), (("a", "2"), ("b", "x"))]),
        ("options", {"a": [1, 2]}, [(("a", "1"),), (("a", "2"),)]),
    ],
)
def test_axis_values_are_parsed_idempotently(name, values, expected):
    assert parse_axis(name, values) == expected
    assert parse_axis(name, expected) == expected
