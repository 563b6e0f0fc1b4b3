"""Scores for the assignments of roles (report, slot, rx, subcarrier, antenna, ...) to an array's axes.

A score is a naive Bayes log-probability: a prior for the order, a prior for each axis's size, and for each
axis the evidence of its statistics. The evidence is bounded, so no single statistic decides alone.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import permutations, product

import numpy as np

from csilink.csi.arrays import Domain
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS, MAX_RX_ANTENNAS
from csilink.csi.structure.candidates import Candidate
from csilink.csi.structure.sampling import Sample
from csilink.csi.structure.statistics import (
    MagnitudeStatistics,
    PhaseStatistics,
    compute_magnitude_statistics,
    compute_phase_statistics,
    drop_uninformative_slices,
    remove_common_component,
)

type Roles = tuple[str, ...]

PLANE_NAMES: dict[Domain, tuple[str, str]] = {
    "frequency": ("subcarrier", "antenna"),
    "angle-delay": ("delay", "angle"),
    "precoder": ("subband", "port"),
}
STACK_NAMES: dict[Domain, str] = {"frequency": "rx", "angle-delay": "rx", "precoder": "layer"}

# For each statistic: its knots, and for each role the log-likelihood ratio at the knots.
_EVIDENCE: dict[str, tuple[Sequence[float], dict[str, Sequence[float]]]] = {
    "coherence": (
        (0.08, 0.3, 0.6, 0.9),
        {"subcarrier": (-2.5, -1, 1, 2), "slot": (0, 0, 0.5, 1), "report": (1, 0, -1.5, -2.5)},
    ),
    "smoothness": (
        (0.2, 0.6, 0.85, 0.95, 0.99),
        {
            "subcarrier": (0, 0.5, 1, 1.4, 2.2),
            "slot": (-3, -0.5, 1.5, 2.6, 3.5),
            "antenna": (0, 0, -0.5, -1.5, -2.5),
            "rx": (0, -0.3, -1, -2, -3),
        },
    ),
    "causality": ((-0.3, 0.05, 0.25), {"subcarrier": (-1, -1, 0.7)}),
    "agreement": ((0.015, 0.05), dict.fromkeys(("antenna", "rx"), (-1.5, 0))),
    "specificity": (
        (0.015, 0.05, 0.2),
        {**dict.fromkeys(("antenna", "rx"), (0, 0.7, 2)), "report": (0, -1.5, -3)},
    ),
    "sharing": ((0.05, 0.2, 0.5), {"report": (4, 1.5, -2)}),
    "population_smoothness": ((0.35, 0.55, 0.8), {"rx": (0, -2, -4), "antenna": (0, -0.5, -2)}),
    "sparsity": (
        (-0.2, 0, 0.1, 0.3, 0.6),
        {
            **dict.fromkeys(("subcarrier", "antenna"), (0, 0, 0, -4, -7)),
            **dict.fromkeys(("delay", "angle"), (-9, -4, -2, 0, 0)),
        },
    ),
    "continuity": (
        (0.03, 0.25),
        {**dict.fromkeys(("subcarrier", "slot", "delay", "angle"), (-2.5, 0)), "report": (1, -0.5)},
    ),
    "unit_norm": ((0, 1), {"antenna": (0, 12), "angle": (0, 6)}),
}
_DFT_ROLES = {"delay": "subcarrier", "angle": "antenna"}
"""The phase statistics of these axes are those of their DFT."""
_MIN_SPARSITY = 0.12
_RELIABLE_SAMPLE_SIZE = 512

_PLANE_PRIORS = {
    ("subcarrier", "antenna"): 0.0,
    ("delay", "angle"): -1.0,
    ("delay", "antenna"): -4.0,
    ("subcarrier", "angle"): -4.0,
}
_DEEPMIMO_ORDER = "report", "rx", "antenna", "subcarrier"
_DEFAULT_LAYOUT_PRIOR, _COMMON_ORDER_PRIOR, _CONVENTION_PRIOR = 1.3, 1.3, 0.7
_REQUESTED_DOMAIN_PRIOR = 2.0
_NO_DELAY_PENALTY, _SINGLE_AXIS_PENALTY = 2.5, 10.0
_MIN_REPORTS, _MIN_SUBCARRIERS = 4, 8
_SLOT_AXIS_PRIOR, _SECOND_REPORT_AXIS_PRIOR = -1.5, -7.0


class RoleScorer:
    """Scores interpretations of one complex sample. Statistics are computed once, when first needed."""

    def __init__(self, sample: Sample) -> None:
        self._sample = drop_uninformative_slices(sample)
        self._is_empty = self._sample.values.size < 2 or not self._sample.values.imag.any()
        if not self._is_empty:
            self._sample = remove_common_component(self._sample)
        self.get_phase_statistics = cache(self._compute_phase_statistics)
        self.compute_evidence = cache(self._compute_evidence)

    @cached_property
    def magnitudes(self) -> list[MagnitudeStatistics]:
        """The magnitude statistics of each axis."""
        if self._is_empty:
            return [MagnitudeStatistics()] * len(self._sample.shape)
        return compute_magnitude_statistics(self._sample)

    @cached_property
    def has_structure(self) -> bool:
        """Whether any statistic is significantly different from that of i.i.d. values."""
        threshold = max(0.08, 4 / math.sqrt(max(self._sample.values.size, 1)))
        is_correlated = [
            entry.coherence > threshold or entry.specificity > 0.75 * threshold
            for entry in self.get_phase_statistics(())
        ]
        # Path loss alone makes one axis sparse.
        sparse_count = sum(entry.sparsity > max(threshold, _MIN_SPARSITY) for entry in self.magnitudes)
        return any(is_correlated) or sparse_count > 1 or any(entry.unit_norm > 0 for entry in self.magnitudes)

    def score_roles(self, roles: Roles) -> float:
        """Return the score of one role for each axis, without the prior for their order."""
        transformed_axes = _find_transformed_axes(roles)
        return sum(
            _compute_size_prior(_DFT_ROLES.get(role, role), size)
            + self.compute_evidence(axis, role, transformed_axes)
            for axis, (role, size) in enumerate(zip(roles, self._sample.shape, strict=True))
        )

    def list_candidates(self, domain: Domain | None = None) -> list[Candidate]:
        """Return every assignment of roles that the size limits allow.

        A given `domain` decides the names, whichever domain's statistics identify the order of the axes.
        """
        shape = self._sample.shape
        candidates = [
            self._score_candidate(order, plane, domain)._replace(needs_confirmation=True)
            if not self.has_structure and order != _get_expected_order(shape)
            else self._score_candidate(order, plane, domain)
            for order in _enumerate_orders(shape)
            for plane in self._list_planes(order)
        ]
        candidates = [candidate for candidate in candidates if candidate.score > -math.inf]
        conventional = [candidate for candidate in candidates if not candidate.needs_confirmation]
        return candidates if self.has_structure or not conventional else conventional

    def _score_candidate(self, order: Roles, plane: tuple[str, str], domain: Domain | None) -> Candidate:
        roles = rename_plane(order, plane)
        score, names = self._score_outer_axes(roles)
        score += _compute_order_prior(order, self._sample.shape) + _PLANE_PRIORS[plane]
        if domain:
            score += _REQUESTED_DOMAIN_PRIOR * (plane == PLANE_NAMES[domain])
            names = rename_plane(names, PLANE_NAMES[domain], STACK_NAMES[domain])
        has_default_order = order == get_default_roles(len(order))
        is_default = has_default_order and bool(domain or plane == PLANE_NAMES["frequency"])
        score += _DEFAULT_LAYOUT_PRIOR * is_default
        if not self.has_structure or self._has_unit_norm_ports(order):
            return Candidate(score, names, is_default, "antenna" not in order)
        # A matrix is as often flattened reports, or one antenna's packets, as it is one report.
        is_expected = len(order) > 2 and order == _get_expected_order(self._sample.shape)
        penalty = 0.0 if is_expected else self._compute_doubt_penalty(roles)
        sizes = [
            size for size, role in zip(self._sample.shape, order, strict=True) if role in ("report", "slot")
        ]
        has_few_reports = math.prod(sizes) < _MIN_REPORTS and not (
            has_default_order or order == _DEEPMIMO_ORDER
        )
        needs_confirmation = "antenna" not in order or has_few_reports or (penalty > 0 and not is_default)
        return Candidate(score - penalty, names, is_default, needs_confirmation)

    def _has_unit_norm_ports(self, order: Roles) -> bool:
        return "antenna" in order and self.magnitudes[order.index("antenna")].unit_norm > 0

    def _compute_doubt_penalty(self, roles: Roles) -> float:
        """An order other than the default needs positive evidence that its subcarriers have common delays."""
        roles_in_frequency = rename_plane(roles, PLANE_NAMES["frequency"])
        if self._sample.shape[roles_in_frequency.index("subcarrier")] < _MIN_SUBCARRIERS:
            return _NO_DELAY_PENALTY  # A few slots or correlated receive antennas look the same.
        if "delay" in roles:
            return 0.0
        statistics = self.get_phase_statistics(_find_transformed_axes(roles))
        by_role = {_DFT_ROLES.get(role, role): entry for role, entry in zip(roles, statistics, strict=True)}
        subcarriers, antennas = by_role["subcarrier"], by_role.get("antenna")
        if not subcarriers.coherence > 0.4:
            return _NO_DELAY_PENALTY
        is_array = antennas is None or self._is_array(antennas, roles_in_frequency)
        if not is_array and subcarriers.causality < 0.25:
            return _SINGLE_AXIS_PENALTY  # Time, or antennas with a real correlation matrix, look like this.
        may_be_time = roles[0] == "subcarrier" and len(roles) > 2 and "slot" not in roles
        has_angles = antennas is not None and antennas.specificity > 0.05
        if may_be_time and not (is_array and (has_angles or subcarriers.causality > 0.25)):
            return _NO_DELAY_PENALTY  # A mean Doppler shift has the phase step of a delay.
        # The antennas or the slots of a single user have a common phase step too.
        has_delays = abs(subcarriers.causality) > 0.1 and not math.isnan(subcarriers.sharing)
        is_flat = subcarriers.coherence > 0.93 and not (may_be_time and math.isnan(subcarriers.sharing))
        return 0.0 if has_delays or is_flat else _NO_DELAY_PENALTY

    def _is_array(self, antennas: PhaseStatistics, roles: Roles) -> bool:
        """The phase steps must exceed their sampling error, which only independent reports reduce."""
        shape = self._sample.values.shape
        step_count = max(shape[roles.index("antenna")] - 1, 1)
        report_count = math.prod(size for size, role in zip(shape, roles, strict=True) if role == "report")
        error = 1 / math.sqrt(step_count * report_count)
        min_agreement, min_coherence = max(0.05, 2 * error / math.sqrt(step_count)), max(0.2, 2 * error)
        return antennas.agreement > min_agreement or antennas.coherence > min_coherence

    def _list_planes(self, order: Roles) -> list[tuple[str, str]]:
        """Delay and angle are considered only if one of the two axes is sparse."""
        if not self.has_structure or "antenna" not in order:
            return [PLANE_NAMES["frequency"]]
        sparsities = [self.magnitudes[order.index(role)].sparsity for role in PLANE_NAMES["frequency"]]
        planes = []
        for plane in _PLANE_PRIORS:
            values = [value for value, role in zip(sparsities, plane, strict=True) if role in _DFT_ROLES]
            if not values or (np.nan_to_num(values).max() > _MIN_SPARSITY > -np.nan_to_num(values).min()):
                planes.append(plane)
        return planes

    def _score_outer_axes(self, roles: Roles) -> tuple[float, Roles]:
        """A lone report axis may also be one user's slots or antennas, which gives the same reports."""
        score, shape = self.score_roles(roles), self._sample.shape
        outer_axes = [axis for axis, role in enumerate(roles) if role == "report" and shape[axis] > 1]
        if len(outer_axes) != 1 or "slot" in roles:
            return score, roles
        (axis,) = outer_axes
        as_slots, as_rx = ((*roles[:axis], role, *roles[axis + 1 :]) for role in ("slot", "rx"))
        slot_score = self.score_roles(as_slots) + 2 * _SLOT_AXIS_PRIOR
        rx_score = -math.inf if "rx" in roles else self.score_roles(as_rx) + 3 * _SLOT_AXIS_PRIOR
        is_time = axis > 0 and slot_score > score and self.get_phase_statistics(())[axis].smoothness > 0.5
        return max(score, slot_score, rx_score), as_slots if is_time else roles

    def _compute_phase_statistics(self, transformed_axes: tuple[int, ...]) -> list[PhaseStatistics]:
        if self._is_empty:
            return [PhaseStatistics()] * len(self._sample.shape)
        return compute_phase_statistics(self._sample, transformed_axes)

    def _compute_evidence(self, axis: int, role: str, transformed_axes: tuple[int, ...]) -> float:
        if not self.has_structure:
            return 0.0
        phases = self.get_phase_statistics(transformed_axes)[axis]
        evidence = _sum_evidence(self.magnitudes[axis], role) + _sum_evidence(
            phases, _DFT_ROLES.get(role, role)
        )
        return evidence * min(math.sqrt(self._sample.values.size / _RELIABLE_SAMPLE_SIZE), 1)


