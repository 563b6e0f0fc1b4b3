"""NMSE and SGCS against the uplink's SNR: of a codec, of a network alone, and of the linear baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.base import AnyCodec
from csilink.codecs.config import ReportConfig
from csilink.codecs.semcsinet.modulator import normalise_energy
from csilink.codecs.semcsinet.network import Network
from csilink.csi.arrays import ComplexArray
from csilink.csi.gain import normalise_reports
from csilink.csi.quality import error_ratios, nmse_db, sgcs
from csilink.phy.awgn import add_awgn
from csilink.phy.config import ChannelModel
from csilink.phy.uplink import UplinkConfig, carry
from csilink.training.semcsinet.examples import Examples
from csilink.training.semcsinet.fit import Dataset
from csilink.training.semcsinet.linear_code import LinearCode, solve_least_squares

NOISE_SEED = 0


class SnrCurve(TypedDict):
    """Each metric at each SNR."""

    nmse_db: list[float]
    sgcs: list[float]


def _compute_curve(
    csi: ComplexArray, reconstruct: Callable[[float], ComplexArray], snrs_db: Sequence[float]
) -> SnrCurve:
    curve = SnrCurve(nmse_db=[], sgcs=[])
    for csi_hat in map(reconstruct, snrs_db):
        curve["nmse_db"].append(round(nmse_db(error_ratios(csi, csi_hat)), 3))
        curve["sgcs"].append(round(float(sgcs(csi, csi_hat, "frequency").mean()), 4))
    return curve


def evaluate_codec(
    codec: AnyCodec, response: ComplexArray, snrs_db: Sequence[float], uplink: ChannelModel = "awgn"
) -> SnrCurve:
    """Send real payloads of `response` [report, subcarrier, antenna] through the PHY, under `NOISE_SEED`."""
    config = ReportConfig(shape=response.shape[1:])
    payloads = codec.encode_batch(response, config)

    def reconstruct_reports(snr_db: float) -> ComplexArray:
        uplink_config = UplinkConfig(snr_db=snr_db, uplink=uplink, seed=NOISE_SEED)
        deliveries = [carry(payload, uplink_config, index) for index, payload in enumerate(payloads)]
        return codec.decode_batch([delivery.payload for delivery in deliveries if delivery.payload], config)

    return _compute_curve(response, reconstruct_reports, snrs_db)


@dataclass(frozen=True)
class Evaluator:
    """Scores estimates of `examples`, which were made from `response`, on the AWGN uplink.

    The gain is taken as exact; its quantisation would add an error at -43 dB.
    """

    response: ComplexArray
    examples: Examples

    @torch.no_grad()
    def evaluate_network(self, network: Network, q: Tensor, snrs_db: Sequence[float], seed: int) -> SnrCurve:
        """Score `network`, with the features `q` [example, feature] and the noise of `seed`."""
        rng, sent = np.random.default_rng(seed), network.encode(self.examples.x, q)
        return self._score_estimates(lambda snr_db: network.decode(_add_noise(sent, snr_db, rng), q), snrs_db)

    def evaluate_linear_code(self, train: Dataset, snrs_db: Sequence[float], *, per_report: bool) -> SnrCurve:
        """Score a KLT with optimal power and a linear MMSE receiver, with SemCSINet's side bits.

        Both ends know the SNR. With `per_report` each report has unit mean energy, as in SemCSINet;
        otherwise only their average has.
        """
        channel_uses, rng = (
            self.examples.front_end.architecture.channel_uses,
            np.random.default_rng(NOISE_SEED),
        )
        (x_train, q_train), q_test = train.select_linear_examples(), self.examples.compute_features()
        code = LinearCode.fit_to_examples(x_train, q_train)

        def make_observations(x: Tensor, q: Tensor, snr_db: float) -> Tensor:
            powers = code.allocate_powers(channel_uses, snr_db)
            axes = (code.axes / code.deviations)[:, : 2 * channel_uses]
            sent = (x - q @ code.prediction) @ axes * powers.sqrt()
            sent = normalise_energy(sent if per_report else sent.view(1, -1)).view_as(sent)
            return torch.cat([_add_noise(sent, snr_db, rng)[:, powers > 0], q], 1)

        def estimate_coefficients(snr_db: float) -> Tensor:
            receiver = solve_least_squares(make_observations(x_train, q_train, snr_db), x_train)
            return make_observations(self.examples.x, q_test, snr_db) @ receiver

        return self._score_estimates(estimate_coefficients, snrs_db)

    def _score_estimates(self, estimate: Callable[[float], Tensor], snrs_db: Sequence[float]) -> SnrCurve:
        def reconstruct_reports(snr_db: float) -> ComplexArray:
            front_end, path_indices = self.examples.front_end, self.examples.path_indices
            return front_end.synthesise_response(estimate(snr_db), path_indices).cpu().numpy()

        return _compute_curve(normalise_reports(self.response)[0], reconstruct_reports, snrs_db)


def _add_noise(parts: Tensor, snr_db: float, rng: np.random.Generator) -> Tensor:
    received = add_awgn(parts.cpu().numpy().view(np.complex64), snr_db, rng)
    return torch.from_numpy(received.view(np.float32)).to(parts.device)
