"""Running the points that a sweep's output directory lacks, on any number of workers."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.progress import Progress

from csilink.common.output_directory import OutputDirectory
from csilink.execution.parallel import parallel_map
from csilink.experiments.sweep.cache import ResultCache
from csilink.experiments.sweep.evaluate import PointResult, evaluate_point
from csilink.experiments.sweep.inputs import DatasetSummary, open_dataset, summarise_dataset
from csilink.experiments.sweep.labels import FILE
from csilink.experiments.sweep.migration import adopt_previous_files
from csilink.experiments.sweep.points import SweepPoint, list_combinations, list_points
from csilink.experiments.sweep.recipe import Recipe

HTML_NAME, CSV_NAME, JSON_NAME = "report.html", "results.csv", "results.json"


@dataclass(frozen=True)
class SweepConfig:
    """A recipe, resolved against its models and its data, whose keys are the files' names in the report."""

    recipe: Recipe
    datasets: dict[str, DatasetSummary]
    points: list[SweepPoint]

    @property
    def title(self) -> str:
        return self.recipe.title or ", ".join(self.datasets)


@dataclass(frozen=True)
class Sweep(SweepConfig):
    """A finished sweep, with a result for each point, of which `reused_count` were already stored.

    With several files, a result's `settings` also name its file.
    """

    results: list[PointResult]
    reused_count: int


def resolve_sweep(recipe: Recipe) -> SweepConfig:
    """Read the data and validate every point. Nothing is written."""
    combinations, datasets, points = list_combinations(recipe), {}, []
    for name, path in _name_files(recipe).items():
        with open_dataset(path, recipe) as source:
            datasets[name] = summarise_dataset(source, recipe.limit)
            points += list_points(recipe, combinations, path.absolute(), source, datasets[name])
    return SweepConfig(recipe, datasets, points)


def _name_files(recipe: Recipe) -> dict[str, Path]:
    """Return the files by name, or by path if two have the same name."""
    by_name = {path.name: path for path in recipe.paths}
    return by_name if len(by_name) == len(recipe.paths) else {str(path): path for path in recipe.paths}


def run_sweep(
    config: SweepConfig,
    directory: OutputDirectory,
    progress: Progress,
    workers: int | None,
    scheduler: str | None,
) -> Sweep:
    """Evaluate and store the points that `directory` lacks. For the workers, see `parallel_map`."""
    recipe, datasets, points = config.recipe, config.datasets, config.points
    adopt_previous_files(directory)
    directory.check_available(CSV_NAME, JSON_NAME, HTML_NAME)
    cache = ResultCache(directory, recipe, datasets)
    missing = [point for point in points if cache.load_result(point) is None]
    reused_count = len(points) - len(missing)
    task = progress.add_task("points", total=len(points), completed=reused_count)
    if missing:
        evaluate = partial(_evaluate_keyed_point, recipe)
        finished = parallel_map(evaluate, missing, workers=workers, scheduler=scheduler, ordered=False)
        with closing(finished):
            for point_and_result in finished:
                cache.save_result(*point_and_result)
                progress.advance(task)
    # Reading every result back gives fresh and resumed results the same types.
    names = {path.absolute(): name for name, path in _name_files(recipe).items()}
    results = [
        result.model_copy(update={"settings": {FILE: names[point.path]} | result.settings})
        if len(names) > 1
        else result
        for point in points
        if (result := cache.load_result(point))
    ]
    return Sweep(recipe, datasets, points, results, reused_count)


def _evaluate_keyed_point(recipe: Recipe, point: SweepPoint) -> tuple[SweepPoint, PointResult]:
    return point, evaluate_point(recipe, point)
