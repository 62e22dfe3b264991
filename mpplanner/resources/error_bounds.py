"""How far a compiler's own figure, or a pruned plan's, may lie from ours before we have it.

benchmarks/ethos_u_verdicts.py checks these bounds; docs/devices.md gives the ratios behind them.
"""

from __future__ import annotations

from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget

_STAND_IN_FLASH = 0.5  # of the stand-in's coded weights, which a plan's own codes may save
_LEAST_FLASH, _MOST_FLASH = 0.25, 1.15  # times the estimate
_MOST_RAM = 1.15
_SLACK = 1024  # bytes, for the smallest models


def error_bounds(usage: Usage, metric: RUTarget) -> tuple[float, float]:
    """The least and the most that the device's tools may state."""
    least, most = _compilers_bounds(usage, metric)
    return min(least, usage.amount(metric) - further_saving(usage, metric)), most


def further_saving(usage: Usage, metric: RUTarget) -> float:
    """What is hoped of the dead channels that only scales reveal: as much again, up to a half."""
    if usage.whole is None:
        return 0
    saved = usage.whole().counted(metric) - usage.counted(metric)
    return max(0, min(saved, usage.amount(metric) / 2))


def _compilers_bounds(usage: Usage, metric: RUTarget) -> tuple[float, float]:
    amount = usage.amount(metric)
    if usage.compiler is None or metric in (RUTarget.BOPS, RUTarget.LATENCY):
        return amount, amount
    if metric is RUTarget.TOTAL:
        flash, ram = (_compilers_bounds(usage, x) for x in (RUTarget.WEIGHTS, RUTarget.ACTIVATION))
        return flash[0] + ram[0], flash[1] + ram[1]
    if compilation := usage.compilation:
        is_open = metric is RUTarget.WEIGHTS and not compilation.is_final
        return amount - is_open * _STAND_IN_FLASH * compilation.output.constants, amount
    if metric is RUTarget.WEIGHTS:
        return _LEAST_FLASH * amount, _MOST_FLASH * amount + _SLACK
    return _edges(usage), _MOST_RAM * amount + _buffers(usage) + _SLACK


def _edges(usage: Usage) -> int:
    """A schedule for size holds little but the inputs, and later the outputs."""
    candidates = usage.model.candidates
    graph = candidates.graph
    return max(
        sum(graph.tensors[x].elements * (candidates.bits(x, usage.widths) or 8) // 8 for x in names)
        for names in (graph.inputs, graph.outputs)
    )


def _buffers(usage: Usage) -> float:
    """A schedule for speed may copy the weights of two ops into SRAM at once."""
    parts = usage.parts(RUTarget.WEIGHTS)
    sizes = (parts.get(choice.name, 0) for choice in usage.model.candidates.weights)
    return sum(sorted(sizes)[-2:])
