"""The context codec's options, limits and cancellation."""

import time

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.clock import StageClock
from csilink.codecs.context.rate import MAX_LEVEL, compute_scale_q4
from csilink.csi.errors import InputError
from tests.codecs.context.support import make_noise


class CancelledError(Exception):
    pass


class CancellingClock(StageClock):
    """Cancels after `timeout_s` of CPU time, and records the longest CPU time between two checks."""

    def __init__(self, timeout_s):
        super().__init__()
        self.checked_at, self.max_interval_s = time.thread_time(), 0
        self.deadline = self.checked_at + timeout_s

    def check_cancelled(self):
        now = time.thread_time()
        self.checked_at, self.max_interval_s = now, max(self.max_interval_s, now - self.checked_at)
        if now > self.deadline:
            raise CancelledError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (4, 1024, 256), "rank": 4, "subbands": 1024}, "32,768 subbands × ports.*at most 128"),
        ({"shape": (1025, 8)}, "up to 1024 subcarriers.*got 1025"),
        ({"shape": (8, 8), "layout": (8, 2, 1)}, "has 16 antennas; the CSI has 8"),
        ({"shape": (8, 8), "quality": 3, "max_bits": 99}, "quality or max_bits, not both"),
        ({"shape": (8, 8), "target_nmse_db": -9, "max_bits": 99}, "max_bits or target_nmse_db, not both"),
        ({"shape": (8, 8), "target_nmse_db": -9, "rank": 1}, "target_nmse_db needs channel feedback"),
    ],
)
def test_unsupported_configs_are_refused(context, options, message):
    with pytest.raises(InputError, match=message):
        context.resolve(ReportConfig(**options))


def test_a_model_without_tables_for_precoders_says_how_to_add_them():
    with pytest.raises(InputError, match="--feedback eigenvector --from context-cost"):
        load_codec("context-cost").resolve(ReportConfig(shape=(13, 8), domain="precoder"))


@pytest.mark.parametrize("options", [{"quality": 100}, {"rank": 4, "subbands": 128, "quality": 100}])
def test_the_largest_requests_check_for_cancellation_every_second(codec, options):
    codec.warm_up()
    csi, config = make_noise(4, 4, 1024, 256), ReportConfig(shape=(4, 1024, 256), **options)
    clock = CancellingClock(timeout_s=1)
    with pytest.raises(CancelledError):
        codec.encode_batch(csi, config, clock)
    assert clock.max_interval_s < 1


def test_a_level_is_a_32nd_of_an_octave():
    levels = np.arange(MAX_LEVEL + 1)
    actual = [compute_scale_q4(level) for level in levels.tolist()]
    np.testing.assert_allclose(actual, 16 * 2 ** (levels / 32), rtol=2e-4, atol=1)
