"""A model that has been read and matched to a target."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

from mpplanner.errors import TargetError, first_few
from mpplanner.graph.model import Graph
from mpplanner.hardware.candidates import find_candidates
from mpplanner.hardware.choices import Candidates
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.readers.source import Source
from mpplanner.resources import converted
from mpplanner.resources.costs import Accounting, CostModel
from mpplanner.resources.gaps import find_gaps
from mpplanner.resources.limits import Limit, budget_limits, device_limits
from mpplanner.resources.usage import Meter
from mpplanner.resources.utilization import ResourceUtilization


@dataclass(frozen=True, eq=False, repr=False)
class PreparedGraph:
    """The result of `prepare`: pass it in place of the model to any other call.

    `tpc`, `rules`, `accounting` and `batch_size` are public; the other members are internal.
    """

    source: Source
    tpc: TargetPlatformCapabilities
    rules: tuple[Rule, ...]
    accounting: Accounting
    batch_size: int
    model: object = None  # as the user gave it, to be read again at other input shapes

    def __post_init__(self) -> None:
        _ = self.candidates  # a wrong rule fails now, not at first use

    @cached_property
    def candidates(self) -> Candidates:
        graph = self.source.graph
        graph = graph if self.batch_size == 1 else graph.batched(self.batch_size)
        return find_candidates(graph, self.tpc, self.rules, self.source.values)

    @property
    def graph(self) -> Graph:
        return self.candidates.graph

    @cached_property
    def meter(self) -> Meter:
        return Meter(CostModel.public(self.candidates, self.accounting))

    @cached_property
    def deployed(self) -> Meter:
        if self.accounting == "deployed":
            return self.meter
        return Meter(CostModel.public(self.candidates, "deployed"))

    def limits(self, budget: ResourceUtilization, with_device: bool = True) -> list[Limit]:
        device = device_limits(self.deployed) if with_device else []
        return budget_limits(self.meter, budget) + device

    def check_ops(self, with_device: bool = True) -> None:
        """Name what would keep a plan off the device, before any time goes into a search."""
        if gaps := find_gaps(self.candidates):
            lack = f"Target {self.tpc.label} cannot run {first_few(list(map(str, gaps)))}."
            if with_device:
                raise TargetError(
                    f"{lack} Replace those ops, or plan regardless with device_limits=False "
                    "(--no-device-limits)."
                )
            warnings.warn(
                f"{lack} The device's limits are off, so the search goes on and can succeed, but "
                "its verdict is 'unknown': the plan will not run there as it is.",
                stacklevel=3,
            )
        if self.tpc.runtime.export == converted.FORMAT and (
            why := converted.obstacle(self.candidates)
        ):
            warnings.warn(f"{why} The plan's memory figures are estimates.", stacklevel=3)

    def __repr__(self) -> str:
        return (
            f"<PreparedGraph of {self.graph.name} for {self.tpc.label}: "
            f"{len(self.candidates.fusions)} fused ops, {self.accounting} accounting>"
        )
