import sys
import threading
from math import comb

import numpy as np
import pytest
from scipy.stats import entropy

from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.alignment import align_reports
from csilink.codecs.tclnet.coding import EntropyCodingConfig
from csilink.codecs.tclnet.lm_kernels import predict_frequencies
from csilink.codecs.tclnet.lossless import LosslessCoder
from csilink.csi.gain import normalise_reports
from csilink.csi.quality import nmse_db
from csilink.datasets.generate import generate_csi
from csilink.datasets.scenario import Scenario
from csilink.entropy.bits import Bits, join
from csilink.entropy.range_coder import StreamDecoder
from csilink.integer_nn.attention import allocate_kv_cache
from csilink.models.store import find_model, read_model
from csilink.training.tclnet.evaluation import evaluate


@pytest.fixture(scope="module")
def symbols(tclnet, uma):
    return tclnet.analyse(
        uma[:4], tclnet.native_config.model_copy(update={"quantiser_bits": 7}), StageClock()
    )[0].symbols


@pytest.fixture(scope="module")
def measured(uma):
    return evaluate(read_model(find_model("tclnet-uma-cr16")), uma, "angle-delay")


@pytest.fixture(scope="module")
def coders(tclnet):
    """By framing, on the same probability models."""
    arguments = (
        tclnet.lossless.lm,
        read_model(find_model(tclnet.id)).tensors["fm_counts"],
        tclnet.lossless.order,
    )
    return {framing: LosslessCoder(*arguments, framing) for framing in ("split-lm", "length-prefixed")}


@pytest.mark.parametrize("framing", ["split-lm", "length-prefixed"])
@pytest.mark.parametrize("selection", ["static", "per-report"])
@pytest.mark.parametrize("bits", [3, 5, 7])
def test_round_trips_with_streams_of_any_length(coders, symbols, framing, selection, bits):
    coder, rng = coders[framing], np.random.default_rng(bits)
    constants = [np.full(128, value) for value in (0, 2 ** (bits - 1), 2**bits - 1)]
    sent = np.array([symbols[0] >> (7 - bits), rng.integers(2**bits, size=128), *constants])
    for fm_count in 0, bits - 2, 51, 127 - bits, 127, 128:
        coding = EntropyCodingConfig(fm_count / 128, selection, bits)
        parts = [coder.encode_symbols(report, coding, StageClock()) for report in sent]
        assert max(part.size for part in parts) <= coder.compute_max_bits(coding)
        padded = [join(part, Bits(int(rng.integers(2**40)), 40)) for part in parts]
        truncated = [Bits(part.value >> 1, part.size - 1) for part in parts]
        received, corrupt = coder.decode_parts(parts + padded + truncated, coding, StageClock())
        assert np.array_equal(received[:10], np.tile(sent, (2, 1))) and sorted(corrupt) == list(range(10, 15))


def test_splitting_the_lm_stream_saves_the_whole_length_field(coders, symbols):
    coding = EntropyCodingConfig(0.5, "static", 7)
    for report in symbols:
        split, prefixed = (
            coder.encode_symbols(report, coding, StageClock()).size for coder in coders.values()
        )
        assert prefixed - split == np.ceil(np.log2(25 * 64 + 3))


def test_per_report_selection_takes_the_largest_entropy_differences(tclnet, symbols):
    coder, coding = tclnet.lossless, EntropyCodingConfig(0.75, "per-report", 7)
    lm_frequencies = coder.lm.compute_frequencies(symbols[0, coder.order], coder.order, 7)
    differences = entropy(coder.get_fm_frequencies(coder.order, 7), base=2, axis=1) - entropy(
        lm_frequencies, base=2, axis=1
    )
    selected = coder.select_lm_indices(symbols[0], coding, StageClock())
    assert len(selected) == 32
    assert differences[selected].min() > np.delete(differences, selected).max() - 1e-3
    mask_bits = coder.count_framing_bits(coding) - coder.count_framing_bits(
        EntropyCodingConfig(0.75, "static", 7)
    )
    assert mask_bits == np.ceil(np.log2(float(comb(128, 32))))


