"""`csilink train semcsinet`, on tiny budgets."""

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.files import read_csi
from tests.codecs.semcsinet.conftest import make_channels


@pytest.fixture
def train_codec(cli, channel_files):
    def run_training(output_directory, options):
        train, test = channel_files
        result = cli(
            "train", "semcsinet", train, "--held-out", test, "--out", output_directory, *options.split()
        )
        assert result.status == 0, result.err
        return load_codec(output_directory)

    return run_training


@pytest.mark.parametrize(
    ("options", "magnitude_count", "side_bits", "max_nmse_db"),
    [
        ("--modulation qam4 --cqi none --preset aligned-klt", 1, 13 + 17, -10),
        ("--modulation qam16 --cqi wideband", 2, 13 + 17 + 17 + 4, -10),
        ("--modulation qam64 --cqi subband", 4, 13 + 17 + 17 + 4 + 3 * 2, -10),
        ("--modulation analog --preset klt", 20, 13 + 3 * 4, -6),
        ("--preset aligned --steps 60 --batch-size 32", 4, 13 + 17 + 3 * 4, -6),
        ("--preset paper --steps 60 --batch-size 32", 4, 13 + 3 * 4, -3),
    ],
)
def test_every_variant_trains_and_runs(
    train_codec, channel_files, tmp_path, options, magnitude_count, side_bits, max_nmse_db
):
    codec = train_codec(tmp_path, f"--cr 1/4 --snr-db 20 --uplink awgn --blocks 1 --steps 2 {options}")
    csi, config = read_csi(channel_files[1]).csi, codec.native_config
    payloads = codec.encode_batch(csi, config)
    assert max(len(set(np.abs(payload.symbols.view(np.float32)))) for payload in payloads) == magnitude_count
    assert payloads[0].side.num_bits == codec.card.measured["side_bits"] == side_bits
    assert nmse_db(error_ratios(csi, codec.decode_batch(payloads, config))) < max_nmse_db
    assert str(channel_files[0].parent) not in codec.card.model_dump_json()


@pytest.mark.parametrize("shape", [(32, 32), (96, 52), (1, 3)])
def test_other_shapes_train_at_one_snr(cli, tmp_path, shape):
    csi = make_channels(12, shape[0], (shape[1], 1))
    csi[3] = 0
    np.savez(tmp_path / "csi.npz", csi)
    options = "--cr 1/64 --snr-db -5 --steps 2 --axes report,subcarrier,antenna --uplink awgn"
    assert (
        cli("train", "semcsinet", tmp_path / "csi.npz", "--out", tmp_path / "model", *options.split()).status
        == 0
    )
    codec, config = load_codec(tmp_path / "model"), ReportConfig(shape=shape)
    payloads = codec.encode_batch(csi, config)
    assert len(payloads[0].symbols) == max(1, shape[0] * shape[1] // 64)
    assert np.isfinite(codec.decode_batch(payloads, config)).all()
    assert codec.card.measured["snr_db"] == [-5]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("snr-db", "nan"),
        ("snr-db", "5:-5"),
        ("snr-db", "low"),
        ("array", "8x4"),
        ("width", 50),
        ("uplink", "awgn,rician"),
        ("minutes", 0),
    ],
)
def test_an_invalid_option_is_refused_before_anything_is_written(cli, channel_files, tmp_path, option, value):
    result = cli("train", "semcsinet", channel_files[0], "--out", tmp_path / "model", f"--{option}={value}")
    assert result.status and option in result.err
    assert not (tmp_path / "model").exists()


def test_fine_tuning_starts_from_the_models_weights(cli, train_codec, channel_files, tmp_path):
    old = train_codec(tmp_path / "old", "--cr 1/4 --steps 30 --batch-size 32 --snr-db 0 --blocks 1").card
    options = f"--from {tmp_path / 'old'} --steps 1 --snr-db 0"
    result = cli(
        "train", "semcsinet", channel_files[0], "--out", tmp_path / "new", "--cr", "1/8", *options.split()
    )
    assert "--from fixes" in result.err
    new = train_codec(tmp_path / "new", options).card
    assert new.architecture == old.architecture
    assert new.measured["nmse_db"] == pytest.approx(old.measured["nmse_db"], abs=0.3)
    assert new.measured["fading"]["rayleigh"]["nmse_db"] > new.measured["nmse_db"]
