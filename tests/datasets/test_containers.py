"""One set of channels, saved in every way that people save them."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from csilink.csi.errors import InputError
from csilink.datasets import source
from csilink.datasets.files import open_csi, read_csi, write_csi
from tests.datasets.support import make_cells, split_parts

REPRESENTATIONS = {
    "complex64": lambda csi: csi,
    "complex128": lambda csi: csi.astype(np.complex128),
    "big-endian": lambda csi: csi.astype(">c8"),
    "last": lambda csi: split_parts(csi, -1),
    "first": lambda csi: split_parts(csi, 0, ">f8"),
    "before the subcarriers": lambda csi: split_parts(csi, -3),
    "half": lambda csi: split_parts(csi, -1, np.float16),
    "integers": lambda csi: split_parts(csi, -1, np.int16),
}


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_every_representation_in_every_format_gives_the_same_channels(
    save_arrays, csi, any_format, representation, monkeypatch
):
    monkeypatch.setattr(source, "_CHUNK_VALUES", 3 * csi[0].size)
    assert np.array_equal(
        read_csi(save_arrays(any_format, H=REPRESENTATIONS[representation](csi[0]))).csi, csi[:1]
    )
    with open_csi(save_arrays(any_format, H=REPRESENTATIONS[representation](csi))) as file:
        assert (file.reports, file.shape, file.domain, file.settings) == (7, (52, 8), "frequency", {})
        assert np.array_equal(file.read(4, 99), csi[4:])
        assert np.array_equal(file.read(1, 2), csi[1:2])
        assert file.read(7, 9).shape == (0, 52, 8)
        chunks = list(file.chunks(5))
    assert [(len(chunk), chunk.dtype) for chunk in chunks] == [(3, np.complex64), (2, np.complex64)]
    assert np.array_equal(np.concatenate(chunks), csi[:5])


def test_run_gives_the_same_metrics_for_each_format(cli, save_arrays, uma):
    def get_metrics(file, *options):
        result = cli("run", file, "--domain", "angle-delay", "--json", *options)
        assert "3 reports [32 delay, 32 angle]" in result.err
        return {key: json.loads(result.out)[key] for key in ("nmse_db", "payload_bits")}

    csi = uma[:3]
    expected = get_metrics(save_arrays("a.npy", H=csi))
    assert get_metrics(save_arrays("v73.mat", H=csi.astype(np.complex128))) == expected
    assert get_metrics(save_arrays("a.h5", H=split_parts(csi, 1))) == expected
    assert get_metrics(save_arrays("compressed.npz", H=csi, G=2 * csi), "--key", "H") == expected
    assert get_metrics(save_arrays("v5.mat", H=csi.T), "--axes", "angle,delay,report") == expected
    assert get_metrics(save_arrays("a.npy", H=csi * 2.0**-40))["nmse_db"] == pytest.approx(
        expected["nmse_db"]
    )


@given(
    order=st.permutations(range(6)), start=st.integers(0, 11), count=st.integers(1, 12), joined=st.booleans()
)
def test_axes_may_come_in_any_order_and_be_flattened(order, start, count, joined):
    sizes = {"re/im": 2, "user": 4, "slot": 3, "rx": 2, "subcarrier": 5, "antenna": 6}
    parts = np.arange(1440.0).reshape(*sizes.values())
    stored, names = parts.transpose(order), [list(sizes)[axis] for axis in order]
    if joined:
        stored = stored.reshape(-1, *stored.shape[2:])
        names[:2] = [f"{names[0]}={sizes[names[0]]}+{names[1]}"]
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "a.npy"), stored)
        with open_csi(Path(directory, "a.npy"), axes=",".join(names)) as file:
            actual = file.read(start, start + count)
    assert np.array_equal(actual, (parts[0] + 1j * parts[1]).reshape(12, 2, 5, 6)[start : start + count])
    assert file.settings == {"slots": 3}


@pytest.mark.parametrize("fields", [("r", "i"), ("Re", "Im"), ("imag", "real")])
@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_records_of_two_parts_are_complex(save_arrays, csi, name, fields):
    stored = np.rec.fromarrays([csi.real if f[0] in "rR" else csi.imag for f in fields], names=fields)
    assert np.array_equal(read_csi(save_arrays(name, H=stored)).csi, csi)


@pytest.mark.parametrize(
    ("real", "imag"),
    [("H_re", "H_im"), ("H/Real", "H/Imag"), ("REAL", "IMAG"), ("Hr", "Hi"), ("real_h", "imag_h")],
)
def test_two_arrays_of_parts_are_complex(save_arrays, csi, real, imag):
    assert np.array_equal(read_csi(save_arrays("a.h5", **{real: csi.real, imag: csi.imag})).csi, csi)


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_structs_and_cells_are_stacked(save_arrays, csi, name):
    assert np.array_equal(read_csi(save_arrays(name, H=make_cells(csi))).csi, csi)
    users = make_cells([{"channel": channel, "position": np.ones((1, 3))} for channel in csi])
    assert np.array_equal(read_csi(save_arrays(name, users=users)).csi, csi)
    assert np.array_equal(read_csi(save_arrays(name, users=users, G=2 * csi), key="users").csi, csi)
    assert np.array_equal(
        read_csi(save_arrays(name, run={"up": csi, "down": 2 * csi}), key="run.up").csi, csi
    )


def test_empty_cells_are_zeros_and_ragged_cells_are_refused(save_arrays, csi):
    path = save_arrays("v5.mat", H=make_cells([np.empty((0, 0)), *csi]))
    assert np.array_equal(read_csi(path).csi, [0 * csi[0], *csi])
    with pytest.raises(InputError, match=r"\[52, 8\] in 7, \[52, 4\] in 1"):
        read_csi(save_arrays("v5.mat", H=make_cells([*csi, csi[0, :, :4]]), snr=np.ones((1, 8))))


def test_torch_files_may_nest_tensors_of_any_type(tmp_path, csi):
    tensor, labels = torch.tensor(csi), torch.arange(7)
    for stored in (
        tensor,
        list(tensor),
        (tensor, labels),
        {"a": {"H": tensor.clone().requires_grad_()}, "b": "x"},
    ):
        torch.save(stored, tmp_path / "a.pt")
        assert np.array_equal(read_csi(tmp_path / "a.pt").csi, csi)
    torch.save(tensor.conj(), tmp_path / "a.pt")
    assert np.array_equal(read_csi(tmp_path / "a.pt").csi, csi.conj())
    torch.save(torch.view_as_real(tensor).bfloat16(), tmp_path / "a.pth")
    np.testing.assert_allclose(read_csi(tmp_path / "a.pth").csi, csi, rtol=2**-8)


@pytest.mark.parametrize("name", ["a.npz", "v5.mat", "v73.mat", "a.h5"])
def test_the_one_array_that_can_be_csi_is_found_and_two_need_a_key(save_arrays, csi, name):
    others = {"positions": np.ones((7, 3)), "pilots": np.ones((1, 52), complex)}
    file = read_csi(save_arrays(name, H=csi, **others))
    assert np.array_equal(file.csi, csi) and "'H', complex64 [7, 52, 8]" in file.description
    path = save_arrays(name, down=csi, up=2 * csi, **others)
    with pytest.raises(InputError, match=r"--key from 'down' \(complex64 \[7, 52, 8\]\), 'up' \([^']*$"):
        read_csi(path)
    with pytest.raises(InputError, match=r"no variable 'H'.*'down'"):
        read_csi(path, key="H")
    assert np.array_equal(read_csi(path, key="up").csi, 2 * csi)


def test_labelled_files_keep_their_labels_and_older_ones_still_open(tmp_path, csi):
    layers = np.stack([csi, csi], 1)
    write_csi(tmp_path / "new.npz", layers, "precoder", {"a": 1}, other=csi)
    np.savez(tmp_path / "old.npz", csi=csi, domain="angle-delay", axes="report,delay,angle", settings="{}")
    new, old = read_csi(tmp_path / "new.npz"), read_csi(tmp_path / "old.npz", limit=2)
    assert (new.domain, new.settings, old.domain) == ("precoder", {"a": 1}, "angle-delay")
    assert np.array_equal(new.csi, layers) and np.array_equal(old.csi, csi[:2])
    with np.load(tmp_path / "new.npz") as stored:
        assert np.array_equal(stored["csi"], layers) and stored["axes"] == "report,layer,subband,port"
        np.savez(tmp_path / "future.npz", **dict(stored) | {"format_version": 2})
    with pytest.raises(InputError, match="format version 2"):
        read_csi(tmp_path / "future.npz")


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.97])
def test_a_truncated_file_is_refused_by_name(save_arrays, csi, any_format, fraction):
    path = save_arrays(any_format, H=csi)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{any_format}: it is (truncated|damaged)"):
        read_csi(path)


@pytest.mark.parametrize("repeat_count", [1, 40])
@pytest.mark.parametrize("name", ["a.npz", "compressed.npz", "v7.MAT"])
def test_corruption_is_detected_where_the_format_has_a_checksum(save_arrays, csi, name, repeat_count):
    path = save_arrays(name, H=np.tile(csi, (repeat_count, 1, 1)))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_csi(path)


def test_a_bad_report_is_named_by_its_index_in_the_file(save_arrays, csi):
    corrupted = split_parts(csi, -1)
    corrupted[5, 0, 0, 1] = np.inf
    with (
        open_csi(save_arrays("a.h5", H=corrupted)) as file,
        pytest.raises(InputError, match="report 5 holds NaN"),
    ):
        file.read(3, 7)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(save_arrays, tmp_path):
    objects = np.array([FileCreatingPickle(tmp_path / "touched")])
    torch.save({"H": objects[0]}, tmp_path / "a.pt")
    for path in save_arrays("a.npy", H=objects), save_arrays("a.npz", H=objects), tmp_path / "a.pt":
        with pytest.raises(InputError, match="pickled"):
            read_csi(path)
    assert not (tmp_path / "touched").exists()


def test_hdf5_does_not_lead_to_other_files(save_arrays, tmp_path, csi):
    other = save_arrays("a.h5", H=csi)
    layout = h5py.VirtualLayout(csi.shape, csi.dtype)
    layout[:] = h5py.VirtualSource(other, "H", csi.shape)
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["link"] = h5py.ExternalLink(other, "H")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (2, 4, 4), np.complex64, external=[(other, 0, 256)])
        file["local"] = csi
    for key in "link", "virtual", "raw":
        with pytest.raises(InputError, match="lies in another file"):
            read_csi(tmp_path / "links.h5", key=key)
    assert np.array_equal(read_csi(tmp_path / "links.h5", key="local").csi, csi)


def test_sizes_that_a_file_cannot_hold_are_refused(tmp_path):
    shape = (10**9, 52, 32)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("H", shape, np.complex64, chunks=(1, 52, 32))
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "H.npy")
    savemat(tmp_path / "a.mat", {"H": np.ones((3, 5))})
    small, huge = (np.array(sizes, "<i4").tobytes() for sizes in ([3, 5], [10**9, 10**3]))
    (tmp_path / "a.mat").write_bytes((tmp_path / "a.mat").read_bytes().replace(small, huge))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="cannot hold"):
            read_csi(path)


PEAK_GROWTH = """
import re, sys
from pathlib import Path
from csilink.datasets.files import open_csi

def get_peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

before = get_peak_mb()
with open_csi(sys.argv[1]) as file:
    print(sum(map(len, file.chunks())), get_peak_mb() - before)
"""


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "a.npz", "compressed.npz", "v73.mat", "a.h5"])
def test_chunks_take_flat_memory(save_arrays, name):
    path = save_arrays(name, H=np.broadcast_to(np.complex64(1 + 2j), (40_000, 52, 32)))  # 532 MB
    reports, growth_mb = subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, path]).split()
    path.unlink()
    print(name, f"{float(growth_mb):.0f} MB")
    assert int(reports) == 40_000 and float(growth_mb) < 100
