"""A lossy network of your own, before TCLNet's quantiser and entropy coders."""

from torch import nn

from csilink.codecs.tclnet.architecture import Architecture


class Perceptron(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape, values = (architecture.taps, architecture.antennas, 2), 2 * architecture.bins
        latents, hidden = architecture.latents, 4 * architecture.latents
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(values, hidden), nn.GELU(), nn.Linear(hidden, latents)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latents, hidden), nn.GELU(), nn.Linear(hidden, values), nn.Unflatten(1, shape)
        )
