"""Choosing the stripes that bring a TFLite file's arena within its ceilings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from mpplanner.device.binding import integer_type
from mpplanner.device.converted import as_converted
from mpplanner.device.deployment import program_of
from mpplanner.device.tensors import Activation
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.stripe_options import Option, frontier, options
from mpplanner.device.tflite.stripes import OPERATORS, Striping
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources.costs import CostModel
from mpplanner.resources.pruning import Pruner
from mpplanner.resources.reserves import POOL_METRICS, device_memories, runtime_reserves
from mpplanner.resources.usage import Ceilings, Usage, has_peak
from mpplanner.resources.utilization import RUTarget

_MOST_MODELS = 32
_MOST_SLOW = 4  # options that break the latency, after which the slower ones are not counted


def takes_stripes(tpc: TargetPlatformCapabilities) -> bool:
    """Whether the runtime loads the file as it is. A compiler has ways of its own."""
    return tpc.runtime.format == tpc.runtime.export == FORMAT


def computed_in_order(usage: Usage) -> tuple[str, ...]:
    return tuple(name for at in usage.schedule.order for name in usage.model.steps[at].outputs)


def beside_stripes(
    ceilings: Ceilings, tpc: TargetPlatformCapabilities, operators: Iterable[str]
) -> Ceilings:
    """What is left of them once the device also holds the code of the stripes' operators."""
    pools = device_memories(tpc, runtime_reserves(tpc, (*operators, *OPERATORS)))
    left = {POOL_METRICS[pool]: size for pool, size in pools.items()}
    return {metric: min(most, left.get(metric, most)) for metric, most in ceilings.items()}


def fastest_within(
    ceilings: Ceilings, whole: Usage, offered: Sequence[Option], count: Callable[[Striping], Usage]
) -> Striping | None:
    """The fastest that keeps the ceilings, or else those on RAM, or else the smallest.

    None if that is the model without stripes. `count` should remember its answers.
    """
    chosen = _by_ram(ceilings, whole, frontier(offered), count)
    usage = count(chosen.striping) if chosen else whole
    if usage.excess(ceilings) > 0:
        # Narrower weights can still meet a total, so RAM's own ceiling comes first.
        if RUTarget.TOTAL in ceilings and RUTarget.ACTIVATION in usage.broken(ceilings):
            own = {RUTarget.ACTIVATION: ceilings[RUTarget.ACTIVATION]}
            return fastest_within(own, whole, offered, count) if whole.excess(own) > 0 else None
        return chosen and chosen.striping
    # Stripes add flash and time, so they cannot mend what is broken without them.
    open_ = {x: most for x, most in ceilings.items() if has_peak(x) or whole.amount(x) <= most}
    if chosen is None:
        return None
    most_ram, most_operators, too_slow = chosen.ram - usage.excess(ceilings), math.inf, 0
    for option in dict.fromkeys((chosen, *offered)):
        if option.ram <= most_ram and option.operators < most_operators and too_slow < _MOST_SLOW:
            if not (broken := count(option.striping).broken(open_)):
                return option.striping
            most_operators = option.operators if RUTarget.WEIGHTS in broken else most_operators
            too_slow += RUTarget.LATENCY in broken
    return chosen.striping


def _by_ram(
    ceilings: Ceilings, whole: Usage, offered: Sequence[Option], count: Callable[[Striping], Usage]
) -> Option | None:
    """Estimates err low. So none that could fit is passed over, and the least can be had again."""

    def excess(option: Option) -> float:
        return count(option.striping).excess(ceilings)

    best, least = None, whole.excess(ceilings)
    beside = fixed = least - whole.working_memory  # from an estimate to its excess
    for option in offered:
        if option.ram + beside <= 0:
            if excess(option) <= 0:
                return option
            beside = (beside + excess(option) - option.ram) / 2  # gaps differ from one to the next
    for option in reversed(offered):
        if max(0, option.ram + fixed) < least and excess(option) < least:
            best, least = option, excess(option)
    return best


@dataclass(frozen=True, eq=False)
class Striper:
    """For a model that export writes. What it keeps is by the choices that have 16 bits, and by
    the channels that are dropped."""

    _options: dict[object, list[Option]] = field(default_factory=dict, repr=False)
    _models: dict[object, CostModel] = field(default_factory=dict, repr=False)

    def fitted(self, whole: Usage, pruner: Pruner, ceilings: Ceilings) -> Usage:
        widths = whole.widths
        if not pruner.is_whole(widths) or whole.excess(ceilings) <= 0:
            return whole
        candidates, found = pruner.candidates.at(widths), whole.dropped and pruner.pruned(widths)
        smaller, program = found[0] if found else None, program_of(candidates)
        assert program is not None
        shapes = tuple(x.shape for x in (smaller or program).operands.values())
        key = pruner.candidates.wide_at(widths), shapes
        if key not in self._options:
            bits = whole.model.candidates.device_bits
            types = {
                name: "float32" if x.is_float else integer_type(bits(name, widths) or 8)
                for name, x in program.operands.items()
                if isinstance(x, Activation)
            }
            self._options[key] = options(smaller or program, computed_in_order(whole), types)

        @cache
        def count(striping: Striping) -> Usage:
            if (own := (key, bool(smaller), striping)) not in self._models:
                if len(self._models) >= _MOST_MODELS:
                    del self._models[next(iter(self._models))]
                counted = as_converted(candidates, smaller, striping)
                self._models[own] = CostModel(counted, "deployed", whole.model.criterion)
            return replace(whole, model=self._models[own], hints=(), striping=striping, _amounts={})

        chosen = fastest_within(ceilings, whole, self._options[key], count)
        return count(chosen) if chosen else whole
