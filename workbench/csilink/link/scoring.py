"""The quality of what the BS uses for each user in each slot, against the true CSI of that slot."""

from dataclasses import replace

import numpy as np

from csilink.csi.arrays import BoolArray, ComplexArray
from csilink.csi.outcomes import CORRECT, RECEIVED, Outcome
from csilink.csi.precoders import compute_frequency_responses, to_precoders
from csilink.csi.quality import compute_layer_sgcs, error_ratios
from csilink.evaluation.downlink import score_downlink
from csilink.link.hold import select_held_rows
from csilink.link.result import LinkResult
from csilink.link.run_config import RunConfig


def score_block(csi: ComplexArray, run: RunConfig, result: LinkResult) -> LinkResult:
    """Return `result` with its metrics, and with the CSI that the BS uses in each slot.

    Args:
        csi: The true CSI [report, *run.config.shape] of whole scheduling pools, with all their slots.
        run: The run's config.
        result: Holds the services' responses for `csi`. Its arrays are modified.
    """
    config, slots, delay_slots = run.config, run.conditions.slots, run.conditions.delay_slots
    rows = np.arange(len(csi))
    is_scored = (result.outcomes != Outcome.SKIPPED) & (rows % slots >= delay_slots)
    held_rows = select_held_rows(np.isin(result.outcomes, RECEIVED), slots, delay_slots)
    is_held = is_scored & (held_rows >= 0)
    is_correct = is_held & np.isin(result.outcomes[held_rows], CORRECT)
    due_rows = rows - delay_slots - (rows % slots - delay_slots) % (run.conditions.report_every or 1)
    result.is_delivered[:] = is_correct & (held_rows == due_rows)
    if config.slot_axis:  # Past its horizon, a report's last slot is held.
        offsets = (rows - held_rows - delay_slots).clip(0, config.report_shape.slots - 1)
        result = replace(result, csi=result.csi[held_rows, offsets])
    elif slots > 1:
        result = replace(result, csi=result.csi[held_rows])
    result = replace(result, ranks=result.ranks[held_rows], cqi=result.cqi[held_rows])
    result.csi[~is_held] = result.ranks[~is_held] = result.cqi[~is_held] = 0
    if slots > 1:
        result.age_slots[is_held] = (rows - held_rows)[is_held]
    _combine_truncation(run, result, is_scored)
    band = None if config.reports_eigenvectors else run.band
    if band:
        band.clear_gaps(result.csi)
    _score_slots(csi, run, result, is_scored, is_correct)
    return replace(result, csi=band.restore_subcarriers(result.csi)) if band else result


def _score_slots(
    csi: ComplexArray, run: RunConfig, result: LinkResult, is_scored: BoolArray, is_correct: BoolArray
) -> None:
    config = run.config
    has_precoders = config.reports_eigenvectors or run.conditions.users
    ideal = to_precoders(csi, config.domain, config.precoder_shape[0], run.subbands) if has_precoders else csi
    if config.reports_eigenvectors:
        similarity = compute_layer_sgcs(ideal[is_scored], result.csi[is_scored], "precoder")
        if config.rank == "auto":  # A layer that the UE did not select is no error, but a missing report is.
            similarity[np.arange(similarity.shape[1]) >= result.ranks[is_scored, None].clip(min=1)] = np.nan
        result.layer_sgcs[is_scored] = similarity
    else:
        similarity = compute_layer_sgcs(csi[is_scored], result.csi[is_scored], config.domain)
        # An undetected error in the gain has an unbounded ratio, and one such report would decide the mean.
        result.error_ratios[is_scored] = 1
        result.error_ratios[is_correct] = error_ratios(csi[is_correct], result.csi[is_correct])
    result.sgcs[is_scored] = np.nanmean(similarity, axis=1)

    snr_db, users = run.conditions.downlink_snr_db, run.conditions.users
    if snr_db is None or users is None:
        return
    if config.reports_eigenvectors:
        precoders, reconstructed = result.csi, None
    else:
        precoders = to_precoders(result.csi, config.domain, *ideal.shape[1:3])
        reconstructed = compute_frequency_responses(result.csi, config.domain)
    rates = score_downlink(
        compute_frequency_responses(csi, config.domain),
        precoders,
        ideal,
        snr_db=snr_db,
        users=users,
        slots=run.conditions.slots,
        adapts_rank=config.rank == "auto",
        cqi=result.cqi if config.report_cqi else None,
        reconstructed_channels=reconstructed,
    )
    result.efficiency.update({name: np.where(is_scored, values, np.nan) for name, values in rates.items()})


def _combine_truncation(run: RunConfig, result: LinkResult, is_scored: BoolArray) -> None:
    """Add the energy that the file lacks to the fraction of the rest that the model dropped."""
    if run.conditions.estimation_snr_db is not None:
        result.truncated[:] = np.nan  # The dropped taps of a noisy estimate hold mostly noise.
    if fraction := run.truncated_fraction:
        result.truncated[:] = fraction + (1 - fraction) * np.nan_to_num(result.truncated)
    result.truncated[~is_scored] = np.nan
