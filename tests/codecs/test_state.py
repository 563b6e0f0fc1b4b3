"""Codec state as a value, and a plugin's own options, on a scheme that sends differences."""

import numpy as np
import pytest

from csilink.codecs import BitPayload, Codec, ReportConfig
from csilink.codecs.base import Decoded, Encoded
from csilink.common.validation import ValidatedModel
from csilink.csi.errors import InputError
from csilink.models.store import find_model, read_model


class DifferenceOptions(ValidatedModel):
    temporal: bool = True


class DifferenceCodec(Codec[BitPayload]):
    """Sends a report's difference from the previous one, or no bits if there is none."""

    payload_type = BitPayload
    settings = frozenset({"options"})
    native_config = ReportConfig(shape=(2, 3, 4))
    _encode = _decode = None

    def is_stateful(self, config):
        return config.parse_options(DifferenceOptions).temporal

    def _resolve(self, config):
        return config

    def _encode_stateful(self, csi, states, config, clock):
        differences = csi - np.stack([read_state(state, config) for state in states])
        data = [difference.tobytes() * bool(difference.any()) for difference in differences]
        payloads = [BitPayload(each, 8 * len(each)) for each in data]
        return Encoded(payloads, np.zeros(len(csi)), [report.tobytes() for report in csi])

    def _decode_stateful(self, payloads, states, config, clock):
        pairs = zip(payloads, states, strict=True)
        csi = np.stack(
            [read_state(payload.data, config) + read_state(state, config) for payload, state in pairs]
        )
        return Decoded(csi, {}, [report.tobytes() for report in csi])


def read_state(data, config):
    return (
        np.frombuffer(data, np.complex64).reshape(config.shape)
        if data
        else np.zeros(config.shape, np.complex64)
    )


@pytest.fixture
def codec():
    return DifferenceCodec(read_model(find_model("type1")))


def test_each_end_carries_its_state_across_calls_and_chunks(codec):
    config, ue_states, bs_states = codec.native_config, None, None
    csi = np.arange(70 * 24).reshape(70, *config.shape).astype(np.complex64)
    for changed_count in 70, 3, 0:
        csi[:changed_count] += 1j
        encoded = codec.encode_each(csi, config, states=ue_states)
        decoded = codec.decode_each(encoded.payloads, config, states=bs_states)
        ue_states, bs_states = encoded.states, decoded.states
        assert sum(payload.num_bits > 0 for payload in encoded.payloads) == changed_count
        assert np.array_equal(decoded.csi, csi)


def test_a_wrong_state_count_is_refused(codec):
    with pytest.raises(InputError, match="states has 2 entries"):
        codec.encode_each(np.ones((1, 2, 3, 4), complex), codec.native_config, states=[b"", b""])


def test_a_scheme_validates_its_own_options(codec, context):
    config = ReportConfig(shape=(2, 3, 4), options={"temporal": False})
    assert not codec.is_stateful(config) and config == ReportConfig(**config.model_dump()) and hash(config)
    with pytest.raises(InputError, match=r"^temporl"):
        codec.resolve(ReportConfig(shape=(2, 3, 4), options={"temporl": 1}))
    with pytest.raises(InputError, match="does not support the parameter options"):
        context.resolve(config)
