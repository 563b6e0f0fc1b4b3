import numpy as np
import pytest
from rich.progress import Progress

from csilink.common.output_directory import open_output_directory
from csilink.datasets.bundled import read_sample
from csilink.experiments.sweep.recipe import build_recipe
from csilink.experiments.sweep.run import resolve_sweep, run_sweep


@pytest.fixture(scope="session")
def csi():
    """Six reports, and one that is all zero."""
    return np.insert(read_sample("san-francisco").csi[:6], 2, 0, axis=0)


@pytest.fixture(scope="session")
def csi_path(tmp_path_factory, csi):
    np.save(path := tmp_path_factory.mktemp("sweep") / "sf.npy", csi)
    return path


@pytest.fixture(scope="session")
def resolve_options(csi_path):
    def resolve_options(toml_path=None, **options):
        return resolve_sweep(build_recipe(toml_path, {"file": csi_path, **options}, "context"))

    return resolve_options


@pytest.fixture(scope="session")
def sweep_options(resolve_options):
    def sweep_options(output_directory, workers=1, scheduler=None, **options):
        with open_output_directory(output_directory) as directory:
            return run_sweep(
                resolve_options(**options), directory, Progress(disable=True), workers, scheduler
            )

    return sweep_options
