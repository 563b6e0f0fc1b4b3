"""Successive-cancellation list decoding in the LLR domain, with the min-sum approximation.

The eight paths advance side by side, as lanes:

- `llrs` holds one node for each stage of the tree, as [position, lane] flattened. The node of `size`
  positions starts at position `size`.
- `sums` holds the partial sums, a byte for each position and a bit for each lane.
- A path that forks copies neither. Its `lineage` has four bits for each stage, which name the lane where
  its ancestor left what that stage needs next, and only that word is copied.

Array indices are cast to unsigned in the inner loops: Numba then omits its test for negative ones, which
would keep LLVM from vectorising.
"""

import numpy as np
from numpy.typing import NDArray

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import IntArray
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.polar.construction import FROZEN, INFORMATION, PARITY_CHECK_PERIOD

LIST_SIZE = 8
"""The bits of a byte of `sums`."""

type Lineage = NDArray[np.int64]
_REGISTER_SHIFT = 48
"""Above its ten stages, a lineage word holds the path's parity-check register."""


@compile_kernel
def _get_ancestor_lane(lineage: Lineage, lane: int, stage: int) -> int:
    ancestor: int = lineage[lane] >> 4 * stage & 7
    return ancestor


@compile_kernel
def _restart_lineage(lineage: Lineage, stage: int) -> None:
    for lane in range(LIST_SIZE):
        lineage[lane] = lineage[lane] & ~(7 << 4 * stage) | lane << 4 * stage


@compile_kernel
def _update_check_nodes(llrs: LlrArray, stage: int) -> None:
    """A left child: f(a, b) = sign(a·b)·min(|a|, |b|)."""
    count = LIST_SIZE << stage
    for i in range(count):
        a, b = llrs[np.uintp(2 * count + i)], llrs[np.uintp(3 * count + i)]
        magnitude = abs(a) if abs(a) < abs(b) else abs(b)
        llrs[np.uintp(count + i)] = -magnitude if (a < 0) != (b < 0) else magnitude


@compile_kernel
def _update_variable_nodes(llrs: LlrArray, sums: BitArray, lineage: Lineage, start: int, stage: int) -> None:
    """The right child that begins at `start`: g(a, b) = b ± a, by the partial sums of its left sibling."""
    size = 1 << stage
    for lane in range(LIST_SIZE):
        source = _get_ancestor_lane(lineage, lane, stage)
        for i in range(size):
            a = llrs[np.uintp((2 * size + i) * LIST_SIZE + source)]
            b = llrs[np.uintp((3 * size + i) * LIST_SIZE + source)]
            sign = np.float32(1 - 2 * (sums[np.uintp(start - size + i)] >> lane & 1))
            llrs[np.uintp((size + i) * LIST_SIZE + lane)] = b + sign * a


@compile_kernel
def _merge_sums(sums: BitArray, lineage: Lineage, end: int, stage: int) -> None:
    """Two siblings that finish at `end` become their parent: (left ⊕ right, right)."""
    size = 1 << stage
    for i in range(end - 2 * size, end - size):
        left, inherited = sums[np.uintp(i)], 0
        for lane in range(LIST_SIZE):
            inherited |= (left >> _get_ancestor_lane(lineage, lane, stage) & 1) << lane
        sums[np.uintp(i)] = inherited ^ sums[np.uintp(i + size)]


@compile_kernel
def _extend_metrics(llrs: LlrArray, stage: int, metrics: LlrArray, extended: LlrArray) -> None:
    """`extended` [bit, lane]: each path's metric if the node's outputs are all that bit."""
    size, zero = 1 << stage, np.float32(0)
    for lane in range(LIST_SIZE):
        if_zero = if_one = metrics[lane]
        for i in range(size):
            llr = llrs[np.uintp((size + i) * LIST_SIZE + lane)]
            if_zero -= llr if llr < zero else zero
            if_one += llr if llr > zero else zero
        extended[0, lane], extended[1, lane] = if_zero, if_one


