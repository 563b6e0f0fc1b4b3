"""From the CSI of a report, which may span several slots, to the precoders that a scheme quantises."""

from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import ComplexArray
from csilink.csi.precoders import to_precoders


def compute_slot_precoders(csi: ComplexArray, config: ReportConfig) -> ComplexArray:
    """Return each slot's eigenvectors [report, (slot,) layer, subband, port]."""
    precoders = to_precoders(csi.reshape(-1, *config.shape), config.domain, *config.precoder_shape[:2])
    return precoders.reshape(-1, *config.slot_axis, *config.precoder_shape)


def compute_common_precoders(csi: ComplexArray, config: ReportConfig) -> ComplexArray:
    """Return the precoders [report, layer, subband, port] with the most gain summed over a report's slots."""
    (layers, subbands, ports), (slots, rx, rows, _) = config.precoder_shape, config.report_shape
    if config.domain != "precoder":
        return to_precoders(csi.reshape(-1, slots * rx, rows, ports), config.domain, layers, subbands)
    # A layer's conjugates in all slots act as the receive antennas of one channel.
    by_layer = compute_slot_precoders(csi, config).conj().swapaxes(1, 2).reshape(-1, slots, subbands, ports)
    return to_precoders(by_layer, "frequency", 1, subbands).reshape(-1, layers, subbands, ports)
