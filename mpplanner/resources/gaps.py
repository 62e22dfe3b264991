"""What a model needs that its target lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.hardware.choices import Candidates, operator_set
from mpplanner.resources.sites import Site, op_costs
from mpplanner.resources.storage import Deployed


@dataclass(frozen=True)
class Gap:
    node: str
    op: str
    reason: str

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.reason}"


def find_gaps(candidates: Candidates) -> tuple[Gap, ...]:
    """The ops that the target cannot run at their base widths."""
    storage, runtime = Deployed(candidates), candidates.tpc.runtime
    graph = candidates.graph
    firsts = [fusion.nodes[0] for fusion in candidates.fusions]
    inner: tuple[Graph, ...] = getattr(graph, "inner", ())
    sites = [storage.site(node) for node in firsts]
    sites += [storage.site(node, body) for body in inner for node in body.nodes]
    gaps = [_gap(site.node, reason) for site in sites if (reason := next(_reasons(site), ""))]
    fused = (node for fusion in candidates.fusions for node in fusion.nodes[1:])
    absent = {op for op, costs in candidates.tpc.ops.items() if costs.requires == "0"}
    gaps += [_gap(node, "the target has no such op") for node in fused if node.op in absent]
    layers = [node for node in firsts if ops.macs(graph, node)]
    if runtime.most_layers and len(layers) > runtime.most_layers:
        reason = f"the target runs {runtime.most_layers} layers, and the model has {len(layers)}"
        gaps.append(_gap(layers[runtime.most_layers], reason))
    return tuple(gaps)


def _gap(node: Node, reason: str) -> Gap:
    return Gap(node.name, node.source_op or node.op, reason)


def _reasons(site: Site) -> Iterator[str]:
    tpc, node, widths = site.candidates.tpc, site.node, site.candidates.base_widths
    requires = site.costs.requires
    if requires == "0" or (tpc.runtime.other_ops == "missing" and op_costs(tpc, node) is None):
        yield "the target has no such op"
    if requires and not site.value(requires, widths):
        yield f"the target requires {site.costs.restriction or ' '.join(requires.split())}"
    entry = operator_set(tpc, site.graph, node)
    offered = {
        "input": entry.input_bits or tpc.input_bits,
        "weight": entry.weights.bits if entry.weights and ops.kernels(site.graph, node) else None,
    }
    stored = {
        role: tensor.stored.bits
        for role, name in site.operands.items()
        if name and (tensor := site.graph.tensors[name]).stored
    }
    for role, bits in stored.items():
        is_packed = role == "weight" and tpc.storage.value_bits.get(bits, bits) != bits
        if is_packed or bits not in (offered.get(role) or [bits]):
            yield f"the file gives it a {bits}-bit {role}, which the target does not take"
    for combination in entry.forbidden:
        stated = combination.model_dump(exclude_none=True)
        if stated and stated.items() <= stored.items():
            together = " with a ".join(f"{bits}-bit {role}" for role, bits in stated.items())
            yield f"the file has a {together}, which the target does not take"
