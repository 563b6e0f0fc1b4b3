"""The float LM decoded by other runtimes: the same weights, a KV cache, one thread, the same range coder."""

import contextlib
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from csilink.codecs import ReportConfig
from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.architecture import HEAD_WIDTH, LmShape
from csilink.codecs.tclnet.codec import TclnetCodec
from csilink.codecs.tclnet.lm import LanguageModel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.datasets.bundled import read_sample
from csilink.entropy.bits import Bits
from csilink.entropy.range_coder import StreamDecoder, encode_stream
from csilink.experiments.bench.timing import Task, check_symbols, time_tasks
from csilink.models.store import Model, find_model, read_model
from csilink.models.weights import load_weights

MODEL = "tclnet-uma-cr16"

Step = Callable[[IntArray, Sequence[Any]], tuple[FloatArray, Sequence[Any]]]
"""From [last token, last position, position] and the KV cache, to probabilities and the longer cache."""


class _OneStep(nn.Module):
    def __init__(self, lm: LanguageModel, bits: int) -> None:
        super().__init__()
        self.lm, self.bits = lm, bits

    def forward(self, context: Tensor, past: list[Tensor]) -> list[Tensor]:
        token, last_position, position = context.view(3, 1, 1).unbind()
        logits, present = self.lm.predict_logits(token, last_position, position, self.bits, past)
        return [logits.flatten().softmax(0).double(), *present]


class ReferenceRuntime:
    """Floats are not exact between runtimes, so each runtime decodes streams that it has encoded itself."""

    def __init__(self, step: Step, empty_cache: Sequence[Any], order: IntArray, bits: int) -> None:
        self._step, self._empty_cache, self._order, self._bits = step, empty_cache, order.tolist(), bits

    def encode(self, symbols: IntArray) -> Bits:
        frequencies: list[FloatArray] = []

        def record_step(probabilities: FloatArray) -> int:
            frequencies.append(probabilities)
            return int(symbols[len(frequencies) - 1])

        self._run_model(record_step)
        return encode_stream(symbols, np.stack(frequencies))

    def decode(self, stream: Bits) -> list[int]:
        return self._run_model(StreamDecoder(stream).decode_symbol)

    @torch.inference_mode()
    def _run_model(self, select_symbol: Callable[[FloatArray], int]) -> list[int]:
        token, last_position, cache, symbols = self._bits, len(self._order), self._empty_cache, []
        for position in self._order:
            probabilities, cache = self._step(np.array([token, last_position, position]), cache)
            symbols.append(select_symbol(probabilities))
            token, last_position = 2**self._bits + symbols[-1], position
        return symbols


def list_reference_runtimes() -> list[str]:
    has_onnx = all(map(find_spec, ("onnx", "onnxscript", "onnxruntime")))
    return ["pytorch", "onnx_runtime"] if has_onnx else ["pytorch"]


def create_reference_task(name: str, model: Model) -> Task:
    """The named runtime decoding all symbols of one UMa report, by the LM of a TCLNet `model`."""
    codec = TclnetCodec(model)
    architecture, order = codec.architecture, codec.lossless.order
    lm = LanguageModel(architecture)
    load_weights(lm, model.get_section("float_lm"))
    create_runtime = {"pytorch": _create_pytorch_runtime, "onnx_runtime": _create_onnx_runtime}[name]
    runtime = create_runtime(lm, architecture.lm, order, architecture.quantiser_bits)
    sequence = codec.analyse(read_sample("uma").csi[:1], get_finest_config(codec), StageClock())[0].symbols[
        0, order
    ]
    stream = runtime.encode(sequence)
    return lambda round_index: check_symbols(runtime.decode(stream) == sequence.tolist(), name)


def time_tasks_with_p(tasks: dict[str, Task], repeats: int) -> tuple[dict[str, float], float]:
    """The median seconds of each task, and of P: one step of the paper's LM in PyTorch, timed in turn."""
    model = read_model(find_model(MODEL))
    seconds = time_tasks({"P": create_reference_task("pytorch", model), **tasks}, repeats)
    p = seconds.pop("P") / len(model.tensors["lm_order"])
    return seconds, p


def get_finest_config(codec: TclnetCodec) -> ReportConfig:
    """The paper's 7 bits, which also give the LM its largest output layer."""
    return codec.native_config.model_copy(update={"quantiser_bits": codec.architecture.quantiser_bits})


def _create_pytorch_runtime(
    lm: LanguageModel, shape: LmShape, order: IntArray, bits: int
) -> ReferenceRuntime:
    module = _OneStep(lm, bits)
    for layer in lm.blocks.modules():
        if isinstance(layer, nn.Linear):
            # PyTorch multiplies one row a quarter faster when the weights lie input by input.
            layer.weight.data = layer.weight.data.mT.contiguous().mT

    def run_step(context: IntArray, past: Sequence[Any]) -> tuple[FloatArray, Sequence[Any]]:
        probabilities, *present = module(torch.from_numpy(context), past)
        return probabilities.numpy(), present

    return ReferenceRuntime(run_step, _allocate_kv_cache(shape, 0), order, bits)


def _create_onnx_runtime(lm: LanguageModel, shape: LmShape, order: IntArray, bits: int) -> ReferenceRuntime:
    """With int8 weights, dynamically quantised activations and every graph optimisation."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It must be set before the import.
    import onnxruntime
    from onnxruntime.quantization import QuantType, quantize_dynamic

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    with (
        tempfile.TemporaryDirectory() as directory,
        warnings.catch_warnings(action="ignore"),
        _suppress_logging(),
    ):
        steps, example = torch.export.Dim("steps"), _allocate_kv_cache(shape, 5)
        program = torch.onnx.export(
            _OneStep(lm, bits).eval(),
            (torch.tensor([bits, 0, 0]), example),
            dynamic_shapes=(None, [{2: steps} for _ in example]),
            opset_version=23,  # It has attention and RMSNorm as single operators, which is a quarter faster.
            verbose=False,
        )
        assert program
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        program.save(float_path)
        quantize_dynamic(float_path, int8_path, op_types_to_quantize=["MatMul"], weight_type=QuantType.QInt8)
        session = onnxruntime.InferenceSession(int8_path, options, providers=["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]

    def run_step(context: IntArray, past: Sequence[Any]) -> tuple[FloatArray, Sequence[Any]]:
        probabilities, *present = session.run(None, dict(zip(names, [context, *past], strict=True)))
        return probabilities, present

    return ReferenceRuntime(
        run_step, [tensor.numpy() for tensor in _allocate_kv_cache(shape, 0)], order, bits
    )


@contextlib.contextmanager
def _suppress_logging() -> Iterator[None]:
    """The exporter and the quantiser log advice that is meant for their own users."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _allocate_kv_cache(shape: LmShape, steps: int) -> list[Tensor]:
    return [torch.zeros(1, shape.heads, steps, HEAD_WIDTH) for _ in range(2 * shape.blocks)]
