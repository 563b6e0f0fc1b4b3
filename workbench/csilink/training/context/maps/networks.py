"""The map format's two networks in floating point, and their losses."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from csilink.codecs.context.maps import mixture
from csilink.codecs.context.maps.features import PREDICTOR_BITS, PREDICTOR_COUNT, REFINING_PREDICTOR_COUNT
from csilink.codecs.context.maps.ring_model import CODING_SIZES, CORRECTION_GAIN, REFINING_SIZES
from csilink.codecs.context.scales import BUCKET_STARTS, LOG_SCALE
from csilink.csi.arrays import IntArray
from csilink.integer_nn.fixed_point import ONE
from csilink.training.context.mlp import Mlp

_BUCKET_STARTS = torch.from_numpy(BUCKET_STARTS).float()


def create_networks() -> tuple[Mlp, Mlp]:
    """Return an untrained coding and refining network."""
    coding = Mlp(CODING_SIZES)
    # Components that start with different widths do not collapse into one.
    widths = coding.get_parameter("2.bias").data[2 :: mixture.COMPONENT_OUTPUTS][: mixture.COMPONENTS]
    widths.copy_(torch.linspace(-1.5, 1.5, mixture.COMPONENTS))
    return coding, Mlp(REFINING_SIZES)


def compute_code_lengths(network: Mlp, features: Tensor, predictors: Tensor, values: Tensor) -> Tensor:
    """Return the bits of each cell of `values` [cell, re/im], as `maps.syntax` codes it."""
    outputs, nonzero = network(features), values.any(1)
    flag_nats = nn.functional.softplus(torch.where(nonzero, -outputs[:, 0], outputs[:, 0]) * math.log(2))

    parameters = outputs[nonzero, 1 : 1 + mixture.COMPONENTS * mixture.COMPONENT_OUTPUTS].unflatten(
        1, (mixture.COMPONENTS, -1)
    )
    weights = (parameters[..., 0] * math.log(2)).softmax(1)
    log_deviations = parameters[..., 1] + features[nonzero, :1] * (LOG_SCALE / 2 / ONE)
    sharpness = torch.exp2(-log_deviations.clamp(*mixture.LOG_DEVIATION_RANGE))[..., None] / math.sqrt(2)
    means = parameters[..., 2:] @ (
        predictors[nonzero, :PREDICTOR_COUNT] / 2 ** (PREDICTOR_BITS + mixture.PREDICTOR_WEIGHT_BITS)
    )

    def compute_probability(centres: Tensor | float, widths: Tensor | float) -> Tensor:
        distances = (means - centres).abs()  # On this side of the mean, the difference of tails is accurate.
        masses = torch.erfc((distances - widths / 2) * sharpness) - torch.erfc(
            (distances + widths / 2) * sharpness
        )
        mixed: Tensor = (weights * masses[..., 0] * masses[..., 1]).sum(1)
        return mixed / 4

    signed = values[nonzero, None].float()
    edges = _BUCKET_STARTS.to(values.device)
    buckets = torch.searchsorted(edges, signed.abs(), right=True)
    starts, ends = edges[buckets - 1], edges[buckets]
    in_bucket = compute_probability(signed.sign() * (starts + ends - 1) / 2, ends - starts)
    value_nats = (
        (1 + 1e-6 - compute_probability(0.0, 1.0)).log()
        - (in_bucket + 1e-12).log()
        + (ends - starts).log().sum((1, 2))
    )
    nats: Tensor = flag_nats.index_add(0, nonzero.nonzero()[:, 0], value_nats)
    return nats / math.log(2)


def compute_error_changes(network: Mlp, features: Tensor, predictors: Tensor, errors: Tensor) -> Tensor:
    """Return the change in squared `errors` [cell, re/im] that `ring_model.refine_rings` makes."""
    shrunk = predictors / (predictors.float().square().sum(2, keepdim=True) + 4**PREDICTOR_BITS).sqrt()
    corrections = CORRECTION_GAIN * (network(features)[:, :REFINING_PREDICTOR_COUNT, None] * shrunk).sum(1)
    changes: Tensor = ((errors - corrections).square() - errors.square()).sum(1)
    return changes


def tabulate_gaussian_tails() -> IntArray:
    """Return the table of the Q function that a model stores."""
    deviations = np.arange(mixture.TAIL_DEVIATIONS * mixture.TAIL_STEPS + 1) / mixture.TAIL_STEPS
    return np.array(
        [round(math.erfc(x / math.sqrt(2)) / 2 * 2**mixture.TAIL_BITS) for x in deviations], np.int32
    )
