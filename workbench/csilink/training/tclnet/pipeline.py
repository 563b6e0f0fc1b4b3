"""From CSI to a model directory: the alignment, the lossy network, the FM and LM, and the integer export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csilink.codecs.tclnet.architecture import Alignment, Architecture
from csilink.codecs.tclnet.inference import prepare_for_inference
from csilink.codecs.tclnet.integer_lm import derive_integer_lm
from csilink.models.store import Model, ModelCard, select_section
from csilink.models.weights import export_weights, load_weights
from csilink.training.data import TrainingData
from csilink.training.job import TrainingJob
from csilink.training.loop import Trainer
from csilink.training.schedule import scale_steps
from csilink.training.tclnet.dataset import WindowDataset, is_augmentation_valid
from csilink.training.tclnet.evaluation import compute_nmse_by_quantiser, evaluate
from csilink.training.tclnet.lossless import fit_fm, fit_quantiser_limit, sample_latents, train_lm
from csilink.training.tclnet.lossy import train_lossy_network
from csilink.training.tclnet.presets import LATENTS_UNTIL, TRIALS_UNTIL, TrainingPreset
from csilink.training.tclnet.template import (
    extract_windows,
    find_strongest_taps,
    fit_template,
    normalise_windows,
)

_TRIAL_FRACTION = 0.1  # Of the lossy network's steps, for each alignment.
_MAX_LATENT_VALUES, _MAX_EPOCHS_OF_LATENTS = 2**26, 32
_MAX_CARD_REPORTS, _MAX_QUANTISER_REPORTS = 500, 200
_MAX_QUANTISER_LOSS_DB = 0.2  # A finer quantiser costs one bit per latent, so it must gain more than this.
_LATENT_SPACE_KEYS = "taps", "latents", "alignment"


@dataclass(frozen=True)
class _AlignedData:
    """`datasets` are for training and validation. `kept_fractions` is each held-out window's energy."""

    architecture: Architecture
    datasets: tuple[WindowDataset, WindowDataset]
    kept_fractions: Tensor


def train_tclnet(
    job: TrainingJob,
    data: TrainingData,
    architecture: Architecture,
    alignments: Sequence[Alignment],
    preset: TrainingPreset,
) -> ModelCard:
    """Train a model, write it to the job's directory, and return its card.

    Of several `alignments`, the model gets the one with the lowest held-out NMSE after a short training.
    """
    budget = {
        "preset": preset.name,
        "learning_rate": preset.lossy.learning_rate,
        "rate_weight": preset.rate_weight,
        "lossy_steps": preset.lossy.steps,
        "lm_steps": preset.lm.steps,
        "batch": preset.batch_size,
    }
    inputs = {"data": [data.sources, data.held_out_source, len(data.train)], "domain": data.domain}
    with job.open_trainer(
        {"architecture": [architecture.model_dump(), alignments], **inputs, **budget}
    ) as trainer:
        candidates = [architecture.model_copy(update={"alignment": alignment}) for alignment in alignments]
        architecture = _select_alignment(trainer, data, candidates, preset)
        aligned = _align_data(trainer, data, architecture, preset, job.start)
        tensors = _train_networks(trainer, aligned, preset, job.start)
        card = ModelCard(
            scheme="tclnet",
            description=f"{'TCLNet' if architecture.network == 'tclnet' else architecture.network} for "
            f"{architecture.taps} taps × {architecture.antennas} antennas, {architecture.latents} latents",
            architecture=aligned.architecture.model_dump(),
            data=data.sources,
            training_command=job.command,
            budget=budget | job.budget | trainer.get_time_budget(),
            measured={},
        )
        with trainer.time_stage("measuring"):
            measured = select_defaults(Model(job.directory.name, card, tensors, ""), data)
        card = card.model_copy(update={"measured": {"held_out": data.held_out_source} | measured})
        lossy_unit = "ln(error ratio) + λ · bits per latent" if preset.rate_weight else "error ratio"
        job.save_model(trainer, card, tensors, {"lossy": lossy_unit, "LM": "bits per symbol minus the FM's"})
    return card


def select_defaults(model: Model, data: TrainingData) -> dict[str, Any]:
    """Store in `model` the best quantiser and selection for the held-out reports, and return its metrics."""
    tensors = model.tensors
    tensors |= {"default_quantiser_bits": np.array(0), "prefers_per_report": np.array(False)}
    errors_db = compute_nmse_by_quantiser(model, data.held_out[:_MAX_QUANTISER_REPORTS], data.domain)
    max_error_db = errors_db[max(errors_db)] + _MAX_QUANTISER_LOSS_DB
    tensors["default_quantiser_bits"] = np.array(
        min(bits for bits in errors_db if errors_db[bits] <= max_error_db)
    )
    metrics = evaluate(model, data.held_out[:_MAX_CARD_REPORTS], data.domain)
    payload_bits = metrics["payload_bits"]
    tensors["prefers_per_report"] = np.array(sum(payload_bits["per-report"]) < sum(payload_bits["static"]))
    return metrics


