"""Street-level cells, ray-traced in Sionna's San Francisco (map data © OpenStreetMap contributors, ODbL)."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from csilink.csi.arrays import BoolArray, ComplexArray, FloatArray
from csilink.csi.errors import CsilinkError, InputError
from csilink.datasets.paths import compute_path_response, compute_steering_vectors
from csilink.datasets.scenario import Area, Scenario

AREAS_M: dict[Area, tuple[tuple[int, int], tuple[int, int]]] = {
    "train": ((-480, -440), (120, 430)),
    "validation": ((170, 20), (560, 430)),
    "test": ((170, -440), (560, -30)),
}
"""South-west and north-east corners. No two areas come closer than 50 m."""
SITE_HEIGHT_M, USER_HEIGHT_M = 6.0, 2.0
MIN_DISTANCE_M, MAX_DISTANCE_M = 15.0, 200.0
SECTOR_RAD = 2 * np.pi / 3
USERS_PER_SITE = 64
MAX_INTERACTIONS = 3
MIN_GAIN_DB = -130.0
"""With Table I's 30 dBm over 18.72 MHz and a noise figure of 7 dB, the SNR here is -6 dB: CQI 1."""

_PROBE_HEIGHT_M = 1000.0
_CANDIDATE_COUNT = 1024


class Site(NamedTuple):
    position: FloatArray
    azimuth_rad: float
    users: FloatArray
    """[user, x/y/z]"""


def sample_sites(scenario: Scenario) -> Iterator[Site]:
    """Yield random sites with their users, indefinitely."""
    assert scenario.area
    city = _load_city(scenario.carrier_hz)
    corners = np.array(AREAS_M[scenario.area])
    rng = np.random.default_rng([scenario.seed, *scenario.area.encode()])
    site = None
    while True:
        if site is None or not scenario.one_site:
            candidates = rng.uniform(corners[0], corners[1], (_CANDIDATE_COUNT, 2))
            position = city.select_outdoor_points(candidates, SITE_HEIGHT_M)[0]
            azimuth_rad = rng.uniform(-np.pi, np.pi)
        points = position[:2] + _sample_sector_offsets(azimuth_rad, rng)
        users = city.select_outdoor_points(points[_is_inside_area(points, corners)], USER_HEIGHT_M)
        if len(users) >= USERS_PER_SITE:
            yield (site := Site(position, azimuth_rad, users[:USERS_PER_SITE]))


def trace_site(scenario: Scenario, site: Site) -> ComplexArray:
    """Return the downlink CSI [user, subcarrier, antenna] of users in coverage, with path loss."""
    assert scenario.rays
    city = _load_city(scenario.carrier_hz)
    gains, delays_s, zenith, azimuth = city.trace_paths(site.position, site.users, scenario.rays)
    element_gains = gains[..., None] * compute_steering_vectors(
        zenith, azimuth - site.azimuth_rad, scenario.array
    )
    csi = compute_path_response(element_gains, delays_s, scenario.subcarriers, scenario.spacing_hz)
    covered_csi: ComplexArray = csi[np.mean(np.abs(csi) ** 2, axis=(1, 2)) > 10 ** (MIN_GAIN_DB / 10)]
    return covered_csi


def _sample_sector_offsets(azimuth_rad: float, rng: np.random.Generator) -> FloatArray:
    """Return offsets [point, x/y] from a site, uniform in distance and in bearing."""
    bearing = azimuth_rad + SECTOR_RAD * rng.uniform(-0.5, 0.5, _CANDIDATE_COUNT)
    distance_m = rng.uniform(MIN_DISTANCE_M, MAX_DISTANCE_M, _CANDIDATE_COUNT)
    return np.stack([distance_m * np.cos(bearing), distance_m * np.sin(bearing)], axis=1)


def _is_inside_area(points: FloatArray, corners: FloatArray) -> BoolArray:
    inside: BoolArray = np.all((points >= corners[0]) & (points <= corners[1]), axis=1)
    return inside


class _CityScene:
    """The interface to sionna-rt."""

    def __init__(self, carrier_hz: float) -> None:
        self.rt, self.mi = _import_ray_tracer()
        self.scene = self.rt.load_scene(self.rt.scene.san_francisco)
        self.scene.frequency = carrier_hz
        self.scene.tx_array = self.scene.rx_array = self.rt.PlanarArray(
            num_rows=1, num_cols=1, pattern="iso", polarization="V"
        )
        self.scene.add(self.rt.Transmitter("site", [0, 0, 0]))
        self.scene.add([self.rt.Receiver(f"user-{index}", [0, 0, 0]) for index in range(USERS_PER_SITE)])
        self.solver = self.rt.PathSolver(deterministic=True)

    def select_outdoor_points(self, points: FloatArray, height_m: float) -> FloatArray:
        """Return the `points` [point, x/y] outside buildings, `height_m` above ground: [point, x/y/z]."""
        if not len(points):
            return np.empty((0, 3))
        above = self.mi.Point3f(*np.array([*points.T, np.full(len(points), _PROBE_HEIGHT_M)], np.float32))
        hits = self.scene.mi_scene.ray_intersect(self.mi.Ray3f(above, self.mi.Vector3f(0, 0, -1)))
        on_ground = (hits.shape == self.mi.ShapePtr(self.scene.objects["Terrain"].mi_mesh)).numpy()
        positions: FloatArray = np.c_[points, hits.p.z.numpy() + height_m][on_ground]
        return positions

    def trace_paths(
        self, site: FloatArray, users: FloatArray, ray_count: int
    ) -> tuple[ComplexArray, FloatArray, FloatArray, FloatArray]:
        """Return baseband gain, delay, and zenith and azimuth of departure, each [user, path]."""
        devices = [self.scene.transmitters["site"], *self.scene.receivers.values()]
        for device, position in zip(devices, [site, *users], strict=True):
            device.position = position.tolist()
        # The scene's buildings are hollow, so a ray that entered one would come out far too strong.
        paths = self.solver(
            self.scene,
            max_depth=MAX_INTERACTIONS,
            samples_per_src=ray_count,
            refraction=False,
            diffraction=True,
        )
        gains, delays_s = paths.cir(normalize_delays=False, out_type="numpy")
        zenith, azimuth = paths.theta_t.numpy(), paths.phi_t.numpy()
        unordered = gains[:, 0, 0, 0, :, 0], delays_s[:, 0], zenith[:, 0], azimuth[:, 0]
        # The tracer's threads find paths in any order, which would change how their sum is rounded.
        # Some share their delay and angles, and differ only in gain.
        order = np.lexsort(
            (unordered[0].imag, unordered[0].real, zenith[:, 0], azimuth[:, 0], delays_s[:, 0])
        )
        gains, delays_s, zenith, azimuth = (np.take_along_axis(values, order, 1) for values in unordered)
        return gains, delays_s, zenith, azimuth


_load_city = lru_cache(maxsize=1)(_CityScene)


def _import_ray_tracer() -> tuple[Any, Any]:
    try:
        import mitsuba
        from sionna import rt
    except ModuleNotFoundError:
        raise InputError("San Francisco needs the ray tracer: install csilink's extra `rt`") from None
    except ImportError as error:
        raise CsilinkError(
            f"the ray tracer cannot start ({str(error).splitlines()[0]}); "
            "install LLVM 19 and set DRJIT_LIBLLVM_PATH to its shared library"
        ) from None
    return rt, mitsuba
