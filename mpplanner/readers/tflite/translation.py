"""One subgraph of a file as a Graph, tensor for tensor and operator for operator."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace

from flatbuffers import flexbuffers

from mpplanner.device.tflite.file import ModelFile, Table, called_subgraphs, tensors_by_name
from mpplanner.device.tflite.flatbuffer import MalformedError
from mpplanner.device.tflite.variables import successor_of, with_successors
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Kind, Node, Parameter, Stored, Tensor
from mpplanner.hardware.tflite_names import TYPES
from mpplanner.readers.tflite.facts import facts
from mpplanner.readers.tflite.operators import OperatorContext, attributes, row_for

_SOURCES = ("VAR_HANDLE", "CALL_ONCE")  # these have no input
_EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE")  # these have no output, so they get an empty one


def lower(file: ModelFile, subgraph: Table, callees: Mapping[int, Graph]) -> Graph:
    """`callees` holds the subgraphs that this one may call, by their index in the file."""
    entries = tensors_by_name(subgraph)
    names = list(entries)
    written = {index for operator in subgraph.operators for index in operator.outputs}
    read = {index for operator in subgraph.operators for index in operator.inputs}
    overwritten = {index for index in written if subgraph.tensors[index].is_variable}
    computed = written - overwritten | set(subgraph.inputs)
    used = computed | written | read | set(subgraph.outputs)
    tensors = {
        names[index]: _tensor(file, entry, names[index], index in computed)
        for index, entry in enumerate(subgraph.tensors)
        if index in used
    }
    nodes = tuple(
        _node(file, operator, position, names, tensors, entries, callees)
        for position, operator in enumerate(subgraph.operators)
    )
    states = {successor_of(names[index]): names[index] for index in sorted(overwritten)}
    tensors |= {x: replace(tensors[y], name=x, kind=Kind.ACTIVATION) for x, y in states.items()}
    nodes = tuple(with_successors(nodes, states.values()))
    effects = (n.outputs[0] for n in nodes if n.outputs[0] not in tensors)
    tensors |= {name: Tensor(name, (0,), dtype="int32") for name in effects}
    graph = Graph(
        tensors | _variables(subgraph, nodes, tensors),
        nodes,
        tuple(dict.fromkeys(names[index] for index in subgraph.inputs)),
        tuple(successor_of(names[x]) if x in overwritten else names[x] for x in subgraph.outputs),
        states=states,
    )
    _check_order(graph)
    constants = (t for t in tensors.values() if t.kind is Kind.CONSTANT)
    biases = {name for node in nodes for name in ops.biases(graph, node)}
    learned = (t for t in constants if t.is_real or t.name in biases)
    return replace(graph, parameters=tuple(Parameter(t.name, t.elements) for t in learned))


def _tensor(file: ModelFile, entry: Table, name: str, is_computed: bool) -> Tensor:
    if is_computed:
        kind = Kind.ACTIVATION
    elif file.contents(entry.buffer).size or 0 in entry.shape:
        kind = Kind.CONSTANT
    else:
        kind = Kind.STATE  # a variable, or working memory that an operator asks for
    dtype = TYPES[entry.type]
    if dtype == "resource":  # a handle, which the runtime keeps outside the arena
        return Tensor(name, (0,), kind, "int32")
    tensor = Tensor(name, tuple(entry.shape.tolist()), kind, dtype)
    scales = len(entry.quantization.scale) if entry.quantization else 0
    if scales and "int" in dtype:
        return replace(tensor, stored=Stored(tensor.dtype_bits, scales))
    return tensor


def _node(
    file: ModelFile,
    operator: Table,
    position: int,
    names: list[str],
    tensors: Mapping[str, Tensor],
    entries: Mapping[str, Table],
    callees: Mapping[int, Graph],
) -> Node:
    source_op = file.operator_name(operator)
    row = row_for(source_op)
    name = f"{position}:{source_op}"
    inputs = [names[index] if index >= 0 else "" for index in operator.inputs]
    if row.slots:
        inputs = [inputs[slot] if slot < len(inputs) else "" for slot in row.slots]
    outputs = tuple(names[index] for index in operator.outputs)
    needs_input = row.op != ops.UNKNOWN and source_op not in _SOURCES
    if (needs_input and not any(inputs[:1])) or (not outputs and source_op not in _EFFECTS):
        raise MalformedError(f"operator {name} lacks an input or an output")
    site = OperatorContext(
        vars(operator.options) if operator.options else {},
        [tensors[each].shape if each else None for each in inputs],
        tensors[outputs[0]].shape if outputs else (),
    )
    try:
        attrs = attributes(row, site)
    except MalformedError as error:
        raise MalformedError(f"operator {name} cannot run: {error}") from None
    if outputs:
        given = [entries.get(each) for each in inputs]
        attrs |= facts(file, source_op, attrs.get("activation", ""), given, entries[outputs[0]])
    if source_op == "SignalDelay":
        attrs["delay"] = _delay(operator)
    called = called_subgraphs(operator)
    if called:
        attrs |= _inside(callees[index] for index in called)
    return Node(name, row.op, tuple(inputs), outputs or (f"({name})",), attrs, source_op)


def _delay(operator: Table) -> int:
    try:
        return int(flexbuffers.Loads(operator.custom_options.tobytes())["delay_length"])
    except (LookupError, TypeError, ValueError, struct.error):
        raise MalformedError("one of its SignalDelay operators states no delay_length") from None


def _inside(graphs: Iterable[Graph]) -> dict[str, int]:
    """One pass through each called subgraph, with all its tensors alive, in 32-bit words."""
    macs = words = 0
    for graph in graphs:
        macs += sum(ops.macs(graph, node) for node in graph.nodes)
        words += sum(node.attrs.get("inner_elements", 0) for node in graph.nodes)
        variable = (t for t in graph.tensors.values() if t.kind is not Kind.CONSTANT)
        words += sum(-(-t.elements * t.dtype_bits // 128) * 4 for t in variable)
    return {"macs": macs, "inner_elements": words}


def _variables(
    subgraph: Table, nodes: tuple[Node, ...], tensors: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The memory behind each resource handle, shaped like what is read from it or assigned."""
    handles = {
        node.outputs[0]: getattr(operator.options, "shared_name", "") or node.outputs[0]
        for node, operator in zip(nodes, subgraph.operators, strict=True)
        if node.source_op == "VAR_HANDLE"
    }
    variables = {}
    for node in nodes:
        value = node.input(1) if node.source_op == "ASSIGN_VARIABLE" else ""
        value = node.outputs[0] if node.source_op == "READ_VARIABLE" else value
        if value and node.input(0) in handles:
            name = f"(variable) {handles[node.input(0)]}"
            variables[name] = replace(tensors[value], name=name, kind=Kind.STATE)
    return variables


def _check_order(graph: Graph) -> None:
    ready = {name for name, tensor in graph.tensors.items() if tensor.kind is not Kind.ACTIVATION}
    ready.update(("", *graph.inputs))
    for node in graph.nodes:
        if not ready.issuperset(node.inputs):
            raise MalformedError(f"operator {node.name} reads a tensor before it is written")
        if not ready.isdisjoint(node.outputs) or len(set(node.outputs)) < len(node.outputs):
            raise MalformedError(f"operator {node.name} writes a tensor that is already written")
        ready.update(node.outputs)
