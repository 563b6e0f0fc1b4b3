"""What a scheme can do, derived from the options that it reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Capabilities:
    """The capabilities of one model.

    Attributes:
        settings: The optional fields of `ReportConfig` that it reads.
        channel_feedback: It can feed back the channel.
        eigenvector_feedback: It can feed back precoders.
        rate_control: It can size a payload to `max_bits`, and so to a grant.
        requires_layout: It must be told the BS array, because its payload cannot name one.
        doppler_domain: Its payload describes each slot of a horizon.
    """

    settings: frozenset[str]
    channel_feedback: bool
    eigenvector_feedback: bool
    rate_control: bool
    requires_layout: bool
    doppler_domain: bool

    @classmethod
    def from_settings(cls, settings: Iterable[str]) -> Self:
        """Derive them from `Codec.settings`, which is all that a plugin declares or a service lists."""
        names = frozenset(settings)
        eigenvector_only = "rank" in names and "feedback" not in names
        return cls(
            names,
            channel_feedback=not eigenvector_only,
            eigenvector_feedback="rank" in names,
            rate_control="max_bits" in names,
            requires_layout=eigenvector_only and "layout" in names,
            doppler_domain="horizon" in names,
        )
