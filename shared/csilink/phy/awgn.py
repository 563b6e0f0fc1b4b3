"""The AWGN channel. SNR is Es/N0 per complex channel use, at unit symbol energy."""

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray

MIN_SNR_DB, MAX_SNR_DB = -30.0, 60.0


def create_report_rng(seed: int, report_index: int) -> np.random.Generator:
    """Return the generator of a report's noise, which is independent of its batch, process and order."""
    # The 32-bit words of SeedSequence(seed, spawn_key=(report_index,)), which is slow to assemble them.
    entropy = int(seed).to_bytes(16, "little")
    entropy += int(report_index).to_bytes(8 if report_index >= 2**32 else 4, "little")
    return np.random.default_rng(np.frombuffer(entropy, "<u4"))


def compute_noise_variance(snr_db: float) -> float:
    """Return N0, per complex channel use."""
    return float(10 ** (-snr_db / 10))


def add_awgn(symbols: ComplexArray, snr_db: float, rng: np.random.Generator) -> ComplexArray:
    """Add circular Gaussian noise to unit-energy `symbols` [..., channel use]."""
    return add_noise(symbols, compute_noise_variance(snr_db), rng)


def add_noise(symbols: ComplexArray, variance: float | FloatArray, rng: np.random.Generator) -> ComplexArray:
    """Add circular Gaussian noise whose `variance` is one value, or one for each of `symbols`."""
    noise = rng.standard_normal((*symbols.shape, 2), np.float32).view(np.complex64)[..., 0]
    noise *= (variance / 2) ** 0.5
    noisy: ComplexArray = symbols + noise
    return noisy
