"""The files under a folder, and what its subfolders say about their classes."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mpplanner._util import cautions
from mpplanner.errors import DataError, first_few
from mpplanner.simulation.data.labels import Unusable

PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# What archivers, file servers and Windows leave among people's files.
_HIDDEN = re.compile(r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Thumbs\.db|desktop\.ini")
_NOTES = ("", ".txt", ".md", ".json", ".yaml", ".yml", ".xml", ".csv", ".log", ".pdf", ".py")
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
    unread: tuple[Path, ...] = ()  # of another kind, and neither notes nor annotations

    @classmethod
    def read(cls, path: Path) -> Folder:
        """Its pictures."""
        folder = cls.of_all(path).of_kind(is_picture)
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

    def of_kind(self, is_read: Callable[[Path], bool]) -> Folder:
        """As `where`, with a warning of the files among them that may be samples too."""
        found = self.where(is_read)
        stems, parents = {x.with_suffix("") for x in found.files}, {x.parent for x in found.files}
        others = (x for x in self.files if x.suffix.lower() not in _NOTES)
        found = replace(found, unread=tuple(x for x in others if x.with_suffix("") not in stems))
        if among := [x for x in found.unread if x.parent in parents]:
            cautions.warn(
                f"{len(among):,} file(s) are of another kind than the rest and are left out, such "
                f"as {among[0]}. If they are samples, convert them."
            )
        return found

    def lost_class(self, is_class: Callable[[str], object]) -> Unusable | None:
        """An accuracy would not show what becomes of a class whose files are all left out."""
        if not self.unread:
            return None
        filled = {name for x in self.files for name in x.relative_to(self.path).parts[:-1]}
        for file in self.unread:
            for name in filter(is_class, set(file.relative_to(self.path).parts[:-1]) - filled):
                return Unusable(
                    f"The class {name!r} has only files of another kind than the rest, such as "
                    f"{file}. Convert them, or empty its folder."
                )
        return None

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
            above = {place[:depth] for place in places}
            every = {x[-1] for x in self.subfolders if x[:-1] in above}
            named = every if len(every) == classes else set(filter(_NUMBERED.fullmatch, every))
            if filled <= named and (lost := self.lost_class(named.__contains__)):
                return lost
            if len(filled) == 1 or all(map(_SPLIT.fullmatch, filled)):
                continue
            if None in names:
                refusal = refusal or Unusable(
                    f"{self.files[names.index(None)]} is in no class folder. "
                    "Move it into one, or away."
                )
                break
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
