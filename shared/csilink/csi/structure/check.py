"""The check that an unlabelled array in memory has the layout that `Link.run` documents."""

import numpy as np

from csilink.csi.arrays import ComplexArray, Domain
from csilink.csi.errors import InputError
from csilink.csi.structure.candidates import is_clear_lead
from csilink.csi.structure.offset import analyse_offset
from csilink.csi.structure.ordering import (
    find_constant_subcarriers,
    list_port_orders,
    list_subcarrier_orders,
    sample_reports,
)
from csilink.csi.structure.roles import RoleScorer, get_default_roles
from csilink.csi.structure.sampling import sample_array

_API_PRIOR = 1.5
"""A caller who follows the API is likelier than a file to use the default layout."""
_MIN_PROFILE_CORRELATIONS = {2: 0.9, 4: 0.55}
"""By the number of receive antennas. Few users are more likely than many to be at one angle by chance."""


def check_array_layout(csi: ComplexArray, domain: Domain | None, *, is_eigenvector_feedback: bool) -> None:
    """Raise `InputError` if the values clearly contradict the default layout.

    Args:
        csi: Complex [report, (rx,) subcarrier, antenna].
        domain: The domain that the caller named, if any.
        is_eigenvector_feedback: Whether the result depends on which channels belong to one UE.
    """
    if csi.size and (problem := _find_problem(csi, domain, is_eigenvector_feedback)):
        raise InputError(
            f"CSI of shape {list(csi.shape)}: {problem}. To use it as it is, pass shape={csi.shape[1:]}"
        )


def _find_problem(csi: ComplexArray, domain: Domain | None, is_eigenvector_feedback: bool) -> str:
    sample = sample_array(csi.shape, csi.__getitem__)
    analysis = analyse_offset(sample)
    if analysis.defect or analysis.offset:
        return analysis.defect or f"its parts have an offset of {analysis.offset}; subtract it"
    scorer, expected = RoleScorer(sample), get_default_roles(csi.ndim, domain or "frequency")
    candidates = scorer.list_candidates(domain)
    if not scorer.has_structure or not candidates:
        return ""
    best = max(candidates)
    defaults = [
        entry._replace(score=entry.score + _API_PRIOR) for entry in candidates if entry.names == expected
    ]
    if not best.needs_confirmation and is_clear_lead(best, defaults):
        if best.names == get_default_roles(csi.ndim, "angle-delay"):
            return 'it is sparse along its last two axes, as delay and angle are; pass domain="angle-delay"'
        hint = (
            "merge the slots into the report axis and pass slots" if "slot" in best.names else "rearrange it"
        )
        return f"its axes appear to be [{', '.join(best.names)}], not [{', '.join(expected)}]; {hint}"
    if domain == "precoder":
        return ""
    reports = sample_reports(csi.shape, csi.__getitem__)
    if domain != "angle-delay" and (problem := _find_order_problem(reports)):
        return problem
    if is_eigenvector_feedback and csi.ndim == 3 and _is_one_ue(reports, len(csi), domain):
        return (
            f"its {len(csi)} reports share their angles and delays, as the receive antennas of one UE do; "
            "pass csi[None] to feed them back as one report"
        )
    return ""


def _find_order_problem(reports: ComplexArray) -> str:
    if len(constant := find_constant_subcarriers(reports)):
        return f"subcarriers {constant.tolist()!r:.200} are constant, so they are not CSI; set them to zero"
    ascending, *others = list_subcarrier_orders(reports)
    if others and is_clear_lead(max(others), [ascending]):
        return "its subcarriers are in FFT order; apply np.fft.fftshift(csi, axes=-2)"
    candidates = list_port_orders(reports, "antenna")
    if is_clear_lead(best := max(candidates), [entry for entry in candidates if entry.is_default]):
        return f"its ports appear to be ordered {best.names[0]}; reorder them as [polarisation, row, column]"
    return ""


def _is_one_ue(reports: ComplexArray, report_count: int, domain: Domain | None) -> bool:
    """One UE's antennas fade differently, unlike copies or close slots, but have one angular profile."""
    if len(reports) != report_count or report_count not in _MIN_PROFILE_CORRELATIONS or reports.shape[-1] < 8:
        return False
    channels = reports[:, 0] / np.linalg.norm(reports, axis=(2, 3))[..., None]
    if np.vdot(channels[:-1], channels[1:]).real > 0.95 * (report_count - 1):
        return False
    spectra = channels if domain == "angle-delay" else np.fft.fft(channels)
    profiles = np.linalg.norm(spectra, axis=1)
    if (profiles.std(1) < 0.25 * profiles.mean(1)).any():  # A flat profile identifies no UE.
        return False
    correlations = np.corrcoef(profiles)[np.triu_indices(report_count, 1)]
    return bool(correlations.mean() > _MIN_PROFILE_CORRELATIONS[report_count])
