"""The stochastic channels of TR 38.901, sampled by Sionna, without path loss or shadowing.

Users are sampled in batches. Each batch has its own seed or generator state, so any worker can compute any
batch.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from csilink.common.devices import resolve_device
from csilink.common.threads import limit_torch_threads
from csilink.csi.arrays import ComplexArray
from csilink.datasets.paths import compute_path_response
from csilink.datasets.scenario import Scenario

type RandomState = int | bytes
"""A seed, or the serialised state of a CPU generator."""

_MAX_BATCH_USERS, _MAX_BATCH_COEFFICIENTS = 50, 50 * 256
_CUDA_BATCH_FACTOR = 16
# On the CPU a seed of `uma` selects one continuous random sequence, as if one Sionna model sampled every
# batch. A batch consumes this many numbers; the first also samples the indoor distances, which all share.
_UMA_DRAW_COUNT, _UMA_FIRST_DRAW_COUNT = 191_096, 191_146

# The dense-urban evaluation set-up of TR 38.843: each port drives a vertical subarray.
_DENSE_URBAN_SITE_DISTANCE_M = 200.0
SUBARRAY_ELEMENT_COUNT = 4
SUBARRAY_SPACING_WAVELENGTHS = 0.8
SUBARRAY_TILT_RAD = math.radians(12)
_FLOOR_HEIGHT_M, _MIN_FLOOR_COUNT, _MAX_FLOOR_COUNT = 3.0, 4, 8  # TR 38.901 Table 7.2-1, after TR 36.873.


def iterate_random_states(scenario: Scenario) -> Iterator[RandomState]:
    """Yield the random state at the start of each batch."""
    batch_count = -(-scenario.samples // _get_batch_size(scenario))
    if _has_continuous_sequence(scenario):
        generator = torch.Generator().manual_seed(scenario.seed)
        for index in range(batch_count):
            yield generator.get_state().numpy().tobytes()
            torch.rand(_UMA_DRAW_COUNT if index else _UMA_FIRST_DRAW_COUNT, generator=generator)
    else:
        # Torch uses 32 bits of a seed. Consecutive seeds after a hash are distinct within one data set.
        entropy = [scenario.seed, *scenario.scenario.encode()]
        first_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        yield from range(first_seed, first_seed + batch_count)


def sample_batch(scenario: Scenario, state: RandomState) -> ComplexArray:
    """Return the downlink CSI of one batch of users: complex64 [user · slot, rx, subcarrier, port]."""
    from sionna.phy import config

    config.device = _get_device(scenario)
    config.seed = scenario.seed
    with limit_torch_threads():
        gains, delays_s = (_sample_cdl if scenario.delay_spread_s else _sample_sector)(scenario, state)
    user_count, (columns, rows, polarisations) = _get_batch_size(scenario), scenario.layout
    # Sionna's row index varies fastest; csilink's column index does.
    gains = gains.reshape(user_count, scenario.rx, polarisations, columns, rows, -1, scenario.slots or 1)
    path_gains = gains.permute(0, 5, 6, 1, 2, 4, 3).flatten(2).cpu().numpy()
    response = compute_path_response(
        path_gains, delays_s[:, 0, 0].cpu().numpy(), scenario.subcarriers, scenario.spacing_hz
    )
    response = response.reshape(user_count, scenario.subcarriers, -1, scenario.rx, scenario.port_count)
    return np.moveaxis(response, 1, 3).reshape(-1, scenario.rx, scenario.subcarriers, scenario.port_count)


def create_bs_array(scenario: Scenario) -> Any:
    """Return Sionna's `AntennaArray` for the BS, with one element for each port."""
    from sionna.phy.channel.tr38901 import AntennaArray

    columns, rows, polarisations = scenario.layout
    polarisation = ("dual", "cross") if polarisations == 2 else ("single", "V")
    create_array = partial(AntennaArray, rows, columns, *polarisation, "38.901", scenario.carrier_hz)
    if scenario.scenario != "tr38843":
        return create_array()
    # A subarray equals one element at its centre whose pattern includes the array factor. That takes a
    # quarter of the time and memory of sampling each element.
    array = create_array(vertical_spacing=SUBARRAY_ELEMENT_COUNT * SUBARRAY_SPACING_WAVELENGTHS)
    for element in [array.ant_pol1, array.ant_pol2] if polarisations == 2 else [array.ant_pol1]:
        element.field = partial(_compute_subarray_field, element.field)
    return array


def _compute_subarray_field(
    compute_element_field: Callable[..., tuple[torch.Tensor, ...]],
    zenith: torch.Tensor,
    azimuth: torch.Tensor,
) -> tuple[torch.Tensor, ...]:
    """Apply the weights of TR 38.901 Eq. 7.3-1. About the subarray's centre their array factor is real."""
    phase_step = 2 * math.pi * SUBARRAY_SPACING_WAVELENGTHS * (zenith.cos() + math.sin(SUBARRAY_TILT_RAD))
    offsets = torch.arange(SUBARRAY_ELEMENT_COUNT, device=zenith.device) - (SUBARRAY_ELEMENT_COUNT - 1) / 2
    factor = (phase_step[..., None] * offsets).cos().sum(-1) / math.sqrt(SUBARRAY_ELEMENT_COUNT)
    return tuple(factor * component for component in compute_element_field(zenith, azimuth))


