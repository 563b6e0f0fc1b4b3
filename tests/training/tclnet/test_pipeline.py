import json

import numpy as np
import pytest
import torch

from csilink.codecs import ReportConfig, load_codec
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.paths import compute_path_response
from csilink.models.store import read_model
from csilink.training import loop
from csilink.training.klt import compute_klt_basis, to_real_matrix


def make_two_path_channels(reports, shape):
    rng = np.random.default_rng(0)
    steering = np.exp(1j * np.pi * rng.uniform(-1, 1, (reports, 2, 1)) * np.arange(shape[1]))
    return compute_path_response(
        steering * [[1e-7], [2e-8]], rng.uniform(0, 0.1, (reports, 2)), shape[0], 1.0
    )


@pytest.mark.parametrize(
    ("shape", "options", "latents"),
    [
        ((32, 32), ["--refined-taps", 8], 128),
        ((52, 32), [], 128),
        ((96, 52), ["--taps", 18, "--cr", "1/64", "--window", 2], 29),
        ((64, 32), ["--taps", 64, "--cr", "1/128", "--quantiser-bits", 8], 32),
        ((5, 3), ["--cr", "0.5", "--window", 1, "--quantiser-bits", 3], 15),
    ],
)
def test_any_shape_trains_and_runs(cli, tmp_path, tiny_options, shape, options, latents):
    csi = make_two_path_channels(60, shape)
    csi[0] = 0
    np.save(tmp_path / "csi.npy", csi[:50])
    options = *tiny_options, *options, "--alignment", "delay-angle", "--batch-size", 8
    assert cli("train", "tclnet", tmp_path / "csi.npy", "--out", tmp_path / "model", *options).status == 0
    assert {path.name for path in (tmp_path / "model").iterdir()} == {
        "model.json",
        "model.safetensors",
        "loss.png",
    }
    codec, config = load_codec(tmp_path / "model"), ReportConfig(shape=shape, c=0.5)
    assert codec.architecture.latents == latents
    assert (
        nmse_db(error_ratios(csi[50:], codec.decode_batch(codec.encode_batch(csi[50:], config), config))) < -5
    )


def test_training_selects_the_alignment_that_the_data_need(cli, tmp_path):
    """Each report has paths at random delays and angles, so only a shift in both concentrates them."""
    rng = np.random.default_rng(0)
    delays = np.exp(-2j * np.pi * rng.random((400, 1, 1)) * np.arange(8)[:, None])
    np.save(tmp_path / "csi.npy", make_two_path_channels(400, (8, 8)) * delays)
    options = tmp_path / "csi.npy", "--cr", "1/16", "--lm-blocks", 1, "--lm-width", 32, "--lm-steps", 1
    cards = {}
    for network in "klt", "crnet":
        assert cli("train", network, *options, "--lossy-steps", 30, "--out", tmp_path / network).status == 0
        cards[network] = read_model(tmp_path / network).card
    assert [card.architecture["alignment"] for card in cards.values()] == ["delay-angle"] * 2
    assert cards["crnet"].budget["stages"]["lossy trial with angle"]["steps"] == 3
    assert cards["crnet"].architecture["framing"] == "split-lm"


