"""Samples in .npy and .npz files."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from mpplanner import bounds
from mpplanner.data.binding import LABEL_KEYS
from mpplanner.data.preprocessing import Normalization
from mpplanner.errors import DataError, first_line


def load_arrays(path: Path, normalization: Normalization) -> np.ndarray | dict[str, np.ndarray]:
    """`normalization` applies to the array `x`, or else to the first that is not the labels."""
    try:
        loaded = _load(path)
    except DataError:
        raise
    except Exception as error:  # zipfile, its codecs and NumPy's header parser share no other base
        cause = (
            "it holds Python objects, which are never unpickled"
            if "pickle" in str(error)
            else first_line(error)
        )
        raise DataError(
            f"{path} cannot be read ({cause}). Save plain arrays with numpy.save or numpy.savez."
        ) from error
    if isinstance(loaded, np.ndarray):
        return normalization(loaded)
    named = loaded
    if list(named) in (["arr_0"], ["arr_0", "arr_1"]):  # saved without names
        named = dict(zip("xy", named.values(), strict=False))
    data = "x" if "x" in named else next((key for key in named if key not in LABEL_KEYS), None)
    return named if data is None else named | {data: normalization(named[data])}


def _load(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        with zipfile.ZipFile(stream) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        bounds.FILE_BYTES.check(unpacked, f"Unpacked, {path}", DataError)
        stream.seek(0)
        with np.load(stream, allow_pickle=False) as loaded:
            return {key: np.asarray(loaded[key]) for key in loaded.files}
