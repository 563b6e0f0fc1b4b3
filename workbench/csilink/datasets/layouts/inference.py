"""The interpretation of an array that has no labels: a clear winner, or an error that offers the best few."""

import re
from dataclasses import replace
from itertools import product
from typing import NoReturn

import numpy as np

from csilink.csi.arrays import ComplexArray, Domain
from csilink.csi.errors import InputError
from csilink.csi.shapes import MAX_ANTENNAS, MAX_ROWS, MAX_RX_ANTENNAS
from csilink.csi.structure.candidates import Candidate, Selection, select_candidates
from csilink.csi.structure.offset import MIN_MAX_DEFECT, OffsetAnalysis, analyse_offset, has_min_max_scaling
from csilink.csi.structure.ordering import find_constant_subcarriers, list_port_orders, list_subcarrier_orders
from csilink.csi.structure.roles import PLANE_NAMES, STACK_NAMES, RoleScorer, rename_plane
from csilink.datasets.containers.variable import Variable
from csilink.datasets.layouts.axes import Axes, split_axes
from csilink.datasets.layouts.interpretation import ArrayInterpretation, ReadRequest
from csilink.datasets.layouts.views import View, list_flat_views, list_views

_CONVENTION_PRIOR = 4.5
_MAX_OFFERS = 8
_MAX_PORT_SEARCHES = 2  # Each takes about as long as scoring all axis orders.
_PRECODER_NAME = re.compile(r"(?i)(^|\.)[vw]$|precod|eig")
_DOUBTS = {
    "/fft": "its subcarriers may be in FFT order",
    "polarisation": "its ports may be ordered with polarisation varying fastest",
    "delay": "it may be in the angle-delay domain, which --domain also selects",
}


def interpret_array(request: ReadRequest, convention: str | None = None) -> ArrayInterpretation:
    """Interpret an array by the request's `axes` if there are any, and otherwise by its values.

    Args:
        request: The array and the user's options.
        convention: The axes that the array's name or shape suggests. Only clear evidence overrides them.
    """
    if request.axes:
        return apply_axes(request.variable, request.axes, request.domain)
    sample = request.variable.read_sample()
    analysis = analyse_offset(sample)
    if analysis.defect:
        raise InputError(f"{request.variable}: {analysis.defect}")
    offset = _get_offset(request.variable, analysis)
    selection, note = _select_axes(request, list_views(request.variable, sample, offset), convention)
    offers = selection.candidates
    if not selection.is_clear and len(sample.shape) == 2 and request.variable.dtype.kind == "c":
        flat_offers = _select_axes(request, list_flat_views(request.variable, offset), None)[0].candidates
        offers = offers[:2] + flat_offers[:4]
    if not offers:
        _raise_shape_error(request.variable)
    variable = _subtract_offset(request.variable, offset)
    texts = [
        text
        for rank, offer in enumerate(offers)
        for text in _refine_axes(variable, ",".join(offer.names), request.domain, rank < _MAX_PORT_SEARCHES)
    ]
    if not selection.is_clear or len(texts) > 1:
        _raise_ambiguity_error(variable, texts)
    (text,) = texts
    if offset:  # Min-max scaling shows only in whole reports, and the sample may have cropped them.
        reports = Axes.parse_text(text, request.variable).read_sample()
        if has_min_max_scaling(np.stack([reports.real, reports.imag], -1), axis=0):
            raise InputError(f"{request.variable}: {MIN_MAX_DEFECT}")
    if not (analysis.is_certain or convention):
        raise InputError(
            f"its values centre near {analysis.offset}, but not closely enough to be sure of the offset; "
            f"subtract the true offset, or give --axes {text} to subtract {analysis.offset}. "
            "If they are amplitudes, which are never negative, the phase is missing; save the complex CSI"
        )
    if "/varying" in text:
        _raise_constant_error(variable, text.replace("/varying", ""))
    return ArrayInterpretation(variable, text, (note, _describe_offset(analysis)))


def apply_axes(stored: Variable, text: str, domain: Domain | None) -> ArrayInterpretation:
    """Interpret `stored` by the axes in `text`. CsiNet's offset is removed, and other doubts become notes."""
    Axes.parse_text(text, stored).check_limits()
    analysis = analyse_offset(stored.read_sample())
    variable = _subtract_offset(stored, _get_offset(stored, analysis))
    axes = Axes.parse_text(text, variable)
    notes = [_describe_offset(analysis), analysis.defect and f"warning: {analysis.defect}"]
    constant: list[int] = []
    if _has_subcarriers(axes, domain):
        reports = axes.read_sample()
        constant = [] if "all" in axes else find_constant_subcarriers(reports).tolist()
        if constant and "varying" not in axes:
            _raise_constant_error(variable, ",".join(split_axes(text)))
        notes.append(f"{len(constant)} constant subcarriers set to zero" * bool(constant))
        reports[:, :, constant] = 0
        if not max(list_subcarrier_orders(reports)).is_default:
            notes.append("warning: as read, the subcarriers appear to be in FFT order; see subcarrier/fft")
    return ArrayInterpretation(variable, text, tuple(notes), zeroed_subcarriers=tuple(constant))


