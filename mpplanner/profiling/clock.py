"""Timing a function: a warm-up, then runs until the time is spent."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

_FEWEST_WARM_UPS, _FEWEST_RUNS = 2, 5
_WARM_UP_SHARE = 0.25


@dataclass(frozen=True)
class Runs:
    """What a runtime gives for one variant at one batch size."""

    seconds: list[float]
    peak_memory: int | None = None
    # The median seconds of each layer, from further runs. "" is work that belongs to no layer.
    layers: Mapping[str, float] = field(default_factory=dict)


def repeat(function: Callable[[], object], seconds: float, most: int = 10_000) -> list[float]:
    """The duration of each run after the warm-up. The garbage collector waits meanwhile."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        _run(function, seconds * _WARM_UP_SHARE, _FEWEST_WARM_UPS, most)
        return _run(function, seconds, _FEWEST_RUNS, most)
    finally:
        if was_collecting:
            gc.enable()


def _run(function: Callable[[], object], seconds: float, fewest: int, most: int) -> list[float]:
    durations: list[float] = []
    end = time.perf_counter() + seconds
    while len(durations) < fewest or (len(durations) < most and time.perf_counter() < end):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return durations
