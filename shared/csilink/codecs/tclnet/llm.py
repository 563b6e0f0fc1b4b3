"""A text model as a zero-shot lossless compressor (§III-D). Its part of a payload is

    CRC-32 of the symbols | stream

Its probabilities are floats. Both ends take the same steps, one token at a time on one thread, so they agree
on one type of machine. Where they do not, the CRC fails and the report is refused.
"""

import copy
import functools
import os
import zlib
from itertools import islice
from string import Formatter
from typing import Any

import numpy as np
import torch

from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.coding import EntropyCodingConfig, SequentialSymbolCoder
from csilink.common.threads import limit_torch_threads
from csilink.csi.arrays import IntArray
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.entropy.bits import BitReader, Bits, join
from csilink.entropy.range_coder import Coder, StreamDecoder, StreamEncoder, compute_max_stream_bits

CRC_BITS = 32
_FREQUENCY_TOTAL = 2**20
_CHARACTERS = [character for character in map(chr, range(0x21, 0x3000)) if character.isprintable()]
"""ASCII first. A quantiser of over 6 bits has more levels than ASCII has visible characters."""

_PROMPT = (
    "Task: predict the next character of a quantised wireless channel.\n"
    "Each character is one level. From the lowest to the highest they are: {alphabet}\n"
    "The level {zero} is zero. Most values are at or near zero, one of: {near}\n"
    "Sequence: "
)


class TextModel:
    """A causal language model from `transformers`, by hub name or directory."""

    def __init__(self, name: str) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            import transformers
        except ImportError:
            raise InputError("an LLM needs the extra 'llm': in a clone, pip install '.[llm]'") from None
        transformers.utils.logging.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.network = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            ).eval()
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load the LLM '{name}'; give the hub name or directory of a causal model with "
                f"safetensors weights ({str(error).splitlines()[0]})"
            ) from None
        self.name = name
        self.run_prompt = functools.cache(self._run_prompt)

    def predict_logits(self, token: int, cache: Any) -> torch.Tensor:
        """The logits that follow `token`, which is appended to the KV `cache`."""
        logits: torch.Tensor = self.network(torch.tensor([[token]]), cache=cache).logits[0, -1]
        return logits

    def build_prompt(self, bits: int) -> tuple[list[int], list[int]]:
        """Each symbol's token, and the prompt's tokens."""
        encodings = ((each, self.tokenizer.encode(each, add_special_tokens=False)) for each in _CHARACTERS)
        single_tokens = (
            (each, ids[0]) for each, ids in encodings if len(ids) == 1 and self.tokenizer.decode(ids) == each
        )
        alphabet, middle = dict(islice(single_tokens, 2**bits)), 2 ** (bits - 1)
        if len(alphabet) < 2**bits:
            raise InputError(
                f"quantiser_bits={bits} needs {2**bits} character tokens; {self.name} has {len(alphabet)}"
            )
        tokens = list(alphabet.values())
        fields = {"alphabet": tokens, "zero": [tokens[middle]], "near": tokens[middle - 3 : middle + 4]}
        # Symbols go in token by token, in the prompt too: the tokenizer would merge neighbours.
        prompt = []
        for text, field, _, _ in Formatter().parse(_PROMPT):
            prompt += self.tokenizer.encode(text, add_special_tokens=False) + fields.get(field or "", [])
        return tokens, prompt

    def _run_prompt(self, bits: int, latent_count: int) -> tuple[list[int], torch.Tensor, Any]:
        """Each symbol's token, and the logits and KV cache after the prompt."""
        tokens, prompt = self.build_prompt(bits)
        context_length = getattr(self.network.config, "max_position_embeddings", None)
        if context_length and len(prompt) + latent_count > context_length:
            raise InputError(
                f"the prompt and {latent_count} symbols exceed {self.name}'s {context_length} tokens"
            )
        with torch.inference_mode(), limit_torch_threads():
            output = self.network(torch.tensor([prompt]), use_cache=True)
        return tokens, output.logits[0, -1].clone(), output.cache


load_text_model = functools.cache(TextModel)
"""All codecs in a process share it."""


class LlmCoder(SequentialSymbolCoder):
    """The coder "llm"."""

    def __init__(self, latent_count: int, model: TextModel) -> None:
        super().__init__(latent_count)
        self._model = model

    def compute_max_bits(self, coding: EntropyCodingConfig) -> int:
        return CRC_BITS + compute_max_stream_bits(self.latent_count)

    def encode_symbols(self, symbols: IntArray, coding: EntropyCodingConfig, clock: StageClock) -> Bits:
        encoder = StreamEncoder()
        self._code_symbols(encoder, symbols.astype(np.int32), coding.bits, clock)
        return join(_compute_crc(symbols), encoder.finish())

    def decode_part(self, reader: BitReader, coding: EntropyCodingConfig, clock: StageClock) -> IntArray:
        crc, decoder = reader.take(CRC_BITS), StreamDecoder(reader.rest)
        symbols = self._code_symbols(decoder, np.zeros(self.latent_count, np.int32), coding.bits, clock)
        if _compute_crc(symbols) != crc:
            raise CorruptPayloadError(
                "the payload is damaged, or the UE's LLM computed other probabilities than the BS's; "
                "use the same model, library versions and CPU type at both ends"
            )
        decoder.verify()
        return symbols

    @torch.inference_mode()
    def _code_symbols(self, coder: Coder, symbols: IntArray, bits: int, clock: StageClock) -> IntArray:
        """Write or read `symbols` in place (Eq. 25), with probabilities taken over their tokens alone."""
        tokens, logits, cache = self._model.run_prompt(bits, self.latent_count)
        cache = copy.deepcopy(cache)
        with limit_torch_threads():
            for index in range(self.latent_count):
                clock.check_cancelled()
                if index:
                    logits = self._model.predict_logits(tokens[symbols[index - 1]], cache)
                frequencies = (logits[tokens].double().softmax(0) * _FREQUENCY_TOTAL).floor().numpy() + 1
                symbols[index] = coder.code(symbols[index : index + 1], frequencies[None])[0]
        return symbols


def _compute_crc(symbols: IntArray) -> Bits:
    return Bits(zlib.crc32(symbols.astype("<u2").tobytes()), CRC_BITS)