def _select_alignment(
    trainer: Trainer, data: TrainingData, candidates: Sequence[Architecture], preset: TrainingPreset
) -> Architecture:
    """The KLT's error does not predict the best alignment, so each candidate is trained briefly."""
    if len(candidates) == 1:
        return candidates[0]
    steps, errors = preset.lossy.steps and scale_steps(preset.lossy.steps, _TRIAL_FRACTION), []
    for index, candidate in enumerate(candidates, 1):
        schedule = replace(preset.lossy, steps=steps, until=TRIALS_UNTIL * index / len(candidates))
        aligned, stage = (
            _align_data(trainer, data, candidate, preset, None),
            f"lossy trial with {candidate.alignment}",
        )
        network, _ = train_lossy_network(
            trainer, stage, aligned.datasets, aligned.architecture, replace(preset, lossy=schedule), None
        )
        h = torch.view_as_real(aligned.datasets[1].windows[:_MAX_CARD_REPORTS])
        with torch.no_grad():
            network.to(trainer.device).eval()
            h_hat = torch.cat(
                [network.decoder(network.encoder(batch)) for batch in h.split(preset.batch_size)]
            )
        error = (1 - aligned.kept_fractions[: len(h)] * (1 - (h_hat - h).square().sum((1, 2, 3)))).mean()
        errors.append(trainer.process_group.broadcast_scalar(float(error)))
    return candidates[int(np.argmin(errors))]


def _align_data(
    trainer: Trainer,
    data: TrainingData,
    architecture: Architecture,
    preset: TrainingPreset,
    start: Model | None,
) -> _AlignedData:
    alignment, start = architecture.alignment, _match_latent_space(start, architecture)
    if start:
        template = torch.tensor(start.tensors["template"])
    else:
        template = trainer.run_cached_stage(
            f"template for {alignment}",
            lambda: {"template": fit_template(data.train, data.domain, architecture, trainer.device)},
        )["template"]
    template = template.to(trainer.device)
    with trainer.time_stage(f"aligning for {alignment}"):
        windows = [
            extract_windows(csi, data.domain, template, alignment) for csi in (data.train, data.held_out)
        ]
        training, held_out = (
            WindowDataset(normalise_windows(each), template, alignment, preset.augments) for each in windows
        )
        if preset.augments and not is_augmentation_valid(training, held_out, architecture.latents):
            training, held_out = replace(training, augments=False), replace(held_out, augments=False)
    if not start or Architecture(**start.card.architecture).map_size != architecture.map_size:
        first_tap = find_strongest_taps(training.windows, architecture.map_size[0])
        architecture = architecture.model_copy(update={"first_refined_tap": first_tap})
    return _AlignedData(architecture, (training, held_out), windows[1].abs().square().sum((1, 2)))


def _match_latent_space(start: Model | None, architecture: Architecture) -> Model | None:
    """Return `start` if its latents keep their meaning in a model of this `architecture`."""
    stored = start and Architecture(**start.card.architecture)
    is_equal = stored and all(
        getattr(stored, key) == getattr(architecture, key) for key in _LATENT_SPACE_KEYS
    )
    return start if is_equal else None


def _train_networks(
    trainer: Trainer, data: _AlignedData, preset: TrainingPreset, start: Model | None
) -> dict[str, NDArray[Any]]:
    architecture, (training, held_out) = data.architecture, data.datasets
    network, limit = train_lossy_network(trainer, "lossy network", data.datasets, architecture, preset, start)
    tensors = export_weights("lossy", network)
    # The LM must see the latents of the stored, half-precision encoder.
    load_weights(network, select_section(tensors, "lossy"))

    def encode_datasets() -> dict[str, Tensor]:
        report_count = min(
            _MAX_LATENT_VALUES // architecture.latents,
            (preset.lm.steps or _MAX_LATENT_VALUES) * preset.lm_batch_size,
            len(training.windows) * (_MAX_EPOCHS_OF_LATENTS if training.augments else 1),
        )
        prepare_for_inference(network, trainer.device)
        seconds, held_out_count = (
            trainer.get_remaining_seconds(LATENTS_UNTIL),
            min(len(held_out.windows), report_count),
        )
        return {
            "z": sample_latents(trainer, network.encoder, training, report_count, seconds),
            "held_out": sample_latents(trainer, network.encoder, held_out, held_out_count, seconds / 8),
        }

    encoded = trainer.run_cached_stage("latents", encode_datasets)
    latents = encoded["z"].numpy(), encoded["held_out"].numpy()
    limit = float(np.float32(limit or fit_quantiser_limit(latents[0], architecture.quantiser_bits)))
    fm_counts = fit_fm(latents[0], limit, architecture.quantiser_bits)
    lm_start = _match_latent_space(start, architecture)
    lm, order = train_lm(trainer, latents, limit, fm_counts, architecture, preset, lm_start)
    tensors |= export_weights("float_lm", lm)
    integer_lm = derive_integer_lm(select_section(tensors, "float_lm"), architecture)
    return tensors | {
        **{f"integer_lm.{name}": tensor for name, tensor in integer_lm.items()},
        "template": training.template.cpu().numpy(),
        "quantiser_limit": np.array(limit, np.float32),
        "fm_counts": fm_counts,
        "lm_order": order.astype(np.int32),
    }
