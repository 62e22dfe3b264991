"""Foreseeing the call in which a count of calls turns a module another way."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_ARITHMETIC = ("add", "sub", "mul", "mod", "floordiv", "truediv", "and", "rshift")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def watched(values: np.ndarray, on_turn: Callable[[int], None]) -> Any:
    """A number that is the first of `values`, which it has in one call after another.

    When it, or one made from it, is tested, `on_turn` gets the first call with another answer.
    """

    def method(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
        def apply(_: Any, other: Any) -> Any:
            if not isinstance(other, int | float):
                return NotImplemented
            other = getattr(other, "values", other)
            pair = (other, values) if is_reflected else (values, other)
            results = getattr(operator, f"__{name}__")(*pair)
            if name in _ARITHMETIC:
                return watched(results, on_turn)
            if turn := int(np.argmax(results != results[0])):
                on_turn(turn)
            return bool(results[0])

        return apply

    members: dict[str, Any] = {f"__{x}__": method(x, False) for x in _ARITHMETIC + _COMPARISONS}
    members |= {f"__r{x}__": method(x, True) for x in _ARITHMETIC}
    members |= {"__bool__": lambda self: self != 0, "__index__": lambda _: int(values[0])}
    members |= {"values": values, "__hash__": float.__hash__}
    # Only a float's subclass is asked first in `0.5 * number`.
    return type("Watched", (float,), members)(values[0])
