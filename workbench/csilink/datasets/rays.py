"""DeepMIMO's ray-traced paths, from v3 files and v4 scenario directories, and the channels that they give."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.csi.errors import InputError
from csilink.datasets.containers.registry import open_contents, translate_read_errors
from csilink.datasets.containers.variable import Contents, Variable
from csilink.datasets.paths import compute_path_response, compute_steering_vectors
from csilink.datasets.scenario import Scenario

V3_PARAMETERS = {"carrier_freq", "transmit_power"}
"""The variables of the params.mat beside a v3 scenario's rays."""
V4_FILE_NAME = re.compile(r"[a-z_]+?_(?P<link>t\d+_tx\d+_r(?P<rx_set>\d+))\.(mat|npz)")

_V3_ROWS = [0, 1, 2, 5, 6]
_V4_KEYS = "phase", "delay", "power", "aod_az", "aod_el"
_OFDM_SPACING_HZ = 30e3


@dataclass(frozen=True)
class Rays:
    """The paths from one BS to its users.

    Attributes:
        paths: [user, rx, polarisation, quantity, path], padded with NaN. The quantities are phase (°),
            delay (s), gain (dB), and azimuth and zenith of departure (°).
        carrier_hz: None if the scenario does not record it.
    """

    paths: FloatArray
    carrier_hz: float | None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, users: slice) -> Self:
        return replace(self, paths=self.paths[users])


def sum_rays(scenario: Scenario, rays: Rays) -> ComplexArray:
    """Return complex64 [user, rx, subcarrier, port]. As in DeepMIMO, all subcarriers share a path's power."""
    paths = np.moveaxis(rays.paths, 3, 0).reshape(len(_V4_KEYS), -1, rays.paths.shape[-1]).astype(np.float64)
    phase_deg, delay_s, gain_db, azimuth_deg, zenith_deg = np.nan_to_num(paths)
    sharing_count = scenario.subcarriers * scenario.spacing_hz / min(scenario.spacing_hz, _OFDM_SPACING_HZ)
    amplitudes = np.sqrt(10 ** (gain_db / 10) / sharing_count) * ~np.isnan(paths).any(0)
    steering = compute_steering_vectors(np.radians(zenith_deg), np.radians(azimuth_deg), scenario.array)
    gains = (amplitudes * np.exp(1j * np.radians(phase_deg)))[..., None] * steering
    response = compute_path_response(gains, delay_s, scenario.subcarriers, scenario.spacing_hz)
    by_polarisation = response.reshape(*rays.paths.shape[:3], *response.shape[1:]).swapaxes(2, 3)
    return by_polarisation.reshape(*by_polarisation.shape[:3], -1)


def read_rays(path: Path, polarisations: int = 1, rx: int = 1) -> Rays:
    """Read a v3 file, a v4 directory with one link from a BS to users, or any file of one v4 link.

    Args:
        path: The file or directory.
        polarisations: 1 for a vertically polarised BS, or 2 for V and H, which needs dual-polarised v3 rays.
        rx: Likewise for the user.
    """
    with open_contents(path) as contents, translate_read_errors(path):
        if links := find_v4_links(path):
            if len(links) > 1:
                raise InputError(f"it has {len(links)} links; give a file of one, such as power_{links[0]}.*")
            if max(polarisations, rx) > 1:
                raise InputError("v4 rays have one polarisation, so polarisations and rx must be 1")
            return load_v4_rays(path, links[0])
        names = {name.partition(".")[0]: name for name in find_v3_rays(contents)}
        if not names:
            raise InputError(
                "it holds no DeepMIMO rays; give a file such as BS1_UE_0-4617.mat, or a v4 directory"
            )
        names.setdefault("channels_VV", next(iter(names.values())))
        keys = [[f"channels_{tx}{ue}" for tx in "VH"[:polarisations]] for ue in "VH"[:rx]]
        if missing := [key for row in keys for key in row if key not in names]:
            raise InputError(
                f"polarisations={polarisations} and rx={rx} need {', '.join(missing)}, which it lacks"
            )
        return load_v3_rays(contents, [[names[key] for key in row] for row in keys])


