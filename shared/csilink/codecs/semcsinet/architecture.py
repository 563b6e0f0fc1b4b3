"""The structure and sizes of a SemCSINet, as its model card records them."""

from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from csilink.common.validation import ValidatedModel
from csilink.csi.cqi import CQI_LEVELS
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS

type CqiMode = Literal["none", "wideband", "subband"]
type Modulation = Literal["qam4", "qam16", "qam64", "analog"]

CQI_MODES: tuple[CqiMode, ...] = "none", "wideband", "subband"
SUBBAND_SIZE = 4  # Table I.
HEAD_WIDTH = 32
SECOND_PATH_AMPLITUDES = 0.1, 0.22, 0.36, 0.52  # Relative to the report's norm.
_MIN_COMPONENTS = 208
_MAX_PATH_COMPONENTS = 64

_ElementCount = Annotated[int, Field(ge=1, le=MAX_ANTENNAS)]


class Architecture(ValidatedModel):
    """Field names are stored in model cards. The last five fields are stored only where they are set."""

    subcarriers: int = Field(default=52, ge=1, le=MAX_ROWS)
    array: tuple[_ElementCount, _ElementCount] = (8, 4)
    """Columns and rows of the base station's array; columns vary fastest."""
    channel_uses: int = Field(default=104, ge=1, le=4096)
    """M = Nt·Nc·CR."""
    cqi: CqiMode = "subband"
    link_budget_db: float = Field(default=0.0, ge=-1000, le=1000)
    """The downlink SNR at |H| = 1 with which the model was trained."""
    modulation: Modulation = "qam64"
    steps_per_bin: int = Field(default=4, ge=1, le=16)
    """The oversampling factor of a path's delay and direction."""
    phase_bits: int = Field(default=5, ge=0, le=8)
    """The resolution of the strongest path's phase."""
    tokens: int = Field(default=4, ge=1, le=64)
    width: int = Field(default=64, ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)
    blocks: int = Field(default=2, ge=1, le=16)
    """Transformer blocks at each end."""
    aligned: bool = Field(default=True, exclude_if=bool)
    """Whether the side bits carry the strongest path's delay, direction and phase."""
    klt: bool = Field(default=True, exclude_if=bool)
    """Whether the Transformers work on KLT coefficients, in parallel with a linear code."""
    second_path: bool = Field(default=False, exclude_if=not_)
    """Whether the side bits carry a second path, which is subtracted before the KLT."""
    differential_cqi: bool = Field(default=False, exclude_if=not_)
    """Whether subband CQIs are sent as 2-bit offsets from a 4-bit reference."""
    limiter: bool = Field(default=False, exclude_if=not_)
    """Whether the decoder attenuates outliers among the received symbols."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        subcarrier_count, antenna_count = self.shape
        if antenna_count > MAX_ANTENNAS:
            raise ValueError(f"array must have at most {MAX_ANTENNAS} antennas, got {antenna_count}")
        if self.channel_uses > (entry_count := subcarrier_count * antenna_count):
            raise ValueError(f"channel_uses must be at most Nc·Nt = {entry_count}, got {self.channel_uses}")
        if (self.second_path or self.limiter) and not (self.aligned and self.klt):
            raise ValueError("second_path and limiter require aligned and klt")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """Subcarriers and antennas."""
        return self.subcarriers, self.array[0] * self.array[1]

    @property
    def cqi_count(self) -> int:
        """The number of bands that have a CQI."""
        return {"none": 0, "wideband": 1, "subband": -(-self.subcarriers // SUBBAND_SIZE)}[self.cqi]

    @property
    def component_count(self) -> int:
        """The number of complex values that the networks read and write."""
        entry_count = self.shape[0] * self.shape[1]
        return min(entry_count, max(_MIN_COMPONENTS, self.channel_uses)) if self.klt else entry_count

    @property
    def path_component_count(self) -> int:
        """The number of the second path's KLT coefficients that condition the networks."""
        return min(_MAX_PATH_COMPONENTS, self.component_count)

    @property
    def feature_count(self) -> int:
        """The length of `q`, the features that both ends derive from the side bits."""
        path_feature_count = len(SECOND_PATH_AMPLITUDES) + 2 * self.path_component_count
        return self.cqi_count + CQI_LEVELS + self.second_path * path_feature_count
