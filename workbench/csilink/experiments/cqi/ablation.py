"""SemCSINet's ablation (§IV-B): the CQI mode, JCM against analog symbols, and the compression ratio."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch

from csilink.codecs.semcsinet.architecture import CQI_MODES, Architecture, CqiMode, Modulation
from csilink.codecs.semcsinet.front_end import FrontEnd
from csilink.codecs.semcsinet.side_information import SideInformationFormat
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.training.data import TrainingData
from csilink.training.loop import Trainer
from csilink.training.semcsinet.data import count_channel_uses
from csilink.training.semcsinet.ensemble import Ensemble, fit_ensembles
from csilink.training.semcsinet.evaluation import Evaluator, SnrCurve
from csilink.training.semcsinet.examples import fit_bin_basis, make_examples
from csilink.training.semcsinet.fit import Dataset, FitConfig, initialise_network
from csilink.training.semcsinet.noise import NoiseSampler
from csilink.training.semcsinet.presets import PRESETS, PresetName

SNRS_DB = (-10.0, -5.0)
_MIN_TEST_TRIALS = 500  # A smaller test set is repeated, with new noise.


class AblationGroup(NamedTuple):
    """Networks that differ only in their CQI mode and seed. `cqi_modes` starts with "none", the reference."""

    preset: PresetName
    ratio: Fraction
    modulation: Modulation
    cqi_modes: tuple[CqiMode, ...]

    def derive_architecture(self, base: Architecture, cqi: CqiMode = "subband") -> Architecture:
        """Return `base` with this group's design, ratio and modulation."""
        overrides = {
            "channel_uses": count_channel_uses(base.shape, self.ratio),
            "modulation": self.modulation,
        }
        return Architecture(**base.model_dump() | PRESETS[self.preset] | overrides | {"cqi": cqi})


def list_groups(presets: Sequence[PresetName], ratio: Fraction | None) -> list[AblationGroup]:
    """Return the paper's ten variants of each preset or, with a `ratio`, its three CQI modes with JCM."""
    variants: list[tuple[Fraction, Modulation, tuple[CqiMode, ...]]] = [
        (ratio or Fraction(1, 16), "qam64", CQI_MODES),
        (Fraction(1, 16), "analog", CQI_MODES),
        (Fraction(1, 32), "qam64", ("none", "subband")),
        (Fraction(1, 8), "qam64", ("none", "subband")),
    ]
    return [
        AblationGroup(preset, *variant) for preset in presets for variant in variants[: 1 if ratio else None]
    ]


@dataclass(frozen=True)
class SeedEstimate:
    """The mean of a metric over the seeds, and its standard error."""

    mean: float
    standard_error: float

    @classmethod
    def from_samples(cls, samples: Sequence[float]) -> Self:
        """Take one value for each of at least two seeds."""
        return cls(statistics.fmean(samples), statistics.stdev(samples) / math.sqrt(len(samples)))

    def __format__(self, specification: str) -> str:
        return f"{self.mean:{specification}} ± {self.standard_error:{specification}}"


@dataclass(frozen=True)
class AblationRow:
    """The result of one variant at one uplink SNR. Field names are JSON keys."""

    snr_db: float
    preset: PresetName
    cr: str
    modulation: Modulation
    cqi: CqiMode
    side_bits: int
    nmse_db: SeedEstimate
    sgcs: SeedEstimate
    cqi_gain_db: SeedEstimate
    """The reduction in NMSE against no CQI, paired by seed."""
    best_steps: list[int]
    """For each seed, the step of the lowest validation loss."""


