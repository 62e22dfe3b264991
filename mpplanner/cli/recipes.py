"""From --data and its options to `Files` or `Synthetic`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mpplanner.cli.options import DataOptions
from mpplanner.cli.parsing import parse_numbers
from mpplanner.cli.samples import normalization
from mpplanner.cli.user_code import named_function
from mpplanner.errors import ArgumentError, DataError
from mpplanner.simulation.data.files import PLAIN_TABLES, SOUNDS, TABLES, Files
from mpplanner.simulation.data.folders import Folder, is_picture
from mpplanner.simulation.data.preprocessing import Normalization
from mpplanner.simulation.synthetic.settings import SYNTHETIC, Synthetic

_OF_RECORDINGS = ("hop", "columns", "rate", "preprocess")
_OF_LABELS = ("label_column", "labels", "classes", "decimal")
_FORM = "Name a function that takes a file's path: features.py:load."


def recipe(data: DataOptions, takes_text: bool) -> Files | Synthetic | None:
    """None for arrays, pictures and text. An option that would have no effect is refused."""
    path, scaling = data.data, normalization(data, Normalization())
    if path == Path(SYNTHETIC) and not path.exists():
        _refuse(data, (*_OF_RECORDINGS, *_OF_LABELS, "white"), "made-up samples")
        scale = None if data.scale is None else scaling.scale
        return Synthetic(_ranges(data.input_range), scale=scale, mean=scaling.mean, std=scaling.std)
    if data.input_range:
        raise ArgumentError("--input-range is for --data synthetic. Leave it out.")
    if path is None:
        _refuse(data, (*_OF_RECORDINGS, *_OF_LABELS), "a run without --data")
        return None
    if data.preprocess is None and path.is_dir() and _holds_pictures(path):
        _refuse(data, _OF_RECORDINGS, "a folder with pictures in it")
        return None
    suffixes = SOUNDS if takes_text else (*SOUNDS, *TABLES, *PLAIN_TABLES)
    if data.preprocess is None and not path.is_dir() and path.suffix.lower() not in suffixes:
        _refuse(data, (*_OF_RECORDINGS, *_OF_LABELS), str(path))
        return None
    _refuse(data, ("white",), str(path))
    given = {name: getattr(data, name) for name in (*_OF_RECORDINGS, *_OF_LABELS)}
    if data.preprocess is not None:
        given["preprocess"] = named_function("--preprocess", data.preprocess, _FORM)
    return Files(path, **given, **vars(scaling))


def _holds_pictures(path: Path) -> bool:
    """A few, such as plots, may lie among recordings."""
    files = Folder.of_all(path).files
    recordings = sum(file.suffix.lower() in (*SOUNDS, *TABLES) for file in files)
    pictures = sum(map(is_picture, files))
    if not pictures and not recordings and not any(x.suffix.lower() in PLAIN_TABLES for x in files):
        raise DataError(
            f"{path} holds no pictures, sounds or tables. Check the path, or give --preprocess a "
            "function that reads its files."
        )
    return pictures > 0 and 2 * pictures >= recordings


def _refuse(data: DataOptions, names: tuple[str, ...], subject: str) -> None:
    for name in (name for name in names if getattr(data, name) is not None):
        raise ArgumentError(
            f"--{name.replace('_', '-')} does not apply to {subject}. Leave it out."
        )


def _ranges(texts: list[str] | None) -> Any:
    pairs = (text.rpartition("=") for text in texts or ())
    ranges = {name: parse_numbers(ends, "--input-range") for name, _, ends in pairs}
    if "" in ranges and len(texts or ()) > 1:
        raise ArgumentError("Of several --input-range, each names its input: NAME=LOW,HIGH.")
    return ranges.get("", ranges or None)
