"""The two training presets of TCLNet and its baselines."""

from dataclasses import dataclass, replace
from typing import Literal

from csilink.training.schedule import Schedule

type PresetName = Literal["quick", "paper"]

_ADAM_BETAS = 0.9, 0.999
_PAPER_EPOCHS = 500

TRIALS_UNTIL, LOSSY_UNTIL, LATENTS_UNTIL, RANKING_UNTIL = 0.2, 0.8, 0.84, 0.87
"""The fractions of a time limit at which these stages end. The LM has the remainder."""


@dataclass(frozen=True)
class TrainingPreset:
    """The hyperparameters of one training.

    Attributes:
        name: The value of `--preset`.
        batch_size: Reports per step of the lossy network.
        lm_batch_size: Reports per step of the LM.
        lossy: The schedule of the lossy network.
        lm: The schedule of the LM.
        starts_from_klt: Initialise the two linear layers of a built-in network from the KLT.
        augments: Train on random array reversals, angle shifts and common phases.
        rate_weight: λ in the loss ln(error ratio) + λ · bits per latent, with quantiser noise. With 0 the
            loss is the error ratio of unquantised latents.
    """

    name: PresetName
    batch_size: int
    lm_batch_size: int
    lossy: Schedule
    lm: Schedule
    starts_from_klt: bool
    augments: bool
    rate_weight: float


def build_preset(name: PresetName, report_count: int, batch_size: int | None = None) -> TrainingPreset:
    """The preset `name` for `report_count` training reports, with its own or the given `batch_size`."""
    if name == "paper":  # §IV-A2, which omits the batch size; 200 is that of CRNet's paper.
        batch_size = batch_size or min(200, report_count)
        lossy = Schedule(
            _PAPER_EPOCHS * report_count // batch_size, 2e-3, betas=_ADAM_BETAS, until=LOSSY_UNTIL
        )
        lm = replace(lossy, steps=8000, learning_rate=1e-4, decay="constant", until=1.0)
        return TrainingPreset(
            name, batch_size, 16, lossy, lm, starts_from_klt=False, augments=False, rate_weight=0
        )
    batch_size = batch_size or 32
    lossy = Schedule(7000, 8e-3, until=LOSSY_UNTIL, decay="linear", muon_prefixes=("network.",))
    # The entries of an embedding are larger than those of a matrix, and are updated less often.
    embedding_scales = {"last_": 5.0, "next_": 5.0}
    lm = Schedule(
        5000,
        1e-3,
        embedding_scales,
        weight_decay=0.02,
        bfloat16=True,
        decay="linear",
        muon_prefixes=("blocks.",),
    )
    return TrainingPreset(
        name,
        batch_size,
        -(-batch_size // 2),
        lossy,
        lm,
        starts_from_klt=True,
        augments=True,
        rate_weight=0.03,
    )
