"""Atomic writing: a reader sees the old file or the whole new one."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from mpplanner.errors import ExportError

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes | str) -> Path:
    """Write `content` beside `path` and move it into place. Missing folders are created."""
    target = Path(path)
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ExportError(
            f"Cannot write {target}: {error.strerror}. Choose a writable path with free space."
        ) from error
    return target


def check_writable(folder: Path) -> None:
    """Fail now, rather than after long work, if files cannot be put in `folder`."""
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ExportError(f"Cannot write into {folder}: {nearest} is not a writable folder.")
