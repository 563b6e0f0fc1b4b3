"""The parameters that determine a generated data set. Its file records them."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, computed_field, model_validator

from csilink.common.options import declare_option
from csilink.common.validation import ValidatedModel
from csilink.csi.arrays import Domain
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS

type ScenarioName = Literal[
    "uma", "umi", "rma", "uma-3gpp", "tr38843", "cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e", "san-francisco",
    "deepmimo",
]  # fmt: skip
type Area = Literal["train", "validation", "test"]

MAX_COEFFICIENTS = 2**17
"""Of one ray: receive antennas × ports × slots. Sionna holds 480 rays at once, in several copies."""

# The first subcarrier of each of 52 resource blocks, at 30 kHz (SemCSINet's Table I) or 15 kHz.
_RAY_TRACED = {"array": (8, 4), "subcarriers": 52, "spacing_hz": 12 * 30e3, "taps": 0}
_REFERENCE = {"array": (8, 2), "subcarriers": 52, "spacing_hz": 12 * 15e3, "taps": 0}
_REFERENCE |= {"polarisations": 2, "rx": 4, "carrier_hz": 2e9, "indoor_share": 0.8}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "uma": {"indoor_share": 0.2},
    "umi": {"indoor_share": 0.8},
    "rma": {"indoor_share": 0.5},
    "uma-3gpp": _REFERENCE,
    "tr38843": _REFERENCE,
    **{f"cdl-{profile}": {"delay_spread_s": 100e-9} for profile in "abcde"},
    "san-francisco": _RAY_TRACED | {"area": "train", "rays": 50_000},
    "deepmimo": _RAY_TRACED | {"ray_file": None},
}
_MODEL_SPECIFIC_FIELDS = "indoor_share", "delay_spread_s", "area", "rays", "ray_file"
"""A scenario requires those that are in its defaults, and does not support the others."""
_DERIVED_SETTINGS = "layout", "truncation_nmse_db"
"""A file's settings include these, which follow from the other parameters."""
_CARRIER_RANGES_GHZ = {"rma": (0.5, 7), "san-francisco": (1, 10), "deepmimo": (0, 10_000)}
"""Where TR 38.901's fast fading, or the city's materials, are defined."""
_REFERENCE_SUBBAND_COUNT = 13
_DEFAULT_SLOT_S = 5e-3


