import pytest

from csilink.codecs import ReportConfig
from csilink.csi.errors import InputError
from csilink.csi.outcomes import Outcome
from csilink.phy.config import UplinkConfig
from csilink.rpc.serialisation import (
    deserialise_config,
    get_outcome_name,
    get_outcome_number,
    serialise_config,
)
from csilink.v1 import channel_pb2, report_pb2

MESSAGE_TYPES = {ReportConfig: report_pb2.ReportConfig, UplinkConfig: channel_pb2.UplinkConfig}


@pytest.mark.parametrize(("config_type", "message_type"), MESSAGE_TYPES.items())
def test_every_option_has_a_protocol_field_and_the_reverse(config_type, message_type):
    assert set(config_type.model_fields) == set(message_type.DESCRIPTOR.fields_by_name) - {"auto_rank"}


@pytest.mark.parametrize(
    "config",
    [
        ReportConfig(shape=(2, 8, 4), rank="auto", report_cqi="subband", options={"b": "1", "a": "é"}),
        ReportConfig(shape=(8, 4), domain="angle-delay", c=0, selection="per-report", cqi=(0, 15)),
        ReportConfig(shape=(8, 4), target_nmse_db=0, estimation_snr_db=0, layout=(2, 1, 2), rank=1),
        UplinkConfig(snr_db=0, uplink="tdl-c", modulation="16qam", bs_antennas=2, seed=2**64 - 1),
        UplinkConfig(loss_rate=0),
    ],
)
def test_configs_survive_the_wire(config):
    message_type = MESSAGE_TYPES[type(config)]
    message = message_type.FromString(serialise_config(config, message_type).SerializeToString())
    assert deserialise_config(message, type(config)) == config


def test_a_rank_and_auto_rank_exclude_each_other():
    with pytest.raises(InputError, match="auto_rank and rank = 2"):
        deserialise_config(report_pb2.ReportConfig(shape=[2, 8, 4], rank=2, auto_rank=True), ReportConfig)


def test_outcomes_match_the_protocol():
    numbers = set(report_pb2.Outcome.values()) - {report_pb2.OUTCOME_UNSPECIFIED}
    assert set(map(get_outcome_name, numbers)) == set(Outcome) - {Outcome.SKIPPED, Outcome.IDLE}
    assert get_outcome_number("does-not-fit") == 6
