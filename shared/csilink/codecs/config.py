"""What UE and BS agree on before any report is sent."""

from collections.abc import Mapping
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PositiveInt, field_validator, model_validator

from csilink.codecs.capabilities import Capabilities
from csilink.common.options import declare_option
from csilink.common.validation import ValidatedModel
from csilink.csi.arrays import Domain
from csilink.csi.errors import InputError
from csilink.csi.shapes import (
    MAX_ANTENNAS,
    MAX_HORIZON,
    MAX_RANK,
    MAX_REPORT_ENTRIES,
    MAX_ROWS,
    MAX_RX_ANTENNAS,
    ReportShape,
)

MIN_CHANNEL_BITS = 32
MIN_LAYER_BITS = 16
MIN_LENGTH_FIELD_BITS = 9
"""Of the field in front of each receive antenna's part but the last."""
_MAX_DEFAULT_SUBBANDS = 19  # The most that TS 38.214 Table 5.2.1.4-2 leads to.

type Feedback = Literal["channel", "eigenvector"]
type Selection = Literal["static", "per-report"]
type CqiFormat = Literal["wideband", "subband"]
type Coder = Literal["hybrid", "fixed", "llm"]
type ArrayLayout = tuple[PositiveInt, PositiveInt, Annotated[int, Field(ge=1, le=2)]]
"""Columns, rows and polarisations. Along the antenna axis columns vary fastest, and polarisations slowest."""


def _sort_options(options: Any) -> Any:
    if isinstance(options, Mapping):
        return tuple(sorted((str(name), str(value)) for name, value in options.items()))
    return options


type SchemeOptions = Annotated[
    tuple[tuple[str, str], ...], BeforeValidator(_sort_options), PlainSerializer(dict, dict[str, str])
]
"""Given and serialised as a mapping, and held as sorted pairs, so that a config stays hashable."""


def _is_eigenvector_option(options: Mapping[str, Any]) -> bool:
    return options.get("feedback") != "channel"


def _is_channel_option(options: Mapping[str, Any]) -> bool:
    return options.get("feedback") != "eigenvector"


def _is_hybrid_option(options: Mapping[str, Any]) -> bool:
    return bool(options.get("coder", "hybrid") == "hybrid")


