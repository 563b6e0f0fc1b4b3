"""The Carry handler: reports over the uplink."""

from csilink.codecs.clock import StageClock
from csilink.phy import uplink
from csilink.rpc.grouping import resolve_uplinks
from csilink.rpc.limits import check_batch
from csilink.rpc.serialisation import get_outcome_number, get_payload, is_lost, set_payload
from csilink.v1 import channel_pb2


def handle_carry(
    request: channel_pb2.CarryRequest, clock: StageClock | None = None
) -> channel_pb2.CarryResponse:
    """Send each report over its own uplink. One that is already lost passes through, and wastes its grant.

    Args:
        request: See channel.proto.
        clock: Receives the time of the uplink, and signals cancellation.

    Raises:
        InputError: The request is invalid.
    """
    check_batch(len(request.batch.reports))
    configs, clock = resolve_uplinks(request), clock or StageClock()
    response = channel_pb2.CarryResponse(batch=request.batch)
    transmissions = {
        row: (get_payload(report), config, report.block_bits if report.HasField("block_bits") else None)
        for row, (report, config) in enumerate(zip(response.batch.reports, configs, strict=True))
        if report.HasField("payload") or not is_lost(report)
    }
    uplink.check_workload(transmissions.values())
    for row, report in enumerate(response.batch.reports):
        if row not in transmissions:
            response.costs.add(channel_uses=configs[row].channel_uses)
            continue
        payload, config, block_bits = transmissions[row]
        with clock.timing("uplink"):
            delivery = uplink.carry(
                payload, config, report.index, block_bits=block_bits, check_cancelled=clock.check_cancelled
            )
        response.costs.add(overhead_bits=delivery.overhead_bits, channel_uses=delivery.channel_uses)
        report.ClearField("payload")
        report.ClearField("outcome")
        if delivery.payload:
            set_payload(report, delivery.payload)
        if delivery.loss:
            report.outcome = get_outcome_number(delivery.loss)
    response.seconds_per_report.update(clock.get_seconds_per_report(len(response.costs)))
    return response