def get_default_roles(axis_count: int, domain: Domain = "frequency") -> Roles:
    """Return csilink's own order for 2 to 5 axes: [report, slot, rx, subcarrier, antenna]."""
    stack = STACK_NAMES[domain]
    outer = {2: (), 3: ("report",), 4: ("report", stack)}.get(axis_count, ("report", "slot", stack))
    return *outer, *PLANE_NAMES[domain]


def _get_expected_order(shape: tuple[int, ...]) -> Roles:
    """Four axes have DeepMIMO's order if no array has the size of the last, such as 52."""
    is_deepmimo = len(shape) == 4 and (
        _compute_size_prior("antenna", shape[3]) < math.log(1e-3) < _compute_size_prior("antenna", shape[2])
    )
    return _DEEPMIMO_ORDER if is_deepmimo else get_default_roles(len(shape))


def _find_transformed_axes(roles: Roles) -> tuple[int, ...]:
    return tuple(axis for axis, role in enumerate(roles) if role in _DFT_ROLES)


def _sum_evidence(statistics: PhaseStatistics | MagnitudeStatistics, role: str) -> float:
    return sum(
        float(np.interp(value, _EVIDENCE[name][0], _EVIDENCE[name][1][role]))
        for name, value in statistics._asdict().items()
        if role in _EVIDENCE[name][1] and not math.isnan(value)
    )