class ReportConfig(ValidatedModel):
    """What UE and BS agree on, like 3GPP's CSI-ReportConfig. A codec refuses an option that it does not read.

    Attributes:
        shape: One report's subcarriers and antennas, delay taps and angles, or subbands and ports. Several
            receive antennas, or layers of precoders, are a further entry in front.
        domain: Which of those three `shape` describes.
    """

    shape: tuple[PositiveInt, ...] = Field(min_length=2, max_length=3)
    domain: Domain = "frequency"
    feedback: Feedback | None = declare_option(
        None,
        "What the BS reconstructs.",
        legend="{} feedback",
        default_text="the channel, unless the model or another option requires eigenvectors",
    )
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | Literal["auto"] | None = declare_option(
        None,
        "Eigenvector feedback: the number of layers, 1 to 4. With auto the UE chooses it.",
        default_text="1 from a channel, and every layer of given precoders",
        applies=_is_eigenvector_option,
    )
    report_cqi: CqiFormat | None = declare_option(
        None,
        "Eigenvector feedback: add the CQI of TS 38.214 §5.2.2.1 at the downlink SNR to each report.",
        legend="{} CQI",
        default_text="no CQI",
        applies=_is_eigenvector_option,
    )
    subbands: int | None = declare_option(
        None,
        "Eigenvector feedback: the number of subbands.",
        ge=1,
        le=MAX_ROWS,
        legend="{} subbands",
        default_text="as the file records, or up to 19, of 1, 2, 4, ... rows each",
        applies=_is_eigenvector_option,
    )
    horizon: int | None = declare_option(
        None,
        "The number of consecutive slots that a report describes. A scheme with no Doppler domain sends the "
        "one channel or precoder that best fits them all.",
        ge=1,
        le=MAX_HORIZON,
        unit="slots",
        legend="{}-slot horizon",
        default_text="1",
    )
    param_combination: int | None = declare_option(
        None,
        "eType II: the row of TS 38.214 Table 5.2.2.2.5-1 (1 to 8), or of Table 5.2.2.2.10-1 with Doppler.",
        ge=1,
        le=9,
        legend="combination {}",
    )
    codebook_mode: int | None = declare_option(
        None, "Type I: codebookMode of TS 38.214 §5.2.2.2.1.", ge=1, le=2, default_text="1"
    )
    quality: float | None = declare_option(
        None,
        "Context codec: from about -3 dB of NMSE at 0 to -40 dB at 100. The payload size varies by report.",
        ge=0,
        le=100,
        default_text="40",
    )
    max_bits: int | None = declare_option(
        None,
        "The maximum size of each payload, in place of a quality.",
        ge=1,
        lt=2**31,
        unit="bits",
        legend="at most {} bits",
    )
    target_nmse_db: float | None = declare_option(
        None,
        "Context codec: the NMSE to reach on each report, with minimum bits, in place of a quality.",
        ge=-60,
        le=0,
        label="target NMSE",
        unit="dB",
        legend="target {} dB",
        applies=_is_channel_option,
    )
    estimation_snr_db: float | None = declare_option(
        None,
        "Context codec: the SNR of the UE's channel estimate, below whose noise level it spends no bits.",
        ge=-30,
        le=60,
        label="SNR of the UE's estimate",
        unit="dB",
        legend="estimate at {} dB",
        default_text="a perfect estimate",
    )
    layout: ArrayLayout | None = declare_option(
        None,
        "Columns, rows and polarisations of the BS array, such as 8x4 or 8x2x2.",
        default_text="as the file records, or the best fit to the data",
    )
    coder: Coder | None = declare_option(
        None,
        "TCLNet and its baselines: the LM and FM (hybrid), fixed-length codes, or a zero-shot LLM.",
        default_text="hybrid",
    )
    c: float | None = declare_option(
        None,
        "TCLNet: the fraction of symbols that the FM codes instead of the LM.",
        ge=0,
        le=1,
        legend="c = {}",
        default_text="0",
        applies=_is_hybrid_option,
    )
    selection: Selection | None = declare_option(
        None,
        "TCLNet: which symbols the LM codes.",
        default_text="whichever sends fewer bits with the model",
        applies=_is_hybrid_option,
    )
    quantiser_bits: int | None = declare_option(
        None,
        "TCLNet: the resolution of the latents' quantiser.",
        ge=1,
        le=16,
        unit="bits",
        legend="{}-bit latents",
        default_text="the coarsest within 0.2 dB of the finest",
    )
    link_budget_db: float | None = declare_option(
        None,
        "SemCSINet: the downlink SNR at |H| = 1, from which the UE derives its CQI.",
        ge=-1000,
        le=1000,
        label="link budget",
        unit="dB",
        default_text="the model's",
    )
    cqi: tuple[Annotated[int, Field(ge=0, le=15)], ...] | None = declare_option(
        None,
        "SemCSINet: the CQI of every report, one index or one per subband, in place of a link budget.",
        min_length=1,
        max_length=MAX_ROWS,
    )

    options: SchemeOptions | None = declare_option(
        None, "Options of a plugin's scheme, by name. The scheme validates them.", max_length=64
    )

    @field_validator("shape")
    @classmethod
    def _check_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        limits = (MAX_RX_ANTENNAS, MAX_ROWS, MAX_ANTENNAS)[-len(shape) :]
        if any(size > limit for size, limit in zip(shape, limits, strict=True)):
            raise ValueError(f"a report is at most {' × '.join(map(str, limits))}")
        if prod(shape) > MAX_REPORT_ENTRIES:
            raise ValueError(f"a report has at most {MAX_REPORT_ENTRIES:,} entries")
        return shape

    @model_validator(mode="after")
    def _check_horizon(self) -> Self:
        if (count := self.report_shape.entry_count) > MAX_REPORT_ENTRIES:
            raise ValueError(f"horizon: a report has at most {MAX_REPORT_ENTRIES:,} entries, not {count:,}")
        return self

    @property
    def report_shape(self) -> ReportShape:
        """`input_shape` with named axes."""
        return ReportShape.from_array_shape(self.shape)._replace(slots=self.horizon or 1)

    @property
    def slot_axis(self) -> tuple[int, ...]:
        """The leading axis of a report of several slots; empty for a report of one."""
        return () if self.horizon is None or self.horizon == 1 else (self.horizon,)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the CSI that the UE encodes into one report."""
        return *self.slot_axis, *self.shape

    @property
    def min_payload_bits(self) -> int:
        """The lowest `max_bits` unless a scheme overrides it; see `Codec.get_payload_bit_range`."""
        if self.reports_eigenvectors:
            return MIN_LAYER_BITS * self.precoder_shape[0]
        return self.report_shape.rx * (MIN_CHANNEL_BITS + MIN_LENGTH_FIELD_BITS) - MIN_LENGTH_FIELD_BITS

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """`shape` for one receive antenna or layer."""
        return self.shape[-2], self.shape[-1]

    @property
    def reports_eigenvectors(self) -> bool:
        """Whether the BS reconstructs precoders instead of the channel."""
        if self.feedback:
            return self.feedback == "eigenvector"
        return self._has_eigenvector_options

    @property
    def reports_indicators(self) -> bool:
        """Whether a payload starts with a rank indicator or a CQI."""
        return self.rank == "auto" or self.report_cqi is not None

    @property
    def _has_eigenvector_options(self) -> bool:
        return self.domain == "precoder" or bool(self.rank or self.subbands or self.report_cqi)

    @property
    def precoder_shape(self) -> tuple[int, int, int]:
        """Layers, subbands and ports of eigenvector feedback. With rank "auto", the most layers possible."""
        _, rx, rows, ports = self.report_shape
        if self.domain == "precoder":
            return self.rank if isinstance(self.rank, int) else min(rx, MAX_RANK), rows, ports
        width = 1 << ((rows - 1) // _MAX_DEFAULT_SUBBANDS).bit_length()
        layers = min(rx, ports, MAX_RANK) if self.rank == "auto" else self.rank or 1
        return layers, self.subbands or -(-rows // width), ports

    @property
    def reconstructed_shape(self) -> tuple[int, ...]:
        """The shape that the BS returns. Precoders that came with no axis of layers go back without one."""
        if not self.reports_eigenvectors or (self.domain == "precoder" and len(self.shape) == 2):
            return self.input_shape
        return *self.slot_axis, *self.precoder_shape

    def parse_options[T: ValidatedModel](self, options_type: type[T]) -> T:
        """Return `options` as a plugin's own model, or raise `InputError` if they do not fit it."""
        return options_type(**dict(self.options or ()))

    def resolve_feedback(self, model: str, capabilities: Capabilities) -> Self:
        """Return a copy with explicit `feedback`, `rank` and `subbands`.

        Args:
            model: The model's id, for error messages.
            capabilities: The model's.

        Raises:
            InputError: The model or the shape does not support the requested feedback.
        """
        if not self.reports_eigenvectors and (self.feedback or capabilities.channel_feedback):
            if not capabilities.channel_feedback:
                raise InputError(f"{model} feeds back only eigenvectors; omit feedback")
            if self._has_eigenvector_options:
                raise InputError(
                    "precoders, rank, subbands and report_cqi go with eigenvector feedback, not channel"
                )
            return self if self.feedback else self.model_copy(update={"feedback": "channel"})
        if not capabilities.eigenvector_feedback:
            raise InputError(f"{model} feeds back channels, not eigenvectors; try context, type1 or etype2")
        if self.reports_indicators and self.domain == "precoder":
            raise InputError("rank auto and report_cqi need the channel, and the input holds only precoders")
        rank, subbands, ports = self.precoder_shape
        _, rx, rows, _ = self.report_shape
        if rank > min(rx, ports):
            axis = "layer(s)" if self.domain == "precoder" else "receive antenna(s)"
            raise InputError(f"CSI with {rx} {axis} and {ports} ports cannot have rank {rank}")
        if subbands > rows or self.subbands not in (None, subbands):
            axis = "subbands" if self.domain == "precoder" else "subcarriers"
            raise InputError(f"CSI with {rows} {axis} cannot be reported in {self.subbands} subbands")
        return self.model_copy(
            update={"feedback": "eigenvector", "rank": self.rank or rank, "subbands": subbands}
        )
