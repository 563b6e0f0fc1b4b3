"""A sweep's finished points. Each is a file named by a hash of everything that determines its metrics."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version

from csilink.common.output_directory import OutputDirectory
from csilink.experiments.sweep.evaluate import PointResult
from csilink.experiments.sweep.inputs import DatasetSummary, load_model
from csilink.experiments.sweep.migration import PREVIOUS_VERSION, is_outdated
from csilink.experiments.sweep.points import SweepPoint, is_lossy
from csilink.experiments.sweep.recipe import Recipe


@dataclass(frozen=True)
class ResultCache:
    """The files in `points/` of an output directory, for the results of `csilink_version`."""

    directory: OutputDirectory
    recipe: Recipe
    datasets: Mapping[str, DatasetSummary]
    csilink_version: str = version("csilink")

    def load_result(self, point: SweepPoint) -> PointResult | None:
        """Return the stored result of `point`, or None if it is missing, damaged or outdated."""
        if result := self._read_result(point, self.csilink_version):
            return result
        if result := self._read_result(point, PREVIOUS_VERSION):
            codec = load_model(point.location, self.recipe).codec
            dataset = next(each for each in self.datasets.values() if each.digest == point.data_digest)
            return None if is_outdated(result, point, codec, dataset) else result
        return None

    def save_result(self, point: SweepPoint, result: PointResult) -> None:
        """Store `result` atomically."""
        with self.directory.write_file(self._get_name(point, self.csilink_version)) as temporary_path:
            temporary_path.write_text(result.model_dump_json(), "utf-8")

    def _read_result(self, point: SweepPoint, csilink_version: str) -> PointResult | None:
        path = self.directory.path / self._get_name(point, csilink_version)
        try:
            return PointResult.model_validate_json(path.read_bytes())
        except FileNotFoundError, ValueError:
            return None

    def _get_name(self, point: SweepPoint, csilink_version: str) -> str:
        recipe, settings = self.recipe, point.settings
        key = [
            [
                csilink_version,
                point.data_digest,
                point.model,
                point.fingerprint,
                settings,
                recipe.device,
            ],
            [recipe.max_trials, recipe.enough_losses] if is_lossy(settings) else None,
            recipe.llm if settings.get("coder") == "llm" else None,
        ]
        return f"points/{sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]}.json"
