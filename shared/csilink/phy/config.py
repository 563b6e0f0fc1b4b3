"""The uplink's options and their limits. The CLI imports this module, so it must not import Numba."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from csilink.common.options import declare_option
from csilink.common.validation import ValidatedModel
from csilink.phy.awgn import MAX_SNR_DB, MIN_SNR_DB

type Modulation = Literal["qpsk", "16qam", "64qam"]
type ChannelModel = Literal["awgn", "rayleigh", "tdl-a", "tdl-c"]

MAX_CHANNEL_USES = 2**23
"""For one report: 64 MiB of symbols, and enough for 3,584 bits at the lowest SNR."""
MIN_CODE_RATE, MAX_CODE_RATE = 0.001, 1.0
MAX_BS_ANTENNAS = 256

BIT_PAYLOAD_OPTIONS = frozenset({"code_rate", "modulation", "scheduled_snr_db"})
"""The options that only bit payloads read. `carry` refuses them for symbols."""
PERFECT_UPLINK_OPTIONS = frozenset({"seed", "loss_rate"})
"""The options that are valid without `snr_db`."""
DEFAULT_DELAY_SPREADS_NS = {"tdl-a": 30.0, "tdl-c": 300.0}
"""As in TDLA30 and TDLC300, the channels of 3GPP's conformance tests."""


def _has_noise(options: Mapping[str, Any]) -> bool:
    return options.get("snr_db") is not None


def _has_rate_adaptation(options: Mapping[str, Any]) -> bool:
    return _has_noise(options) and options.get("code_rate") is None


def _has_delay_profile(options: Mapping[str, Any]) -> bool:
    return _has_noise(options) and options.get("uplink") in DEFAULT_DELAY_SPREADS_NS


def _has_randomness(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("snr_db", "loss_rate", "estimation_snr_db"))


class UplinkConfig(ValidatedModel):
    """The channel that a report crosses, and how the report is coded for it.

    With neither `channel_uses` nor `code_rate`, the rate follows from the SNR and the payload's size.
    """

    snr_db: float | None = declare_option(
        None,
        "The uplink's mean Es/N0 per complex channel use, at one BS antenna.",
        ge=MIN_SNR_DB,
        le=MAX_SNR_DB,
        label="uplink SNR, Es/N0",
        unit="dB",
        legend="uplink at {} dB",
        default_text="a perfect uplink",
    )
    seed: int = declare_option(
        0,
        "With a report's index, it determines the noise, the fading and the erasures.",
        ge=0,
        lt=2**64,
        applies=_has_randomness,
    )
    channel_uses: int | None = declare_option(
        None,
        "The grant: the number of complex channel uses of each report.",
        ge=1,
        le=MAX_CHANNEL_USES,
        label="channel uses a report",
        legend="{} channel uses",
        default_text="enough to lose at most 1% of reports",
        applies=_has_noise,
    )
    code_rate: float | None = declare_option(
        None,
        "Payload and CRC bits per coded bit, in place of a grant.",
        ge=MIN_CODE_RATE,
        le=MAX_CODE_RATE,
        label="code rate",
        default_text="from the SNR",
        applies=_has_noise,
    )
    modulation: Modulation | None = declare_option(
        None,
        "The modulation of bit payloads.",
        default_text="QPSK at a given code rate, otherwise whichever suits the rate",
        applies=_has_noise,
    )
    uplink: ChannelModel | None = declare_option(
        None,
        "The uplink's fading: none, Rayleigh that is flat over a report, or a TDL profile of TR 38.901.",
        legend="{} uplink",
        default_text="awgn",
        applies=_has_noise,
    )
    bs_antennas: int | None = declare_option(
        None,
        "The number of BS receive antennas. They fade independently, and are combined by maximum ratio.",
        ge=1,
        le=MAX_BS_ANTENNAS,
        label="BS receive antennas",
        legend="{} BS antennas",
        default_text="1",
        applies=_has_noise,
    )
    uplink_delay_spread_ns: float | None = declare_option(
        None,
        "The RMS delay spread of a TDL uplink.",
        ge=0,
        le=1000,
        label="uplink delay spread",
        unit="ns",
        legend="uplink delay spread {} ns",
        default_text="30 for tdl-a, 300 for tdl-c",
        applies=_has_delay_profile,
    )
    scheduled_snr_db: float | None = declare_option(
        None,
        "The mean uplink SNR that the scheduler assumes when it selects the rate or sizes a payload.",
        ge=MIN_SNR_DB,
        le=MAX_SNR_DB,
        label="scheduled uplink SNR",
        unit="dB",
        legend="scheduled for {} dB",
        default_text="the true SNR",
        applies=_has_rate_adaptation,
    )
    loss_rate: float | None = declare_option(
        None,
        "The probability that a report is erased, on any uplink, in addition to decoding failures.",
        ge=0,
        le=1,
        label="erasure probability",
        legend="loss rate {}",
        default_text="0",
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        options = {name: value for name, value in vars(self).items() if value is not None}
        if self.channel_uses is not None and self.code_rate is not None:
            raise ValueError("channel_uses and code_rate each fix the other; give only one")
        if self.snr_db is None:
            for name, value in options.items():
                if name not in PERFECT_UPLINK_OPTIONS and (name, value) != ("uplink", "awgn"):
                    raise ValueError(f"{name} has no effect on a perfect uplink; give snr_db too")
        if self.scheduled_snr_db is not None and self.code_rate is not None:
            raise ValueError("scheduled_snr_db has no effect at a fixed code_rate; give only one")
        if self.uplink_delay_spread_ns is not None and not _has_delay_profile(options):
            raise ValueError(
                f"uplink_delay_spread_ns requires uplink tdl-a or tdl-c (got {self.uplink or 'awgn'})"
            )
        return self
