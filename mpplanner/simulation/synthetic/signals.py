"""Sequences like those of sensors, microphones and tokenizers."""

from __future__ import annotations

import numpy as np

_MOST_TONES = 4


def coloured_noise(random: np.random.Generator, shape: tuple[int, ...], slope: float) -> np.ndarray:
    """Of spread 1, with amplitudes that fall as the frequency to the power `slope`."""
    axes = np.meshgrid(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]), indexing="ij")
    frequency = np.maximum(np.sqrt(sum(axis**2 for axis in axes)), 1 / max(shape))
    spectrum = np.fft.rfftn(random.standard_normal(shape)) / frequency**slope
    noise = np.fft.irfftn(spectrum, shape, range(len(shape)))
    return np.asarray(noise / np.sqrt(np.mean(noise**2)))


def signal(random: np.random.Generator, shape: tuple[int, ...], axis: int) -> np.ndarray:
    """Noise and tones that swell and fade along an axis, with a spread of about 1."""
    length, lines = shape[axis], int(np.prod(shape)) // shape[axis]
    slope, time = random.uniform(0, 1.5), np.arange(length)
    values = np.stack([coloured_noise(random, (length,), slope) for _ in range(lines)])
    pitch = np.exp(random.uniform(np.log(min(1 / length**0.75, 0.1)), np.log(0.12)))
    for harmonic in range(1, 1 + int(random.integers(_MOST_TONES + 1))):
        phases = 2 * np.pi * (harmonic * pitch * time + random.random((lines, 1)))
        values += random.normal(0, 2 / harmonic, (lines, 1)) * np.sin(phases)
    values *= np.exp(random.uniform(0, 1) * coloured_noise(random, (length,), 1.5))
    values = values / np.sqrt(np.mean(values**2)) * random.lognormal(-0.3, 0.6)
    others = (*shape[:axis], *shape[axis + 1 :])
    return np.moveaxis(values.reshape(*others, length), -1, axis)


def tokens(random: np.random.Generator, shape: tuple[int, ...], vocabulary: int) -> np.ndarray:
    """By Zipf's law, since tokenizers give their commonest tokens low numbers."""
    head = max(
        1, vocabulary / 300
    )  # of special tokens and single characters, which are no commoner
    drawn = np.exp(random.uniform(np.log(head), np.log(vocabulary + head), shape)) - head
    return drawn.astype(np.int64).clip(0, vocabulary - 1)
