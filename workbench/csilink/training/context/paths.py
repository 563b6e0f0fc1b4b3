"""Training the path format's networks, each of which weights the components of one type of symbol."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from csilink.codecs.clock import StageClock
from csilink.codecs.config import Feedback, ReportConfig
from csilink.codecs.context.codec import MAX_JOINT_ENTRIES, create_stages
from csilink.codecs.context.paths.arithmetic import ArithmeticCoder
from csilink.codecs.context.paths.distribution import (
    COMPONENT_COUNT,
    FEATURE_COUNT,
    LAYER_WIDTHS,
    NETWORK,
    Distribution,
    allocate_distribution,
    code_level,
    compute_likelihoods,
)
from csilink.codecs.context.paths.model import (
    NETWORK_NAMES,
    PathFormat,
    PathTable,
    predict_symbol,
    start_layer,
)
from csilink.codecs.context.paths.stream import (
    PATH_SECTIONS,
    PathReport,
    get_stream,
    read_path_networks,
)
from csilink.codecs.context.paths.syntax import HEADER_FIELDS, predict_header_symbol
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.integer_nn.dense import DenseLayers
from csilink.models.store import select_section
from csilink.training.context.mlp import Mlp
from csilink.training.context.rounds import RoundPlan, plan_rounds
from csilink.training.context.tasks import TrainingReport, sample_channel_task, sample_precoder_task
from csilink.training.loop import Trainer
from csilink.training.schedule import Schedule

_ROUNDS = (0.05, 6e-3), (0.12, 6e-3), (0.23, 5e-3), (0.25, 4e-3), (0.35, 3e-3)
_BATCH_SIZES = 128, 128, 384, 384, 256
"""By network."""
_SYMBOLS_PER_REPORT = 64  # Longer reports are subsampled, so that they do not outweigh the short ones.
_EXAMPLES_UNTIL = 0.6  # The fraction of a round's minutes.


class SymbolExamples(NamedTuple):
    """Coded symbols: each one's network, its features, and each component's probability of it."""

    networks: IntArray
    features: IntArray
    likelihoods: FloatArray


def train_paths(
    trainer: Trainer, plan: RoundPlan, feedback: Feedback, tensors: dict[str, IntArray]
) -> dict[str, IntArray]:
    """Return the path format's tensors for `feedback`.

    `tensors` has the map format's, and may have path networks to start from.
    """
    torch.manual_seed(trainer.seed)
    networks, section = (
        nn.ModuleList(mlps := [Mlp(LAYER_WIDTHS) for _ in NETWORK_NAMES]),
        PATH_SECTIONS[feedback],
    )
    for name, mlp in zip(NETWORK_NAMES, mlps, strict=True):
        if select_section(tensors, section):
            mlp.import_tensors(tensors, f"{section}.{name}")

    def export_networks() -> dict[str, IntArray]:
        parts = (
            mlp.export_tensors(f"{section}.{name}") for name, mlp in zip(NETWORK_NAMES, mlps, strict=True)
        )
        return {name: tensor for part in parts for name, tensor in part.items()}

    previous: list[tuple[Tensor, Tensor]] = []
    for each in plan_rounds(trainer, plan, _ROUNDS, _EXAMPLES_UNTIL):
        collect = partial(_collect_examples, feedback, tensors | export_networks(), each.rng)
        with trainer.time_stage(f"path examples {each.number}"):
            latest, validation = collect(each.training_reports), collect(each.validation_reports)
        # Encoding costs more than fitting, so the previous round's examples are used again.
        pairs = zip(latest, previous, strict=True) if each.number > 2 else []
        training = [
            (torch.cat([new[0], old[0]]), torch.cat([new[1], old[1]])) for new, old in pairs
        ] or latest
        previous = latest
        schedule = Schedule(each.steps, each.learning_rate, weight_decay=0.05, until=each.end)
        training_loss, validation_loss = (
            partial(_compute_loss, mlps, examples, trainer.device) for examples in (training, validation)
        )
        trainer.fit(f"paths {each.number}", networks, training_loss, schedule, validation_loss)
    return export_networks()


def extract_examples(layers: DenseLayers, report: PathReport, config: ReportConfig) -> SymbolExamples:
    """Return every symbol that the stream of `report` codes."""
    stream, distribution = get_stream(config), allocate_distribution()
    coder = stream.create_encoder()
    size, count = HEADER_FIELDS + (report.table.symbols.size if report.table else 0), 0
    examples = SymbolExamples(
        np.empty(size, np.int64),
        np.empty((size, FEATURE_COUNT), np.int16),
        np.empty((size, COMPONENT_COUNT), np.float32),
    )
    for field, symbol in enumerate(report.header.tolist()):
        if (
            predict_header_symbol(
                layers, stream.base_format, distribution, report.header, stream.choice_counts, field
            )
            > 1
        ):
            _record_symbol(coder, distribution, symbol, examples, count)
            count += 1
    if report.table:
        path_format = stream.make_format(report.header)
        count = _record_layers(layers, path_format, coder, distribution, report.table, examples, count)
    return SymbolExamples._make(array[:count] for array in examples)


def compute_symbol_bits(network: Mlp, features: Tensor, likelihoods: Tensor) -> Tensor:
    """Return the bits of each symbol, as `paths.distribution` codes it."""
    logits = network(features)
    # Smaller weights are zero in the integer model, and would slow the CPU with subnormal numbers.
    weights = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=-24).exp2()
    bits: Tensor = (weights.sum(1) / (weights * likelihoods).sum(1)).log2()
    return bits


def _collect_examples(
    feedback: Feedback,
    tensors: dict[str, IntArray],
    rng: np.random.Generator,
    reports: Iterable[TrainingReport],
) -> list[tuple[Tensor, Tensor]]:
    """Encode a random task of each report. Returns each network's features and likelihoods."""
    stages, clock, parts = create_stages(tensors)[feedback], StageClock(), []
    layers = read_path_networks(select_section(tensors, PATH_SECTIONS[feedback]))
    for report in reports:
        if feedback == "channel":
            max_rx = MAX_JOINT_ENTRIES // math.prod(report.csi.shape[-2:])
            csi, config = sample_channel_task(report, rng, max_rx)
        else:
            csi, config = sample_precoder_task(report, rng)
        examples = extract_examples(layers, stages.analyse(csi, config, clock), config)
        is_kept = rng.random(len(examples.networks)) * len(examples.networks) < _SYMBOLS_PER_REPORT
        parts.append([array[is_kept | (examples.networks == 0)] for array in examples])
    networks, features, likelihoods = (
        torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*parts, strict=True)
    )
    return [
        (features[networks == index], likelihoods[networks == index]) for index in range(len(NETWORK_NAMES))
    ]


