"""Holding each operator of a .tflite file, a user's or export's, to what its kernel computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from mpplanner.device.converted import as_graph
from mpplanner.device.deployment import program_of
from mpplanner.device.tensors import Activation, own_type
from mpplanner.device.tflite.operators import layout_of
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Kind, Node
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware import formula
from mpplanner.hardware.choices import (
    ActivationChoice,
    Candidates,
    Choice,
    WeightChoice,
    Widths,
    scale_count,
)
from mpplanner.hardware.op_costs import KernelLimit
from mpplanner.hardware.variables import roles, shape_variables

# Attributes that only a finished file's nodes have. Export keeps clear of each.
_FILE_FACTS = ("rescales", "asymmetric_kernel", "largest_sum", "computed_settings")
_MANY_BLOCKS = 16


@dataclass(frozen=True, eq=False)
class KernelUse:
    """One operator of the file, which is `origin` in the user's model or is written for it."""

    candidates: Candidates
    graph: Graph
    node: Node
    origin: Node
    limits: tuple[KernelLimit, ...]
    choices: Mapping[str, Choice]  # by role; none in a finished file, whose widths are set
    fused: Node | None = None

    def broken(self, widths: Widths) -> list[KernelLimit]:
        known = self.candidates.tpc.constants | self._fixed | self._moving(widths)
        return [limit for limit in self.limits if formula.evaluate(limit.when, known.__getitem__)]

    def forbidden(self) -> list[Widths]:
        """The widths at which it fails. One that fails beside any other stands alone."""
        offers = {choice.name: choice.bits for choice in self.choices.values()}
        every = [dict(zip(offers, b, strict=True)) for b in itertools.product(*offers.values())]
        own = [bad for bad in self.candidates.forbidden if bad.keys() <= offers.keys()]
        legal = [x for x in every if not any(bad.items() <= x.items() for bad in own)]
        failing = [widths for widths in legal if self.broken(widths)]
        seams = [seam.items() for seam in self.candidates.seams if seam.keys() <= offers.keys()]
        even = [x for x in legal if not any(seam <= x.items() for seam in seams)] or legal
        working = {pair for widths in even if widths not in failing for pair in widths.items()}
        hopeless = {pair for widths in even if widths in failing for pair in widths.items()}
        hopeless -= working
        others = (widths for widths in failing if hopeless.isdisjoint(widths.items()))
        return [*({name: bits} for name, bits in sorted(hopeless)), *others]

    @cached_property
    def _fixed(self) -> dict[str, float]:
        node, perm = self.node, self.node.attrs.get("perm", ())
        given = (self.graph.tensors[name] for name in node.inputs if name)
        return shape_variables(self.graph, node, _product(self.graph, node)) | {
            **{name: node.attrs.get(name, 0) for name in _FILE_FACTS},
            "has_scale": bool(self.choices or self.graph.tensors[node.outputs[0]].stored),
            "state_bits": min((t.dtype_bits for t in given if t.kind is Kind.STATE), default=0),
            "fixed_axes": next((at for at, axis in enumerate(perm) if axis != at), len(perm)),
            "spreads_rows": _spreads_rows(self.graph, node),
            "earlier_scratch": self._earlier_scratch(),
        }

    def _earlier_scratch(self) -> int:
        """Counted only in the main graph of a finished file, whose order is set."""
        blocks, known = 0, self.candidates.tpc.ops
        for node in self.graph.nodes if self.graph is self.candidates.graph else ():
            if node is self.node:
                return blocks
            costs = known.get(node.source_op) or known.get(node.op)
            blocks += len(costs.scratch) if costs and node.op != "subgraph" else _MANY_BLOCKS
            if blocks >= _MANY_BLOCKS:
                break
        return _MANY_BLOCKS

    def _moving(self, widths: Widths) -> dict[str, float]:
        tensors = self.graph.tensors
        named = roles(self.graph, self.node, _product(self.graph, self.node))
        bits = {role: tensors[name].dtype_bits if name else 0 for role, name in named.items()}
        bits |= {role: widths[choice.name] for role, choice in self.choices.items()}
        own = (widths[x.name] for x in self.choices.values() if isinstance(x, ActivationChoice))
        if self.candidates.mixes_widths and max(own, default=0) == 16:
            bits |= {"input": 16, "output": 16}
        kernel, choice = tensors.get(named["weight"]), self.choices.get("weight")
        scales = kernel.stored.scales if kernel and kernel.stored else 0
        if kernel and isinstance(choice, WeightChoice):
            scales = scale_count(kernel, choice)
        bias = max((tensors[n].dtype_bits for n in ops.biases(self.graph, self.node)), default=0)
        return {f"{role}_bits": width for role, width in bits.items()} | {
            "scales": scales,
            "bias_bits": 64 if bias and self.choices and bits["input"] == 16 else bias,
            "clamps": self._clamps(bits["output"]),
        }

    def _clamps(self, bits: int) -> bool:
        """A ReLU is implied by a grid with a zero point that covers only the results of ReLUs."""
        if self.fused is None:
            return bool(self.node.attrs.get("clamps"))
        choice = self.choices.get("output")
        if self.fused.op != "relu" or not isinstance(choice, ActivationChoice):
            return True
        makers = map(self.candidates.graph.producers.get, choice.rounded)
        return choice.spec.at(bits).symmetric or not all(m and m.op == "relu" for m in makers)


