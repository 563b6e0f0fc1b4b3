"""The integer tensors of the map format.

The tables for channels are at the top, and those for precoders in a section. A model may lack either.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from csilink.codecs.context.maps import header
from csilink.codecs.context.maps.mixture import TAIL_DEVIATIONS, TAIL_STEPS
from csilink.codecs.context.maps.precoders import header as precoder_header
from csilink.codecs.context.maps.ring_model import CODING_SIZES, REFINING_SIZES, Networks
from csilink.csi.arrays import IntArray
from csilink.integer_nn.dense import read_layers
from csilink.models.store import check_shapes

PRECODER_SECTION = "precoder"
LAYER_SIZES = {
    f"{network}.{index}": (outputs, inputs)
    for network, sizes in (("coding", CODING_SIZES), ("refining", REFINING_SIZES))
    for index, (inputs, outputs) in enumerate(pairwise(sizes))
}
PRECODER_PRIORS = {
    "height_odds": (precoder_header.RATE_CLASSES, len(precoder_header.HEIGHTS)),
    "direction_odds": (2, 3, precoder_header.DIRECTION_BINS),
}


@dataclass(frozen=True)
class ChannelTables:
    """The networks and header priors for channels."""

    networks: Networks
    priors: header.ChannelPriors


@dataclass(frozen=True)
class PrecoderTables:
    """The networks and header priors for precoders."""

    networks: Networks
    priors: precoder_header.PrecoderPriors


def read_channel_tables(tensors: dict[str, IntArray]) -> ChannelTables:
    """Validate and pack a model's top-level tensors."""
    check_shapes(tensors, {"octave_odds": (header.OCTAVES,)})
    priors = header.ChannelPriors(tensors["octave_odds"].astype(np.float64), int(tensors["linear_odds"]))
    return ChannelTables(_read_networks(tensors), priors)


def read_precoder_tables(section: dict[str, IntArray]) -> PrecoderTables:
    """Validate and pack the tensors of a model's `PRECODER_SECTION`."""
    check_shapes(section, PRECODER_PRIORS)
    priors = precoder_header.PrecoderPriors(*(section[name].astype(np.int64) for name in PRECODER_PRIORS))
    return PrecoderTables(_read_networks(section), priors)


def _read_networks(tensors: dict[str, IntArray]) -> Networks:
    check_shapes(tensors, {"tails": (TAIL_DEVIATIONS * TAIL_STEPS + 1,)})
    return Networks(read_layers(tensors, LAYER_SIZES), tensors["tails"].astype(np.int64))
