"""Writers for each container format, and multipath channels."""

import re
from itertools import count

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.io import savemat

from csilink.csi.errors import InputError
from csilink.datasets.files import read_csi

MATLAB_73_HEADER = b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM"


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def save_matlab_73(path, arrays):
    """Dicts become structs, and object arrays become cells, whose entries lie in the group #refs#."""
    counter = count()

    def write_node(group, name, value):
        if isinstance(value, dict):
            struct = group.create_group(name)
            for field, item in value.items():
                write_node(struct, field, item)
            return struct
        stored = value.T
        if value.dtype == object:
            nodes = [write_node(file.require_group("#refs#"), str(next(counter)), item) for item in value]
            stored = np.array([[node.ref] for node in nodes], h5py.ref_dtype)
        elif np.iscomplexobj(value):
            stored = np.rec.fromarrays([stored.real, stored.imag], names=["real", "imag"])
        dataset = group.create_dataset(name, data=stored, compression="gzip")
        dataset.attrs["MATLAB_class"] = b"single"
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            write_node(file, name, array)
    with path.open("r+b") as stream:
        stream.write(MATLAB_73_HEADER)


def convert_to_tensors(arrays):
    native = {name: array.astype(array.dtype.newbyteorder("="), "C") for name, array in arrays.items()}
    return {name: torch.from_numpy(array) for name, array in native.items()}


def save_safetensors(path, arrays):
    """The format has no complex128."""
    narrowed = {name: array.astype("c8") if array.dtype == "c16" else array for name, array in arrays.items()}
    save_file(convert_to_tensors(narrowed), path)


FORMATS = {
    "a.npy": lambda path, arrays: np.save(path, *arrays.values()),
    "fortran.npy": lambda path, arrays: np.save(path, np.asfortranarray(*arrays.values())),
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "fortran.npz": lambda path, arrays: np.savez(
        path, **{k: np.asfortranarray(v) for k, v in arrays.items()}
    ),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "v5.mat": savemat,
    "v7.MAT": lambda path, arrays: savemat(path, arrays, appendmat=False, do_compression=True),
    "v73.mat": save_matlab_73,
    "a.h5": save_hdf5,
    "compressed.hdf5": lambda path, arrays: save_hdf5(path, arrays, compression="gzip"),
    "a.pt": lambda path, arrays: torch.save(convert_to_tensors(arrays), path),
    "a.safetensors": save_safetensors,
}


def make_cells(items):
    cells = np.empty(len(items), object)
    for index, item in enumerate(items):
        cells[index] = item
    return cells


def split_parts(csi, axis=-1, dtype=np.float32):
    return np.stack([csi.real, csi.imag], axis).astype(dtype)


def make_multipath_channels(shape, seed=0, max_delay=0.1):
    """Seven paths for each user of `shape` [user, slot, rx, subcarrier, antenna]; axes of size 1 are dropped.

    `max_delay` is in cycles per subcarrier.
    """
    rng, size = np.random.default_rng(seed), (shape[0], 7)
    delays = rng.uniform(0, max_delay, size)
    gains = rng.normal(size=(*size, 2)) @ [1, 1j] * np.exp(-1.5 * delays / max_delay)
    departures = rng.uniform(-1, 1, (shape[0], 1)) + rng.normal(0, 0.2, size)
    cycles = (
        rng.uniform(-0.03, 0.03, size),
        np.sin(rng.uniform(-3, 3, size)) / 2,
        -delays,
        np.sin(departures) / 2,
    )
    factors = [
        np.exp(2j * np.pi * step[..., None] * np.arange(n)) for step, n in zip(cycles, shape[1:], strict=True)
    ]
    return (
        np.einsum("up,ups,upr,upk,upa->usrka", gains, *factors, optimize=True).squeeze().astype(np.complex64)
    )


def assert_channels_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def get_offered_axes(path, match):
    """Return the values of --axes that the error for `path` offers."""
    with pytest.raises(InputError, match=match) as error:
        read_csi(path)
    return re.findall(r"--axes (\S+,\S+)", str(error.value))
