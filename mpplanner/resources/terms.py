"""The unit in which every cost is stated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mpplanner.hardware.choices import Widths


@dataclass(frozen=True, eq=False)
class Term:
    """The part of a cost that is due to one tensor or node. Only `choices` move it."""

    name: str
    choices: tuple[str, ...]
    cost: Callable[[Widths], float]
    largest_of: tuple[Term, ...] = ()  # for one that many choices move: it is the largest of these


def fixed(name: str, amount: float) -> Term:
    return Term(name, (), lambda widths: amount)
