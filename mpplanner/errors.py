"""The errors that a caller can catch. Anything else that escapes is a bug."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class MPPlannerError(Exception):
    """Base of every error that bad input causes."""


class ModelError(MPPlannerError):
    """The model cannot be read, captured or run."""


class DataError(MPPlannerError):
    """The data is missing, empty, not finite, or does not match the model's inputs."""


class TargetError(MPPlannerError):
    """The target is unknown or malformed, or forbids what was asked of it."""


class ExportError(MPPlannerError):
    """A file cannot be written, or does not compute what the plan does."""


class FailedCheckError(ExportError):
    """What was about to be written failed our own check. That is a bug, and no bad input."""


class ArgumentError(MPPlannerError, ValueError):
    """An argument, such as a budget or a setting, has no usable value."""


class InfeasibleBudgetError(MPPlannerError):
    """No choice of widths meets the budget.

    `minimum` is a `ResourceUtilization` holding each metric's own lowest reachable value.
    `culprits` maps each broken metric to the tensors or nodes that weigh most in it.
    """

    def __init__(
        self,
        message: str,
        minimum: Any = None,
        culprits: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        super().__init__(message)
        self.minimum = minimum
        self.culprits = dict(culprits or {})


class UndecidedError(MPPlannerError):
    """No widths that keep the limits were found, but they were not ruled out either."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def first_few(faults: Sequence[str], most: int = 5) -> str:
    more = f"; and {len(faults) - most} more" if len(faults) > most else ""
    return "; ".join(faults[:most]) + more


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to what fits inside one of our messages."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
