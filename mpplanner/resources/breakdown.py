"""Flash and RAM by what they hold, and whether each figure is exact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mpplanner.graph import ops
from mpplanner.resources import dataflow
from mpplanner.resources.c_costs import COverheads
from mpplanner.resources.terms import Term
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget


@dataclass(frozen=True)
class Breakdown:
    """Bytes by part. An estimate errs large."""

    parts: dict[str, int]
    exact: bool

    @property
    def total(self) -> int:
        return sum(self.parts.values())


def flash(usage: Usage) -> Breakdown:
    """The parts of a deployed count of weights."""
    overheads = usage.model.overheads
    assert overheads is not None
    storage, widths = overheads.storage, usage.widths
    parts = {"weights": 0, "biases": 0}
    for name in storage.constants:
        parts["biases" if storage.is_bias(name) else "weights"] += storage.values(name, widths)
    rest = _sum(overheads.container, usage)  # less than nothing if a file shares its vectors
    parts["quantization_parameters"] = overheads.parameter_bytes(widths) + min(0, rest)
    parts["container"] = max(0, rest)
    if isinstance(overheads, COverheads):
        parts["code"] = parts.pop("container")
        spared = min(0, parts["quantization_parameters"])  # a coded layer's biases are short
        parts["biases"] += spared
        parts["quantization_parameters"] -= spared
    if compilation := usage.compilation:  # it stores the first three as one block
        left = compilation.output.constants
        parts["container"] = compilation.amount(RUTarget.WEIGHTS) - left
        for part in ("biases", "quantization_parameters"):
            parts[part] = min(parts[part], left)
            left -= parts[part]
        parts["weights"] = left
    return Breakdown(parts, is_exact(usage, RUTarget.WEIGHTS))


def ram(usage: Usage) -> Breakdown:
    """The parts of a deployed count of activations; tensors and scratch as at the peak."""
    model, flow, order = usage.model, usage.flow, usage.schedule.order
    assert model.overheads is not None
    peak, scratch = usage.schedule.peak, 0
    if order:
        step = dataflow.loads(flow, order).index(peak)
        first_scratch = len(model.buffers) - len(model.overheads.scratch)
        cut = dataflow.cuts(flow, order)[step]
        rings = {model.buffer_of(name) for x in model.stretches for name in x.trace.rings}
        scratch = sum(flow.sizes[x] for x in cut if x >= first_scratch and x not in rings)
    peak = min(peak, usage.arena.size)  # a compiled file's offsets put tensors inside one another
    parts = {
        "tensors": peak - scratch + _sum(model.state_terms, usage),
        "scratch": scratch,
        "fragmentation": usage.arena.size - peak,
        "bookkeeping": _sum(model.overheads.bookkeeping, usage),
        "startup": usage.working_memory - usage.arena.size,
    }
    if isinstance(model.overheads, COverheads):
        parts["stack"] = model.overheads.stack_bytes(usage.widths)
        parts["fragmentation"] += parts.pop("bookkeeping") - parts["stack"] + parts.pop("startup")
    if compilation := usage.compilation:  # it does not say what its arena holds
        tensors = min(parts["tensors"], compilation.output.arena)
        parts = dict.fromkeys(parts, 0)
        parts.update(tensors=tensors, scratch=compilation.output.arena - tensors)
    return Breakdown(parts, is_exact(usage, RUTarget.ACTIVATION))


def is_exact(usage: Usage, metric: RUTarget) -> bool:
    model = usage.model
    candidates = model.candidates
    if metric is RUTarget.LATENCY:
        return False
    if metric is RUTarget.BOPS:
        return not ops.uncosted(candidates.graph)
    if metric is RUTarget.TOTAL:
        return is_exact(usage, RUTarget.WEIGHTS) and is_exact(usage, RUTarget.ACTIVATION)
    if model.overheads is None:
        return True
    if usage.compilation:
        return usage.compilation.is_final
    storage = candidates.tpc.storage
    if metric is RUTarget.ACTIVATION:
        has_inside = any(node.attrs.get("inner_elements") for node in candidates.graph.nodes)
        return storage.exact and not has_inside
    if packaged := model.overheads.packaged:
        is_as_filed = usage.widths == model.overheads.file_widths
        return is_as_filed and usage.amount(metric) == packaged.file_bytes
    return storage.exact and storage.compression == "none"


def _sum(terms: Iterable[Term], usage: Usage) -> int:
    return int(sum(term.cost(usage.widths) for term in terms))
