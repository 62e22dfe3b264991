"""What serial monitors and loggers put around the numbers of a row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from mpplanner.errors import DataError

# Of the Arduino IDE and PlatformIO, and of ESP-IDF's log.
_PREFIX = r"^\d\d:\d\d:\d\d[.:]\d+ -?> ?|^[EWIDV] \(\d+\) [\w.-]+: "
_TERMINATOR = r";[ \t]*$"
_COMMENT = r"^#(?!###|N/A|[A-Z/0]+[!?]).*"  # not a spreadsheet's error
_NAMED = re.compile(r"\b[A-Za-z]\w*(?::|\s?=\s?)[-+]?\d[\d.]*")


def wrapping(lines: Sequence[str]) -> tuple[str, ...]:
    """Patterns for what most lines have beside their cells."""
    usual = _usual(lines)
    # A lone comma, with no point beside it, may be the decimal mark of a single column.
    is_ended = all(x.count(";") == 1 and x.count(",") > ("." not in x) for x in usual)
    patterns = (_PREFIX, *[_TERMINATOR] * is_ended)
    return tuple(x for x in patterns if 2 * sum(bool(re.search(x, y)) for y in usual) > len(usual))


def comments(lines: Sequence[str]) -> tuple[str, ...]:
    """The pattern of a comment among the rows, unless they all begin so."""
    return () if all(x.startswith("#") for x in _usual(lines)) else (_COMMENT,)


def without(patterns: Sequence[str], text: str) -> str:
    """With as many lines."""
    for pattern in patterns:
        if pattern != _COMMENT or "#" in text:
            text = re.sub(pattern, "", text, flags=re.MULTILINE)
    return text


def refuse_named_values(path: Path, lines: Sequence[str]) -> None:
    usual = _usual(lines)
    if usual and all(_NAMED.search(x) and not re.search(r"\d", _NAMED.sub("", x)) for x in usual):
        raise DataError(
            f"In {path}, each value carries its name, as in {usual[0][:40]!r}. Print the names "
            "once, as a header, and then the numbers alone."
        )


def _usual(lines: Sequence[str]) -> list[str]:
    """Some from below any title. The last may be cut off."""
    filled = [line for line in lines if line.strip()]
    return filled[len(filled) // 2 : -1][-16:] or filled[-1:]
