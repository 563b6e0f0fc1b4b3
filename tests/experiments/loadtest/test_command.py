"""`csilink loadtest` against real services on loopback."""

import csv
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from csilink.execution.scraping import scrape_metrics, sum_samples
from tests.rpc.conftest import start_service, wait_until

__all__ = ["start_service"]

MODEL = "tclnet-uma-cr16"


def format_addresses(addresses):
    return [f"--{name}={address}" for name, address in addresses.items()]


def test_results_agree_with_the_metrics_of_the_services(cli, services, tmp_path):
    before = {name: scrape_metrics(url) for name, url in services.metrics_urls.items()}
    options = (
        f"--model {MODEL} --c 0,0.5,1 --rate 12 --seconds 0.75 --timeout-s 60 --snr-db 10 --budget-ms 6e4"
    )
    output = cli(
        "loadtest", *options.split(), *format_addresses(services.addresses), "--json", "--out", tmp_path
    )
    after = {name: scrape_metrics(url) for name, url in services.metrics_urls.items()}
    result = json.loads(output.out)

    def get_increase(service, name, **labels):
        return sum_samples(after[service], name, **labels) - sum_samples(before[service], name, **labels)

    assert [point["c"] for point in result["points"]] == [0, 0.5, 1]
    for point in result["points"]:
        labels = {"model": MODEL, "c": f"{point['c']:.1f}"}
        assert (
            point["sent"]
            == point["answered"]
            == get_increase("bs", "csilink_payload_bits_count", **labels)
            == 9
        )
        assert 9 * point["payload_bits"] == pytest.approx(
            get_increase("ue", "csilink_payload_bits_sum", **labels)
        )
        assert 0 < point["reports_per_s"] <= 12
        stages = {"lossy_encode": "ue", "uplink": "channel", "lossless_decode": "bs", "lossy_decode": "bs"}
        for stage, service in stages.items():
            name = "csilink_stage_seconds_bucket"
            edges = sorted(
                {sample.labels["le"] for sample in after[service] if sample.name == name}, key=float
            )
            counts = [get_increase(service, name, le=edge, stage=stage, **labels) for edge in edges]
            for percentile, ms in point[f"{stage}_ms"].items():
                bucket = np.searchsorted(counts, 9 * int(percentile[1:]) / 100)
                assert bucket == np.searchsorted(list(map(float, edges)), ms / 1e3)
        assert all(times["wall"] >= 0 for times in point["breakdown_ms"].values())
        assert 0 < point["breakdown_ms"]["total"]["cpu"] < point["breakdown_ms"]["total"]["wall"]
    for service in services.addresses:
        queue_ms = sum(9 * point["breakdown_ms"][f"{service}_queue"]["wall"] for point in result["points"])
        assert queue_ms == pytest.approx(1e3 * get_increase(service, "csilink_queue_seconds_sum"))
    assert bool(result["fit"]) != bool(result["fit_withheld"]) and result["budget"]["choices"][0]["c"] == 0

    assert json.loads((tmp_path / "loadtest.json").read_text()) == result
    rows = list(csv.DictReader((tmp_path / "loadtest.csv").read_text().splitlines()))
    assert [float(row["total_ms_p99"]) for row in rows] == [
        point["total_ms"]["p99"] for point in result["points"]
    ]
    page = (tmp_path / "loadtest.html").read_text()
    assert f"{result['points'][0]['total_ms']['p99']:.2f}" in page and "smallest payload at c = 0" in page
    assert Image.open(tmp_path / "loadtest.png").width > 600


def test_tables_for_a_model_without_c(cli, services, tmp_path):
    addresses = format_addresses(services.addresses)
    options = "--model semcsinet-sf-cr16 --rate 10 --concurrency 2 --ues 2 --seconds 0.2 --budget-ms 1e-6"
    output = cli("loadtest", *options.split(), *addresses, "--timeout-s", 60, "--plot", tmp_path / "plot.png")
    assert output.status == 0 and "2 at once: not met" in output.out and "Eq. 24" not in output.out
    assert "UEs per core" in output.out and Image.open(tmp_path / "plot.png").width > 600
    output = cli("loadtest", "--model", "context", "--c", "0,1", *addresses)
    assert (
        output.status == 2
        and "does not support the parameter c" in output.err
        and output.err.count("\n") == 1
    )


def test_a_session_reports_every_ue_in_every_period(cli, services):
    def count_reports():
        return sum_samples(
            scrape_metrics(services.metrics_urls["bs"]), "csilink_reports_total", model="type1"
        )

    options = (
        "--model type1 --layout 8x2x2 --ues 5 --period-ms 50 --seconds 0.2 --timeout-s 60 --snr-db 10 --json"
    )
    initial_count = count_reports()
    (point,) = json.loads(cli("loadtest", *options.split(), *format_addresses(services.addresses)).out)[
        "points"
    ]
    assert point["sent"] == point["answered"] == 4 and count_reports() - initial_count == 20
    assert point["ues_per_core"]["all"] == pytest.approx(50 / (point["breakdown_ms"]["total"]["cpu"] / 5))


def test_a_stalled_service_delays_every_report_that_was_due_meanwhile(cli, services, start_service):
    channel = start_service("channel")

    def stall_channel():
        wait_until(lambda: channel.read_metric("csilink_reports_total"))
        channel.process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        channel.process.send_signal(signal.SIGCONT)

    with ThreadPoolExecutor() as executor:
        stall = executor.submit(stall_channel)
        addresses = format_addresses(services.addresses | {"channel": channel.address})
        options = "--model type1 --layout 8x2x2 --rate 20 --seconds 2.5 --timeout-s 60 --json"
        (point,) = json.loads(cli("loadtest", *options.split(), *addresses).out)["points"]
        stall.result()
    assert point["sent"] == point["answered"] == 50
    # A client that waited for each response would meet the stall once, and p95 would not show it.
    assert point["total_ms"]["p99"] > 750 and point["total_ms"]["p95"] > 500


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--c 0,2", "less than or equal to 1"),
        ("--c 0 0.5", "extra argument"),
        ("--rate 0", "greater than 0"),
        ("--rate 1e6", "at most 1,000,000 reports"),
        ("--ues 4096 --period-ms 1", "at most 1,000,000 reports"),
        ("--seconds inf", "finite"),
        ("--concurrency 1.5", "integer"),
        ("--snr-db 0,5", "takes one snr_db"),
        ("--users 2", "--users"),
        ("--budget-ms 0", "greater than 0"),
        ("--model nothing", "nothing"),
        ("--bs 127.0.0.1:0", "all of --ue"),
        ("--plot plot.pdf", ".png"),
        ("--out .", "was not written by csilink"),
    ],
)
def test_invalid_options_are_refused_before_any_service_starts(cli, monkeypatch, tmp_path, arguments, reason):
    monkeypatch.delattr(subprocess.Popen, "__init__")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loadtest.csv").write_text("a user's file")
    output = cli("loadtest", *arguments.split())
    assert output.status == 2 and reason in output.err and output.err.count("\n") == 1


@pytest.mark.acceptance
def test_it_starts_its_own_services(cli):
    result = json.loads(cli("loadtest", "--model", MODEL, "--c", "0,0.5,1", "--json").out)
    assert [point["c"] for point in result["points"]] == [0, 0.5, 1]
    assert result["fit_withheld"] or result["fit"]["t_lm_us"] > 0
    for point in result["points"]:
        assert point["payload_bits"] > 0 and point["reports_per_s"] > 0
        assert list(point["lossless_decode_ms"]) == ["p50", "p95", "p99"]
