"""Client-side simulation parameters."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import field_validator, model_validator

from csilink.common.options import declare_option
from csilink.common.validation import ValidatedModel
from csilink.csi.shapes import MAX_ANTENNAS
from csilink.csi.sinr import DEFAULT_DOWNLINK_SNR_DB
from csilink.phy.awgn import MAX_SNR_DB, MIN_SNR_DB

DEFAULT_USERS = 4
MAX_PREDICTION_SLOTS = 1024
_MOVING_USERS_HINT = "use CSI of moving users, and give slots if the file does not record them"


class Conditions(ValidatedModel):
    """The parameters of a run that the client simulates: estimation noise, timing and the downlink."""

    estimation_snr_db: float | None = declare_option(
        None,
        "The SNR of the UE's channel estimate, relative to the report's mean power per entry.",
        ge=MIN_SNR_DB,
        le=MAX_SNR_DB,
        label="estimation SNR",
        unit="dB",
        legend="estimate at {} dB",
        default_text="a perfect estimate",
    )
    slots: int = declare_option(
        1,
        "The number of consecutive reports that belong to one moving user.",
        ge=1,
        lt=2**31,
        legend="{} slots",
        default_text="as the file records, or 1",
    )
    delay_slots: int = declare_option(
        0,
        "The slots from the UE's measurement until the BS can use the report.",
        ge=0,
        label="feedback delay",
        unit="slots",
        legend="{} slots late",
    )
    report_every: int | None = declare_option(
        None,
        "A UE reports in slots 0, N, 2N and so on. Every slot is scored.",
        ge=1,
        lt=2**31,
        label="report period",
        unit="slots",
        legend="a report every {} slots",
        default_text="1",
    )
    predict: bool | None = declare_option(
        None,
        "The UE predicts, from its past estimates, the slots in which the BS will use the report.",
        legend="predict = {}",
        default_text="false",
    )
    predictor: str | None = declare_option(
        None,
        "With predict: a name in the entry-point group csilink.predictors. Python also takes an object.",
        legend="{} predictor",
        default_text="autoregressive",
        applies=lambda options: bool(options.get("predict")),
    )
    downlink_snr_db: float | None = declare_option(
        None,
        "The mean SNR at one receive antenna if one port sent with all the power. It determines the "
        "automatic rank, the CQI, spectral efficiency and throughput.",
        ge=MIN_SNR_DB,
        le=MAX_SNR_DB,
        label="downlink SNR",
        unit="dB",
        legend="downlink at {} dB",
        default_text=f"{DEFAULT_DOWNLINK_SNR_DB:g}",
    )
    users: int | None = declare_option(
        None,
        "The maximum number of users that the BS serves together by zero-forcing.",
        ge=1,
        le=MAX_ANTENNAS,
        legend="{} users",
        default_text=str(DEFAULT_USERS),
    )

    @field_validator("predictor", mode="wrap")
    @classmethod
    def _accept_predictor_object(cls, value: Any, validate_name: Callable[[Any], Any]) -> Any:
        return value if hasattr(value, "predict_channels") else validate_name(value)

    @model_validator(mode="after")
    def _check_time_options(self) -> Self:
        if self.predictor is not None and not self.predict:
            raise ValueError("predictor has no effect without predict")
        if self.predict and self.delay_slots > MAX_PREDICTION_SLOTS:
            raise ValueError(
                f"predict supports delay_slots up to {MAX_PREDICTION_SLOTS}, not {self.delay_slots}"
            )
        if self.slots == 1 and (self.predict or (self.report_every or 1) > 1):
            raise ValueError(f"predict and report_every need slots above 1; {_MOVING_USERS_HINT}")
        if self.delay_slots >= self.slots:
            raise ValueError(
                f"delay_slots = {self.delay_slots} must be below slots = {self.slots}; {_MOVING_USERS_HINT}"
            )
        return self