def compare_cqi_modes(
    trainer: Trainer,
    splits: Sequence[TrainingData],
    groups: Sequence[AblationGroup],
    base: Architecture,
    step_count: int | None,
    batch_size: int,
) -> list[AblationRow]:
    """Train all networks together over the range of `SNRS_DB`, without augmentation, and evaluate them.

    Args:
        splits: The responses for each seed. A third of the held-out ones select each network's best step,
            and the others are its test set.
        base: The shape, the array, the link budget and the networks' sizes.
    """
    if (held_out_count := min(len(split.held_out) for split in splits)) < 3:
        raise InputError(f"the ablation needs at least 3 held-out reports, got {held_out_count}")
    config = FitConfig(SNRS_DB, ("awgn",), step_count, batch_size)
    with trainer.time_stage("preparing examples"):
        prepared = [_prepare_group(group, splits, base, config, trainer.device) for group in groups]
    best_steps = fit_ensembles(trainer, [ensemble for ensemble, _ in prepared], config)
    rows = []
    with trainer.time_stage("measuring"):
        for group, (ensemble, evaluators), steps in zip(groups, prepared, best_steps, strict=True):
            members = zip(ensemble.networks, product(enumerate(evaluators), group.cqi_modes), strict=True)
            curves = [
                evaluator.evaluate_network(network, evaluator.examples.compute_features(mode), SNRS_DB, seed)
                for network, ((seed, evaluator), mode) in members
            ]
            rows += _summarise_group(group, base, curves, steps)
    return sorted(rows, key=lambda row: row.snr_db)


def _prepare_group(
    group: AblationGroup,
    splits: Sequence[TrainingData],
    base: Architecture,
    config: FitConfig,
    device: torch.device,
) -> tuple[Ensemble, list[Evaluator]]:
    architecture = group.derive_architecture(base)

    def make_variants(response: ComplexArray, front_end: FrontEnd) -> Dataset:
        examples = make_examples(response, front_end, device)
        q = torch.stack([examples.compute_features(mode) for mode in group.cqi_modes])
        return Dataset(examples.x, q, architecture.aligned)

    networks, train, validation, evaluators = [], list[Dataset](), list[Dataset](), list[Evaluator]()
    for seed, split in enumerate(splits):
        if seed and split is splits[seed - 1]:
            train.append(train[-1])
            validation.append(validation[-1])
            evaluators.append(evaluators[-1])
        else:
            basis = fit_bin_basis(split.train, architecture, device, augment=False)
            front_end = FrontEnd.from_bin_basis(architecture, basis)
            train.append(make_variants(split.train, front_end))
            validation.append(make_variants(split.held_out[::3], front_end))
            test = np.delete(split.held_out, np.s_[::3], axis=0)
            test = np.tile(test, (-(-_MIN_TEST_TRIALS // len(test)), 1, 1))
            evaluators.append(Evaluator(test, make_examples(test, front_end, device)))
        for q in train[-1].q:
            torch.manual_seed(seed)
            networks.append(initialise_network(replace(train[-1], q=q), architecture, SNRS_DB))
    sampler = NoiseSampler(architecture.channel_uses, SNRS_DB, config.uplinks, device)
    return Ensemble(networks, train, validation, sampler), evaluators


def _summarise_group(
    group: AblationGroup, base: Architecture, curves: Sequence[SnrCurve], best_steps: list[int]
) -> list[AblationRow]:
    """`curves` and `best_steps` are in the order [seed, CQI mode]."""
    mode_count = len(group.cqi_modes)
    nmse_db = np.reshape([curve["nmse_db"] for curve in curves], (-1, mode_count, len(SNRS_DB))).T
    sgcs = np.reshape([curve["sgcs"] for curve in curves], (-1, mode_count, len(SNRS_DB))).T
    return [
        AblationRow(
            snr_db=snr_db,
            preset=group.preset,
            cr=str(group.ratio),
            modulation=group.modulation,
            cqi=mode,
            side_bits=SideInformationFormat(group.derive_architecture(base, mode)).bit_count,
            nmse_db=SeedEstimate.from_samples(nmse_db[snr_index, mode_index].tolist()),
            sgcs=SeedEstimate.from_samples(sgcs[snr_index, mode_index].tolist()),
            cqi_gain_db=SeedEstimate.from_samples(
                (nmse_db[snr_index, 0] - nmse_db[snr_index, mode_index]).tolist()
            ),
            best_steps=best_steps[mode_index::mode_count],
        )
        for snr_index, snr_db in enumerate(SNRS_DB)
        for mode_index, mode in enumerate(group.cqi_modes)
    ]