def with_detours(candidates: Candidates) -> tuple[Candidates, list[KernelUse]]:
    """With a remedy for each limit that the base widths break, and the operators then written."""
    uses = list(_uses(candidates))
    detours = frozenset(
        (use.origin.name, limit.remedy)
        for use in uses
        if use.choices
        for limit in use.broken(candidates.base_widths)
        if limit.remedy
    )
    if not detours:
        return candidates, uses
    candidates = replace(candidates, detours=detours)
    return candidates, list(_uses(candidates))


def _uses(candidates: Candidates) -> Iterator[KernelUse]:
    graph, by_operator = candidates.graph, dict[str, tuple[KernelLimit, ...]]()
    for limit in candidates.tpc.kernel_limits.values():
        for name in limit.operators:
            by_operator[name] = (*by_operator.get(name, ()), limit)
    if isinstance(graph, PackagedGraph) and graph.format == FORMAT:
        for body in (graph, *graph.inner):
            for node in body.nodes:
                if limits := by_operator.get(node.source_op):
                    yield KernelUse(candidates, body, node, node, limits, {})
    elif by_operator and (program := program_of(candidates)):
        written, fusions = as_graph(graph, program, layout_of(program))
        likes = {n: x.like for n, x in program.operands.items() if isinstance(x, Activation)}
        for operator in program.operators:
            node = replace(fusions[operator.name].nodes[0], outputs=(operator.output,))
            if limits := by_operator.get(node.source_op):
                named = roles(written, node, _product(written, node))
                found = {r: candidates.choice_of.get(likes.get(n, n)) for r, n in named.items()}
                origin = operator.origin  # any of its activations can widen it
                others = candidates.deciding(*graph.variable_inputs(origin), *origin.outputs)
                found |= {f"({name})": candidates.choices[name] for name in others}
                is_planned = not own_type(program.operands[operator.output])
                choices = {role: x for role, x in found.items() if x and is_planned}
                yield KernelUse(candidates, written, node, origin, limits, choices, operator.fused)


def _product(graph: Graph, node: Node) -> ops.Product | None:
    return next(iter(ops.products(graph, node)), None)


def _spreads_rows(graph: Graph, node: Node) -> bool:
    """Shapes are read as NHWC."""
    width = (1, 1, *graph.tensors[node.outputs[0]].shape)[-2]
    shapes = ((1, 1, 1, *graph.tensors[name].shape) for name in node.inputs if name)
    return width > 1 and any(shape[-3] > 1 and math.prod(shape[-2:]) == 1 for shape in shapes)
