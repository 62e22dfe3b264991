"""The limits that a plan must keep: the user's budget and the device's memories."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mpplanner._util import units
from mpplanner.hardware.choices import Widths
from mpplanner.resources.error_bounds import error_bounds
from mpplanner.resources.meter import Meter
from mpplanner.resources.modes import widths_of
from mpplanner.resources.reserves import POOL_METRICS, device_memories, runtime_reserves
from mpplanner.resources.utilization import (
    METRICS,
    BitwidthMode,
    ResourceUtilization,
    RUTarget,
    amounts,
    resolve,
)

_POOL_TITLES = {"flash": "flash", "ram": "RAM", "shared": "shared memory"}


@dataclass(frozen=True, eq=False)
class Limit:
    """The most that one metric may be, as `meter` counts it."""

    meter: Meter
    metric: RUTarget
    amount: float
    memory: str | None = None  # the device's memory that sets it; None for the user's budget
    set_aside: int = 0  # of that memory, for the runtime

    def used(self, widths: Widths) -> float:
        return self.meter.measure(widths).amount(self.metric)

    def holds(self, widths: Widths) -> bool:
        return self.used(widths) <= self.amount

    def bounds(self, widths: Widths) -> tuple[float, float]:
        """Where the device's own tools put what is used."""
        return error_bounds(self.meter.measure(widths), self.metric)

    def show(self, amount: float) -> str:
        return units.show(amount, METRICS[self.metric].unit)

    @property
    def title(self) -> str:
        if self.memory is None:
            return f"{METRICS[self.metric].title} budget"
        return f"{self.meter.model.candidates.tpc.label} {self.memory}"


def resolved_budget(meter: Meter, budget: ResourceUtilization) -> ResourceUtilization:
    """The budget with its percentages taken of the figures at 8 bits."""
    metrics = budget.get_restricted_metrics()
    meter.model.check_countable(metrics)
    at_8_bits = meter.within({}).measure(widths_of(meter.model.candidates, BitwidthMode.Q8Bit))
    return resolve(budget, at_8_bits.utilization(metrics))


def budget_limits(meter: Meter, budget: ResourceUtilization) -> list[Limit]:
    stated = amounts(resolved_budget(meter, budget))
    return [Limit(meter, metric, amount) for metric, amount in stated.items()]


def device_limits(deployed: Meter) -> list[Limit]:
    """A device holds deployed bytes, however the user's budget is counted."""
    tpc = deployed.model.candidates.tpc
    pools = device_memories(tpc, runtime_reserves(tpc, deployed.operators)).items()
    whole = tpc.memory.available()
    return [
        Limit(deployed, POOL_METRICS[pool], size, _POOL_TITLES[pool], whole[pool] - size)
        for pool, size in pools
    ]


def file_ceilings(limits: Iterable[Limit]) -> dict[RUTarget, float]:
    """The tightest limit on each metric that a finished file must keep."""
    return _tightest(x for x in limits if x.meter.model.accounting == "deployed")


def ceilings(limits: Iterable[Limit]) -> dict[RUTarget, float]:
    """The tightest limit on each metric that the meter heeds. A compiler lays out memory."""

    def is_heeded(limit: Limit) -> bool:
        is_memory = METRICS[limit.metric].unit is units.BYTES
        return is_memory if limit.meter.compiler else limit.meter.heeds_ceilings

    return _tightest(filter(is_heeded, limits))


def _tightest(limits: Iterable[Limit]) -> dict[RUTarget, float]:
    return {x.metric: x.amount for x in sorted(limits, key=lambda limit: -limit.amount)}
