"""What a target and the user's rules offer each tensor of a graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mpplanner.errors import TargetError
from mpplanner.graph import ops
from mpplanner.graph.algebra import find_statistics
from mpplanner.graph.feedback import accumulating
from mpplanner.graph.masks import find_masks
from mpplanner.graph.model import Graph, Node, Tensor
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.choices import (
    ActivationChoice,
    Candidates,
    WeightChoice,
    Widths,
    as_packaged,
    operator_set,
)
from mpplanner.hardware.fusing import Fusion, fuse
from mpplanner.hardware.row_scales import with_row_scales
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.ruling import apply_rules, nearest_base
from mpplanner.hardware.schema import ActivationSpec, TargetPlatformCapabilities, WeightSpec


def offered_candidates(
    graph: Graph,
    tpc: TargetPlatformCapabilities,
    rules: Sequence[Rule] = (),
    values: Callable[[str], Any] | None = None,
) -> Candidates:
    packaged = as_packaged(tpc, graph)
    fusions = fuse(graph, () if packaged else tpc.fusing)
    masks = find_masks(graph)
    if tpc.runtime.float_statistics and not isinstance(graph, PackagedGraph):
        masks |= find_statistics(graph)
    if isinstance(graph, PackagedGraph) and any(t.stored for t in graph.tensors.values()):
        # What a quantized file leaves in float is deployed in float.
        masks |= {name for name, tensor in graph.tensors.items() if not tensor.stored}
    offered = Candidates(
        graph,
        tpc,
        fusions,
        tuple(
            with_row_scales(graph, choice, values) for choice in _weight_choices(graph, tpc, masks)
        ),
        _Grouping(graph, tpc, masks).choices(fusions),
        values=values,
    )
    wide = with_legal_bases(_with_forbidden(apply_rules(_with_wide_loops(offered), rules)))
    is_as_offered = not any(choice.accumulates for choice in wide.activations)
    if is_as_offered or wide.is_legal(wide.base_widths):
        return wide
    return with_legal_bases(_with_forbidden(apply_rules(offered, rules)))


def _with_wide_loops(candidates: Candidates) -> Candidates:
    """At 8 bits a slow change rounds to nothing, and other errors add up from step to step."""
    looped = accumulating(candidates.graph)
    activations = (
        replace(choice, base=16, accumulates=True)
        if 16 in choice.bits and looped.intersection(choice.tensors)
        else choice
        for choice in candidates.activations
    )
    return replace(candidates, activations=tuple(activations))


def _weight_choices(
    graph: Graph, tpc: TargetPlatformCapabilities, masks: frozenset[str]
) -> Iterable[WeightChoice]:
    for tensor in graph.tensors.values():
        if not graph.is_constant(tensor.name) or not tensor.is_real or tensor.name in masks:
            continue
        uses = [_use(graph, tpc, node, tensor) for node in graph.consumers[tensor.name]]
        offers = sorted(filter(None, uses), key=lambda offer: offer.in_axis is None)
        if tensor.stored is not None:
            if not any(tensor.name in ops.biases(graph, n) for n in graph.consumers[tensor.name]):
                yield _as_stored(tensor, offers)
        elif offers and tensor.elements:
            kernels = [offer for offer in offers if offer.in_axis is not None]
            bits = _common((offer.bits for offer in kernels), tensor.name)
            bits = bits or tuple(x for x in offers[0].bits if all(x <= o.bits[0] for o in offers))
            bits = bits or offers[0].bits
            yield replace(offers[0], bits=bits, base=nearest_base(offers[0].base, bits))


def _use(
    graph: Graph, tpc: TargetPlatformCapabilities, node: Node, tensor: Tensor
) -> WeightChoice | None:
    """How one node would have the constant quantized."""
    entry = operator_set(tpc, graph, node)
    kernel = next((k for k in ops.weights(graph, node) if k.name == tensor.name), None)
    spec = entry.weights if kernel else entry.constants
    if spec is None or tensor.name in ops.biases(graph, node):
        return None
    long_axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    channel_axis = kernel.out_axis if kernel else long_axes[0] if len(long_axes) > 1 else None
    return WeightChoice(
        tensors=(tensor.name,),
        bits=tuple(sorted(set(spec.bits), reverse=True)),
        base=spec.base_bits,
        spec=spec,
        out_axis=channel_axis if spec.granularity == "channel" else None,
        in_axis=kernel.in_axis if kernel else None,
        group_size=spec.group_size if kernel else None,
    )


def _as_stored(tensor: Tensor, offers: list[WeightChoice]) -> WeightChoice:
    assert tensor.stored is not None
    bits = tensor.stored.bits
    plain = WeightChoice(
        tensors=(tensor.name,), bits=(), base=0, spec=WeightSpec(bits=(8,)), out_axis=None
    )
    return replace(offers[0] if offers else plain, bits=(bits,), base=bits, reason="file")


def _common(lists: Iterable[Iterable[int]], tensor: str) -> tuple[int, ...]:
    sets = [set(bits) for bits in lists]
    if sets and not set.intersection(*sets):
        raise TargetError(
            f"The target leaves {tensor!r} no width: the ops that make and use it take "
            f"{' and '.join(dict.fromkeys(str(sorted(bits)) for bits in sets))}. "
            "Give their operator sets a width in common."
        )
    return tuple(sorted(set.intersection(*sets), reverse=True)) if sets else ()


@dataclass(eq=False)
class _Group:
    specs: list[ActivationSpec]
    tensors: list[str] = field(default_factory=list)
    rounded: list[str] = field(default_factory=list)


class _Grouping:
    """Walks the fusions in order, joining the activations that must share a width and a scale."""

    def __init__(self, graph: Graph, tpc: TargetPlatformCapabilities, masks: frozenset[str]):
        self.graph, self.tpc, self.masks = graph, tpc, masks
        self.groups: dict[str, _Group] = {}

    def choices(self, fusions: Sequence[Fusion]) -> tuple[ActivationChoice, ...]:
        for name in self.graph.entering:
            self._add(name, _Group([self.tpc.activations]), rounded=True)
        for fusion in fusions:
            for name in fusion.outputs:
                self._place(name, fusion)
        for tied in self.graph.tied:
            if quantized := [name for name in tied if name in self.groups]:
                self._join(quantized)
        for pair in self.graph.states.items():
            self._carry(*pair)
        distinct = dict.fromkeys(self.groups.values())
        return tuple(self._choice(group) for group in distinct)

    def _carry(self, computed: str, state: str) -> None:
        """State leaves on the scale on which it enters."""
        if state in self.groups:
            if computed not in self.groups:
                self._add(computed, self.groups[state], rounded=True)
            self._join([state, computed])

    def _is_quantizable(self, name: str) -> bool:
        return self.graph.tensors[name].is_real and name not in self.masks

    def _add(self, name: str, group: _Group, rounded: bool) -> None:
        if self._is_quantizable(name):
            self.groups[name] = group
            group.tensors.append(name)
            group.rounded.extend([name] if rounded else [])

    def _place(self, name: str, fusion: Fusion) -> None:
        first, last = (operator_set(self.tpc, self.graph, fusion.nodes[i]) for i in (0, -1))
        spec = last.activations or first.activations or self.tpc.activations
        real = [source for source in fusion.inputs if self.graph.tensors[source].is_real]
        sources = [source for source in real if not self.graph.is_constant(source)]
        is_view = all(ops.OPS[node.op].view for node in fusion.nodes)
        shares = bool(sources) and (is_view or first.output == "preserve")
        stored = self.graph.tensors[name].stored
        if shares and stored is not None:
            given = (self.graph.tensors[source].stored for source in sources)
            shares = all(other is not None and other.bits == stored.bits for other in given)
        if shares:
            if all(source in self.groups for source in sources) and self._is_quantizable(name):
                # Padding and constants bring values of their own.
                moves = all(ops.OPS[node.op].selects and node.op != "pad" for node in fusion.nodes)
                self._add(name, self._join(sources), rounded=not moves or real != sources)
        elif stored is not None or last.output != "float":
            self._add(name, _Group([spec]), rounded=True)

    def _join(self, names: list[str]) -> _Group:
        joined, *others = dict.fromkeys(self.groups[name] for name in names)
        for other in others:
            joined.specs += other.specs
            joined.tensors += other.tensors
            joined.rounded += other.rounded
            self.groups.update(dict.fromkeys(other.tensors, joined))
        return joined

    def _choice(self, group: _Group) -> ActivationChoice:
        spec = next((spec for spec in group.specs if not spec.fixed_range), group.specs[0])
        stored = [s.bits for name in group.tensors if (s := self.graph.tensors[name].stored)]
        readers = (node for name in group.tensors for node in self.graph.consumers[name])
        accepted = (
            operator_set(self.tpc, self.graph, node).input_bits or self.tpc.input_bits
            for node in readers
            if not ops.OPS[node.op].view
        )
        limits = [*(each.bits for each in group.specs), *filter(None, accepted)]
        if edge_bits := self.tpc.runtime.edge_bits:
            limits += [
                edge_bits for x in group.tensors if x in (*self.graph.inputs, *self.graph.outputs)
            ]
        bits = (max(stored),) if stored else _common(limits, group.tensors[0])
        return ActivationChoice(
            tensors=tuple(group.tensors),
            bits=bits,
            base=nearest_base(spec.base_bits, bits),
            reason="file" if stored else "target",
            spec=spec,
            rounded=tuple(group.rounded),
        )


def _with_forbidden(candidates: Candidates) -> Candidates:
    """Where widths mix, an op with any 16-bit activation runs as if all of them had 16 bits."""
    forbidden: list[Widths] = []
    seams: list[Widths] = []
    mixes = candidates.mixes_widths
    for node in candidates.graph.nodes:
        entry = operator_set(candidates.tpc, candidates.graph, node)
        runs_wide = mixes and 16 in (entry.input_bits or candidates.tpc.input_bits or [16])
        for combination in entry.forbidden:
            stated = combination.model_dump(exclude_none=True)
            is_seam = runs_wide and stated.keys() == {"input", "output"}
            (seams if is_seam else forbidden).extend(_combinations(candidates, node, stated))
            if runs_wide and combination.input == 16 and combination.output is None:
                stated["output"] = stated.pop("input")
                forbidden.extend(_combinations(candidates, node, stated))
    return replace(candidates, forbidden=tuple(forbidden), seams=tuple(seams))


def _combinations(candidates: Candidates, node: Node, stated: Widths) -> Iterable[Widths]:
    """Widths by role, as the widths of this graph's choices."""
    graph = candidates.graph
    kernels = [kernel.name for kernel in ops.weights(graph, node)]
    parts = {
        "input": graph.variable_inputs(node),
        "weight": kernels,
        "constant": [x for x in node.inputs if graph.is_constant(x) and x not in kernels],
        "output": node.outputs,
    }
    for names in itertools.product(*(candidates.deciding(*parts[key]) for key in stated)):
        pairs = list(zip(names, stated.values(), strict=True))
        possible = all(bits in candidates.choices[name].bits for name, bits in pairs)
        if pairs and possible and len(set(pairs)) == len(set(names)):
            yield dict(pairs)


def with_legal_bases(candidates: Candidates) -> Candidates:
    """Drop the widths that fixed neighbours forbid, so that a rule moves their base too."""
    choices = dict(candidates.choices)
    changed = bool(candidates.forbidden)
    while changed:
        changed = False
        for bad in candidates.forbidden:
            if any(bits not in choices[name].bits for name, bits in bad.items()):
                continue
            free = [name for name in bad if len(choices[name].bits) > 1]
            if not free and any(choices[name].reason != "file" for name in bad):
                together = " with ".join(f"{name!r} at {bits} bits" for name, bits in bad.items())
                raise TargetError(
                    f"Target {candidates.tpc.label} forbids {together}. Change the rules for one."
                )
            if len(free) == 1:
                choice, changed = choices[free[0]], True
                bits = tuple(width for width in choice.bits if width != bad[choice.name])
                choices[choice.name] = replace(
                    choice, bits=bits, base=nearest_base(choice.base, bits)
                )
    return replace(
        candidates,
        weights=tuple(c for c in choices.values() if isinstance(c, WeightChoice)),
        activations=tuple(c for c in choices.values() if isinstance(c, ActivationChoice)),
    )
