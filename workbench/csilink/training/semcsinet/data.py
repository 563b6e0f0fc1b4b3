"""The channels that SemCSINet is trained on, and the architecture that fits them."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from csilink.codecs.semcsinet.architecture import Architecture
from csilink.csi.errors import InputError
from csilink.csi.transform import to_frequency
from csilink.models.store import Model
from csilink.training.data import TrainingData
from csilink.training.semcsinet.examples import fit_link_budget


def convert_to_responses(data: TrainingData) -> TrainingData:
    """Return `data` as [report, subcarrier, antenna]. Its `domain` remains that of the files."""
    data = data.split_rx_antennas()
    if data.domain == "frequency":
        return data
    return replace(data, train=to_frequency(data.train), held_out=to_frequency(data.held_out))


def count_channel_uses(shape: tuple[int, int], ratio: Fraction) -> int:
    """Return M = Nc·Nt·CR, rounded and at least 1."""
    return max(1, round(shape[0] * shape[1] * ratio))


def make_architecture(
    data: TrainingData,
    ratio: Fraction,
    array: tuple[int, int] | None,
    link_budget_db: float | None,
    **overrides: Any,
) -> Architecture:
    """Return the architecture for the responses in `data`.

    Args:
        ratio: The compression ratio.
        array: Columns and rows. By default the array that the files record, or else one row.
        link_budget_db: By default that of `fit_link_budget`.
        overrides: Other fields of `Architecture`.
    """
    subcarrier_count, antenna_count = data.train.shape[1:]
    source = data.sources[0]
    columns, rows, polarisations = source.get("layout") or (*source.get("array", (antenna_count, 1)), 1)
    array = array or (columns, rows * polarisations)
    if array[0] * array[1] != antenna_count:
        raise InputError(f"--array must have the CSI's {antenna_count} antennas, got {array[0]}x{array[1]}")
    return Architecture(
        subcarriers=subcarrier_count,
        array=array,
        channel_uses=count_channel_uses((subcarrier_count, antenna_count), ratio),
        link_budget_db=fit_link_budget(data.train) if link_budget_db is None else link_budget_db,
        **overrides,
    )


def inherit_architecture(
    data: TrainingData, model: Model, link_budget_db: float | None, **overrides: Any
) -> Architecture:
    """Return the architecture of a `model` to fine-tune, by default with a link budget that fits `data`."""
    budget_db = fit_link_budget(data.train) if link_budget_db is None else link_budget_db
    architecture = Architecture(**model.card.architecture | overrides | {"link_budget_db": budget_db})
    if architecture.shape != data.train.shape[1:]:
        raise InputError(f"{model.id} takes CSI of shape {architecture.shape}, not {data.train.shape[1:]}")
    return architecture
