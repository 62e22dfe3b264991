"""Pictures with the statistics of photographs: a "dead leaves" model.

Textured shapes of power-law size hide one another, which gives edges at every scale.
"""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mpplanner.simulation.synthetic.signals import coloured_noise

_SHAPES, _TEXTURES, _PALETTE = 500, 4, 5
_SMALLEST_RADIUS = 1 / 80  # of the longer side
_GREY = np.array([0.47, 0.45, 0.41])  # photographs are a little warm


def picture(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Red, green and blue from 0 to 1, with the channels last."""
    count = int(random.integers(_SHAPES // 10, _SHAPES))
    shapes = _shape_numbers(random, height, width, count)
    palette = _GREY + random.normal(0, 0.24, (_PALETTE, 1)) + _tints(random, _PALETTE, 0.1)
    colours = palette[random.integers(_PALETTE, size=count)] + _tints(random, count, 0.03)
    colours += random.normal(0, 0.1, (count, 1))
    slopes = random.uniform(0.3, 2, _TEXTURES)
    textures = np.stack([coloured_noise(random, (height, width), slope) for slope in slopes])
    texture = np.take_along_axis(textures, random.integers(_TEXTURES, size=count)[shapes][None], 0)
    shading = texture[0] * random.exponential(0.07, count)[shapes]
    pixels = (colours[shapes] + shading[..., None]).clip(0, 1)
    sharp = Image.fromarray((255 * pixels).round().astype(np.uint8))
    return np.asarray(sharp.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 0.9)))) / 255


def _tints(random: np.random.Generator, count: int, spread: float) -> np.ndarray:
    """Mostly from warm to cold, and less from green to purple."""
    return random.normal(0, spread, (count, 2)) @ np.array([[1, 0, -1], [-0.3, 0.5, -0.3]])


def _shape_numbers(random: np.random.Generator, height: int, width: int, count: int) -> np.ndarray:
    """For each pixel, the number of the shape that lies on top."""
    canvas = Image.new("I", (width, height))
    draw, side = ImageDraw.Draw(canvas), max(height, width)
    radii = np.minimum(side * _SMALLEST_RADIUS / random.uniform(0, 1, count) ** 0.8, side / 2)
    order = np.argsort(-radii * random.lognormal(0, 1, count))  # the large lie mostly behind
    for number, radius in enumerate(radii[order][1:], 1):
        corners = int(random.choice((3, 4, 4, 24, 24)))
        angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
        stretch, turn = random.lognormal(0, 0.6), random.uniform(0, np.pi) * random.integers(2)
        outline = radius * (stretch * np.cos(angles) + 1j * np.sin(angles) / stretch)
        outline = outline * np.exp(1j * turn) + random.uniform(0, width)
        outline += 1j * random.uniform(0, height)
        draw.polygon(list(zip(outline.real, outline.imag, strict=True)), fill=number)
    return np.asarray(canvas)