def find_v3_rays(contents: Contents) -> list[str]:
    """Return the variables that are cells of structs whose field is real [quantity, path]."""
    return [name for name, variable in contents.variables.items() if _has_v3_rays(name, variable)]


def load_v3_rays(contents: Contents, names: list[list[str]]) -> Rays:
    """Load the variables `names` [rx][polarisation], with the parameters in any adjacent params.mat."""
    cells = [[contents.variables[name].cells or (contents.variables[name],) for name in row] for row in names]
    path_count = max(1, *(cell.shape[-1] for row in cells for users in row for cell in users))
    shape = len(cells[0][0]), len(names), len(names[0]), len(_V3_ROWS), path_count
    paths = np.full(shape, np.nan)
    for rx, polarisation in np.ndindex(shape[1:3]):
        for user_paths, cell in zip(paths[:, rx, polarisation], cells[rx][polarisation], strict=True):
            if 0 not in cell.shape:
                user_paths[:, : cell.shape[1]] = cell.read_all()[_V3_ROWS]
    carrier_hz = None
    if (parameter_path := contents.path.with_name("params.mat")).is_file():
        with open_contents(parameter_path) as parameters:
            if parameters.variables.keys() >= V3_PARAMETERS:
                paths[..., _V4_KEYS.index("power"), :] -= parameters.variables["transmit_power"].read_scalar()
                carrier_hz = float(parameters.variables["carrier_freq"].read_scalar())
    return Rays(paths, carrier_hz)


def find_v4_links(path: Path) -> list[str]:
    """Return the links from a BS to users in a v4 directory, as [scene/]t001_tx000_r000, or a file's link."""
    if not path.is_dir():
        match = V4_FILE_NAME.fullmatch(path.name)
        return [match["link"]] if match else []
    if not (parameters := _read_v4_parameters(path)):
        return []
    user_sets = {
        int(item["id"]) for item in parameters["txrx_sets"].values() if item["is_rx"] and not item["is_tx"]
    }
    return sorted(
        {
            str(file.parent.relative_to(path) / match["link"])
            for file in [*path.glob("power_*"), *path.glob("*/power_*")]
            if (match := V4_FILE_NAME.fullmatch(file.name)) and int(match["rx_set"]) in user_sets
        }
    )


def load_v4_rays(path: Path, link: str) -> Rays:
    """Load one of the links that `find_v4_links` returns for `path`."""
    link_path = (path if path.is_dir() else path.parent) / link
    quantities = []
    for key in _V4_KEYS:
        files = [link_path.with_name(f"{key}_{link_path.name}{suffix}") for suffix in (".npz", ".mat")]
        with open_contents(next(filter(Path.is_file, files), files[-1])) as contents:
            if key not in contents.variables or len(contents.variables[key].shape) != 2:
                raise InputError(f"{contents.path.name} must hold the array {key!r} [user, path]")
            quantities.append(contents.variables[key].read_all())
    if len(shapes := {values.shape for values in quantities}) > 1 or not quantities[0].size:
        raise InputError(f"the arrays of {link} must have one shape that is not empty, not {sorted(shapes)}")
    carrier_hz = _read_v4_parameters(link_path.parent).get("rt_params", {}).get("frequency")
    return Rays(np.stack(quantities, 1)[:, None, None], carrier_hz)


def _read_v4_parameters(directory: Path) -> dict[str, Any]:
    """A scene's directory has its parameters in the scenario's, one level up."""
    for path in directory / "params.json", directory.absolute().parent / "params.json":
        if path.is_file() and "txrx_sets" in (parameters := json.loads(path.read_bytes())):
            return dict(parameters)
    return {}


def _has_v3_rays(name: str, variable: Variable) -> bool:
    if not re.fullmatch(r"channels(_[VH]{2})?\.\w+|\w+\.p", name) or variable.dtype.kind != "f":
        return False
    shapes = {cell.shape for cell in variable.cells or (variable,)}
    return all(0 in shape or (len(shape) == 2 and shape[0] > _V3_ROWS[-1]) for shape in shapes)
