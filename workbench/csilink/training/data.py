"""The reports that a model is trained on, and those held out to validate and measure it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from csilink.csi.arrays import BoolArray, ComplexArray, Domain, IntArray
from csilink.csi.errors import InputError
from csilink.csi.structure.band import find_occupied_band
from csilink.datasets.files import open_csi
from csilink.training.data_duplicates import label_duplicate_groups

MAX_ENTRY_COUNT = 2**28
"""2 GiB of CSI. Of larger files, a random subset is used."""
_DEFAULT_HELD_OUT_FRACTION, _DEFAULT_MAX_HELD_OUT_COUNT = 0.1, 2000
_MIN_REPORT_COUNT = 10


@dataclass(frozen=True)
class TrainingData:
    """A split of CSI, in which no user and no copy of a report is on both sides.

    Attributes:
        train: complex64 [report, (rx,) row, port], shuffled.
        held_out: Reports of the same shape.
        sources: Each training file's name, size, hash and settings, for the model card.
        held_out_source: The same for the held-out file, or a description of the split.
        notices: How each file was read, for the user.
    """

    train: ComplexArray
    held_out: ComplexArray
    domain: Domain
    sources: list[dict[str, Any]]
    held_out_source: dict[str, Any] | str = "a random part of the training files"
    notices: list[str] = field(default_factory=list)

    def split_rx_antennas(self) -> Self:
        """Return each receive antenna's channel as a separate report, without the all-zero ones."""
        if self.domain == "precoder":
            raise InputError("this scheme is trained on channels, and the files hold precoders")
        train, held_out = (csi.reshape(-1, *csi.shape[-2:]) for csi in (self.train, self.held_out))
        return replace(self, train=_drop_zero_reports(train), held_out=_drop_zero_reports(held_out))


@dataclass(frozen=True)
class _ReportPool:
    csi: ComplexArray
    users: IntArray
    domain: Domain
    sources: list[dict[str, Any]]
    notices: list[str]


def load_training_data(
    paths: Sequence[Path],
    domain: Domain | None,
    seed: int,
    *,
    key: str | None = None,
    axes: str | None = None,
    held_out: Path | None = None,
    validation: float | None = None,
) -> TrainingData:
    """Pool the files, drop all-zero reports and null subcarriers, shuffle, and split.

    Args:
        paths: The training files. `domain`, `key` and `axes` are as for `open_csi`.
        seed: Of the shuffle and the split.
        held_out: A file to hold out. Training users that have a copy in it are dropped.
        validation: Otherwise, the fraction to hold out. By default 0.1, and at most 2,000 reports.
    """
    if validation is not None and held_out:
        raise InputError("set --validation or --held-out, not both")
    if validation is not None and not 0 < validation < 1:
        raise InputError(f"--validation must be a fraction between 0 and 1, got {validation:g}")
    rng = np.random.default_rng(seed)
    pool = _read_files(paths, domain, key, axes, rng)
    if len(pool.csi) < _MIN_REPORT_COUNT:
        raise InputError(f"training needs at least {_MIN_REPORT_COUNT} non-zero reports, got {len(pool.csi)}")
    order = rng.permutation(len(pool.csi))
    if held_out:
        data = _hold_out_pool(pool, order, _read_files([held_out], pool.domain, key, axes, rng))
    else:
        fraction = validation or min(_DEFAULT_HELD_OUT_FRACTION, _DEFAULT_MAX_HELD_OUT_COUNT / len(order))
        groups = label_duplicate_groups([pool.csi], pool.users, pool.domain)
        is_held_out = _select_groups(groups[order], fraction)
        train, test = pool.csi[order[~is_held_out]], pool.csi[order[is_held_out]]
        data = TrainingData(train, test, pool.domain, pool.sources, notices=pool.notices)
    if not (band := find_occupied_band([data.train, data.held_out], data.domain)):
        return data
    train, test = (band.fill_gaps(band.crop_subcarriers(csi)) for csi in (data.train, data.held_out))
    notice = f"Null subcarriers are not coded, so the model takes reports of shape {train.shape[1:]}."
    return replace(data, train=train, held_out=test, notices=[*data.notices, notice])


