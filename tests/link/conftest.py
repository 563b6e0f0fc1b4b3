from functools import partial

import numpy as np
import pytest

from csilink.bs.handler import handle_decode
from csilink.channel.handler import handle_carry
from csilink.codecs import BitPayload, Codec, ReportConfig
from csilink.codecs.base import Decoded, Encoded
from csilink.csi.quality import compute_energies
from csilink.link import Link
from csilink.link.endpoints import Endpoints
from csilink.models.store import find_model, read_model
from csilink.rpc.repository import ModelRepository
from csilink.ue.handler import handle_encode
from csilink.v1 import report_pb2


class LosslessCodec(Codec[BitPayload]):
    """Sends the numbers themselves; of channels in the angle-delay domain, only the first 32 taps."""

    payload_type = BitPayload
    settings = frozenset({"feedback", "rank", "subbands", "layout"})
    native_config = ReportConfig(shape=(4, 4))

    def _resolve(self, config):
        self.last_config = config
        return config

    def _encode(self, csi, config, clock):
        kept = csi.copy()
        if config.domain == "angle-delay" and not config.reports_eigenvectors:
            kept[:, 32:] = 0
        payloads = [BitPayload(report.tobytes(), 8 * report.nbytes) for report in kept]
        return Encoded(payloads, 1 - compute_energies(kept) / compute_energies(csi))

    def _decode(self, payloads, config, clock):
        shape = (
            (*config.slot_axis, *config.precoder_shape) if config.reports_eigenvectors else config.input_shape
        )
        return Decoded(np.stack([np.frombuffer(p.data, np.complex64).reshape(shape) for p in payloads]), {})


@pytest.fixture
def lossless_codec():
    return LosslessCodec(read_model(find_model("type1")))


@pytest.fixture
def create_link(lossless_codec):
    """Creates a link whose uplink loses the indices in `lost`, and scales those in `altered` by 1e7."""

    def create_faulty_link(lost=(), altered=(), codec=lossless_codec):
        def carry_with_faults(request):
            response = handle_carry(request)
            for report in response.batch.reports:
                if report.index in lost:
                    report.ClearField("payload")
                    report.outcome = report_pb2.OUTCOME_CRC_FAILED
                elif report.index in altered:
                    report.bits.data = (np.frombuffer(report.bits.data, np.complex64) * 1e7).tobytes()
            return response

        repository = ModelRepository([codec])
        methods = partial(handle_encode, repository), carry_with_faults, partial(handle_decode, repository)
        return Link(Endpoints(codec.id, codec.capabilities, *methods))

    return create_faulty_link


@pytest.fixture(scope="session")
def make_rayleigh_channel():
    def sample_channel(*shape):
        return np.random.default_rng(1).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]

    return sample_channel


@pytest.fixture(scope="session")
def get_metrics():
    """Returns a result's summary without its latencies, which no two runs share."""
    return lambda result: {name: value for name, value in result.summary().items() if name != "latency_ms"}
