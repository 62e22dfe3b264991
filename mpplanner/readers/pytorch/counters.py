"""Finding the counts of calls that steer a module, however rarely they do."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

_ARITHMETIC = ("add", "sub", "mul", "mod", "floordiv", "truediv", "and", "rshift")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def watched(number: float, on_test: Callable[[], None]) -> Any:
    """The number, which calls `on_test` when it, or one made from it, is compared or tested."""

    def method(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
        def apply(_: Any, other: Any) -> Any:
            if not isinstance(other, int | float):
                return NotImplemented
            other = other.real  # a plain number, if it is watched too
            pair = (other, number) if is_reflected else (number, other)
            result = getattr(operator, f"__{name}__")(*pair)
            if name in _ARITHMETIC:
                return watched(result, on_test)
            on_test()
            return result

        return apply

    methods: dict[str, Any] = {f"__{x}__": method(x, False) for x in _ARITHMETIC + _COMPARISONS}
    methods |= {f"__r{x}__": method(x, True) for x in _ARITHMETIC}
    methods |= {"__bool__": lambda self: self != 0, "__hash__": float.__hash__}
    methods["__index__"] = lambda _: int(number)
    # Only a float's subclass is asked first in `0.5 * number`.
    return type("Watched", (float,), methods)(number)
