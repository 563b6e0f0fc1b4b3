"""Fixed-length coding, and the zero-shot coder on a small text model with random weights."""

import numpy as np
import pytest
import torch

from csilink.codecs import BitPayload, ReportConfig, load_codec
from csilink.codecs.clock import StageClock
from csilink.codecs.runtime import RuntimeOptions
from csilink.codecs.tclnet.llm import CRC_BITS, load_text_model
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.link import Link

HEADER_BITS = 13 + 12  # Gain and alignment.


def make_config(**settings):
    return ReportConfig(shape=(32, 32), domain="angle-delay", **settings)


@pytest.fixture(scope="module")
def text_models(tmp_path_factory):
    """Two directories whose weights differ in their last bits, as two machines' arithmetic does."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    vocabulary = {byte: n for n, byte in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=[])
    torch.manual_seed(0)
    sizes = transformers.GPT2Config(vocab_size=257, n_embd=16, n_layer=1, n_head=1, initializer_range=0.3)
    network, directories = transformers.GPT2LMHeadModel(sizes), []
    for name in "llm", "drifted":
        directories.append(str(tmp_path_factory.mktemp(name)))
        network.save_pretrained(directories[-1])
        tokenizer.save_pretrained(directories[-1])
        network.transformer.ln_f.weight.data *= 1 + 1e-5
    return directories


@pytest.mark.parametrize("bits", [3, 7])
def test_fixed_length_coding_sends_the_same_symbols_in_exactly_their_bits(tclnet, uma, bits):
    fixed, hybrid = make_config(coder="fixed", quantiser_bits=bits), make_config(quantiser_bits=bits)
    payloads = tclnet.encode_batch(uma[:3], fixed)
    assert {payload.num_bits for payload in payloads} == {HEADER_BITS + 128 * bits}
    expected = tclnet.decode_batch(tclnet.encode_batch(uma[:3], hybrid), hybrid)
    assert np.array_equal(tclnet.decode_batch(payloads, fixed), expected)
    with pytest.raises(CorruptPayloadError):
        tclnet.decode(BitPayload(payloads[0].data, payloads[0].num_bits - 1), fixed)


def test_the_llms_stream_is_as_long_as_one_full_pass_predicts(tiny_model, text_models, uma):
    codec, config = (
        load_codec(tiny_model, RuntimeOptions(llm=text_models[0])),
        make_config(coder="llm", quantiser_bits=6),
    )
    payload, symbols = (
        codec.encode(uma[0], config),
        codec.analyse(uma[:1], config, StageClock())[0].symbols[0],
    )
    fixed = make_config(coder="fixed", quantiser_bits=6)
    assert np.array_equal(codec.decode(payload, config), codec.decode(codec.encode(uma[0], fixed), fixed))

    model = load_text_model(text_models[0])
    tokens, prompt = model.build_prompt(6)
    assert model.tokenizer.decode(tokens) == bytes(range(0x21, 0x21 + 64)).decode()
    with torch.no_grad():
        logits = model.network(torch.tensor([prompt + [tokens[symbol] for symbol in symbols]])).logits[0]
    nats = -logits[len(prompt) - 1 : -1, tokens].log_softmax(1)[range(len(symbols)), symbols].sum()
    stream_bits = payload.num_bits - 13 - codec.count_shift_bits(config) - CRC_BITS
    assert stream_bits == pytest.approx(float(nats) / np.log(2) + 1, abs=1.5)


def test_other_probabilities_at_the_bs_are_reported_and_never_decoded(tiny_model, text_models, uma):
    ue, bs = (load_codec(tiny_model, RuntimeOptions(llm=directory)) for directory in text_models)
    config = make_config(coder="llm", quantiser_bits=6)
    decoded = bs.decode_each(ue.encode_batch(uma[:4], config), config)
    assert len(decoded.corrupt) == 4 and "other probabilities" in decoded.corrupt[0] and not decoded.csi.any()


def test_the_llm_stops_at_the_next_symbol_after_cancellation(tiny_model, text_models, uma, monkeypatch):
    codec, clock, steps = load_codec(tiny_model, RuntimeOptions(llm=text_models[0])), StageClock(), []
    model = load_text_model(text_models[0])
    predict_logits = model.predict_logits

    def check_cancelled():
        if len(steps) == 2:
            raise TimeoutError

    monkeypatch.setattr(model, "predict_logits", lambda *args: steps.append(1) or predict_logits(*args))
    monkeypatch.setattr(clock, "check_cancelled", check_cancelled)
    with pytest.raises(TimeoutError):
        codec.encode_batch(uma[:1], make_config(coder="llm", quantiser_bits=6), clock)
    assert len(steps) == 2


def test_only_the_operator_can_select_an_llm(services, tiny_model, text_models, uma, tmp_path):
    with Link.remote("tiny", **services.keywords) as link, pytest.raises(InputError, match="--llm"):
        link.run(uma[:1], domain="angle-delay", coder="llm")
    with Link.local(tiny_model, llm=text_models[0]) as link:
        assert link.run(uma[:1], domain="angle-delay", coder="llm", quantiser_bits=4).outcomes.tolist() == [
            "delivered"
        ]
        with pytest.raises(InputError, match=r"needs 128 character tokens; .* has 94"):
            link.run(uma[:1], domain="angle-delay", coder="llm", quantiser_bits=7)
    with pytest.raises(InputError, match="cannot load the LLM"):
        Link.local(tiny_model, llm=str(tmp_path))


def test_c_belongs_to_the_hybrid_coder(tclnet):
    with pytest.raises(InputError, match="does not support the parameters c"):
        tclnet.resolve(make_config(coder="fixed", c=0.5))
    assert tclnet.resolve(make_config(coder="hybrid")) == tclnet.resolve(make_config())
