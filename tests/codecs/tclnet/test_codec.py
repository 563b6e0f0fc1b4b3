"""Reports of other shapes than a model's own, and the bounds on work and memory."""

import tracemalloc

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.clock import StageClock
from csilink.csi.errors import InputError
from csilink.csi.quality import error_ratios, nmse_db
from csilink.csi.transform import to_frequency


def measure_nmse_db(codec, csi, domain):
    config = ReportConfig(shape=csi.shape[1:], domain=domain)
    return nmse_db(error_ratios(csi, codec.decode_batch(codec.encode_batch(csi, config), config)))


class CountingClock(StageClock):
    check_count = 0

    def check_cancelled(self):
        self.check_count += 1


@pytest.mark.parametrize("tap_count", [1, 4, 13])
def test_fewer_taps_than_the_model_has_score_as_well_as_zero_padded_ones(tclnet, uma, tap_count):
    csi = uma[:16, :tap_count]
    padded_db = measure_nmse_db(tclnet, np.pad(csi, [(0, 0), (0, 32 - tap_count), (0, 0)]), "angle-delay")
    assert padded_db < -7
    assert measure_nmse_db(tclnet, csi, "angle-delay") < padded_db + 0.5
    assert measure_nmse_db(tclnet, to_frequency(csi), "frequency") < padded_db + 0.5


def test_many_receive_antennas_need_little_memory(tclnet, uma):
    config = ReportConfig(shape=(32, 1, 32), domain="angle-delay")
    payloads = tclnet.encode_batch(uma[None, :32, :1], config) * 4
    tracemalloc.start()
    try:
        tclnet.decode_batch(payloads, config)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40e6  # The 128 sequences in one batch take over 50 MB.


def test_cancellation_is_checked_for_each_large_report_and_each_lm_step(tclnet):
    csi, clock = np.ones((3, 4096, 32), np.complex64), CountingClock()
    config = tclnet.resolve(ReportConfig(shape=csi.shape[1:]))
    batch, _ = tclnet.analyse(csi, config, clock)
    assert clock.check_count == 3
    payloads = tclnet.pack(batch, config, clock := CountingClock())
    assert clock.check_count >= 3 * 128 / 32
    tclnet.unpack(payloads, config, clock := CountingClock(), {})
    assert clock.check_count >= 128


def test_a_report_with_too_many_symbols_for_the_llm_is_refused():
    config = ReportConfig(shape=(4, 32, 32), coder="llm")
    with pytest.raises(InputError, match=r"2048 symbols per report.*at most 1024"):
        load_codec("tclnet-cost-cr4").resolve(config)
