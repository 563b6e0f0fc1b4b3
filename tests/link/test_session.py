"""The slot loop, in process, with codecs that add no error."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from csilink.codecs import BitPayload, Codec, ReportConfig
from csilink.codecs.base import Decoded, Encoded
from csilink.csi.errors import InputError, ServiceError
from csilink.csi.precoders import to_precoders
from csilink.link import Link
from csilink.models.store import find_model, read_model


class DifferenceCodec(Codec[BitPayload]):
    """Sends the difference from the UE's last report. Each end tags its state, and checks the tag."""

    payload_type = BitPayload
    settings = frozenset()
    native_config = ReportConfig(shape=(1, 1))
    _encode = _decode = None

    def _resolve(self, config):
        return config

    def is_stateful(self, config):
        return True

    def _encode_stateful(self, csi, states, config, clock):
        differences = csi - self.parse_states(states, b"U")
        payloads = [BitPayload(difference.tobytes(), 64) for difference in differences]
        return Encoded(payloads, np.full(len(csi), np.nan), [b"U" + report.tobytes() for report in csi])

    def _decode_stateful(self, payloads, states, config, clock):
        csi = self.parse_states(states, b"B") + self.parse_states([p.data for p in payloads], b"")
        return Decoded(csi, {}, [b"B" + report.tobytes() for report in csi])

    @staticmethod
    def parse_states(states, tag):
        assert all(state.startswith(tag) for state in states if state)
        data = b"".join(state[len(tag) :] or bytes(8) for state in states)
        return np.frombuffer(data, np.complex64).reshape(-1, 1, 1)


def make_scalar_csi(*values):
    return np.array(values, np.complex64).reshape(-1, 1, 1)


def get_values(feedback):
    return feedback.csi.ravel().real.tolist()


def test_the_bs_holds_and_ages_each_ues_last_report_in_any_order(create_link):
    session = create_link().session()
    first = session.report(make_scalar_csi(1, 2, 3), ["a", 7, 2**40], loss_rate=[0, 0, 1])
    assert (get_values(first), first.rank.tolist(), first.cqi) == ([1, 2, 0], [1, 1, 0], None)
    assert first.age_slots.tolist() == [0, 0, -1]
    assert first.outcomes.tolist() == ["delivered", "delivered", "erased"]
    first.csi[:] = 99
    second = session.report(make_scalar_csi(4, 5, 0, 6), [2**40, 7, "a", "new"], loss_rate=[0, 1, 0, 0])
    assert (get_values(second), second.age_slots.tolist()) == ([4, 2, 1, 6], [0, 1, 1, 0])
    assert second.outcomes.tolist() == ["delivered", "erased", "skipped", "delivered"]
    assert (second.slot, second.payload_bits.tolist()) == (1, [64, 64, 0, 64])


def test_a_delayed_session_holds_what_a_run_holds(create_link):
    csi, lost_slots = make_scalar_csi(*range(1, 9)), {1, 4, 5}
    expected = create_link(lost=lost_slots).run(csi, slots=8, delay_slots=2)
    session = create_link(lost=lost_slots).session(delay_slots=2)
    slots = [session.report(report[None]) for report in csi]
    assert [get_values(each)[0] for each in slots] == get_values(expected) == [0, 0, 1, 1, 3, 4, 4, 4]
    assert [each.age_slots[0] for each in slots] == [-1, -1, 2, 3, 2, 2, 3, 4]


def test_a_ue_leaves_when_removed_or_after_the_timeout(create_link):
    session = create_link().session(ue_timeout_slots=2)
    session.report(make_scalar_csi(1, 2, 3))
    session.remove_ues([2, "unknown"])
    assert session.report(make_scalar_csi(), [], snr_db=[], channel_uses=100).csi.shape == (0, 1, 1)
    assert session.report(make_scalar_csi(0), [2]).rank.tolist() == [0]
    assert session.report(make_scalar_csi(0), [0]).age_slots.tolist() == [3]
    assert get_values(session.report(make_scalar_csi(0, 0), [0, 1])) == [1, 0]


def test_memory_stays_flat_while_ues_come_and_go(create_link):
    session, csi, sizes = create_link().session(), np.ones((20, 16, 16), np.complex64), []
    tracemalloc.start()
    for slot in range(40):
        session.report(csi, [-1, *range(20 * slot, 20 * slot + 19)])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < sizes[14] + 2 * csi.nbytes


def test_ranks_and_cqi_formats_differ_by_ue_and_are_padded(create_link, make_rayleigh_channel):
    csi = make_rayleigh_channel(3, 4, 8, 8)
    session = create_link().session(subbands=4, layout=(2, 2, 2))
    feedback = session.report(
        csi, rank=np.array([1, 3, 2]), report_cqi=["wideband", "subband", None], downlink_snr_db=[-5, 30, 0]
    )
    expected = to_precoders(csi, "frequency", 3, 4) * (np.arange(3) < [[1], [3], [2]])[..., None, None]
    np.testing.assert_allclose(feedback.csi, expected, atol=1e-6)
    assert feedback.rank.tolist() == [1, 3, 2] and feedback.cqi.shape == (3, 4)
    assert 0 < feedback.cqi[0].min() == feedback.cqi[0].max() < 15
    assert feedback.cqi[1:].tolist() == [[15] * 4, [0] * 4]
    held = session.report(csi, rank=1, report_cqi="wideband", loss_rate=1)
    assert np.array_equal(held.csi, feedback.csi) and np.array_equal(held.cqi, feedback.cqi)
    assert session.report(csi, rank=1, report_cqi="wideband").cqi.shape == (3,)