@pytest.mark.parametrize(("framing", "lm_step_count"), [("split-lm", 3), ("length-prefixed", 77)])
@pytest.mark.parametrize("stalled", ["lm", "fm"])
def test_the_streams_decode_in_parallel(coders, symbols, monkeypatch, framing, lm_step_count, stalled):
    """The FM finishes while the LM is stalled, and the LM takes `lm_step_count` steps while the FM is."""
    coder, coding = coders[framing], EntropyCodingConfig(0.4, "static", 7)
    part = coder.encode_symbols(symbols[0], coding, StageClock())
    events, lm_steps = {"lm": threading.Event(), "fm": threading.Event()}, []
    decode_symbol, decode_all = StreamDecoder.decode_symbol, StreamDecoder.code

    def decode_lm_symbol(self, frequencies):
        assert stalled == "fm" or events["fm"].wait(60)
        lm_steps.append(self)
        if lm_steps.count(self) == lm_step_count:
            events["lm"].set()
        return decode_symbol(self, frequencies)

    def decode_fm_symbols(self, *arguments):
        assert stalled == "lm" or events["lm"].wait(60)
        decoded = decode_all(self, *arguments)
        events["fm"].set()
        return decoded

    monkeypatch.setattr(StreamDecoder, "decode_symbol", decode_lm_symbol)
    monkeypatch.setattr(StreamDecoder, "code", decode_fm_symbols)
    received, corrupt = coder.decode_parts([part], coding, StageClock())
    assert not corrupt and np.array_equal(received[0], symbols[0])


def test_the_lm_kernel_releases_the_gil(tclnet, symbols):
    """With thread switches disabled, this thread can run during the kernel only if that releases the GIL."""
    lm, order = tclnet.lossless.lm, tclnet.lossless.order
    lm.compute_frequencies(symbols[0], order, 7)
    batch, positions = np.zeros((32, 128), np.int32), np.tile(order, (32, 1))
    shape = tclnet.architecture.lm
    cache, frequencies = allocate_kv_cache(32, shape.blocks, shape.heads, 128), np.zeros((32, 128, 128))
    arguments = lm._weights, cache, batch, positions, 7, 0, 128, frequencies
    worker, interval_s = threading.Thread(target=predict_frequencies, args=arguments), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        was_running = not frequencies[-1, -1].any()
        worker.join()
    finally:
        sys.setswitchinterval(interval_s)
    assert was_running and frequencies[-1, -1].any()


def test_the_shipped_model_beats_the_klt_of_other_aligned_channels(tclnet, measured, uma):
    training = generate_csi(Scenario(scenario="uma", samples=500, seed=5))
    template = read_model(find_model(tclnet.id)).tensors["template"]
    training, test = (
        align_reports(normalise_reports(csi)[0], "angle-delay", template, "delay-angle")[0].reshape(-1, 1024)
        for csi in (training, uma)
    )
    basis = np.linalg.svd(training, full_matrices=False)[2][:64]
    klt_db = nmse_db(1 - np.linalg.norm(test @ basis.conj().T, axis=1) ** 2)
    assert -8 < klt_db < -4 and measured["nmse_db"] < klt_db - 0.5


def test_bits_fall_with_c_and_the_default_selection_sends_fewer(measured, tclnet):
    payload, framing = measured["payload_bits"], measured["framing_bits"]
    for selection in payload:
        assert (np.diff(np.subtract(payload[selection], framing[selection])) > 0).all()
    assert tclnet.resolve(tclnet.native_config).selection == min(payload, key=lambda name: sum(payload[name]))


def test_streams_are_near_their_ideal_lengths(measured):
    bits = measured["symbol_bits"]
    assert bits["lm_stream"] < bits["fm_stream"] < bits["single_marginal"] < bits["fixed_length"]
    assert 0 < bits["lm_stream"] - bits["integer_lm"] < 2 and 0 < bits["fm_stream"] - bits["fm"] < 2
    assert bits["integer_lm"] == pytest.approx(bits["float_lm"], rel=0.002)
    assert measured["payload_bits"]["static"][0] == pytest.approx(bits["lm_stream"] + 13 + 12, abs=0.06)
