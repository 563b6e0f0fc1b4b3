import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from csilink.csi.errors import InputError, ServiceError, UnknownModelError
from csilink.datasets.bundled import read_sample
from csilink.link import Link
from csilink.models.store import list_models

MODEL = "tclnet-uma-cr16"


@pytest.mark.parametrize("model", list_models())
@pytest.mark.parametrize("batch_size", [1, 5])
def test_in_process_equals_through_the_services_at_any_concurrency(services, model, batch_size, get_metrics):
    csi, settings = read_sample("san-francisco").csi[:12], {"snr_db": 2, "seed": 3, "batch_size": batch_size}
    torch.set_num_threads(2)
    with Link.local(model) as link:
        local = link.run(csi, **settings)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    with Link.remote(model, **services.keywords) as link, ThreadPoolExecutor(4) as clients:
        for remote in clients.map(lambda _: link.run(csi, **settings), range(4)):
            assert np.array_equal(remote.csi, local.csi)
            assert get_metrics(remote) == get_metrics(local)


def test_lost_reports_count_as_0_db_and_skipped_ones_not_at_all(uma):
    csi = uma[:30].copy()
    csi[4] = 0
    settings = {"domain": "angle-delay", "c": 1, "snr_db": 1.2, "code_rate": 0.5, "seed": 0}
    with Link.local(MODEL) as link:
        result, tail = link.run(csi, **settings), link.run(csi[10:], first_index=10, **settings)
    summary, lost, delivered = (
        result.summary(),
        result.outcomes == "crc-failed",
        result.outcomes == "delivered",
    )
    assert (summary["samples"], summary["skipped"], result.outcomes[4]) == (29, 1, "skipped")
    assert lost.any() and delivered.any() and not result.csi[lost].any()
    assert np.array_equal(tail.outcomes, result.outcomes[10:])
    ratios = [
        np.linalg.norm(h - h_hat) ** 2 / np.linalg.norm(h) ** 2
        for h, h_hat in zip(csi[delivered], result.csi[delivered], strict=True)
    ]
    assert summary["report_loss_rate"] == pytest.approx(lost.sum() / 29)
    assert summary["nmse_db"] == pytest.approx(10 * np.log10((sum(ratios) + lost.sum()) / 29), abs=1e-4)
    assert summary["delivered_nmse_db"] == pytest.approx(10 * np.log10(np.mean(ratios)), abs=1e-4)
    assert summary["sgcs"] == pytest.approx(summary["delivered_sgcs"] * delivered.sum() / 29)


def test_a_report_that_does_not_fit_is_a_counted_loss(services, uma):
    with Link.remote(MODEL, **services.keywords) as link:
        result = link.run(uma[:3], domain="angle-delay", c=1, snr_db=20, channel_uses=20)
    summary = result.summary()
    assert set(result.outcomes) == {"does-not-fit"}
    assert (summary["report_loss_rate"], summary["nmse_db"], summary["sgcs"]) == (1, 0, 0)
    assert summary["delivered_nmse_db"] is summary["latency_ms"]["lossy_decode"] is None


def test_the_client_splits_what_one_call_cannot_carry(services):
    csi = np.ones((33, 4096, 32), np.complex64)
    with Link.remote("tiny", **services.keywords) as link:
        assert list(link.run(csi, batch_size=1000).outcomes) == ["delivered"] * 33


def test_errors_keep_their_type_over_grpc(services, uma):
    with pytest.raises(UnknownModelError, match=MODEL):
        Link.remote("nothing", **services.keywords)
    with Link.remote(MODEL, **services.keywords) as link, pytest.raises(InputError, match="32 antennas"):
        link.run(uma[:1, :, :8], domain="angle-delay")


def test_services_that_are_down_silent_or_swapped_are_named(services):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ServiceError, match=f"no bs service answers at {address}"):
            Link.remote(MODEL, **services.addresses | {"bs": address})
        unused.listen()
        with pytest.raises(ServiceError, match=f"no channel service answers at {address}"):
            Link.remote(MODEL, **services.addresses | {"channel": address}, timeout_s=1)
    with pytest.raises(InputError, match="host:port"):
        Link.remote(MODEL, **services.addresses | {"bs": f"{services.addresses['bs']},"})
    with pytest.raises(ServiceError, match="is not a ue service"):
        Link.remote(MODEL, **services.addresses | {"ue": services.addresses["bs"]})


@pytest.mark.acceptance
def test_every_error_that_the_crc_missed_is_labelled(services, uma):
    csi = uma[np.arange(10_000) % len(uma)]
    settings = {"domain": "angle-delay", "c": 1, "batch_size": 50}
    with Link.remote("tiny", **services.keywords) as link:
        clean = link.run(csi, **settings)
        noisy = link.run(csi, snr_db=0.5, code_rate=0.5, **settings)
    counts = dict(zip(*np.unique(noisy.outcomes, return_counts=True), strict=True))
    print(counts)
    same = np.linalg.norm(noisy.csi - clean.csi, axis=(1, 2)) < 1e-4 * np.linalg.norm(clean.csi, axis=(1, 2))
    assert np.array_equal(same, noisy.outcomes == "delivered")
    assert 0.2 < same.mean() < 0.8
    # Each of 8 list entries passes an 11-bit CRC by chance with probability 2**-11.
    missed, expected = counts["corrupt"] + counts["missed-error"], (~same).sum() * 8 / 2**11
    assert abs(missed - expected) < 3.5 * np.sqrt(expected)