@pytest.mark.parametrize("steps_before_the_kill", [2, 9])
def test_a_killed_training_resumes_to_the_same_model(
    cli, tmp_path, tiny_options, monkeypatch, steps_before_the_kill
):
    np.save(tmp_path / "csi.npy", make_two_path_channels(40, (8, 8)))
    train = "train", "tclnet", tmp_path / "csi.npy", *tiny_options, "--alignment", "angle", "--out"
    assert cli(*train, tmp_path / "whole").status == 0

    steps, step = [], loop.Trainer._run_step

    def count_steps(self, stage, *arguments):
        steps.append(stage)
        if len(steps) == steps_before_the_kill:
            raise KeyboardInterrupt
        return step(self, stage, *arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(loop.Trainer, "_run_step", count_steps)
    assert cli(*train, tmp_path / "resumed").status == 130
    assert "unfinished training with other seed" in cli(
        *train, tmp_path / "resumed", "--seed", 1
    ).err.replace("data, ", "")
    assert cli(*train, tmp_path / "resumed").status == 0
    assert len(steps) == 3 + 12 + 1  # Only the interrupted step is repeated.
    assert load_codec(tmp_path / "resumed").fingerprint == load_codec(tmp_path / "whole").fingerprint
    assert "already holds a model" in cli(*train, tmp_path / "resumed").err


def test_the_card_names_files_but_not_paths(tiny_model):
    card = json.loads((tiny_model / "model.json").read_text())
    assert card["training_command"].startswith("csilink train tclnet uma.npz --out tiny ")
    assert (card["data"][0]["reports"], card["measured"]["reports"]) == (64, 6)


@pytest.mark.parametrize("network", ["csinet", "csinet-plus", "crnet", "clnet", "transnet"])
def test_each_baseline_trains_and_runs_with_every_coder(cli, tmp_path, tiny_options, network):
    np.save(tmp_path / "csi.npy", make_two_path_channels(30, (6, 5)))
    assert cli("train", network, tmp_path / "csi.npy", "--out", tmp_path / "m", *tiny_options).status == 0
    assert load_codec(tmp_path / "m").architecture.network == network
    hybrid, fixed = (
        json.loads(cli("run", tmp_path / "csi.npy", "--model", tmp_path / "m", "--json", *coder).out)
        for coder in (["--c", 0.5], ["--coder", "fixed"])
    )
    assert hybrid["nmse_db"] == fixed["nmse_db"] and hybrid["report_loss_rate"] == 0


def test_the_klt_drops_exactly_the_weak_components(cli, tmp_path):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(16, 16)) + 1j * rng.normal(size=(16, 16)))[0]
    fractions = np.r_[np.full(4, 0.99 / 4), np.full(12, 0.01 / 12)]
    csi = (np.sqrt(fractions) * np.exp(2j * np.pi * rng.random((2000, 16))) @ axes).reshape(-1, 4, 4)
    np.save(tmp_path / "csi.npy", csi)
    options = "--cr 1/4 --alignment none --quantiser-bits 9 --lm-blocks 1 --lm-width 32 --lm-steps 10"
    assert cli("train", "klt", tmp_path / "csi.npy", "--out", tmp_path / "m", *options.split()).status == 0
    assert load_codec(tmp_path / "m").card.measured["nmse_db"] == pytest.approx(-20, abs=0.2)


def test_fine_tuning_starts_from_the_model(cli, tmp_path, tiny_model, uma):
    np.save(tmp_path / "csi.npy", uma[:20])
    tune = tmp_path / "csi.npy", "--domain", "angle-delay", "--out", tmp_path / "m", "--from"
    assert "a tclnet for 32 antennas, not a crnet" in cli("train", "crnet", *tune, tiny_model).err
    assert "context is a context model" in cli("train", "tclnet", *tune, "context").err
    assert cli("train", "tclnet", *tune, tiny_model, "--lossy-steps", 0, "--lm-steps", 1).status == 0
    old, new = (read_model(directory) for directory in (tiny_model, tmp_path / "m"))
    assert new.card.architecture == old.card.architecture
    assert new.card.budget["fine_tuned_from"]["fingerprint"] == old.fingerprint
    for name in "template", "lm_order", *(name for name in old.tensors if name.startswith("lossy.")):
        assert np.array_equal(new.tensors[name], old.tensors[name])
    for name in "float_lm.last_token.weight", "float_lm.blocks.0.qkv.weight":
        np.testing.assert_allclose(new.tensors[name], old.tensors[name], atol=0.05)


@pytest.mark.parametrize(
    ("invalid_option", "reason"),
    [
        ("--minutes nan", "--minutes"),
        ("--validation 1", "--validation"),
        ("--refined-taps 9", "exceeds taps=8"),
        ("--device cuda:9", "no CUDA device"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(cli, tmp_path, invalid_option, reason):
    np.save(tmp_path / "csi.npy", make_two_path_channels(20, (8, 8)))
    result = cli("train", "tclnet", tmp_path / "csi.npy", "--out", tmp_path / "m", *invalid_option.split())
    assert result.status == 2 and reason in result.err and not (tmp_path / "m").exists()


def test_the_klt_keeps_what_the_svd_does():
    torch.manual_seed(0)
    samples = torch.randn(200, 12, dtype=torch.complex64) @ torch.randn(12, 12, dtype=torch.complex64)
    kept = torch.view_as_real(samples).flatten(1) @ to_real_matrix(compute_klt_basis(samples, 4)).T
    assert float(kept.square().sum()) == pytest.approx(
        float(torch.linalg.svdvals(samples)[:4].square().sum()), rel=1e-4
    )