def _hold_out_pool(pool: _ReportPool, order: IntArray, held_out: _ReportPool) -> TrainingData:
    source, shape = held_out.sources[0], pool.csi.shape[1:]
    if held_out.csi.shape[1:] != shape:
        raise InputError(f"{source['file']} must have the shape {shape}, got {held_out.csi.shape[1:]}")
    if not len(held_out.csi):
        raise InputError(f"every report in {source['file']} is zero; hold out another file")
    users = np.r_[pool.users, pool.users.max() + 1 + held_out.users]
    groups = label_duplicate_groups([pool.csi, held_out.csi], users, pool.domain)
    kept = order[~np.isin(groups[order], groups[len(order) :])]
    notices = pool.notices + held_out.notices
    if dropped_count := len(order) - len(kept):
        reason = f"the users of {dropped_count} of {len(order)} training reports are in {source['file']} too"
        if len(kept) < _MIN_REPORT_COUNT:
            raise InputError(
                f"{reason}, and training needs {_MIN_REPORT_COUNT} others; hold out another file"
            )
        notices.append(f"Duplicates are not trained on: {reason}.")
        source = source | {"duplicates_dropped_from_training": dropped_count}
    return TrainingData(pool.csi[kept], held_out.csi, pool.domain, pool.sources, source, notices)


def _select_groups(groups: IntArray, fraction: float) -> BoolArray:
    """Mark the reports of the first `fraction` of the groups, in their order of appearance."""
    labels, first_indices, sizes = np.unique(groups, return_index=True, return_counts=True)
    if len(labels) < 2:
        raise InputError("the files hold one user or its copies, so none can be held out; set --held-out")
    # A group that alone exceeds the fraction is selected last, so that it cannot take most of the data.
    labels = labels[np.lexsort((first_indices, sizes > fraction * len(groups)))]
    return np.isin(groups, labels[: np.clip(round(fraction * len(labels)), 1, len(labels) - 1)])


def _read_files(
    paths: Sequence[Path], domain: Domain | None, key: str | None, axes: str | None, rng: np.random.Generator
) -> _ReportPool:
    with ExitStack() as stack:
        files = [stack.enter_context(open_csi(path, domain, key=key, axes=axes)) for path in paths]
        if len(layouts := {(file.domain, file.shape) for file in files}) > 1:
            raise InputError(f"the training files must agree in domain and shape, got {sorted(layouts)}")
        fraction = MAX_ENTRY_COUNT / sum(file.reports * prod(file.shape) for file in files)
        csi, users, sources, notices, first_user = [], [], [], [], 0
        for path, file in zip(paths, files, strict=True):
            digest, start, zero_count, used_count = sha256(), 0, 0, 0
            for chunk in file.chunks():
                digest.update(np.ascontiguousarray(chunk).data)
                is_nonzero = chunk.reshape(len(chunk), -1).any(1)
                kept = np.flatnonzero(is_nonzero & (fraction >= 1 or rng.random(len(chunk)) < fraction))
                csi.append(chunk[kept])
                users.append(first_user + (start + kept) // file.settings.get("slots", 1))
                start += len(chunk)
                zero_count += int((~is_nonzero).sum())
                used_count += len(kept)
            first_user += file.reports
            counts = {"reports": file.reports} | (
                {"reports_used": used_count} if used_count < file.reports else {}
            )
            sources.append({"file": path.name, **counts, "sha256": digest.hexdigest(), **file.settings})
            notices.append(
                file.description
                + (f"; skipped {zero_count} all-zero reports" if zero_count else "")
                + (f"; using a random {used_count}, which fit in memory" if fraction < 1 else "")
            )
    return _ReportPool(np.concatenate(csi), np.concatenate(users), files[0].domain, sources, notices)


def _drop_zero_reports(csi: ComplexArray) -> ComplexArray:
    is_nonzero = csi.any(axis=(1, 2))
    return csi if is_nonzero.all() else csi[is_nonzero]