def _select_axes(request: ReadRequest, views: list[View], convention: str | None) -> tuple[Selection, str]:
    """Return the best assignments of roles in all views, and a note on the basis for them."""
    scorers = [RoleScorer(view.sample) for view in views]
    expected = tuple(split_axes(convention or ""))
    if not any(scorer.has_structure for scorer in scorers):
        if convention:
            return Selection([Candidate(0, expected)], True), ""
        # Without structure the phases are no evidence for a view, so re/im is last if it can be.
        views = sorted(views, key=lambda view: not view.template.endswith("re/im"))[:1]
        scorers = [RoleScorer(view.sample) for view in views]
    candidates, note = [], "no structure in its values, so its shape decides the axes"
    for view, scorer in zip(views, scorers, strict=True):
        for candidate in filter(view.is_compatible, scorer.list_candidates(request.domain)):
            names = view.format_axes(_rename_precoder_axes(request, scorer, candidate))
            has_expected_order = _remove_sizes(names) == _remove_sizes(expected)
            score = candidate.score + view.score + _CONVENTION_PRIOR * has_expected_order
            is_default = names == expected or (candidate.is_default and view is views[0] and not convention)
            is_guess = (candidate.needs_confirmation or view.needs_confirmation) and names != expected
            candidates.append(Candidate(score, names, is_default, is_guess))
        if scorer.has_structure:
            note = "axes inferred from its values"
    selection = select_candidates(candidates)
    has_unit_norm = any(entry.unit_norm > 0 for scorer in scorers for entry in scorer.magnitudes)
    if has_unit_norm and not request.domain and selection.is_clear:
        note = "each row has unit norm, as precoders do"
        note += " (if they are, give --domain precoder)" * ("subband" not in selection.candidates[0].names)
    return selection, note


def _remove_sizes(names: tuple[str, ...]) -> list[str]:
    return [re.sub(r"=\d+", "", name) for name in names]


def _rename_precoder_axes(request: ReadRequest, scorer: RoleScorer, candidate: Candidate) -> tuple[str, ...]:
    """Unit-norm rows in the default layout may be normalised channels, unless the array's name says not."""
    names = candidate.names
    if request.domain or not {"subcarrier", "antenna"} <= set(names):
        return names
    is_precoder = not candidate.is_default or _PRECODER_NAME.search(request.name)
    if is_precoder and scorer.magnitudes[names.index("antenna")].unit_norm > 0:
        return rename_plane(names, PLANE_NAMES["precoder"], STACK_NAMES["precoder"])
    return names


def _refine_axes(variable: Variable, text: str, domain: Domain | None, search_ports: bool) -> list[str]:
    """Return `text` with each plausible order of the subcarriers and, if `search_ports`, of the ports."""
    axes = Axes.parse_text(text, variable)
    if "angle" in axes and "delay" in axes:
        return [text]
    reports, suffixes = axes.read_sample(), [""]
    if _has_subcarriers(axes, domain):
        reports[:, :, constant := find_constant_subcarriers(reports)] = 0
        orders = select_candidates(list_subcarrier_orders(reports)).candidates
        suffixes = [order.names[0] + "/varying" * bool(len(constant)) for order in orders]
    port_term = re.search(r"\b(antenna|port)(=\d+)?", text)
    port_texts = [text]
    if search_ports and port_term and "delay" not in axes:
        orders = select_candidates(list_port_orders(reports, port_term[0])).candidates[:3]
        port_texts = [
            text[: port_term.start()] + order.names[0] + text[port_term.end() :] for order in orders
        ]
    return [
        text.replace("subcarrier", f"subcarrier{suffix}") for text, suffix in product(port_texts, suffixes)
    ]


def _has_subcarriers(axes: Axes, domain: Domain | None) -> bool:
    return "subcarrier" in axes and (domain or axes.domain or "frequency") == "frequency"


def _get_offset(variable: Variable, analysis: OffsetAnalysis) -> complex:
    return analysis.offset * (1 + 1j) if variable.dtype.kind == "c" else analysis.offset


def _subtract_offset(variable: Variable, offset: complex) -> Variable:
    if not offset:
        return variable
    return replace(variable, read=lambda index: variable.read(index) - np.asarray(offset))


def _describe_offset(analysis: OffsetAnalysis) -> str:
    return f"offset of {analysis.offset} removed" if analysis.offset else ""


def _raise_constant_error(variable: Variable, text: str) -> NoReturn:
    stored_order: ComplexArray = Axes.parse_text(re.sub("/fft(shift)?", "", text), variable).read_sample()
    zeroed, kept = (re.sub("subcarriers?", f"subcarrier/{suffix}", text) for suffix in ("varying", "all"))
    raise InputError(
        f"subcarriers {find_constant_subcarriers(stored_order).tolist()!r:.200} are constant in every report "
        f"sampled, so they are not CSI; give --axes {zeroed} to read them as zeros, "
        f"or --axes {kept} to keep them"
    )


def _raise_ambiguity_error(variable: Variable, texts: list[str]) -> NoReturn:
    offers = " or ".join(f"--axes {text}" for text in texts[:_MAX_OFFERS])
    doubts = "".join(f"; {doubt}" for token, doubt in _DOUBTS.items() if token in offers)
    raise InputError(
        f"{variable} can be read in more than one way{doubts}. Name its axes, best first: {offers}"
    )


def _raise_shape_error(variable: Variable) -> NoReturn:
    raise InputError(
        f"it holds {variable}; CSI is complex [report, subcarrier, antenna], or real with an axis of 2 for "
        f"re/im, with at most {MAX_RX_ANTENNAS} rx, {MAX_ROWS} subcarriers and {MAX_ANTENNAS} antennas. "
        "Name other layouts with --axes, such as subcarrier,antenna,rx,report or report,re/im+angle=32+delay"
    )
