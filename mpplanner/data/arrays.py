"""Samples in .npy and .npz files."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path

import numpy as np

from mpplanner.data.binding import LABEL_KEYS
from mpplanner.data.preprocessing import Normalization
from mpplanner.errors import DataError, first_line


def load_arrays(path: Path, normalization: Normalization) -> np.ndarray | dict[str, np.ndarray]:
    """`normalization` applies to the array `x`, or else to the first that is not the labels."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return normalization(loaded)
        with loaded:
            named = {key: np.asarray(loaded[key]) for key in loaded.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = (
            "it holds Python objects, which are never unpickled"
            if "pickle" in str(error)
            else first_line(error)
        )
        raise DataError(
            f"{path} cannot be read ({cause}). Save plain arrays with numpy.save or numpy.savez."
        ) from error
    if list(named) in (["arr_0"], ["arr_0", "arr_1"]):  # saved without names
        named = dict(zip("xy", named.values(), strict=False))
    data = "x" if "x" in named else next((key for key in named if key not in LABEL_KEYS), None)
    return named if data is None else named | {data: normalization(named[data])}
