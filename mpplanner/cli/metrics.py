"""`--metric`: the user's own function, which is the command line's `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from mpplanner.cli.user_code import blamed, named_function
from mpplanner.errors import ArgumentError, suggestion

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
    function = named_function("--metric", spec, _FORM)

    def evaluate(model: Any) -> float:
        with blamed("--metric", spec, _FORM):
            result = function(model)
        try:
            return float(result)
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentError(
                f"--metric {spec} must return one number, not a {type(result).__name__}."
            ) from None

    evaluate.__name__ = spec.rpartition(":")[2]
    return evaluate
