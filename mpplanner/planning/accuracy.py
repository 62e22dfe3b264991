"""How well a model does its task, and how much of that it may lose."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from mpplanner.errors import ArgumentError, DataError
from mpplanner.planning.fidelity.result import Fidelity

FigureKind = Literal["accuracy", "rmse", "evaluate"]
TITLES = {"accuracy": "Accuracy", "rmse": "RMS error", "evaluate": "Your metric"}
_NOTABLE_ERROR = 0.1
_ROUNDING = 1e-9  # of the reference, so that a drop of exactly the amount is within it


@dataclass(frozen=True)
class TaskFigure:
    """Top-1 accuracy, the user's own metric, or the RMS error in each column of the labels."""

    kind: FigureKind
    values: tuple[float, ...]

    def __str__(self) -> str:
        return ", ".join(
            format(x, ".1%" if self.kind == "accuracy" else ".4g") for x in self.values
        )


def figures(fidelity: Fidelity) -> tuple[TaskFigure | None, TaskFigure | None]:
    """The plan's, and the float model's."""
    if fidelity.metric is None and fidelity.rmse and fidelity.float_rmse:
        return TaskFigure("rmse", (*fidelity.rmse,)), TaskFigure("rmse", (*fidelity.float_rmse,))
    is_users = fidelity.evaluated or fidelity.float_metric is None
    own, exact = (
        None if x is None else TaskFigure("evaluate" if is_users else "accuracy", (x,))
        for x in (fidelity.metric, fidelity.float_metric)
    )
    return own, exact


@dataclass(frozen=True)
class Drop:
    """How much worse than its reference a figure may be: by an amount, or by a share of it."""

    amount: float
    relative: bool

    @classmethod
    def parse(cls, value: float | str) -> Drop:
        text = str(value).strip()
        try:
            amount = float(text.removesuffix("%"))
        except ValueError:
            amount = math.nan
        if not amount >= 0:
            raise ArgumentError(f"max_drop {value!r} is not understood. Write '1%' or 0.01.")
        return cls(amount / 100, True) if text.endswith("%") else cls(amount, False)

    def __str__(self) -> str:
        return f"{self.amount * 100:.12g}%" if self.relative else f"{self.amount:.12g}"

    def check_for_accuracy(self) -> None:
        if self.amount >= 1 and not self.relative:
            raise ArgumentError(
                f"Accuracy runs from 0 to 1, so max_drop {self} would allow any plan. "
                f"Write '{self}%'."
            )

    def judged(self, found: TaskFigure, reference: TaskFigure, whose: str) -> tuple[bool, str]:
        """Whether `found` is within the drop, and a sentence. An error drops by rising."""
        sign, worst, holds = -1 if found.kind == "rmse" else 1, [], True
        for own, other in zip(found.values, reference.values, strict=True):
            worst.append(other - sign * self.amount * (abs(other) if self.relative else 1))
            holds &= sign * (own - worst[-1]) >= -_ROUNDING * abs(other)
        return holds, (
            f"{TITLES[found.kind]} is {found}, and {whose} {reference}: "
            f"{'within' if holds else 'beyond'} the allowed drop of {self}, which takes it to "
            f"{replace(reference, values=tuple(worst))}."
        )

    def binding(self, fidelity: Fidelity, float_metric: float | None) -> Fidelity:
        """The fidelity with this floor. `float_metric` is what `evaluate` gave the float model."""
        if float_metric is not None:
            fidelity = replace(fidelity, float_metric=float_metric)
        own, exact = figures(fidelity)
        if own is None or exact is None:
            raise DataError(
                "max_drop needs a metric, and this model gives no single class per sample. "
                "Pass evaluate= (--metric)."
            )
        if not all(map(math.isfinite, exact.values)):
            raise DataError(
                f"max_drop cannot be judged, since the float model's metric is {exact}. "
                "Make it a finite number."
            )
        return replace(fidelity, max_drop=str(self))


def floor_judgement(fidelity: Fidelity) -> tuple[bool, str]:
    """Whether a plan keeps its floor, and a sentence on that if it has one."""
    own, exact = figures(fidelity)
    if fidelity.max_drop is None or own is None or exact is None:
        return True, ""
    return Drop.parse(fidelity.max_drop).judged(own, exact, "the float model's")


def needs_remedy(fidelity: Fidelity) -> bool:
    is_notable = max(fidelity.outputs.values(), default=0) >= _NOTABLE_ERROR
    return bool(fidelity.damaged) or is_notable or not floor_judgement(fidelity)[0]


def users_metric(evaluate: Callable[[Any], float], model: Any) -> float:
    result = evaluate(model)
    try:
        return float(result)
    except (TypeError, ValueError):
        raise ArgumentError(f"evaluate must return one number, not {result!r}.") from None
