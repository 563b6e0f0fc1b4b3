"""Sionna's tensors [batch, rx, rx antenna, tx, tx antenna, time, subcarrier]."""

from collections.abc import Iterator

from csilink.csi.errors import InputError
from csilink.csi.structure.roles import RoleScorer
from csilink.csi.structure.sampling import Sample
from csilink.datasets.containers.registry import open_contents
from csilink.datasets.containers.variable import Contents
from csilink.datasets.layouts.inference import apply_axes
from csilink.datasets.layouts.interpretation import ArrayInterpretation, Layout, ReadRequest

_DOWNLINK = "batch", "user", "rx", "report", "antenna", "time", "subcarrier"
_UPLINK = "batch", "report", "antenna", "user", "rx", "time", "subcarrier"
_RX_ANTENNA_AXIS, _TX_ANTENNA_AXIS, _PATH_AXIS = 2, 4, 5
_MAX_UE_ANTENNAS = 4


def _find_tensors(contents: Contents) -> Iterator[str]:
    for name, variable in contents.variables.items():
        if variable.dtype.kind in "cfi" and len(variable.shape) == 7 + (variable.dtype.kind != "c"):
            yield name


def _interpret_tensor(request: ReadRequest) -> ArrayInterpretation:
    variable = request.variable
    if request.axes:
        return apply_axes(variable, request.axes, request.domain)
    sample, template = variable.read_sample(), "{}"
    if variable.dtype.kind != "c":
        part_axis = next((axis for axis in (7, 0, 1) if variable.shape[axis] == 2), 7)
        template = {7: "{},re/im", 0: "re/im,{}", 1: "batch,re/im,{}"}[part_axis]
        sample = sample.combine_parts(part_axis) if variable.shape[part_axis] == 2 else sample
    downlink, uplink = (
        template.format(",".join(names[template.startswith("batch") :])) for names in (_DOWNLINK, _UPLINK)
    )
    if (
        request.name == "a"
        or sample.shape[6] == 1
        or _has_delays(request, sample.shape)
        or _has_paths(sample)
    ):
        raise InputError(
            f"{variable} looks like Sionna's path gains; save what cir_to_ofdm_channel computes from them, "
            f"or give --axes {downlink} if its last axis is the subcarriers"
        )
    rx_count, tx_count = sample.shape[_RX_ANTENNA_AXIS], sample.shape[_TX_ANTENNA_AXIS]
    if rx_count <= tx_count:
        return ArrayInterpretation(variable, downlink, ("Sionna's layout",))
    if rx_count > _MAX_UE_ANTENNAS >= tx_count or rx_count >= 4 * tx_count:
        return ArrayInterpretation(
            variable, uplink, ("Sionna's layout of an uplink: the BS is the receiver",)
        )
    raise InputError(
        f"{variable} has {rx_count} rx and {tx_count} tx antennas, so either side may be the BS; "
        f"give --axes {uplink} for an uplink, or --axes {downlink} for a downlink"
    )


def _has_delays(request: ReadRequest, shape: tuple[int, ...]) -> bool:
    """Return whether the file, or tau.npy beside it, holds delays [batch, ..., path] for gains of `shape`."""
    variables = list(request.contents.variables.values())
    if (sibling := request.contents.path.with_name("tau.npy")).is_file():
        with open_contents(sibling) as contents:
            variables += contents.variables.values()
    shapes = shape[:6], (shape[0], shape[1], shape[3], shape[_PATH_AXIS])
    return any(variable.dtype.kind == "f" and variable.shape in shapes for variable in variables)


def _has_paths(sample: Sample) -> bool:
    """Paths have unequal powers or angles, as users do, whereas the slots of one user have the same."""
    if sample.shape[_PATH_AXIS] == 1:
        return False
    scorer = RoleScorer(sample)
    phases, magnitudes = scorer.get_phase_statistics(())[_PATH_AXIS], scorer.magnitudes[_PATH_AXIS]
    return not phases.smoothness > 0.8 and (phases.sharing < 0.4 or magnitudes.sparsity > 0.12)


LAYOUT = Layout(_find_tensors, _interpret_tensor)