def _enumerate_orders(shape: tuple[int, ...]) -> Iterator[Roles]:
    """Yield each distinct order. An axis of size 1 outside the plane is named `rx`, or else `report`."""
    if len(shape) == 2:  # One antenna's channels have no antenna axis.
        yield from permutations(("report", "subcarrier"))
    for plane_axes in permutations(range(len(shape)), 2):
        outer_axes = [axis for axis, size in enumerate(shape) if axis not in plane_axes and size > 1]
        for outer_roles in product(("report", "slot", "rx"), repeat=len(outer_axes)):
            if max(outer_roles.count("slot"), outer_roles.count("rx")) > 1:
                continue
            if "report" not in outer_roles and outer_axes and (len(shape) < 4 or shape[0] > 1):
                continue
            roles = dict(
                zip([*plane_axes, *outer_axes], ("subcarrier", "antenna", *outer_roles), strict=True)
            )
            if "rx" not in outer_roles and (unnamed := set(range(1, len(shape))) - roles.keys()):
                roles[max(unnamed)] = "rx"
            yield tuple(roles.get(axis, "report") for axis in range(len(shape)))


def rename_plane(roles: Roles, plane: tuple[str, str], stack: str = "rx") -> Roles:
    """Return `roles` with the names in `plane` for the two axes of a report, and `stack` for rx."""
    names = dict.fromkeys(("subcarrier", "delay"), plane[0]) | dict.fromkeys(("antenna", "angle"), plane[1])
    return tuple((names | {"rx": stack}).get(role, role) for role in roles)


