"""The LM that codes payloads: derived from the float model, and exact on every CPU."""

import math
from collections.abc import Sequence

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.architecture import HEAD_WIDTH, Architecture
from csilink.codecs.tclnet.lm_kernels import LmWeights, iterate_predictions, predict_frequencies
from csilink.codecs.tclnet.split_stream import SplitStreamDecoder
from csilink.csi.arrays import FloatArray, IntArray
from csilink.entropy.range_coder import StreamDecoder
from csilink.integer_nn.attention import allocate_kv_cache
from csilink.integer_nn.dense import quantise_layer, read_layers, to_q12
from csilink.integer_nn.dot import PANEL_OUTPUTS
from csilink.models.store import check_shapes

_TABLES = "last_token", "last_position", "next_position"
_STEPS_PER_PASS = 32  # So that the activations of one pass stay in cache.
_MAX_BATCH_BYTES = 64 << 20


def derive_integer_lm(weights: dict[str, FloatArray], architecture: Architecture) -> dict[str, IntArray]:
    """The stored integer form of a `LanguageModel`'s state. Its softmaxes are to base 2."""
    log2_e = math.log2(math.e)
    tensors = {name: to_q12(weights[f"{name}.weight"]) for name in _TABLES}
    tensors["prior"] = to_q12(weights["prior"].astype(np.float64) * log2_e)
    for name, (outputs, _) in _get_layer_sizes(architecture).items():
        weight = weights[f"{name}.weight"].astype(np.float64)
        weight = np.pad(weight, ((0, outputs - len(weight)), (0, 0)))
        bias = weights.get(f"{name}.bias", np.zeros(outputs))
        gain = np.full(outputs, log2_e if name == "head" else 1.0)
        if name.endswith("qkv"):
            gain[: architecture.lm.width] = log2_e / math.sqrt(HEAD_WIDTH)
        layer = quantise_layer(weight * gain[:, None], bias * gain)
        tensors |= {f"{name}.{part}": tensor for part, tensor in layer.items()}
    return tensors


class IntegerLm:
    """The tensors of `derive_integer_lm`, ready for the kernels."""

    def __init__(self, tensors: dict[str, IntArray], architecture: Architecture) -> None:
        self._shape = architecture.lm
        latents, vocabulary, width = architecture.latents, architecture.vocabulary, architecture.lm.width
        tables = {
            "last_token": (vocabulary, width),
            "last_position": (latents + 1, width),
            "next_position": (latents, width),
            "prior": (latents, vocabulary),
        }
        check_shapes(tensors, tables)
        layers = read_layers(tensors, _get_layer_sizes(architecture))
        self._weights = LmWeights(layers, *(np.array(tensors[name]) for name in tables))

    def compute_frequencies(
        self, symbols: IntArray, positions: IntArray, bits: int, clock: StageClock | None = None
    ) -> FloatArray:
        """The frequencies [step, symbol] at each step of one known sequence of `symbols` at `positions`."""
        step_count, clock = len(symbols), clock or StageClock()
        frequencies = np.empty((1, step_count, 2**bits))
        cache = allocate_kv_cache(1, self._shape.blocks, self._shape.heads, step_count)
        symbols, positions = symbols.astype(np.int32)[None], positions.astype(np.int32)[None]
        for start in range(0, step_count, _STEPS_PER_PASS):
            clock.check_cancelled()
            end = min(start + _STEPS_PER_PASS, step_count)
            predict_frequencies(self._weights, cache, symbols, positions, bits, start, end, frequencies)
        return frequencies.reshape(step_count, 2**bits)

    def decode_streams(
        self,
        streams: Sequence[StreamDecoder | SplitStreamDecoder],
        positions: IntArray,
        bits: int,
        clock: StageClock,
    ) -> IntArray:
        """Decode the symbols at `positions` [stream, step], one step of many `streams` at a time."""
        step_bytes = 8 * 2**bits + 3 * self._shape.blocks * self._shape.width  # Frequencies and KV cache.
        size = max(1, _MAX_BATCH_BYTES // (step_bytes * positions.shape[1]))
        batches = (slice(start, start + size) for start in range(0, len(streams), size))
        return np.concatenate(
            [self._decode_batch(streams[each], positions[each], bits, clock) for each in batches]
        )

    def _decode_batch(
        self,
        streams: Sequence[StreamDecoder | SplitStreamDecoder],
        positions: IntArray,
        bits: int,
        clock: StageClock,
    ) -> IntArray:
        positions = positions.astype(np.int32, order="C")
        symbols = np.zeros_like(positions)
        frequencies = np.empty((*positions.shape, 2**bits))
        cache = allocate_kv_cache(len(streams), self._shape.blocks, self._shape.heads, positions.shape[1])
        for step in iterate_predictions(self._weights, cache, symbols, positions, bits, frequencies):
            clock.check_cancelled()
            for index, stream in enumerate(streams):
                symbols[index, step] = stream.decode_symbol(frequencies[index, step])
        for index, stream in enumerate(streams):
            stream.note(symbols[index], frequencies[index])
        return symbols


def _get_layer_sizes(architecture: Architecture) -> dict[str, tuple[int, int]]:
    """Outputs and inputs of each linear layer, in the order that they run."""
    width, hidden = architecture.lm.width, architecture.lm.hidden
    parts = {
        "qkv": (3 * width, width),
        "project": (width, width),
        "widen": (hidden, width),
        "narrow": (width, hidden),
    }
    blocks = {
        f"blocks.{block}.{part}": size
        for block in range(architecture.lm.blocks)
        for part, size in parts.items()
    }
    return blocks | {"head": (max(architecture.vocabulary, PANEL_OUTPUTS), width)}
