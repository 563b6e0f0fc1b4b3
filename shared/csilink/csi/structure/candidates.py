"""The decision rule that every part of the layout inference shares."""

from collections.abc import Iterable
from typing import NamedTuple

_CLEAR_MARGIN, _DEFAULT_MARGIN, _OFFER_MARGIN = 2.5, 0.5, 8.0
_MAX_OFFERS = 6


class Candidate(NamedTuple):
    """One interpretation of an array.

    Attributes:
        score: The log of its prior probability plus the evidence for it, in nats.
        names: For each axis that it describes, the name that `--axes` takes.
        is_default: Whether this is the default layout, which needs a smaller lead than any other.
        needs_confirmation: Whether it is only offered, however well it scores.
    """

    score: float
    names: tuple[str, ...]
    is_default: bool = False
    needs_confirmation: bool = False


class Selection(NamedTuple):
    """The best candidates, best first. If `is_clear`, there is exactly one."""

    candidates: list[Candidate]
    is_clear: bool


def select_candidates(candidates: Iterable[Candidate]) -> Selection:
    """Return the clear winner, or else the candidates to offer. Equal names count once."""
    unique: dict[tuple[str, ...], Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        unique.setdefault(candidate.names, candidate)
    if not unique:
        return Selection([], False)
    best, *others = unique.values()
    margin = _DEFAULT_MARGIN if best.is_default else _CLEAR_MARGIN
    if not best.needs_confirmation and (not others or best.score - others[0].score >= margin):
        return Selection([best], True)
    offers = [candidate for candidate in unique.values() if best.score - candidate.score < _OFFER_MARGIN]
    return Selection(offers[:_MAX_OFFERS], False)


def is_clear_lead(candidate: Candidate, others: Iterable[Candidate]) -> bool:
    """Return whether `candidate` scores clearly higher than each of `others`."""
    return all(candidate.score - other.score >= _CLEAR_MARGIN for other in others)
