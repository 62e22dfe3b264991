"""Deep copies whose hooks and lambdas act on the copy.

`copy.deepcopy` shares functions, so one that closes over `self` would read and write the original.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

T = TypeVar("T")


def deep_copy(original: T, memo: dict[int, Any]) -> T:
    duplicate = copy.deepcopy(original, memo)
    copies = {key: value for key, value in memo.items() if key != id(memo)}
    for made in list(copies.values()):
        holder = made if isinstance(made, dict | list) else getattr(made, "__dict__", {})
        for key, item in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
            if callable(item) and (own := _rebound(item, copies)) is not item:
                holder[key] = own
    return duplicate


def _rebound(item: Any, copies: dict[int, Any]) -> Any:
    """The same function, if it names nothing that was copied."""
    if isinstance(item, MethodType):
        function = _rebound(item.__func__, copies)
        return item if function is item.__func__ else MethodType(function, item.__self__)
    if isinstance(item, functools.partial):
        function = _rebound(item.func, copies)
        if function is not item.func:
            return functools.partial(function, *item.args, **item.keywords)
    return _own(item, copies) if isinstance(item, FunctionType) else item


def _own(value: Any, copies: dict[int, Any]) -> Any:
    """What stands in the copy for a value that a function names."""
    if id(value) not in copies and isinstance(value, FunctionType | MethodType | CellType):
        copies[id(value)] = value  # a function may name itself
        if isinstance(value, FunctionType):
            copies[id(value)] = _function(value, copies)
        elif isinstance(value, MethodType):
            if id(value.__self__) in copies:
                copies[id(value)] = MethodType(value.__func__, copies[id(value.__self__)])
        else:
            with contextlib.suppress(ValueError):  # an empty cell
                if (own := _own(value.cell_contents, copies)) is not value.cell_contents:
                    copies[id(value)] = CellType(own)
    return copies.get(id(value), value)


def _function(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    cells, defaults = function.__closure__ or (), function.__defaults__ or ()
    keywords, outer = function.__kwdefaults__ or {}, function.__globals__
    named = {x: outer[x] for x in function.__code__.co_names if x in outer}
    moved = {x: copies[id(y)] for x, y in named.items() if copies.get(id(y), y) is not y}
    if not moved and all(_own(x, copies) is x for x in (*cells, *defaults, *keywords.values())):
        return function
    made = FunctionType(
        function.__code__,
        outer | moved if moved else outer,
        function.__name__,
        tuple(_own(x, copies) for x in defaults),
        tuple(_own(x, copies) for x in cells),
    )
    made.__kwdefaults__ = {name: _own(x, copies) for name, x in keywords.items()}
    vars(made).update(vars(function))
    return made