def _compute_loss(
    mlps: Sequence[Mlp],
    examples: Sequence[tuple[Tensor, Tensor]],
    device: torch.device,
    rng: np.random.Generator,
) -> Tensor:
    """Return the mean bits of a symbol, estimated from one batch for each network."""
    total_count, losses = sum(len(features) for features, _ in examples), []
    for mlp, tensors, batch_size in zip(mlps, examples, _BATCH_SIZES, strict=True):
        count = len(tensors[0])
        indices = torch.from_numpy(rng.integers(max(1, count), size=min(count, batch_size)))
        bits = compute_symbol_bits(mlp, *(tensor.index_select(0, indices).to(device) for tensor in tensors))
        losses.append(bits.sum() * (count / total_count / max(1, len(indices))))
    return torch.stack(losses).sum()


@compile_kernel
def _record_symbol(
    coder: ArithmeticCoder, distribution: Distribution, symbol: int, examples: SymbolExamples, index: int
) -> None:
    examples.networks[index] = distribution.registers[NETWORK]
    for feature in range(FEATURE_COUNT):
        examples.features[index, feature] = distribution.features[0, feature]
    compute_likelihoods(distribution, symbol, examples.likelihoods[index])
    code_level(coder, distribution, symbol)


@compile_kernel
def _record_layers(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    table: PathTable,
    examples: SymbolExamples,
    count: int,
) -> int:
    start = start_layer(path_format, coder, 0, 0)
    for row in range(len(table.symbols)):
        if row and not table.symbols[row - 1, 0]:
            start = start_layer(path_format, coder, start.layer + 1, row)
        for field in range(table.symbols.shape[1] if table.symbols[row, 0] else 1):
            if predict_symbol(layers, path_format, coder, distribution, table, start, row, field) > 1:
                _record_symbol(coder, distribution, table.symbols[row, field], examples, count)
                count += 1
    return count