def sample_topology(scenario: Scenario) -> tuple[torch.Tensor, ...]:
    """Sample one batch of users in a sector, as the arguments of Sionna's `set_topology`."""
    from sionna.phy import config
    from sionna.phy.channel import gen_single_sector_topology

    is_dense_urban, speed_m_s = scenario.scenario == "tr38843", _get_speed_m_s(scenario)
    topology: tuple[torch.Tensor, ...] = gen_single_sector_topology(
        _get_batch_size(scenario),
        1,
        _get_environment(scenario),
        isd=_DENSE_URBAN_SITE_DISTANCE_M if is_dense_urban else None,
        indoor_probability=scenario.indoor_share,
        min_ut_velocity=speed_m_s,
        max_ut_velocity=speed_m_s,
    )
    if is_dense_urban:
        user_positions, _, _, bs_orientations, _, is_indoor = topology
        bs_orientations[..., 1] = 0  # The tilt is electrical.
        uniform = torch.rand(2, *is_indoor.shape, generator=config.torch_rng(), device=config.device)
        floor_counts = _MIN_FLOOR_COUNT + (uniform[0] * (_MAX_FLOOR_COUNT - _MIN_FLOOR_COUNT + 1)).floor()
        user_positions[..., 2] += _FLOOR_HEIGHT_M * (uniform[1] * floor_counts).floor() * is_indoor
    return topology


def _sample_sector(scenario: Scenario, state: RandomState) -> Any:
    from sionna.phy.channel.tr38901 import RMa, UMa, UMi

    model_types = {"uma": partial(UMa, o2i_model="low"), "umi": partial(UMi, o2i_model="low"), "rma": RMa}
    model = model_types[_get_environment(scenario)](
        enable_pathloss=False, enable_shadow_fading=False, **_create_link_arguments(scenario)
    )
    if _has_continuous_sequence(scenario) and state != next(iterate_random_states(scenario)):
        model.set_topology(*sample_topology(scenario), los="random")  # The first batch's indoor distances.
    _restore_generator(state)
    model.set_topology(*sample_topology(scenario), los="random")
    return model(*_get_time_sampling(scenario))


def _sample_cdl(scenario: Scenario, state: RandomState) -> Any:
    from sionna.phy.channel.tr38901 import CDL

    user_count, generator = _get_batch_size(scenario), _restore_generator(state)
    # Sionna's random velocities would have a vertical component.
    heading = 2 * torch.pi * torch.rand(user_count, generator=generator, device=generator.device)
    direction = torch.stack([heading.cos(), heading.sin(), torch.zeros_like(heading)], dim=1)
    model = CDL(
        scenario.scenario[-1].upper(),
        scenario.delay_spread_s,
        ut_velocity=_get_speed_m_s(scenario) * direction,
        **_create_link_arguments(scenario),
    )
    return model(user_count, *_get_time_sampling(scenario))


def _create_link_arguments(scenario: Scenario) -> dict[str, Any]:
    """The UE has a linear array: of V/H pairs if the BS is dual-polarised and `rx` is even."""
    from sionna.phy.channel.tr38901 import AntennaArray

    is_paired = scenario.polarisations == 2 and scenario.rx % 2 == 0
    ue_elements = (scenario.rx // 2, "dual", "VH") if is_paired else (scenario.rx, "single", "V")
    return {
        "carrier_frequency": scenario.carrier_hz,
        "ut_array": AntennaArray(1, *ue_elements, "omni", scenario.carrier_hz),
        "bs_array": create_bs_array(scenario),
        "direction": "downlink",
    }


def _restore_generator(state: RandomState) -> torch.Generator:
    from sionna.phy import config

    generator: torch.Generator = config.torch_rng()
    if isinstance(state, int):
        return generator.manual_seed(state)
    return generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _get_device(scenario: Scenario) -> str:
    device = resolve_device(scenario.device or "cpu")
    return "cpu" if device.type == "cpu" else f"cuda:{device.index or 0}"


def _get_batch_size(scenario: Scenario) -> int:
    factor = 1 if _get_device(scenario) == "cpu" else _CUDA_BATCH_FACTOR
    user_count = factor * _MAX_BATCH_COEFFICIENTS // scenario.coefficient_count
    return min(max(user_count, 1), factor * _MAX_BATCH_USERS)


def _has_continuous_sequence(scenario: Scenario) -> bool:
    return scenario.scenario == "uma" and _get_device(scenario) == "cpu"


def _get_environment(scenario: Scenario) -> str:
    return scenario.scenario if scenario.scenario in ("umi", "rma") else "uma"


def _get_speed_m_s(scenario: Scenario) -> float:
    return (scenario.speed_kmh or 0.0) / 3.6


def _get_time_sampling(scenario: Scenario) -> tuple[int, float]:
    """Return the number of time samples and their rate in Hz."""
    return scenario.slots or 1, 1 / (scenario.slot_s or 1.0)
