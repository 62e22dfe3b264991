"""`--metric`: the user's own function, which is the command line's `evaluate`."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mpplanner.cli.user_code import imported
from mpplanner.errors import ArgumentError, first_line, suggestion

_BUDGETS = ("weights", "activations", "total", "bops", "latency")
_FORM = "Name a function that takes the model and returns a number: score.py:accuracy."


def split(texts: Iterable[str]) -> tuple[str, str | None]:
    """The budget that a sweep varies, and the function if there is one."""
    budget, function = _BUDGETS[0], None
    for text in texts:
        if ":" in text:
            function = text
        elif text in _BUDGETS:
            budget = text
        else:
            raise ArgumentError(
                f"--metric {text!r} is neither a budget ({', '.join(_BUDGETS)}) nor "
                f"FILE.py:FUNCTION.{suggestion(text, _BUDGETS)}"
            )
    return budget, function


def load(spec: str | None) -> Callable[[Any], float] | None:
    if spec is None:
        return None
    place, _, name = spec.rpartition(":")
    if not place or not name.isidentifier():
        raise ArgumentError(f"--metric {spec!r} is not understood. {_FORM}")
    with _blamed(spec):
        module = imported(place)
    function = getattr(module, name, None)
    if not callable(function):
        raise ArgumentError(f"{place} has no function {name!r}.{suggestion(name, vars(module))}")

    def evaluate(model: Any) -> float:
        with _blamed(spec, module.__file__):
            result = function(model)
        try:
            return float(result)
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentError(
                f"--metric {spec} must return one number, not a {type(result).__name__}."
            ) from None

    evaluate.__name__ = name
    return evaluate


@contextlib.contextmanager
def _blamed(spec: str, file: str | None = None) -> Iterator[None]:
    """A fault in the user's code is bad input. So is its `sys.exit(0)`, which must not pass."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        raise ArgumentError(
            f"--metric {spec} fails{where} ({first_line(error)}). {_FORM}"
        ) from error
