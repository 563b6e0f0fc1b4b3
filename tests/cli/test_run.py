import json
import re
import tracemalloc

import numpy as np
import pytest

from csilink.csi.precoders import to_precoders
from csilink.csi.quality import compute_layer_sgcs, error_ratios, nmse_db
from csilink.csi.transform import to_frequency
from csilink.datasets.files import read_csi, write_csi


@pytest.fixture
def file(tmp_path, uma):
    np.save(tmp_path / "csi.npy", uma[:6])
    return tmp_path / "csi.npy"


def test_run_prints_what_it_saves_in_process_and_through_services(cli, file, tmp_path, uma, services):
    options = (
        "run",
        file,
        "--model",
        "tclnet-uma-cr16",
        "--domain",
        "angle-delay",
        "--c",
        0.4,
        "--limit",
        5,
        "--json",
    )
    local = json.loads(cli(*options, "--domain", "angle-delay", "--out", tmp_path / "out.npy").out)
    remote = json.loads(
        cli(*options, *(f"--{name}={address}" for name, address in services.addresses.items())).out
    )
    for times in local.pop("latency_ms"), remote.pop("latency_ms"):
        assert list(times) == ["encode", "uplink", "lossless_decode", "lossy_decode", "total"]
        assert min(times.values()) > 0
    assert local == remote
    assert local["nmse_db"] == pytest.approx(nmse_db(error_ratios(uma[:5], np.load(tmp_path / "out.npy"))))
    assert (local["samples"], local["report_loss_rate"]) == (5, 0)
    assert local["overhead_bits"] is local["side_bits"] is local["channel_uses"] is None


def test_run_describes_the_file_and_the_truncation_error(cli, tmp_path):
    taps = np.zeros((2, 32, 96), np.complex64)
    taps[:, 3, 4], taps[:, 3, 52] = 3, 1
    np.savez(tmp_path / "taps.npz", taps=taps, other=taps)
    options = "--key taps --axes report,angle,delay --domain angle-delay --model tclnet-uma-cr16"
    status, out, err = cli("run", tmp_path / "taps.npz", *options.split())
    assert status == 0 and "'taps'" in err and len(err.splitlines()) == 1
    assert re.search(r"truncation_nmse_db +-10\b", out) and "Delay truncation caused" in out


def test_run_feeds_back_eigenvectors_of_moving_users(cli, tmp_path, uma):
    csi = np.repeat(to_frequency(uma[:4]).reshape(2, 2, 32, 32), 3, axis=0)
    write_csi(tmp_path / "moving.npz", csi, "frequency", {"slots": 3, "subbands": 8})
    options = "--model etype2 --rank 2 --delay-slots 1 --users 2 --downlink-snr-db 0 --limit 6 --json"
    status, out, err = cli("run", tmp_path / "moving.npz", *options.split(), "--out", tmp_path / "w.npy")
    summary, precoders = json.loads(out), np.load(tmp_path / "w.npy")
    assert status == 0 and "records no layout" in err and precoders.shape == (6, 2, 8, 32)
    assert summary["csi_age_slots"] == 1 and summary["nmse_db"] is None
    assert summary["mu_se"] < summary["su_se"] < summary["su_se_ideal"]
    scored = [1, 2, 4, 5]
    expected = compute_layer_sgcs(to_precoders(csi[scored], "frequency", 2, 8), precoders[scored], "precoder")
    assert summary["sgcs_per_layer"] == pytest.approx(expected.mean(0))


