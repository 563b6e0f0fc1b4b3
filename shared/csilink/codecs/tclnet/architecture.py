"""The sizes of a TCLNet or of one of its baselines, as its model card records them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from csilink.common.validation import ValidatedModel

__all__ = ["Alignment", "Architecture", "Framing", "LmShape"]

MIN_QUANTISER_BITS = 3
HEAD_WIDTH = 32  # One panel of the integer kernels.

type Alignment = Literal["delay-angle", "angle", "none"]
"""The axes along which the UE may shift a channel."""
type Framing = Literal["split-lm", "length-prefixed"]
"""How a payload holds the FM's and the LM's streams; see `csilink.codecs.tclnet.lossless`."""


class LmShape(ValidatedModel):
    """The LM's sizes. The defaults are the paper's (§IV-A2): 8 heads of width 32."""

    blocks: int = Field(4, ge=1, le=16)
    width: int = Field(256, ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)
    hidden: int = Field(1024, ge=32, le=4096, multiple_of=32)

    @property
    def heads(self) -> int:
        return self.width // HEAD_WIDTH


class Architecture(ValidatedModel):
    """The sizes of the lossy network, the quantiser and the LM. The defaults are TCLNet at CR 1/16."""

    network: str = "tclnet"
    """A name from `csilink.codecs.tclnet.networks.registry`."""
    alignment: Alignment = "delay-angle"
    taps: int = Field(32, ge=1, le=256)
    """Na: the delay taps that are kept."""
    refined_taps: int | None = Field(None, ge=1)
    """How many of them pass through the layers around the two linear ones; by default all."""
    first_refined_tap: int = Field(0, ge=0)
    antennas: int = Field(32, ge=1, le=256)
    latents: int = Field(128, ge=1, le=4096)
    """Z = 2·Na·Nt·CR."""
    window: int = Field(4, ge=1, le=16)
    quantiser_bits: int = Field(7, ge=MIN_QUANTISER_BITS, le=10)
    """The finest quantiser; a report may use any coarser one."""
    lm: LmShape = LmShape()
    framing: Framing = "length-prefixed"
    """The default is for cards without this key. Training writes "split-lm"."""

    @property
    def bins(self) -> int:
        return self.taps * self.antennas

    @property
    def map_size(self) -> tuple[int, int]:
        """The taps and angles of the maps that convolutions and attention work on."""
        return self.refined_taps or self.taps, self.antennas

    @property
    def vocabulary(self) -> int:
        return 2 << self.quantiser_bits

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.latents > 2 * self.bins:
            raise ValueError(f"latents={self.latents} exceeds the {2 * self.bins} real values of a window")
        if self.first_refined_tap + self.map_size[0] > self.taps:
            raise ValueError(
                f"refined_taps={self.map_size[0]} from tap {self.first_refined_tap} exceeds taps={self.taps}"
            )
        return self
