"""A sweep's results: against the link, on any workers, and when resumed."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import LocalCluster

from csilink.csi.errors import InputError
from csilink.experiments.equal_uses import run_with_total_grant
from csilink.experiments.sweep.evaluate import evaluate_point
from csilink.link import Link
from csilink.models.store import find_model

SEMCSINET = "semcsinet-sf-cr16"
OPTIONS = {"model": f"context,{SEMCSINET}", "snr_db": "-9:0:3", "channel_uses": "300", "max_trials": "18"}
OPTIONS |= {"estimation_snr_db": "20", "seed": "5"}


@pytest.fixture(scope="module")
def serial_results(sweep_options, tmp_path_factory):
    return sweep_options(tmp_path_factory.mktemp("serial"), **OPTIONS).results


def test_metrics_are_those_of_the_link_with_side_bits_charged_or_free(csi, serial_results):
    charged, free = (
        each for each in serial_results if each.model == SEMCSINET and each.settings["snr_db"] == 0
    )
    with Link.local(SEMCSINET) as link:
        noise = {"estimation_snr_db": 20, "seed": 5}
        runs = (
            run_with_total_grant(link, csi, 0, 300, **noise),
            link.run(csi, snr_db=0, channel_uses=300, **noise),
        )
    for result, run in zip((charged, free), runs, strict=True):
        assert result.metrics["nmse_db"].value == pytest.approx(run.summary()["nmse_db"], abs=1e-4)
        assert result.metrics["channel_uses"].value + result.metrics["side_channel_uses"].value == 300
        assert (result.trials, result.skipped) == (6, 1)
    assert charged.metrics["side_channel_uses"].value > runs[1].summary()["side_bits"]
    assert free.metrics["side_channel_uses"].value == 0


def test_monte_carlo_stops_at_enough_losses_or_at_max_trials(sweep_options, csi, tmp_path):
    settings = {"layout": (8, 2, 2), "code_rate": 0.5, "seed": 0}
    sweep = sweep_options(
        tmp_path, model="type1", snr_db="-15,0,15", max_trials=100, enough_losses=10, **settings
    )
    low, marginal, high = ((each.trials, each.metrics["report_loss_rate"].value) for each in sweep.results)
    assert low[0] == 12 and high == (96, 0)
    with Link.local("type1") as link:
        outcomes = link.run(np.tile(csi, (16, 1, 1)), snr_db=0, **settings).outcomes.reshape(16, -1)
    losses = np.isin(outcomes, ["crc-failed", "corrupt"]).sum(1).cumsum()
    pass_count = 1 + int(np.argmax(losses >= 10))
    assert 2 < pass_count < 16
    assert marginal == (6 * pass_count, pytest.approx(losses[pass_count - 1] / (6 * pass_count)))


def test_two_workers_give_the_same_results(sweep_options, tmp_path, serial_results):
    assert sweep_options(tmp_path, workers=2, **OPTIONS).results == serial_results


@pytest.mark.acceptance
def test_a_dask_cluster_gives_the_same_results(sweep_options, tmp_path, serial_results):
    no_dashboard = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", **no_dashboard) as cluster:
        assert sweep_options(tmp_path, None, cluster.scheduler_address, **OPTIONS).results == serial_results


def test_a_killed_sweep_keeps_its_points_and_resumes(sweep_options, csi_path, tmp_path, serial_results):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    command = [sys.executable, "-m", "csilink.cli", "sweep", csi_path, "--out", tmp_path, "--workers", "1"]
    with subprocess.Popen([*command, *options]) as process:
        while not any(tmp_path.glob("points/*.json")) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    finished_count = len(list(tmp_path.glob("points/*.json")))
    assert process.returncode == -signal.SIGKILL and 0 < finished_count < len(serial_results)
    resumed = sweep_options(tmp_path, **OPTIONS)
    assert resumed.reused_count == finished_count and resumed.results == serial_results


def test_only_points_of_the_same_data_model_and_options_are_reused(sweep_options, csi, tmp_path):
    np.save(path := tmp_path / "csi.npy", csi)
    model, output_directory = (
        str(shutil.copytree(find_model("context"), tmp_path / "custom")),
        tmp_path / "out",
    )

    def sweep_qualities(qualities):
        return sweep_options(output_directory, file=path, model=model, quality=qualities)

    first = sweep_qualities("10,20")
    assert sweep_qualities("20,30").reused_count == 1
    for stored_path in output_directory.glob("points/*.json"):
        os.truncate(stored_path, 50)
    assert sweep_qualities("10,20").results == first.results

    shutil.copytree(find_model("context-cost"), model, dirs_exist_ok=True)
    with pytest.raises(InputError, match="has changed"):
        evaluate_point(first.recipe, first.points[0])
    assert sweep_qualities("10").reused_count == 0
    np.save(path, csi[::-1])
    assert sweep_qualities("10").reused_count == 0
