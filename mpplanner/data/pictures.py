"""Samples in a folder of pictures."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mpplanner.data.preprocessing import Normalization
from mpplanner.errors import DataError, first_line

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_BATCH = 16


@dataclass(frozen=True)
class Framing:
    """Resize until the picture covers the frame divided by `crop`, then cut out the centre."""

    height: int
    width: int
    channels: int = 3
    channels_last: bool = False
    crop: float = 1.0
    interpolation: str = "bilinear"

    @classmethod
    def for_input(cls, shape: tuple[int, ...]) -> Framing:
        if len(shape) == 4 and shape[1] in (1, 3):
            return cls(shape[2], shape[3], shape[1])
        if len(shape) == 4 and shape[3] in (1, 3):
            return cls(shape[1], shape[2], shape[3], channels_last=True)
        raise DataError(
            f"The model takes the shape {shape}, which is not a grey or colour picture. "
            "Pass its data as .npy or .npz."
        )

    def __call__(self, picture: Image.Image) -> np.ndarray:
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        cover = (int(self.width / self.crop), int(self.height / self.crop))
        method = Image.Resampling.__members__.get(
            self.interpolation.upper(), Image.Resampling.BILINEAR
        )
        picture = ImageOps.cover(picture, cover, method)
        left, top = (
            round((picture.width - self.width) / 2),
            round((picture.height - self.height) / 2),
        )
        pixels = np.atleast_3d(np.asarray(picture))[
            top : top + self.height, left : left + self.width
        ]
        return pixels if self.channels_last else pixels.transpose(2, 0, 1)


def list_pictures(folder: Path) -> list[Path]:
    """In a fixed shuffled order, so that the first few are not all of one class."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise DataError(f"{folder} holds no pictures ({', '.join(_SUFFIXES)}). Check the path.")
    random.Random(0).shuffle(found)
    return found


def open_picture(path: Path) -> Image.Image:
    """The picture, turned as its camera recorded, with 8 bits per channel."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read ({first_line(error)}). Remove it.") from error
    if picture.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture


def picture_batches(
    folder: Path, framing: Framing, normalization: Normalization
) -> Iterator[tuple[np.ndarray, list[int] | None]]:
    """Pictures with their labels: the ranks of the subfolders, if every picture is in one."""
    paths = list_pictures(folder)
    parents = [path.relative_to(folder).parts[:-1][:1] for path in paths]
    classes = {parent: rank for rank, parent in enumerate(sorted(set(parents)))}
    labelled = len(classes) > 1 and () not in classes
    for start in range(0, len(paths), _BATCH):
        batch = np.stack([framing(open_picture(path)) for path in paths[start : start + _BATCH]])
        labels = [classes[parent] for parent in parents[start : start + _BATCH]]
        yield normalization(batch), labels if labelled else None