class Scenario(ValidatedModel):
    """A channel model and its parameters. The declared defaults are UMa's; other scenarios replace some.

    Attributes:
        slot_s: The interval between the reports of a moving user.
        delay_spread_s: CDL: the RMS delay spread.
    """

    scenario: ScenarioName = declare_option(
        "uma",
        "A model of TR 38.901; uma-3gpp or tr38843, the set-ups for codebooks; ray tracing in San Francisco "
        "(extra 'rt'); or DeepMIMO's rays. The defaults shown are uma's; docs/generate.md has the others.",
    )
    samples: PositiveInt = declare_option(
        ...,
        "The number of users. Each gives one report for each slot.",
        default_text="required; DeepMIMO: all",
    )
    seed: int = declare_option(0, "The seed of the random channels.", ge=0, lt=2**63)
    array: tuple[PositiveInt, PositiveInt] = declare_option((32, 1), "COLUMNSxROWS of the BS array.")
    polarisations: int = declare_option(1, "At the BS: 1 (vertical) or 2.", ge=1, le=2)
    rx: int = declare_option(1, "The number of each user's antennas.", ge=1, le=16)
    carrier_hz: float = declare_option(3.5e9, "The carrier frequency.", unit="Hz", default_text="3.5e9", gt=0)
    subcarriers: int = declare_option(1024, "The number of subcarriers sampled.", ge=1, le=MAX_ROWS)
    spacing_hz: float = declare_option(
        15e3, "The distance between those subcarriers.", unit="Hz", gt=0, le=1e9
    )
    taps: int = declare_option(
        32,
        "Keep each user's strongest circular window of this many delay taps; 0 keeps the subcarriers.",
        ge=0,
    )
    subbands: PositiveInt | None = declare_option(None, "Recorded in the file, for feedback by subband.")
    speed_kmh: float | None = declare_option(None, "The speed of moving users.", unit="km/h", ge=0, le=1000)
    slots: int | None = declare_option(None, "The number of consecutive reports of each moving user.", ge=2)
    slot_s: float | None = Field(default=None, ge=1e-6, le=10)
    indoor_share: float | None = declare_option(
        None, "UMa, UMi and RMa: the fraction of users indoors.", default_text="0.2", ge=0, le=1
    )
    delay_spread_s: float | None = Field(default=None, gt=0, le=1e-4)
    area: Area | None = declare_option(None, "San Francisco: the part of the city.", default_text="train")
    rays: int | None = declare_option(
        None, "San Francisco: the number of rays from each site.", default_text="50000", ge=1000, le=10**7
    )
    one_site: bool | None = declare_option(None, "San Francisco: all users belong to one site.")
    ray_file: str | None = declare_option(
        None, "DeepMIMO: a v3 file such as BS1_UE_0-4617.mat, a v4 directory, or a file of one v4 link."
    )
    device: str | None = declare_option(
        None, "TR 38.901: where Sionna runs. CUDA gives other channels for a seed.", default_text="cpu"
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        defaults = _DEFAULTS.get(str(overrides.get("scenario", "uma")), {})
        if defaults is _REFERENCE and all(
            overrides.get(name, defaults[name]) == defaults[name] for name in ("subcarriers", "taps")
        ):
            defaults = defaults | {"subbands": _REFERENCE_SUBBAND_COUNT}
        if overrides.get("slots"):
            defaults = defaults | {"slot_s": _DEFAULT_SLOT_S}
        return defaults | {name: value for name, value in overrides.items() if name not in _DERIVED_SETTINGS}

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        for name in _MODEL_SPECIFIC_FIELDS:
            if (is_required := name in _DEFAULTS[self.scenario]) == (getattr(self, name) is None):
                verb = "requires" if is_required else "does not support"
                raise ValueError(f"scenario {self.scenario} {verb} the parameter {name}")
        is_ray_traced = bool(self.area or self.ray_file)
        unsupported = {"one_site": not self.area, "device": is_ray_traced, "slots": is_ray_traced}
        for name, is_unsupported in unsupported.items():
            if is_unsupported and getattr(self, name):
                raise ValueError(f"scenario {self.scenario} does not support the parameter {name}")
        if is_ray_traced and max(self.rx, self.polarisations) > (limit := 1 if self.area else 2):
            raise ValueError(f"scenario {self.scenario} requires rx and polarisations of at most {limit}")
        if self.taps > self.subcarriers:
            raise ValueError(f"taps={self.taps} exceeds subcarriers={self.subcarriers}; set --taps")
        if self.subbands and (self.taps or self.subbands > self.subcarriers):
            raise ValueError(f"subbands={self.subbands} requires --taps 0 and at least as many subcarriers")
        if self.port_count > MAX_ANTENNAS:
            raise ValueError(f"an array has at most {MAX_ANTENNAS} antennas, not {self.port_count}")
        if len({self.speed_kmh is None, self.slots is None, self.slot_s is None}) > 1:
            raise ValueError("moving users require both --speed-kmh and --slots")
        if self.coefficient_count > MAX_COEFFICIENTS:
            max_slots = MAX_COEFFICIENTS // (self.rx * self.port_count)
            raise ValueError(f"slots={self.slots} exceeds the {max_slots} that these arrays allow")
        min_ghz, max_ghz = _CARRIER_RANGES_GHZ.get(self.scenario, (0.5, 100))
        if not min_ghz <= self.carrier_hz / 1e9 <= max_ghz:
            raise ValueError(
                f"scenario {self.scenario} requires carrier_hz from {min_ghz}e9 to {max_ghz}e9, "
                f"not {self.carrier_hz:g}"
            )
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def layout(self) -> tuple[int, int, int]:
        """Columns, rows and polarisations. Along the antenna axis, columns vary fastest."""
        return *self.array, self.polarisations

    @property
    def port_count(self) -> int:
        """The size of the antenna axis."""
        return self.array[0] * self.array[1] * self.polarisations

    @property
    def coefficient_count(self) -> int:
        """The number of gains of one path of one user."""
        return self.rx * self.port_count * (self.slots or 1)

    @property
    def domain(self) -> Domain:
        """The domain of the reports."""
        return "angle-delay" if self.taps else "frequency"

    @property
    def report_count(self) -> int:
        """The number of reports, of all users and slots."""
        return self.samples * (self.slots or 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one report."""
        plane = self.taps or self.subcarriers, self.port_count
        return (self.rx, *plane) if self.rx > 1 else plane
