"""All downlink metrics of a block of reports."""

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.cqi import compute_efficiency, quantise_efficiency
from csilink.csi.quality import compute_energies
from csilink.csi.sinr import compute_layer_sinr
from csilink.evaluation.scheduling import compute_scheduled_rates
from csilink.evaluation.spectral_efficiency import compute_su_rates
from csilink.evaluation.throughput import compute_max_throughput, compute_throughput


def score_downlink(
    channels: ComplexArray,
    precoders: ComplexArray,
    ideal_precoders: ComplexArray,
    *,
    snr_db: float,
    users: int,
    slots: int = 1,
    adapts_rank: bool = False,
    cqi: IntArray | None = None,
    reconstructed_channels: ComplexArray | None = None,
) -> dict[str, FloatArray]:
    """Return spectral efficiency and throughput as arrays [report], by their `Metric.source`.

    Throughput needs `cqi` or `reconstructed_channels`, and is omitted otherwise.

    Args:
        channels: The true channels [report, rx, subcarrier, port], from the first slot of a pool of users.
        precoders: What the BS uses in each slot, [report, layer, subband, port]; zero for a layer it lacks.
        ideal_precoders: The true eigenvectors, in the same shape.
        snr_db: The mean SNR at one receive antenna if one port sent with all the power.
        users: The number of users that share the band.
        slots: The number of consecutive reports of each user.
        adapts_rank: The UE chooses the rank, so ideal CSI gets the best rank too.
        cqi: The CQI that the BS uses in each slot, [report, band].
        reconstructed_channels: In channel feedback, the BS's `channels`, from which it derives a CQI.
    """
    max_rank = ideal_precoders.shape[1]
    ideal_choices = [
        ideal_precoders[:, :rank] for rank in range(1 if adapts_rank else max_rank, max_rank + 1)
    ]
    values: dict[str, FloatArray] = {
        "su_se": compute_su_rates(channels, precoders, snr_db),
        "su_se_ideal": np.stack([compute_su_rates(channels, each, snr_db) for each in ideal_choices]).max(0),
        "mu_se": compute_scheduled_rates(channels, precoders, snr_db, users, slots),
        "mu_se_ideal": compute_scheduled_rates(channels, ideal_precoders, snr_db, users, slots),
    }
    if reconstructed_channels is not None:
        cqi = _derive_cqi(channels, reconstructed_channels, precoders, snr_db)
    if cqi is not None:

        def transmit_layers(layers: ComplexArray) -> tuple[FloatArray, IntArray]:
            return compute_layer_sinr(channels, layers, snr_db), layers.any((2, 3)).sum(1)

        values["throughput"], values["bler"] = compute_throughput(*transmit_layers(precoders), cqi)
        values["throughput_ideal"] = np.stack(
            [compute_max_throughput(*transmit_layers(each)) for each in ideal_choices]
        ).max(0)
    return values


def _derive_cqi(
    channels: ComplexArray, reconstructed: ComplexArray, precoders: ComplexArray, snr_db: float
) -> IntArray:
    """Return the wideband CQI [report, 1] that a UE would report if `reconstructed` were its channel."""
    # `snr_db` refers to the power of the true channel, which the reconstruction does not match exactly.
    tiny = np.finfo(np.float64).tiny
    gain_db = 10 * np.subtract(
        *np.log10([compute_energies(each) + tiny for each in (reconstructed, channels)])
    )
    sinr = compute_layer_sinr(reconstructed, precoders, snr_db + gain_db.clip(-100, 100))
    return quantise_efficiency(compute_efficiency(sinr).mean((1, 2)))[:, None]
