"""Pointing at the line of the user's code behind a failure."""

from __future__ import annotations

import traceback
from pathlib import Path

import torch

_PACKAGES = (Path(torch.__file__).parent, Path(__file__).parents[2])
_OURS = tuple(f"{folder.as_posix()}/" for folder in _PACKAGES)


def where(error: BaseException) -> str:
    """The innermost frame outside torch, as words to put after a verb; empty if there is none."""
    cause: BaseException | None = error
    while cause is not None:
        for frame in reversed(traceback.extract_tb(cause.__traceback__)):
            path = Path(frame.filename).as_posix()
            if (
                not path.startswith(_OURS)
                and not path.endswith("/contextlib.py")
                and "eval_with_key" not in path
            ):
                code = f" (`{frame.line}`)" if frame.line else ""
                return f" at {frame.filename}:{frame.lineno}{code}"
        cause = cause.__cause__
    return ""
