"""Sound files, a few seconds at a time."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from mpplanner._util import bounds
from mpplanner.errors import DataError, first_line
from mpplanner.simulation.data.windows import Rows, WindowShape

_BLOCK_FRAMES = 2**18
_USUAL_RATE = 16_000
_RATES = (8_000, 11_025, _USUAL_RATE, 22_050, 44_100, 48_000)
# In libsndfile's log. A recorder that writes to a pipe claims 2 or 4 GB, which has ten digits.
_CUT_OFF = re.compile(r"^data : \d{1,9} \(should be", re.MULTILINE)


def channels_of(path: Path) -> int:
    with _opened(path) as file:
        return int(file.channels)


def likely_rate(window: int) -> int:
    """No model file states its rate. Most take a second of sound, or 16 kHz."""
    return window if window in _RATES else _USUAL_RATE


def check_rate(path: Path, rate: int, is_stated: bool) -> None:
    with _opened(path) as file:
        found = file.samplerate
    if found != rate:
        raise DataError(
            f"{path} is sampled at {found:,} Hz, but "
            + (f"--rate is {rate:,} Hz" if is_stated else f"the model seems made for {rate:,} Hz")
            + ". Resample the files to the model's rate"
            + ("." if is_stated else f", or give --rate {found} if it takes them all as they are.")
        )


def sound_blocks(path: Path, window: WindowShape, dtype: str) -> Iterator[Rows]:
    """From -1 to 1, or whole numbers for a model that takes int16. One channel mixes all."""
    channels = window.columns
    with _opened(path) as file:
        if channels not in (1, file.channels):
            raise DataError(
                f"{path} has {file.channels} channel(s), but the model takes {channels}. "
                "Convert it, or remove it."
            )
        if not file.frames:
            raise DataError(
                f"{path} holds no sound, or its header was never finished. Repair it, or remove it."
            )
        if file.frames < window.rows and _CUT_OFF.search(file.extra_info):
            raise DataError(f"{path} is cut off: it ends before its header says. Remove it.")
        for block in file.blocks(_BLOCK_FRAMES, dtype="float32", always_2d=True):
            block = block.mean(1, keepdims=True) if channels == 1 else block
            if dtype == "int16":
                block = (block * 2**15).round().clip(-(2**15), 2**15 - 1)
            yield Rows(np.asarray(block))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    bounds.FILE_BYTES.check(path.stat().st_size, path, DataError)
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            yield file
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".") or first_line(error)
        raise DataError(f"{path} cannot be read as sound ({cause}). Remove it.") from error