def test_run_holds_a_block_of_a_long_file_and_a_failure_keeps_the_old_output(cli, tmp_path, uma):
    def measure_peak_bytes(report_count):
        np.save(
            tmp_path / "long.npy",
            np.concatenate([uma[:1], np.zeros((report_count - 1, 32, 32), np.complex64)]),
        )
        tracemalloc.start()
        assert (
            cli("run", tmp_path / "long.npy", "--domain", "angle-delay", "--out", tmp_path / "out.npy").status
            == 0
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(600) + 0.15 * 5400 * uma[0].nbytes > measure_peak_bytes(6000)
    np.load(tmp_path / "long.npy", mmap_mode="r+")[5000] = np.nan
    status, _, err = cli(
        "run", tmp_path / "long.npy", "--domain", "angle-delay", "--out", tmp_path / "out.npy"
    )
    assert status == 2 and "report 5000" in err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["long.npy", "out.npy"]
    assert np.load(tmp_path / "out.npy").any((1, 2)).tolist() == [True] + [False] * 5999


def test_a_name_that_looks_like_markup_is_printed_as_it_is(cli, file):
    assert "[bold]a.npy" in cli("run", file.rename(file.with_name("[bold]a.npy")), "--limit", 1).out


@pytest.mark.parametrize(
    "save_as",
    [
        lambda csi: csi.astype(np.complex128),
        lambda csi: csi.astype(">c8"),
        np.asfortranarray,
        lambda csi: np.stack([csi.real, csi.imag], -1),
        lambda csi: np.stack([csi.real, csi.imag], -1).astype(np.float64),
    ],
)
def test_dtype_and_memory_order_do_not_change_the_csi(tmp_path, uma, save_as):
    np.save(tmp_path / "many.npy", save_as(uma))
    np.save(tmp_path / "one.npy", save_as(uma[0]))
    assert np.array_equal(read_csi(tmp_path / "many.npy").csi, uma)
    assert np.array_equal(read_csi(tmp_path / "one.npy", "angle-delay").csi, uma[:1])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("run csi.npy --c 1.5", "less than or equal to 1"),
        ("run csi.npy --c nan", "c: "),
        ("run csi.npy --c much", "c: invalid value"),
        ("run csi.npy --snr-db nan", "snr_db"),
        ("run csi.npy --model nothing", "tclnet-uma-cr16"),
        ("run csi.npy --limit 0", "--limit"),
        ("run csi.npy --ue 127.0.0.1:1", "all of --ue, --channel and --bs"),
        ("run csi.npy --out csi.npy", "overwrite the input"),
        ("run csi.npy --out missing/out.npy", "does not exist"),
        ("run csi.npy --frobnicate", "--frobnicate"),
        ("run missing.npy", "No such file"),
        ("run csi.txt", ".npy"),
        ("run text.npy", "not a NumPy array"),
        ("run csi.npy --c 0.5", "context does not support the parameter c"),
        ("run csi.npy --quality 101", "quality"),
        ("run csi.npy --max-bits 31", "max_bits"),
        ("run csi.npy --max-bits 99 --quality 9", "not both"),
        ("run csi.npy --layout 8x8", "the CSI has 32"),
        ("run csi.npy --layout wide", "layout: invalid value"),
        ("run csi.npy --rank 2", "1 receive antenna"),
        ("run csi.npy --delay-slots 1", "moving users"),
        ("run csi.npy --coder fixed", "does not support the parameter coder"),
        ("run csi.npy --model type1 --feedback channel", "only eigenvectors"),
        ("run csi.npy --llm gpt2 --ue 127.0.0.1:1 --channel 127.0.0.1:1 --bs 127.0.0.1:1", "csilink serve"),
        ("run objects.npy", "cannot read objects.npy"),
        ("run cut.npy", "truncated"),
        ("run empty.npy", "truncated"),
        ("run real.npy", "CSI is complex"),
        ("run nan.npy", "report 0 holds NaN"),
        ("run zeros.npy", "all zero"),
        ("run swapped.npy --model tclnet-uma-cr16", "swap the last two axes"),
        ("run recorded.npz --domain frequency", "records the domain angle-delay"),
        ("train tclnet csi.npy --out model", "at least 10"),
        ("train tclnet csi.npy --out model --cr 16", "--cr"),
        (
            "train tclnet swapped.npy recorded.npz --out model --lossy-steps 1 --lm-steps 1",
            "agree in domain and shape",
        ),
        ("serve bs --port 70000", "port"),
        ("serve ue --model-dir missing", "does not exist"),
        ("serve hub", "hub"),
    ],
)
def test_an_invalid_command_gets_one_line_and_status_2(cli, file, uma, monkeypatch, arguments, reason):
    monkeypatch.chdir(file.parent)
    contents = file.read_bytes()
    for name, data in {"text": b"1,2,3\n4,5,6\n", "cut": contents[:5000], "empty": b""}.items():
        file.with_stem(name).write_bytes(data)
    file.with_suffix(".txt").write_text("1,2,3\n")
    arrays = {
        "real": uma.real,
        "nan": uma * np.nan,
        "zeros": 0 * uma,
        "swapped": uma[:, :, :20],
        "objects": [{}],
    }
    for name, array in arrays.items():
        np.save(name, array)
    write_csi(file.with_name("recorded.npz"), uma, "angle-delay", {})
    status, out, err = cli(*arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert reason in err
    assert file.read_bytes() == contents


def test_run_reports_the_truncation_of_a_generated_file(cli, tmp_path, uma):
    write_csi(tmp_path / "cut.npz", uma[:2], "angle-delay", {"truncation_nmse_db": -17.0})
    out = " ".join(cli("run", tmp_path / "cut.npz", "--quality", 80).out.split())
    nmse, total = (float(re.search(rf"{text} (\S+)", out)[1]) for text in (" nmse_db", "NMSE is about"))
    assert "truncation_nmse_db -17 " in out and "Delay truncation caused" not in out
    assert nmse < -25 and -17 < total < -16.3
