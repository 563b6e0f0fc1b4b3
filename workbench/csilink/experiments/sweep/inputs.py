"""A sweep's models and data, identified by content so that no result is attributed to the wrong ones."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import numpy as np

from csilink.codecs import load_codec
from csilink.codecs.base import AnyCodec
from csilink.codecs.runtime import RuntimeOptions
from csilink.csi.arrays import ComplexArray, find_nonzero_reports
from csilink.csi.errors import InputError
from csilink.csi.structure.band import find_occupied_band
from csilink.datasets.files import open_csi
from csilink.datasets.source import CsiSource
from csilink.experiments.sweep.recipe import Recipe
from csilink.link import Link
from csilink.link.source import ArraySource
from csilink.models.store import ModelCard, find_model, read_card, read_model

_SAMPLE_REPORT_COUNT = 8


@dataclass(frozen=True)
class DatasetSummary:
    """The reports of a file that lie within a sweep's limit.

    Attributes:
        description: How the file was read.
        report_count: Their number, all-zero reports included.
        digest: A hash of their values and of the file's metadata.
        sample: The first few that are not zero, as the UE codes them: without null subcarriers.
        has_null_subcarriers: Some subcarriers are zero in all of them.
    """

    description: str
    report_count: int
    digest: str
    sample: ArraySource
    has_null_subcarriers: bool


@dataclass(frozen=True)
class LoadedModel:
    """A model's codec, the in-process link around it, and its card."""

    codec: AnyCodec
    link: Link
    card: ModelCard


def open_dataset(path: Path, recipe: Recipe) -> AbstractContextManager[CsiSource]:
    """Open one of the recipe's files of CSI."""
    return open_csi(path, recipe.domain, key=recipe.key, axes=recipe.axes)


def summarise_dataset(source: CsiSource, limit: int | None) -> DatasetSummary:
    """Read the first `limit` reports of `source`, or raise `InputError` if they are all zero."""
    digest = sha256(json.dumps([source.shape, source.domain, source.settings], sort_keys=True).encode())
    report_count = 0
    reports: list[ComplexArray] = []
    for chunk in source.chunks(limit):
        digest.update(np.ascontiguousarray(chunk).data)
        report_count += len(chunk)
        reports.extend(
            chunk[np.flatnonzero(find_nonzero_reports(chunk))[: _SAMPLE_REPORT_COUNT - len(reports)]]
        )
    if not reports:
        raise InputError(f"all {report_count:,} reports are zero; give another file or a higher limit")
    csi = np.stack(reports)
    if band := find_occupied_band(source.chunks(limit), source.domain):
        csi = band.fill_gaps(band.crop_subcarriers(csi))
    sample = ArraySource(csi, source.settings, source.domain)
    return DatasetSummary(source.description, report_count, digest.hexdigest()[:16], sample, band is not None)


def load_model(location: str, recipe: Recipe) -> LoadedModel:
    """Load a model by id or directory. A process caches the last few while their weights are unchanged."""
    fingerprint = read_model(find_model(location)).fingerprint
    return _load_cached_model(location, fingerprint, RuntimeOptions(device=recipe.device, llm=recipe.llm))


@lru_cache(maxsize=16)
def _load_cached_model(location: str, fingerprint: str, runtime: RuntimeOptions) -> LoadedModel:
    link = Link.local(location, **dict(runtime))
    return LoadedModel(load_codec(location, runtime), link, read_card(find_model(location)))
