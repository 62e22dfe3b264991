"""Writing to the terminal. Names come from users' files, so none is ever read as markup."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TextIO

from mpplanner._util import cautions
from mpplanner._util.text import one_line, printable, to_json

DOES_NOT_FIT, BAD_INPUT, FAILED, INTERRUPTED = 1, 2, 3, 130

# What goes to standard output at the end, and None once the result is in it.
_FOR_JSON: ContextVar[TextIO | None] = ContextVar("for_json", default=None)


class DoesNotFit(Exception):
    """Ends a command whose results are out, with the status that nothing else may give."""


def escape_what_cannot_be_encoded() -> None:
    """A name must not end the run because the terminal's code page lacks its letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    print(printable(text))


def say_written(paths: Iterable[object]) -> None:
    for path in paths:
        say(f"Wrote {path}")


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextlib.contextmanager
def json_only() -> Iterator[None]:
    """Standard output gets one JSON value. Whatever else is printed goes to standard error."""
    token, output = _FOR_JSON.set(result := io.StringIO()), os.dup(1)
    os.dup2(2, 1)  # for C libraries, and the processes that a user's function starts
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(output, 1)
        os.close(output)
        _FOR_JSON.reset(token)
        sys.stdout.write(result.getvalue())


def owes_json() -> bool:
    return _FOR_JSON.get() is not None


def print_json(value: Any) -> None:
    """With all of the command's warnings."""
    if isinstance(value, dict) and (raised := cautions.recorded()):
        value = value | {"warnings": list(dict.fromkeys((*value.get("warnings", ()), *raised)))}
    text, stream = to_json(value), _FOR_JSON.get() or sys.stdout
    _FOR_JSON.set(None)
    stream.write(text)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> None:
    """Cells are never cut or wrapped: a name must be fit to paste into a rule."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        aligned = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(aligned).rstrip())


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else one_line(value)