def _compute_order_prior(order: Roles, shape: tuple[int, ...]) -> float:
    """Conventions put the reports at one end, and receive antennas before transmit antennas."""
    report_count = sum(role == "report" and size > 1 for role, size in zip(order, shape, strict=True))
    prior = _SECOND_REPORT_AXIS_PRIOR * max(report_count - 1, 0) + _SLOT_AXIS_PRIOR * ("slot" in order)
    follows_convention = [
        "report" in (order[0], order[-1]) or "report" not in order,
        "rx" not in order or order.index("rx") < order.index("antenna"),
    ]
    prior += _CONVENTION_PRIOR * sum(follows_convention)
    return prior + _COMMON_ORDER_PRIOR * (order in (get_default_roles(len(order)), _DEEPMIMO_ORDER))


@cache
def _compute_size_prior(role: str, size: int) -> float:
    """Return the log-probability that an axis with `role` has `size`."""
    is_power_of_two = size.bit_count() == 1
    if size > {"antenna": MAX_ANTENNAS, "subcarrier": MAX_ROWS, "rx": MAX_RX_ANTENNAS}.get(role, size):
        return -math.inf
    if role == "antenna":
        if is_power_of_two:
            probability = 0.05 if size == 2 or size > 64 else 0.12
        elif 6**8 % size == 0:
            probability = 0.015
        else:
            probability = 0.003 if size <= 16 or 30**8 % size == 0 or math.sqrt(size).is_integer() else 1e-4
    elif role == "subcarrier":
        is_common = is_power_of_two or size % 12 == 0 or size % 13 == 0 or size in (30, 56)
        probability = 0.003 if size < 12 else (1 if is_common else 0.2) / size
    elif role == "rx":
        probability = {1: 1, 2: 0.35, 3: 0.1, 4: 0.3, 8: 0.04, 16: 0.01}.get(size, 0.002)
    elif role == "slot":
        probability = (1 if size == 14 or size % 10 == 0 else 0.3) / max(size, 6)
    else:
        probability = {1: 1, 2: 0.006}.get(size, (0.6 if size % 10 == 0 else 0.2) / max(size, 8))
    return math.log(probability)
