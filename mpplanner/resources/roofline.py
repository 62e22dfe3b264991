"""A latency estimate for each op: by a roofline, or by its kernel's cycles on a core."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mpplanner.device.c.calls import Call
from mpplanner.device.c.cores import core_named
from mpplanner.device.c.program_calls import calls_of
from mpplanner.graph import ops
from mpplanner.hardware import formula
from mpplanner.hardware.choices import Widths
from mpplanner.hardware.device import Speed
from mpplanner.hardware.fusing import Fusion
from mpplanner.hardware.schema import has_roofline
from mpplanner.resources.op_context import OpContext
from mpplanner.resources.storage import Deployed
from mpplanner.resources.terms import Term

_SMALL_CONSTANTS = "constant_elements + 4 * has_bias * out_channels"  # bytes beside the kernel


@dataclass(frozen=True)
class Time:
    """Seconds, were each resource the only limit."""

    compute: float
    memory: float
    overlaps: bool = True  # an accelerator computes while it fetches; a core waits

    @property
    def seconds(self) -> float:
        return max(self.compute, self.memory) if self.overlaps else self.compute + self.memory

    @property
    def bound(self) -> Literal["compute", "memory"]:
        return "compute" if self.compute >= self.memory else "memory"


def time_of(site: OpContext, widths: Widths) -> Time:
    speed = site.candidates.tpc.speed
    if speed and speed.core and (calls := calls_of(site.candidates)):
        return time_in_c(calls.of(site.node.name, site.candidates, widths), speed)
    return (_by_roofline if has_roofline(site.candidates.tpc) else _on_core)(site, widths)


def _on_core(site: OpContext, widths: Widths) -> Time:
    speed, timing = site.candidates.tpc.speed, site.candidates.tpc.timing
    assert speed and speed.core and timing
    names = {site.node.source_op, site.node.op}
    listed = (kernel for kernel in timing.kernels if not kernel.ops or names & set(kernel.ops))
    kernel = next((kernel for kernel in listed if site.value(kernel.when, widths)), None)
    counted = (timing.call_cycles, kernel.cycles if kernel else timing.other_cycles)
    cycles = timing.cores[speed.core] * sum(site.value(text, widths) for text in counted)
    if site.costs.cycles:
        cycles = site.value(site.costs.cycles, widths)
    flash = site.stored_kernel(widths) + site.value(_SMALL_CONSTANTS, widths)
    passes = site.value(kernel.flash_passes, widths) if kernel else 1
    return Time(cycles / (speed.clock_mhz * 1e6), flash_stall(speed, flash, passes), overlaps=False)


def _by_roofline(site: OpContext, widths: Widths) -> Time:
    """Every input is counted at the first one's width, so that three widths settle an op."""
    speed, graph = site.candidates.tpc.speed, site.graph
    assert speed is not None
    read = sum(graph.tensors[name].elements for name in graph.variable_inputs(site.node))
    written = sum(graph.tensors[name].elements for name in site.node.outputs)
    if site.costs.cycles:
        cycles = site.value(site.costs.cycles, widths)
    elif macs := site.lookup(widths, "macs"):
        cycles = macs / site.rate(widths)
    else:
        cycles = max(read, written) / speed.elements_per_cycle
    ram = (read * site.bits("input", widths) + written * site.bits("output", widths)) / 8
    flash = site.stored_kernel(widths) + site.value(_SMALL_CONSTANTS, widths)
    flash += site.value(site.costs.parameters or "0", widths)
    pools = ((ram, speed.ram_bandwidth), (flash, speed.flash_bandwidth))
    memory = max(size / bandwidth if bandwidth else 0 for size, bandwidth in pools)
    return Time(cycles / (speed.clock_mhz * 1e6), memory)


def time_in_c(calls: Sequence[Call], speed: Speed) -> Time:
    assert speed.core is not None
    computing = sum(map(core_named(speed.core).cycles_of, calls)) / (speed.clock_mhz * 1e6)
    stalls = (flash_stall(speed, sum(x.size for x in call.arrays), call.passes) for call in calls)
    return Time(computing, sum(stalls), overlaps=False)


def flash_stall(speed: Speed, size: float, passes: float = 1) -> float:
    """The seconds that a core waits for one op's `size` bytes in flash, to add to its computing.

    The op goes through them `passes` times; where the cache holds them all, only the first waits.
    """
    fetched = size * (passes if size > speed.flash_cache else min(passes, 1))
    return fetched / speed.flash_bandwidth if speed.flash_bandwidth else 0


def sites_of(storage: Deployed, step: Fusion) -> list[OpContext]:
    """One site per product of the step; what is fused behind its first node is otherwise free."""
    graph = storage.candidates.graph
    products = [(node, p) for node in step.nodes for p in ops.products(graph, node)]
    sites = [storage.site(node, product=product) for node, product in products]
    if calls_of(storage.candidates):  # an operator's calls have the time of all its products
        sites = sites[:1]
    return sites or [storage.site(step.nodes[0])]


def summed(times: Sequence[Time]) -> tuple[float, str]:
    """The seconds of one op's products, and what bounds the slowest."""
    return sum(time.seconds for time in times), max(times, key=lambda time: time.seconds).bound


def term_of(site: OpContext) -> Term:
    choices = site.deciding(formula.OP_VARIABLES)
    if calls_of(site.candidates):  # a kernel is chosen by the widths of all its operands
        choices = tuple(dict.fromkeys((*choices, *site.candidates.deciding(*site.node.inputs))))
    return Term(site.node.name, choices, lambda widths: time_of(site, widths).seconds)