def test_each_ues_downlink_snr_selects_its_rank(create_link, make_rayleigh_channel):
    csi = make_rayleigh_channel(1, 4, 1, 8).repeat(2, axis=0)
    feedback = create_link().session(rank="auto").report(csi, downlink_snr_db=[-20, 30])
    assert feedback.rank.tolist() == [1, 4]
    assert feedback.csi.any((2, 3)).tolist() == [[True, False, False, False], [True] * 4]


def test_noise_depends_on_the_seed_the_ue_and_the_slot_alone(create_link):
    def run_slots(link, ue_ids, **settings):
        session = link.session(estimation_snr_db=0, **settings)
        return np.stack([session.report(make_scalar_csi(*[1] * len(ue_ids)), ue_ids).csi for _ in range(2)])

    link = create_link()
    together = run_slots(link, [5, "a", 0], seed=3)
    assert len(np.unique(together)) == 6
    assert np.array_equal(run_slots(link, [0, "a"], seed=3, batch_size=1), together[:, :0:-1])
    first, second = run_slots(link, [5]), run_slots(link, [5])
    assert not np.array_equal(first, second) and np.array_equal(first, run_slots(create_link(), [5]))
    by_index = link.run(make_scalar_csi(1), estimation_snr_db=0, seed=3, first_index=5 * 2**32 + 1)
    assert by_index.csi[0] == together[1, 0]


def test_torch_tensors_may_be_conjugated_and_need_gradients(create_link, make_rayleigh_channel):
    csi = make_rayleigh_channel(2, 2, 4, 4)
    tensor = torch.tensor(csi.conj(), dtype=torch.complex128, requires_grad=True).conj()
    settings = {"rank": 2, "report_cqi": "wideband"}
    expected = create_link().session(**settings).report(csi, [4, 9], downlink_snr_db=[0, 20])
    for batch in tensor, list(tensor):
        snr_db = torch.tensor([0.0, 20.0], requires_grad=True)
        feedback = (
            create_link().session(**settings).report(batch, torch.tensor([4, 9]), downlink_snr_db=snr_db)
        )
        for name in "csi", "rank", "cqi", "age_slots", "payload_bits":
            assert torch.equal(getattr(feedback, name), torch.from_numpy(getattr(expected, name)))
    assert np.array_equal(create_link().run(tensor).csi, csi)


def test_codec_state_follows_each_ue_and_survives_a_failed_call(create_link):
    endpoints, failures = create_link(codec=DifferenceCodec(read_model(find_model("type1")))).endpoints, []

    def decode_or_fail(request):
        if failures and failures.pop():
            raise ServiceError("the BS is down")
        return endpoints.decode(request)

    session = Link(replace(endpoints, decode=decode_or_fail)).session(batch_size=1)
    session.report(make_scalar_csi(1, 10), ["a", "b"])
    failures += True, False
    with pytest.raises(ServiceError):
        session.report(make_scalar_csi(30, 3), ["b", "a"])
    feedback = session.report(make_scalar_csi(20, 5, 2), ["b", "c", "a"])
    assert (feedback.slot, get_values(feedback)) == (1, [20, 5, 2])
    # This codec has no acknowledgements: after a loss, the BS adds the next difference to its older state.
    session.report(make_scalar_csi(25), ["b"], loss_rate=1)
    assert get_values(session.report(make_scalar_csi(26), ["b"])) == [21]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"ue_ids": [1]}, "ue_ids has 1 entries"),
        ({"ue_ids": [4, 4]}, "4 occurs more than once"),
        ({"ue_ids": [0.5, 1.5]}, "integers or strings"),
        ({"ue_ids": {"a", "b"}}, "integers or strings"),
        ({"csi": [torch.ones(2, 8, 4), torch.ones(1, 8, 4)]}, "agree in shape"),
        ({"csi": torch.ones(2, 2, 8, 4, dtype=torch.bfloat16)}, "must be complex"),
        ({"ue_ids": "ab"}, "integers or strings"),
        ({"snr_db": [1, 2, 3]}, "snr_db has 3 values"),
        ({"snr_db": [1, np.nan], "ue_ids": ["a", "b"]}, "UE 'b': snr_db"),
        ({"rank": [1, 3]}, "UE 1: .* cannot have rank 3"),
        ({"subbands": [8, 4]}, "agree in subbands"),
        ({"users": 2}, "no option users"),
        ({"csi": np.ones((2, 2, 8, 2), np.complex64)}, "agree in shape"),
        ({"csi": np.ones((2, 2, 8, 4))}, "must be complex"),
        ({"csi": np.full((2, 2, 8, 4), np.nan, np.complex64)}, "NaN"),
        ({"quality": 3}, "does not support the parameter quality"),
    ],
)
def test_an_invalid_slot_is_refused_and_changes_nothing(create_link, arguments, reason):
    session, csi = create_link().session(rank=1), np.ones((2, 2, 8, 4), np.complex64)
    session.report(csi)
    with pytest.raises(InputError, match=reason):
        session.report(**{"csi": csi} | arguments)
    assert session.report(csi, loss_rate=1).age_slots.tolist() == [1, 1]
