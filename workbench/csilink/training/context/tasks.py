"""Training tasks: a report, randomly augmented, with a random config.

The augmentation imitates other arrays, bandwidths and conventions, so that a model transfers to them.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from csilink.codecs.config import MIN_CHANNEL_BITS, MIN_LAYER_BITS, ArrayLayout, ReportConfig
from csilink.csi.arrays import ComplexArray
from csilink.csi.gain import normalise_reports
from csilink.csi.precoders import compute_frequency_responses, to_precoders
from csilink.csi.shapes import MAX_RANK
from csilink.csi.transform import to_angle_delay
from csilink.phy.awgn import add_awgn
from csilink.training.data import TrainingData

_VARIED, _RARE = 0.15, 0.04  # The probabilities of most augmentations.
_NOISY, _NOISE_SNR_DB = 0.1, (-5, 35)
_TYPICAL_LAYER_BITS, _TYPICAL_CHANNEL_BITS, _MAX_BITS = 300, 600, 2500


class TrainingReport(NamedTuple):
    """One report [(rx,) row, port], and the data set that it comes from."""

    csi: ComplexArray
    data: TrainingData


class Task(NamedTuple):
    """What `analyse` takes: a channel, or precoders [layer, subband, port], and a config."""

    csi: ComplexArray
    config: ReportConfig


def sample_reports(
    reports: Sequence[TrainingReport], count: int, timeout_s: float, rng: np.random.Generator
) -> Iterator[TrainingReport]:
    """Yield `count` reports in a random order, or stop after `timeout_s`, but yield at least one."""
    deadline = time.perf_counter() + timeout_s
    for index in np.resize(rng.permutation(len(reports)), count).tolist():
        yield reports[index]
        if time.perf_counter() > deadline:
            return


def sample_channel_task(report: TrainingReport, rng: np.random.Generator, max_rx: int) -> Task:
    """Return a channel [rx, row, port] of up to `max_rx` antennas, with a config for channel feedback."""
    (csi, data), settings = report, dict[str, Any]()
    channel, layout = _augment_array(compute_frequency_responses(csi[None], data.domain)[0], data, rng)
    channel = channel[channel.any((1, 2))]
    rx_count = min(max_rx, len(channel) if rng.random() < 0.3 else 2 if rng.random() < 0.15 else 1)
    channel = channel[np.sort(rng.permutation(len(channel))[:rx_count])]
    if data.domain == "frequency":
        if rng.random() < _VARIED:
            channel = _cut_subcarriers(channel, rng)
        if rng.random() < _VARIED:  # A receiver's timing offset.
            channel = (
                channel * np.exp(-2j * np.pi * rng.normal(0, 0.05) * np.arange(channel.shape[1]))[:, None]
            )
    else:
        channel = to_angle_delay(channel)
        if "scenario" in data.sources[0] and rng.random() < 0.6:  # A window that starts at the first path.
            energies = np.square(np.abs(channel)).sum((0, 2))
            channel = channel[:, np.argmax(energies > 0.1 * energies.max()) :]
    if rng.random() < _NOISY:
        channel = _add_noise(channel, settings, rng)
    if rng.random() < 0.25:
        channel = channel * 2 ** rng.uniform(-36, 12)
    choice = rng.random()
    if choice < 0.45:
        settings["quality"] = 100 * rng.beta(1.5, 2.4)
    elif choice < 0.88:
        settings["max_bits"] = _sample_bits(
            len(channel), MIN_CHANNEL_BITS, _TYPICAL_CHANNEL_BITS, rng
        ) + 9 * (len(channel) - 1)
    else:
        settings["target_nmse_db"] = -3 - 35 * rng.beta(1.5, 2.5)
    layout = layout if rng.random() < 0.6 else None
    config = ReportConfig(
        shape=channel.shape, domain=data.domain, feedback="channel", layout=layout, **settings
    )
    return Task((channel * np.exp(2j * np.pi * rng.random())).astype(np.complex64), config)


def sample_precoder_task(report: TrainingReport, rng: np.random.Generator) -> Task:
    """Return precoders at a random rank, with a config for eigenvector feedback."""
    (csi, data), settings = report, dict[str, Any]()
    is_precoder = data.domain == "precoder"
    channel, layout = _augment_array(compute_frequency_responses(csi[None], data.domain)[0], data, rng)
    subbands = None if is_precoder else data.sources[0].get("subbands")
    if rng.random() < _VARIED:
        channel, subbands = _cut_subcarriers(channel, rng), None
    if not is_precoder:
        channel = channel[: rng.integers(len(channel)) + 1] if rng.random() < _VARIED else channel
        channel = _add_noise(channel, settings, rng) if rng.random() < _NOISY else channel
    if rng.random() < _RARE:  # Some files follow the opposite convention.
        channel = channel.conj()
    max_rank = min(len(channel), channel.shape[2], MAX_RANK)
    rank = int(rng.integers(max_rank)) + 1 if rng.random() < 0.2 else 1
    if rng.random() < _VARIED:
        settings["quality"] = 100 * rng.beta(1.1, 2.8)
    else:
        settings["max_bits"] = _sample_bits(rank, MIN_LAYER_BITS, _TYPICAL_LAYER_BITS, rng)
    config = ReportConfig(
        shape=channel.shape,
        domain="precoder" if is_precoder else "frequency",
        rank=rank,
        subbands=subbands,
        layout=layout if rng.random() < 0.85 else None,
        **settings,
    )
    return Task(to_precoders(channel[None], config.domain, *config.precoder_shape[:2])[0], config)


def _sample_bits(part_count: int, min_bits: int, typical_bits: int, rng: np.random.Generator) -> int:
    low, high = (typical_bits, _MAX_BITS) if rng.random() < 0.05 else (min_bits, typical_bits)
    return math.ceil(part_count * low * math.pow(high / low, rng.beta(1.3, 1.2)))


def _cut_subcarriers(channel: ComplexArray, rng: np.random.Generator) -> ComplexArray:
    return channel[:, : rng.integers(channel.shape[1] // 3, channel.shape[1]) + 1]


def _add_noise(channel: ComplexArray, settings: dict[str, Any], rng: np.random.Generator) -> ComplexArray:
    """Add estimation noise, and in most cases state its level in `settings`."""
    (unit,), (norm,) = normalise_reports(channel.reshape(1, -1, channel.shape[2]))
    snr_db = rng.uniform(*_NOISE_SNR_DB)
    if rng.random() < 0.7:
        settings["estimation_snr_db"] = snr_db
    noisy: ComplexArray = norm * add_awgn(unit, snr_db + 10 * math.log10(unit.size), rng).reshape(
        channel.shape
    )
    return noisy


def _augment_array(
    channel: ComplexArray, data: TrainingData, rng: np.random.Generator
) -> tuple[ComplexArray, ArrayLayout | None]:
    """Mirror, steer, cut or transpose the array of `channel` [rx, row, port], if its layout is known."""
    if not (layout := data.sources[0].get("layout")):
        return channel, None
    ports = channel.reshape(*channel.shape[:2], *layout[::-1])
    if rng.random() < 0.5:
        ports = ports[..., ::-1, :, ::-1]
    if rng.random() < 2 * _VARIED:  # Another downtilt and sector.
        rows, columns = np.ogrid[: layout[1], : layout[0]]
        ports = ports * np.exp(2j * np.pi * (rng.normal(0, 0.3) * rows + rng.normal(0, 0.15) * columns))
    if rng.random() < _VARIED and layout[2] == 2:  # Other slant angles.
        angle = rng.uniform(0, np.pi)
        ports = np.einsum(
            "qp,abpyx->abqyx", [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], ports
        )
    if rng.random() < 2 * _VARIED and data.domain != "precoder":
        ports = ports[rng.permutation(len(ports))]
    if rng.random() < _VARIED:
        sizes = [max(1, size >> int(rng.integers(2))) for size in layout]
        ports = ports[..., : sizes[2], : sizes[1], : sizes[0]]
    if rng.random() < _VARIED:
        ports = ports.mT
    polarisations, row_count, column_count = ports.shape[2:]
    sides = (row_count, column_count) if rng.random() < 2 * _RARE else (column_count, row_count)
    return ports.reshape(*channel.shape[:2], -1), (*sides, polarisations)
