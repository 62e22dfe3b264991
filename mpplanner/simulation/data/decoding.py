"""Text files as people save them."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import TextIO

from mpplanner._util import bounds
from mpplanner.errors import DataError

# As `errors`, it reads what is not UTF-8 as Excel saves it in Western Europe and the Americas.
OR_WINDOWS_1252 = "mpplanner.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error(OR_WINDOWS_1252, _as_windows_1252)


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """UTF-8, or UTF-16 with its byte-order mark. Every kind of line end reads as a newline."""
    with path.open("rb") as stream:
        is_wide = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig", errors=errors)


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        bounds.TEXT_BYTES.check(path.stat().st_size, path, DataError)
        with open_text(path, errors) as stream:
            text = stream.read()
    except (OSError, UnicodeError) as error:
        raise DataError(f"{path} cannot be read as text ({error}). Save it as UTF-8.") from error
    if not text.strip():
        raise DataError(f"{path} is empty. Check that it is the right file.")
    return text
