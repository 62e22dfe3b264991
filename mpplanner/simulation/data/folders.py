"""The files under a folder, and what its subfolders say about their classes."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mpplanner.errors import DataError, first_few
from mpplanner.simulation.data.labels import Unusable

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# What archivers, file servers and Windows leave among people's files.
_HIDDEN = re.compile(r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini")
_SPLIT = re.compile(
    r"(.*[ _-])?(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|calib(ration)?)(\d*|[ _-].*)",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(?:class|label)?[ _-]?(\d+)(?:[ _.-].*)?", re.IGNORECASE)

Place = tuple[str, ...]  # a folder's path from the top


@dataclass(frozen=True)
class Folder:
    """`files` are in a fixed shuffled order, so that the first few are not of one class."""

    path: Path
    files: tuple[Path, ...]
    subfolders: tuple[Place, ...]  # empty ones too

    @classmethod
    def read(cls, path: Path) -> Folder:
        """Its pictures."""
        folder = cls.of_all(path).where(is_picture)
        if not folder.files:
            raise DataError(f"{path} holds no pictures ({', '.join(PICTURES)}). Check the path.")
        return folder

    @classmethod
    def of_all(cls, path: Path) -> Folder:
        """Its files of any kind, until `where` chooses and shuffles them."""
        found = list(_walk(path, frozenset()))
        places = (each.relative_to(path).parts for each, is_folder in found if is_folder)
        return cls(path, tuple(each for each, is_folder in found if not is_folder), tuple(places))

    def where(self, is_wanted: Callable[[Path], bool]) -> Folder:
        files = sorted(filter(is_wanted, self.files))
        random.Random(0).shuffle(files)
        return replace(self, files=tuple(files))

    def labellings(self, classes: int) -> list[list[int]] | Unusable:
        """Each way to number the files for a model of that many classes, the likeliest first.

        There is none if the subfolders do not stand for classes.
        """
        places = [file.relative_to(self.path).parts[:-1] for file in self.files]
        found: list[list[int]] = []
        refusal = None
        for depth in range(max(map(len, places))):
            names = [place[depth] if len(place) > depth else None for place in places]
            filled = {name for name in names if name is not None}
            if len(filled) == 1 or all(map(_SPLIT.fullmatch, filled)):
                continue
            if None in names:
                refusal = refusal or Unusable(
                    f"{self.files[names.index(None)]} is in no class folder. "
                    "Move it into one, or away."
                )
                break
            above = {place[:depth] for place in places}
            every = {x[-1] for x in self.subfolders if x[:-1] in above}
            found += ([x[str(name)] for name in names] for x in numberings(filled, every, classes))
            refusal = refusal or Unusable(
                f"{self.path} has {len(every)} class folders ({first_few(sorted(every))}), but "
                f"the model has {classes} classes. Give each class a folder, even an empty one, "
                "or name the folders by class number."
            )
        return found or refusal or []


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURES


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[tuple[Path, bool]]:
    """Files, and folders with True. Links are followed, unless they lead in a circle."""
    above |= {folder.resolve()}
    for path in sorted(x for x in folder.iterdir() if not _HIDDEN.fullmatch(x.name)):
        if path.is_dir():
            if not any(each.is_relative_to(path.resolve()) for each in above):
                yield path, True
                yield from _walk(path, above)
        elif not path.suffix and not path.exists():
            raise DataError(f"{path} is a link that leads nowhere. Repair it, or remove it.")
        elif path.is_file() or not path.exists():  # a pipe would never end
            yield path, False


def numberings(filled: set[str], every: set[str], classes: int) -> list[dict[str, int]]:
    """By the numbers in the names, from 0 or 1; or by rank, if there is a folder per class."""
    found = []
    numbers = {name: int(match[1]) for name in filled if (match := _NUMBERED.fullmatch(name))}
    if len(set(numbers.values())) == len(filled):
        for first in (0, 1):
            if all(0 <= number - first < classes for number in numbers.values()):
                found.append({name: number - first for name, number in numbers.items()})
    for names in (every, filled):
        if len(names) == classes:
            for order in (sorted(names), sorted(sorted(names), key=_as_people_sort)):
                found.append({name: rank for rank, name in enumerate(order) if name in filled})
    return [each for index, each in enumerate(found) if each not in found[:index]]


def _as_people_sort(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
