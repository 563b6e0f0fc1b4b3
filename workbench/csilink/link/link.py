"""The blocking client of the UE, the channel and the BS."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import batched
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from csilink.codecs.config import ReportConfig
from csilink.codecs.runtime import RuntimeOptions
from csilink.csi.arrays import ComplexArray, find_nonzero_reports, validate_csi_batch
from csilink.csi.errors import InputError
from csilink.csi.outcomes import Outcome
from csilink.evaluation.scheduling import get_pool_size
from csilink.link.endpoints import Endpoints, build_targets, connect_endpoints, create_local_endpoints
from csilink.link.layout_check import LayoutChecker
from csilink.link.measurement import measure_block
from csilink.link.noise import NoiseAllocator
from csilink.link.pipeline import ReportPipeline
from csilink.link.result import LinkResult
from csilink.link.run_config import RunConfig, resolve_run_config
from csilink.link.scoring import score_block
from csilink.link.session import Session, SlotPipeline
from csilink.link.source import ArraySource, Source
from csilink.link.tensors import convert_to_numpy
from csilink.phy.uplink import warm_up_uplink
from csilink.rpc.limits import get_max_batch_size

_BLOCK_ENTRIES = 1 << 18  # Reports are read and scored in blocks of about this size.


@dataclass(frozen=True)
class Link:
    """Create one with `local` or `remote`. Both pass the same messages to the same code.

    Threads may share a link.
    """

    endpoints: Endpoints
    _noise: NoiseAllocator = field(default_factory=NoiseAllocator, repr=False)
    _layouts: LayoutChecker = field(default_factory=LayoutChecker, repr=False)

    @classmethod
    def local(cls, model: str | Path, *, device: str = "cpu", llm: str | None = None) -> Self:
        """Run the link in this process.

        Args:
            model: A shipped model's id, or a model directory.
            device: The torch device of the lossy networks.
            llm: The text model for `coder="llm"`.
        """
        return cls(create_local_endpoints(model, RuntimeOptions(device=device, llm=llm)))

    @classmethod
    def remote(cls, model: str, *, ue: str, channel: str, bs: str, **connection: Any) -> Self:
        """Run the link through running services.

        Args:
            model: An id that the services offer.
            ue: The UE service, as host:port or a comma-separated list of replicas.
            channel: The channel service, likewise.
            bs: The BS service, likewise.
            **connection: Fields of `rpc.settings.ClientSettings`.
        """
        return cls(connect_endpoints(model, build_targets(ue, channel, bs, connection)))

    @property
    def model(self) -> str:
        """The model's id."""
        return self.endpoints.model

    @property
    def settings(self) -> frozenset[str]:
        """The optional fields of `ReportConfig` that the model reads."""
        return self.endpoints.capabilities.settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self.endpoints.resources.close()

    def session(self, **settings: Any) -> Session:
        """Start a slot loop. `settings` are the defaults of `Session.report`, and those of `SlotPipeline`."""
        pipeline = SlotPipeline(self.model, self.endpoints.capabilities, self._noise, **settings)
        return Session(pipeline, self.endpoints)

    def run(
        self,
        batch: ArrayLike,
        config: ReportConfig | None = None,
        *,
        recorded: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> LinkResult:
        """Feed back a batch and score it. All-zero reports are skipped.

        Args:
            batch: Complex [report, (rx,) subcarrier, antenna], NumPy or torch, at any scale. Unless
                `config`, `recorded` or `shape` labels it, values that clearly contradict that are refused.
            config: Defaults for the fields of `ReportConfig` among `settings`. Its `estimation_snr_db`
                describes noise that `batch` already has, whereas the keyword adds noise.
            recorded: A file's `settings`. Its `slots`, and for eigenvectors its `layout` and `subbands`, are
                defaults.
            **settings: The keywords of `run_source`, apart from `limit` and `keep`.
        """
        csi = validate_csi_batch(convert_to_numpy(batch), config.shape if config else None)
        if config is None and not recorded:
            self._layouts.check_batch(csi, self.endpoints.capabilities, settings)
        blocks = self._run_blocks(ArraySource(csi, recorded or {}), len(csi), config=config, **settings)
        return LinkResult.join_parts(list(blocks))

    def run_source(
        self,
        source: Source,
        *,
        limit: int | None = None,
        keep: Callable[[ComplexArray], None] = lambda csi: None,
        **settings: Any,
    ) -> LinkResult:
        """Feed back and score a file, with one block at a time in memory. The result's `csi` is empty.

        Args:
            source: From `datasets.files.open_csi`.
            limit: Use only this many reports.
            keep: Receives what the BS uses, block by block.
            **settings: Fields of `ReportConfig`, `UplinkConfig` and `Conditions`, and the keywords below.

        Keyword Args:
            batch_size: Reports in a call. More are faster, but only 1, the default, gives a report's latency.
            first_index: Report i gets the noise of (`seed`, `first_index` + i). With neither of the two, the
                indices continue from the last such call on this link, so each call gets fresh noise.
            refuse_small_grant: By default a grant that cannot carry the smallest payload raises `InputError`.
                If False, its reports are lost as "does-not-fit".
            on_progress: Called with the number of reports finished since its last call.
        """
        parts = []
        for part in self._run_blocks(source, _count_reports(source, limit), **settings):
            keep(part.csi)
            parts.append(replace(part, csi=part.csi[:0].copy()))
        return LinkResult.join_parts(parts)

    def resolve_config(
        self, source: Source, *, limit: int | None = None, config: ReportConfig | None = None, **settings: Any
    ) -> RunConfig:
        """Return the config that `run_source` would use. The model checks its part only on a report."""
        capabilities, report_count = self.endpoints.capabilities, _count_reports(source, limit)
        return resolve_run_config(self.model, capabilities, source, config, settings, report_count)

    def _run_blocks(
        self,
        source: Source,
        report_count: int,
        *,
        batch_size: int = 1,
        first_index: int | None = None,
        refuse_small_grant: bool = True,
        on_progress: Callable[[int], None] = lambda report_count: None,
        **settings: Any,
    ) -> Iterator[LinkResult]:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        run = self.resolve_config(source, limit=report_count, **settings)
        has_seed = settings.get("seed") is not None
        first_index = self._noise.allocate_indices(report_count, first_index, has_seed=has_seed)
        if self.endpoints.is_local and run.uplink.snr_db is not None:
            warm_up_uplink()
        pipeline = ReportPipeline(self.model, [run], refuse_small_grant=refuse_small_grant)
        band, batch_size = run.band, min(batch_size, get_max_batch_size(run.config.input_shape))
        # A block holds whole scheduling pools with all their slots, so that scoring needs no other block.
        pool_size = get_pool_size(run.conditions.users) if run.conditions.users else 1
        block_size = batch_size * max(1, _BLOCK_ENTRIES // prod(run.config.input_shape) // batch_size)
        block_size += -block_size % (run.conditions.slots * pool_size)
        finished_count = 0
        for start in range(0, report_count, block_size):
            csi = source.read(start, min(start + block_size, report_count))
            csi = band.crop_subcarriers(csi) if band else csi
            result = LinkResult.create_empty(len(csi), run.config)
            nonzero_rows = np.flatnonzero(find_nonzero_reports(csi)).tolist()
            result.outcomes[nonzero_rows] = Outcome.IDLE
            offset = first_index + start  # Skipped reports keep their indices.
            for reports in batched(
                measure_block(csi, nonzero_rows, run, band, offset), batch_size, strict=False
            ):
                rows, inputs = map(list, zip(*reports, strict=True))
                exchange = pipeline.exchange_batch(np.stack(inputs), [offset + row for row in rows])
                result.record_responses(rows, self.endpoints.run_exchange(exchange))
                on_progress(start + rows[-1] + 1 - finished_count)
                finished_count = start + rows[-1] + 1
            yield score_block(csi, run, result)
        if not finished_count:
            raise InputError("there is no report to send: the CSI is empty or all zero")
        on_progress(report_count - finished_count)


def _count_reports(source: Source, limit: int | None) -> int:
    return source.reports if limit is None else min(limit, source.reports)
