"""The ways in which a stored array can represent a complex one: re/im on an axis, or flattened axes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from csilink.csi.structure.candidates import Candidate
from csilink.csi.structure.roles import Roles
from csilink.csi.structure.sampling import Sample
from csilink.csi.structure.statistics import compute_phase_regularity, compute_stride_contrast
from csilink.datasets.containers.variable import Variable

_MIN_FLAT_SIZE, _MAX_FLAT_SIZE = 64, 2**16
_FLAT_FACTORS = 4, 8, 16, 32, 64, 128
_REPORT_ROLES = {"report", "slot"}
_CSINET_PLANE = 32, 32
_INNER_PART_PRIOR, _UNCOMMON_PLANE_PRIOR = -1.5, -3.0
_REGULARITY_WEIGHT, _STRIDE_WEIGHT = 20.0, 12.0
_MAX_VIEWS, _VIEW_MARGIN = 4, 7.0


@dataclass(frozen=True)
class View:
    """A complex sample, and how its axes map to the stored ones.

    Attributes:
        sample: Complex values.
        template: `--axes`, with a `{}` for the name of each axis of `sample`.
        score: The log-probability of this view, up to a constant.
        needs_confirmation: Whether the view guesses sizes, so that it may only be offered.
        report_axis: In a flattened matrix, the axis of `sample` that is not flattened.
    """

    sample: Sample
    template: str
    score: float = 0.0
    needs_confirmation: bool = False
    report_axis: int | None = None

    def is_compatible(self, candidate: Candidate) -> bool:
        """Return whether `candidate` counts reports along `report_axis`, if there is one."""
        return self.report_axis is None or candidate.names[self.report_axis] in _REPORT_ROLES

    def format_axes(self, names: Roles) -> tuple[str, ...]:
        """Return the entries of `--axes` that give the axes of `sample` these names."""
        if len(names) == 2 and not _REPORT_ROLES.isdisjoint(names):
            names = tuple(name if name in _REPORT_ROLES else f"{name}+antenna=1" for name in names)
        return tuple(self.template.format(*names).split(","))


def list_views(variable: Variable, sample: Sample, offset: complex) -> list[View]:
    """Return the plausible views of `variable` less `offset`, of which `sample` is a part."""
    sample, names = replace(sample, values=sample.values - offset), ["{}"] * len(variable.shape)
    if variable.dtype.kind == "c":
        return [View(sample, ",".join(names))] * (2 <= len(names) <= 5)
    if len(names) == 2:
        return list_flat_views(variable, offset)
    views = []
    for axis, size in enumerate(variable.shape):
        if size == 2 and len(names) <= 6:
            template = ",".join([*names[:axis], "re/im", *names[axis + 1 :]])
            prior = _INNER_PART_PRIOR * ((axis < len(names) - 1) + (1 < axis < len(names) - 1))
            views.append(View(sample.combine_parts(axis), template, prior))
    return _select_views(views)


def list_flat_views(variable: Variable, offset: complex) -> list[View]:
    """Return the plausible views of a matrix in which each report is one row or one column."""
    return _select_views([view for axis in (1, 0) for view in _enumerate_flat_views(variable, axis, offset)])


def _enumerate_flat_views(variable: Variable, axis: int, offset: complex) -> Iterator[View]:
    is_real = variable.dtype.kind != "c"
    plane_size, remainder = divmod(variable.shape[axis], 1 + is_real)
    if remainder or not _MIN_FLAT_SIZE <= plane_size <= _MAX_FLAT_SIZE:
        return
    factors = [size for size in _FLAT_FACTORS if plane_size % size == 0 and plane_size >= 4 * size]
    planes = {plane for size in factors for plane in ((size, plane_size // size), (plane_size // size, size))}
    sample = variable.read_sample(whole_axes=(axis,), max_values=2**14)
    sample = replace(sample, values=sample.values - offset)
    for plane in sorted(planes):
        is_guess = plane != _CSINET_PLANE or not is_real
        for part_position in (0, 1, 2) if is_real else (None,):
            sizes, terms = list(plane), [f"{{}}={plane[0]}", "{}"]
            if part_position is not None:
                sizes.insert(part_position, 2)
                terms.insert(part_position, "re/im")
            view = sample.split_axis(axis, tuple(sizes))
            view = view if part_position is None else view.combine_parts(axis + part_position)
            template = ("{},%s" if axis else "%s,{}") % "+".join(terms)
            prior = _UNCOMMON_PLANE_PRIOR * (is_guess + (part_position == 1))
            report_axis = 0 if axis else 2
            contrast = compute_stride_contrast(np.moveaxis(view.values, report_axis, 0))
            yield View(view, template, prior + _STRIDE_WEIGHT * contrast, is_guess, report_axis)


def _select_views(views: list[View]) -> list[View]:
    """Add the evidence of each view's phases to its prior, and keep the best."""
    if len(views) < 2:
        return views
    views = [
        replace(view, score=view.score + _REGULARITY_WEIGHT * compute_phase_regularity(view.sample))
        for view in views
    ]
    views.sort(key=lambda view: -view.score)
    return [view for view in views[:_MAX_VIEWS] if views[0].score - view.score < _VIEW_MARGIN]
