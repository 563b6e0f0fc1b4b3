"""From CSI to a SemCSINet model directory, with its metrics and those of the linear baseline."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.codec import SemcsinetCodec, read_bin_basis
from csilink.codecs.semcsinet.front_end import FrontEnd
from csilink.codecs.semcsinet.side_information import SideInformationFormat
from csilink.models.store import Model, ModelCard
from csilink.models.weights import export_weights
from csilink.training.data import TrainingData
from csilink.training.job import TrainingJob
from csilink.training.semcsinet.augmentation import VIEW_TYPE_COUNT
from csilink.training.semcsinet.evaluation import Evaluator, evaluate_codec
from csilink.training.semcsinet.examples import fit_bin_basis, make_examples
from csilink.training.semcsinet.fit import Dataset, FitConfig, fit_network, make_dataset

DEFAULT_STEP_COUNT = 30_000
_CARD_SNR_COUNT = 5
_MAX_VIEW_COUNT = 64
_DRAWS_PER_VIEW = 32
_MAX_EXAMPLE_ENTRIES = 2**28  # 1 GiB.


def train_model(
    job: TrainingJob, data: TrainingData, architecture: Architecture, config: FitConfig
) -> ModelCard:
    """Train on the responses in `data`, write the model to `job.directory`, and return its card."""
    budget: dict[str, Any] = {
        "steps": config.step_count,
        "batch": config.batch_size,
        "snr_db": config.snr_range_db,
        "uplinks": None if config.uplinks == ("awgn",) else config.uplinks,
    }
    inputs = {"data": [data.sources, data.held_out_source, len(data.train)], "domain": data.domain}
    with job.open_trainer({"architecture": architecture.model_dump(), **inputs, **budget}) as trainer:
        device = trainer.device

        def compute_basis() -> dict[str, Tensor]:
            if job.start:
                basis = read_bin_basis(job.start)
            else:
                basis = fit_bin_basis(data.train, architecture, device, augment=config.augment)
            return {} if basis is None else {"basis": torch.view_as_real(basis).float().cpu()}

        # Eigenvectors' phases vary between devices, so the basis belongs to the checkpoint.
        parts = trainer.run_cached_stage("basis", compute_basis).get("basis")
        with trainer.time_stage("preparing examples"):
            basis = None if parts is None else torch.view_as_complex(parts).to(device)
            front_end = FrontEnd.from_bin_basis(architecture, basis)
            examples = make_examples(data.train, front_end, device, _count_views(data, architecture, config))
            train = make_dataset(examples, np.random.default_rng(job.seed) if config.augment else None)
            evaluator = Evaluator(data.held_out, make_examples(data.held_out, front_end, device))
        network = fit_network(
            trainer, train, make_dataset(evaluator.examples), architecture, config, job.start
        )
        tensors = export_weights("network", network)
        if parts is not None:
            tensors["basis"] = parts.half().numpy()
        card = ModelCard(
            scheme="semcsinet",
            description=_describe_architecture(architecture),
            architecture=architecture.model_dump(mode="json"),
            data=data.sources,
            training_command=job.command,
            budget=budget | {"uplinks": config.uplinks} | job.budget | trainer.get_time_budget(),
            measured={},
        )
        with trainer.time_stage("measuring"):
            codec = SemcsinetCodec(Model(job.directory.name, card, tensors, ""))
            measured = {"held_out": data.held_out_source} | _evaluate_model(codec, evaluator, train, config)
        card = card.model_copy(update={"measured": measured})
        job.save_model(trainer, card, tensors, {"network": "error ratio, weighted by SNR"})
    return card


def _count_views(data: TrainingData, architecture: Architecture, config: FitConfig) -> int:
    """Return the number of augmented views of each report. A longer training gets more."""
    if not config.augment:
        return 0
    draw_count = (config.step_count or DEFAULT_STEP_COUNT) * config.batch_size
    view_count = np.clip(draw_count // _DRAWS_PER_VIEW // len(data.train), VIEW_TYPE_COUNT, _MAX_VIEW_COUNT)
    max_view_count = _MAX_EXAMPLE_ENTRIES // (2 * architecture.component_count * len(data.train))
    return max(1, min(int(view_count), max_view_count))


def _evaluate_model(
    codec: SemcsinetCodec, evaluator: Evaluator, train: Dataset, config: FitConfig
) -> dict[str, Any]:
    snrs_db = np.unique(np.linspace(*config.snr_range_db, _CARD_SNR_COUNT)).tolist()
    measured = {
        "reports": len(evaluator.response),
        "side_bits": SideInformationFormat(codec.architecture).bit_count,
        "snr_db": snrs_db,
        **evaluate_codec(codec, evaluator.response, snrs_db),
        "fading": {
            uplink: evaluate_codec(codec, evaluator.response, snrs_db, uplink)
            for uplink in dict.fromkeys(config.uplinks)
            if uplink != "awgn"
        },
    }
    if codec.architecture.klt:
        measured["linear"] = evaluator.evaluate_linear_code(train, snrs_db, per_report=True)
        measured["linear_pooled_energy"] = evaluator.evaluate_linear_code(train, snrs_db, per_report=False)
    return measured


def _describe_architecture(architecture: Architecture) -> str:
    subcarrier_count, antenna_count = architecture.shape
    cqi = "no" if architecture.cqi == "none" else architecture.cqi
    return (
        f"SemCSINet for {subcarrier_count} subcarriers × {antenna_count} antennas, "
        f"{architecture.channel_uses} {architecture.modulation} symbols, {cqi} CQI"
    )
