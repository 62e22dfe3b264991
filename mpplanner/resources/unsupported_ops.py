"""What a model needs that its target lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mpplanner.device.tflite import searchable
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.hardware.choices import Candidates, operator_set
from mpplanner.resources.op_context import OpContext, op_costs
from mpplanner.resources.storage import Deployed

_UNREADABLE = {
    "sparse": "stores a constant of it as a sparse tensor",
    "behind": "stores a constant of it behind the flatbuffer, by Buffer.offset",
}
_DATA_SECOND = ("SELECT_V2", "EMBEDDING_LOOKUP", "FILL")  # after a condition, indices or a shape
_WEIGHTED = ("conv", "conv_transpose", "linear", "einsum", "lstm", "prelu")


@dataclass(frozen=True)
class UnsupportedOp:
    node: str
    op: str
    reason: str

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.reason}"


def find_unsupported(candidates: Candidates) -> tuple[UnsupportedOp, ...]:
    """The ops that the target cannot run at their base widths."""
    storage, runtime = Deployed(candidates), candidates.tpc.runtime
    graph = candidates.graph
    firsts = [fusion.nodes[0] for fusion in candidates.fusions]
    inner: tuple[Graph, ...] = getattr(graph, "inner", ())
    sites = [storage.site(node) for node in firsts]
    sites += [storage.site(node, body) for body in inner for node in body.nodes]
    advice = _advice(graph)
    gaps = []
    for site in sites:
        if reason := next(_reasons(site, advice), ""):
            gaps.append(_gap(site.node, reason))
    named = {gap.node for gap in gaps}
    gaps += [gap for gap in miscomputed_ops(candidates) if gap.node not in named]
    fused = (node for fusion in candidates.fusions for node in fusion.nodes[1:])
    absent = {op for op, costs in candidates.tpc.ops.items() if costs.requires == "0"}
    gaps += [_gap(node, "the target has no such op") for node in fused if node.op in absent]
    layers = [node for node in firsts if ops.macs(graph, node)]
    if runtime.most_layers and len(layers) > runtime.most_layers:
        reason = f"the target runs {runtime.most_layers} layers, and the model has {len(layers)}"
        gaps.append(_gap(layers[runtime.most_layers], reason))
    biases = sum(graph.tensors[name].elements for x in layers for name in ops.biases(graph, x))
    if runtime.most_biases and biases > runtime.most_biases:
        reason = f"the target holds {runtime.most_biases:,} biases, and the model has {biases:,}"
        gaps.append(_gap(layers[-1], reason))
    return tuple(gaps)


def miscomputed_ops(candidates: Candidates, advise: bool = True) -> tuple[UnsupportedOp, ...]:
    """The ops that a kernel of the target gets wrong at every width that is open to them."""
    advice, gaps = _advice(candidates.graph) if advise else "", dict[str, UnsupportedOp]()
    for node, limit in candidates.broken:
        source = f" ({limit.source})" if limit.source else ""
        avoided = advice if limit.avoidable or limit.remedy else ""
        reason = f"the target's kernel cannot compute {limit.case}{source}{avoided}"
        gaps.setdefault(node.name, _gap(node, reason))
    return tuple(gaps.values())


def _advice(graph: Graph) -> str:
    """What makes a file run, if the fault lies in how it was converted."""
    if not isinstance(graph, PackagedGraph):
        return ""
    if searchable.obstacles(graph):
        return "; convert the model again, with int8 weights and activations, stored plainly"
    return "; `mpplanner search` writes an int8 file from this one, given --data"


def _gap(node: Node, reason: str) -> UnsupportedOp:
    return UnsupportedOp(node.name, node.source_op or node.op, reason)


def _file_faults(site: OpContext) -> Iterator[str]:
    """Why the target does not load this operator of a file."""
    tpc, node, tensors = site.candidates.tpc, site.node, site.graph.tensors
    if tpc.file_types and (how := node.attrs.get("unreadable")):
        yield f"the file {_UNREADABLE[how]}, which the target does not read"
    entries = [entry for entry in tpc.file_types if node.source_op in entry.operators]
    entries = entries or [entry for entry in tpc.file_types if not entry.operators]
    if not entries or not node.input(0):
        return
    data = node.input(1) if node.source_op in _DATA_SECOND else node.input(0)
    given, made = tensors[data or node.input(0)].dtype, tensors[node.outputs[0]].dtype
    kernels = {tensors[node.input(1)].dtype} if node.op in _WEIGHTED and node.input(1) else set()
    if not (entries := [entry for entry in entries if given in entry.inputs]):
        yield f"the file gives it {given}, which the target does not take"
    elif not (entries := [entry for entry in entries if made in (entry.outputs or [given])]):
        yield f"the file has it make {made} from {given}, which the target does not do"
    elif not any(kernels <= set(entry.kernels or kernels) for entry in entries):
        pair = f"{given} with a kernel of {min(kernels)}"
        yield f"the file gives it {pair}, which the target does not take"


def _reasons(site: OpContext, advice: str) -> Iterator[str]:
    tpc, node, widths = site.candidates.tpc, site.node, site.candidates.base_widths
    requires = site.costs.requires
    if requires == "0" or (tpc.runtime.other_ops == "missing" and op_costs(tpc, node) is None):
        yield "the target has no such op"
    if isinstance(site.candidates.graph, PackagedGraph):
        yield from (fault + advice for fault in _file_faults(site))
    if requires and not site.value(requires, widths):
        yield f"the target requires {site.costs.restriction or ' '.join(requires.split())}"
    entry = operator_set(tpc, site.graph, node)
    offered = {
        "input": entry.input_bits or tpc.input_bits,
        "weight": entry.weights.bits if entry.weights and ops.weights(site.graph, node) else None,
    }
    stored = {
        role: tensor.stored.bits
        for role, name in site.operands.items()
        if name and (tensor := site.graph.tensors[name]).stored
    }
    if isinstance(site.candidates.graph, PackagedGraph) and tpc.file_types:
        # A plan has neither 32-bit values nor changes of width. The types say if a file may.
        stored = {role: bits for role, bits in stored.items() if bits < 32 and role != "output"}
        kernels = (x.kernels or () for x in tpc.file_types if node.source_op in x.operators)
        if stored.get("weight") == 16 and any("int16" in each for each in kernels):
            del stored["weight"]  # a constant that stands in for an activation
    for role, bits in stored.items():
        is_packed = role == "weight" and tpc.storage.value_bits.get(bits, bits) != bits
        if is_packed or bits not in (offered.get(role) or [bits]):
            yield f"the file gives it a {bits}-bit {role}, which the target does not take{advice}"
    for combination in entry.forbidden:
        stated = combination.model_dump(exclude_none=True)
        if stated and stated.items() <= stored.items():
            together = " with a ".join(f"{bits}-bit {role}" for role, bits in stated.items())
            yield f"the file has a {together}, which the target does not take{advice}"