@compile_kernel
def _fork_paths(extended: LlrArray, metrics: LlrArray, rejected_metrics: LlrArray, lineage: Lineage) -> int:
    """Keep the best 8 of the 16 continuations, and return their bits.

    Every path takes its likelier bit. Then the best rejected continuation replaces the worst path, for as
    long as it is better. That needs no sorting, and mostly ends at the first comparison.
    """
    bits = 0
    for lane in range(LIST_SIZE):
        if_zero, if_one = extended[0, lane], extended[1, lane]
        metrics[lane] = if_one if if_one < if_zero else if_zero
        rejected_metrics[lane] = if_zero if if_one < if_zero else if_one
        bits |= int(if_one < if_zero) << lane
    while True:
        worst, best = 0, 0
        highest, lowest = metrics[0], rejected_metrics[0]
        for lane in range(1, LIST_SIZE):
            if metrics[lane] > highest:
                worst, highest = lane, metrics[lane]
            if rejected_metrics[lane] < lowest:
                best, lowest = lane, rejected_metrics[lane]
        if not lowest < highest:
            return bits
        metrics[worst], lineage[worst] = lowest, lineage[best]
        rejected_metrics[best] = rejected_metrics[worst] = np.inf
        bits = bits & ~(1 << worst) | (~bits >> best & 1) << worst


@compile_kernel
def _decide_bits(
    role: int, index: int, extended: LlrArray, metrics: LlrArray, rejected_metrics: LlrArray, lineage: Lineage
) -> int:
    """Every path's bit at input `index`."""
    register_bit = _REGISTER_SHIFT + index % PARITY_CHECK_PERIOD
    bits = 0
    if role == INFORMATION:
        bits = _fork_paths(extended, metrics, rejected_metrics, lineage)
        for lane in range(LIST_SIZE):
            lineage[lane] ^= (bits >> lane & 1) << register_bit
    else:
        for lane in range(LIST_SIZE):
            bit = 0 if role == FROZEN else lineage[lane] >> register_bit & 1
            metrics[lane] = extended[bit, lane]
            bits |= bit << lane
    return bits


@compile_allocating_kernel
def decode_candidates(channel: LlrArray, roles: BitArray) -> tuple[BitArray, IntArray]:
    """Decode the LLRs `channel` [N] of a mother code whose inputs have `roles` [N].

    Returns:
        The list's codewords, as [N] bytes with a bit for each lane, and the lanes by descending likelihood.
    """
    n = len(channel)
    llrs = np.empty(2 * n * LIST_SIZE, np.float32)
    for i in range(n * LIST_SIZE):
        llrs[np.uintp(n * LIST_SIZE + i)] = channel[np.uintp(i // LIST_SIZE)]
    sums = np.empty(n, np.uint8)
    lineage = np.zeros(LIST_SIZE, np.int64)
    metrics = np.full(LIST_SIZE, np.inf, np.float32)
    metrics[0] = 0
    extended = np.empty((2, LIST_SIZE), np.float32)
    rejected_metrics = np.empty(LIST_SIZE, np.float32)

    start = stage = 0
    while 1 << stage < n:
        stage += 1
    while start < n:
        # Descend to a node whose inputs are all frozen but perhaps the last. Its outputs all equal that
        # input, so that one decision settles it.
        frozen = 0
        while frozen < (1 << stage) - 1 and roles[start + frozen] == FROZEN:
            frozen += 1
        while 1 << stage > frozen + 1:
            stage -= 1
            _update_check_nodes(llrs, stage)
            _restart_lineage(lineage, stage)
        end = start + (1 << stage)
        _extend_metrics(llrs, stage, metrics, extended)
        bits = _decide_bits(roles[end - 1], end - 1, extended, metrics, rejected_metrics, lineage)
        for i in range(start, end):
            sums[np.uintp(i)] = bits

        # Climb while the node is a right child, then cross to the right sibling.
        while not end >> stage & 1:
            _merge_sums(sums, lineage, end, stage)
            stage += 1
        start = end
        if start < n:
            _update_variable_nodes(llrs, sums, lineage, start, stage)
            _restart_lineage(lineage, stage)
    return sums, np.argsort(metrics)
