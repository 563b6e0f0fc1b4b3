"""TCLNet's language model in floating point: what is trained, and what the integer model is derived from.

Symbol s of the n-bit quantiser is token 2**n + s, so one vocabulary (256 tokens up to 7 bits) serves every
quantiser; token n starts a sequence. The model sees only the symbols that it codes: each step is given the
last of them, its position, and the position to predict.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.codecs.tclnet.architecture import HEAD_WIDTH, Architecture, LmShape

_EMBEDDING_STD = 0.3


class Block(nn.Module):
    """A pre-norm Transformer block."""

    def __init__(self, shape: LmShape) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(shape.width, eps=1e-6, elementwise_affine=False)
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.project = nn.Linear(shape.width, shape.width)
        self.widen = nn.Linear(shape.width, shape.hidden)
        self.narrow = nn.Linear(shape.hidden, shape.width)

    def forward(self, x: Tensor, past: Sequence[Tensor] = ()) -> tuple[Tensor, list[Tensor]]:
        """`x` is [batch, step, width]; with the `past` keys and values it is one further step."""
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4).unbind()
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=not past)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(self.widen(self.norm(x)).relu()), [k, v]


class LanguageModel(nn.Module):
    """A causal Transformer over the symbols of one report."""

    prior: Tensor
    """The FM's log-probabilities [position, token]. The Transformer learns a correction to them."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape, latents, vocabulary = architecture.lm, architecture.latents, architecture.vocabulary
        self.last_token = nn.Embedding(vocabulary, shape.width)
        self.last_position = nn.Embedding(latents + 1, shape.width)
        self.next_position = nn.Embedding(latents, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.blocks))
        self.norm = nn.RMSNorm(shape.width, eps=1e-6, elementwise_affine=False)
        self.head = nn.Linear(shape.width, vocabulary, bias=False)
        self.register_buffer("prior", torch.zeros(latents, vocabulary))
        for embedding in (self.last_token, self.last_position, self.next_position):
            nn.init.normal_(embedding.weight, std=_EMBEDDING_STD)

    def forward(self, symbols: Tensor, positions: Tensor, bits: int) -> Tensor:
        """Logits [batch, step, 2**bits] of `symbols` at `positions` [batch, step], given those before."""
        tokens = functional.pad(symbols + 2**bits, (1, -1), value=bits)
        last_positions = functional.pad(positions, (1, -1), value=len(self.prior))
        return self.predict_logits(tokens, last_positions, positions, bits)[0]

    def predict_logits(
        self,
        tokens: Tensor,
        last_positions: Tensor,
        positions: Tensor,
        bits: int,
        past: Sequence[Tensor] = (),
    ) -> tuple[Tensor, list[Tensor]]:
        """Return logits, and the keys and values of all blocks, which are the next step's `past`."""
        x = self.last_token(tokens) + self.last_position(last_positions) + self.next_position(positions)
        present = []
        for index, block in enumerate(self.blocks):
            x, keys_values = block(x, past[2 * index : 2 * index + 2])
            present += keys_values
        token_range = slice(2**bits, 2 * 2**bits)
        return functional.linear(self.norm(x), self.head.weight[token_range]) + self.prior[:, token_range][
            positions
        ], present

    def compute_code_lengths(self, symbols: Tensor, positions: Tensor, bits: int) -> Tensor:
        """The ideal length of each symbol, in bits: [batch, step]."""
        log_p = self(symbols, positions, bits).float().log_softmax(2)
        lengths: Tensor = log_p.gather(2, symbols[..., None])[..., 0] / -math.log(2)
        return lengths
