"""One walk through a model, finding every value's shape for given input shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from mpplanner.errors import ModelError
from mpplanner.readers.onnx import facts
from mpplanner.readers.onnx.branches import SELECTED
from mpplanner.readers.onnx.editing import (
    Editor,
    attribute,
    describe,
    dtype_of,
    is_op,
    name_of,
    results,
)
from mpplanner.readers.onnx.facts import ValueFacts, untyped

_NEVER_FOLDED = ("Random", "Multinomial", "Bernoulli", "Sequence", "SplitToSequence", "Optional")
_SEQUENCE_OPS = ("Sequence", "ConcatFromSequence", "OptionalGetElement", "OptionalHasElement")


class ShapeTrace:
    """Facts by value name. An If on a known condition is replaced by its branch on the way.

    `earlier` is a trace of the same model at other shapes, whose constants are reused. `mend`
    may edit each node before it is looked at.
    """

    def __init__(
        self,
        editor: Editor,
        shapes: Mapping[str, tuple[int, ...]],
        earlier: ShapeTrace | None = None,
        mend: Callable[[ShapeTrace, ir.Node], None] | None = None,
    ) -> None:
        self.editor = editor
        self.facts: dict[str, ValueFacts] = {}
        self.trips: dict[str, int] = {}  # how often each Loop or Scan runs its body
        self.guesses: dict[str, str] = {}  # by node name: what had to be assumed
        self.notes: list[str] = []
        self._opsets = editor.model.opset_imports
        self._earlier = earlier.facts if earlier else {}
        self._mend = mend
        self._symbols = {
            declared.value: size
            for value in editor.graph.inputs
            for declared, size in zip(value.shape or (), shapes[name_of(value)], strict=False)
            if isinstance(declared, ir.SymbolicDim) and declared.value
        }
        graph = editor.graph
        self._enter(graph, [ValueFacts(dtype_of(v), shapes[name_of(v)]) for v in graph.inputs])

    def __getitem__(self, value: ir.Value | None) -> ValueFacts:
        assert value is not None
        name = name_of(value)
        if name not in self.facts:
            if value.const_value is None:
                raise ModelError(
                    f"Nothing in the model gives the value {name!r}. Export the model again."
                )
            self.facts[name] = self._earlier.get(name) or ValueFacts.of(value.const_value)
        return self.facts[name]

    def _enter(self, graph: ir.Graph, inputs: Sequence[ValueFacts]) -> list[ValueFacts]:
        for value, fact in zip(graph.inputs, inputs, strict=False):
            self.facts[name_of(value)] = replace(fact, tensor=None)
        self._walk(list(graph))
        return [replace(self[value], tensor=None) for value in graph.outputs]

    def _walk(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if (body := self._replacement(node)) is not None:
                self._walk(self.editor.splice(node, body))
                continue
            if self._mend:
                self._mend(self, node)
            for value, fact in zip(results(node), self._results(node), strict=False):
                self.facts[name_of(value)] = fact

    def _replacement(self, node: ir.Node) -> ir.Graph | None:
        if is_op(node, "If") and (condition := self[node.inputs[0]].small) is not None:
            return _body(node, "then_branch" if condition.all() else "else_branch")
        if node.meta.get(SELECTED) and (body := self._sole_branch(node)) is not None:
            self.notes.append(
                f"Only one branch of the If {node.name!r} runs at these input shapes."
            )
            return body
        if is_op(node, "Attention"):  # written out, so that its products and scores count
            return _definition(self.editor, node, [self[v] if v else None for v in node.inputs])
        return None

    def _sole_branch(self, node: ir.Node) -> ir.Graph | None:
        running = []
        for body in (_body(node, name) for name in ("then_branch", "else_branch")):
            with contextlib.suppress(ModelError):
                self._enter(body, [])
                running.append(body)
        return running[0] if len(running) == 1 else None

    def _results(self, node: ir.Node) -> list[ValueFacts]:
        inputs = {name_of(value): self[value] for value in node.inputs if value is not None}
        if is_op(node, "If"):
            return self._branches(node)
        if is_op(node, "Loop"):
            return self._loop(node)
        if is_op(node, "Scan") and self.editor.opset >= 9:
            return self._scan(node)
        unchanged = all(self._earlier.get(name) is fact for name, fact in inputs.items())
        if unchanged and all(name_of(value) in self._earlier for value in results(node)):
            return [self._earlier[name_of(value)] for value in results(node)]
        if is_op(node, "Shape", "Size"):
            return [facts.measure(node, self[node.inputs[0]])]
        if is_op(node, "Constant"):
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            if tensor is not None:
                return [ValueFacts.of(tensor)]
        if node.op_type.startswith(_SEQUENCE_OPS):
            return self._assumed(node, inputs, [facts.Partial() for _ in results(node)])
        found = facts.infer(node, inputs, self._opsets)
        known = all(fact.tensor is not None for fact in inputs.values())
        if known and not node.domain and not node.op_type.startswith(_NEVER_FOLDED):
            return facts.fold(node, inputs, self._opsets, found)
        complete = [fact for partial in found if (fact := partial.complete())]
        if len(complete) < len(found):
            return self._assumed(node, inputs, found)
        self._check(node, complete)
        return complete

    def _check(self, node: ir.Node, outputs: list[ValueFacts]) -> None:
        """Mistakes that ONNX's inference lets through."""
        if self.guesses or node.domain or not node.inputs:
            return
        inputs = [self[value] for value in node.inputs if value is not None]
        if any(size < 0 for fact in outputs for size in fact.shape):
            raise facts.mismatch(node, inputs, "its input is too small")
        if node.op_type == "Reshape" and inputs[0].elements != outputs[0].elements:
            raise facts.mismatch(node, inputs[:1], f"it reshapes to {outputs[0].shape}")
        if node.op_type == "Conv":
            channels = inputs[1].shape[1] * attribute(node, "group", 1)
            if inputs[0].shape[1] != channels:
                raise facts.mismatch(node, inputs, f"it takes {channels} channels")

    def _assumed(
        self, node: ir.Node, inputs: Mapping[str, ValueFacts], found: list[facts.Partial]
    ) -> list[ValueFacts]:
        if node.domain and (tried := facts.try_on_zeros(node, inputs, self._opsets)):
            return tried
        outputs = []
        for value, partial in zip(results(node), found, strict=True):
            fact = partial.complete() or self._declared(value)
            if fact is None:
                fact = facts.guess(node, value, list(inputs.values()), partial)
                basis = "its upper bound" if node.op_type in facts.UPPER_BOUNDS else "an estimate"
                self.guesses[name_of(node)] = (
                    f"{describe(node)} has an output shape that is not known before it runs: "
                    f"{fact.shape} is {basis}."
                )
            outputs.append(fact)
        return outputs

    def _declared(self, value: ir.Value) -> ValueFacts | None:
        if value.shape is None or not isinstance(value.type, ir.TensorType):
            return None
        sizes = (d if isinstance(d, int) else self._symbols.get(d.value or "") for d in value.shape)
        return facts.Partial(value.dtype, tuple(sizes)).complete()

    def _branches(self, node: ir.Node) -> list[ValueFacts]:
        taken, other = (self._enter(_body(node, k), []) for k in ("then_branch", "else_branch"))
        pairs = zip(taken, other, strict=True)
        return [max(pair, key=lambda fact: fact.elements) for pair in pairs]

    def _loop(self, node: ir.Node) -> list[ValueFacts]:
        limit = None if node.inputs[0] is None else self[node.inputs[0]].small
        trips = 1 if limit is None or limit.max() >= 2**31 - 1 else max(0, int(limit.max()))
        if limit is None or trips < limit.max():
            self.guesses[name_of(node)] = (
                f"{describe(node)} runs a number of times that is not known before it runs: "
                "one pass is counted."
            )
        self.trips[name_of(node)] = trips
        before = [self[value] for value in node.inputs[2:]]
        counters = [ValueFacts(ir.DataType.INT64, ()), ValueFacts(ir.DataType.BOOL, ())]
        outputs = self._enter(_body(node, "body"), [*counters, *before])[1:]
        after, collected = outputs[: len(before)], outputs[len(before) :]
        if [fact.shape for fact in before] != [fact.shape for fact in after]:
            self.guesses[name_of(node)] = (
                f"{describe(node)} changes the shapes that it carries: those of its first pass "
                "are counted."
            )
        return after + [replace(fact, shape=(trips, *fact.shape)) for fact in collected]

    def _scan(self, node: ir.Node) -> list[ValueFacts]:
        inputs = [self[value] for value in node.inputs]
        states = len(inputs) - attribute(node, "num_scan_inputs")
        trips = 0
        input_axes = attribute(node, "scan_input_axes", [0] * len(inputs[states:]))
        for slot, axis in enumerate(input_axes, states):
            shape = list(inputs[slot].shape)
            trips = shape.pop(axis)
            inputs[slot] = replace(inputs[slot], shape=tuple(shape))
        self.trips[name_of(node)] = trips
        outputs = self._enter(_body(node, "body"), inputs)
        output_axes = attribute(node, "scan_output_axes", [0] * len(outputs[states:]))
        for slot, axis in enumerate(output_axes, states):
            shape = list(outputs[slot].shape)
            shape.insert(axis % (len(shape) + 1), trips)
            outputs[slot] = replace(outputs[slot], shape=tuple(shape))
        return outputs


def _body(node: ir.Node, name: str) -> ir.Graph:
    body = attribute(node, name)
    if not isinstance(body, ir.Graph):
        raise ModelError(f"{describe(node)} has no {name}. Export the model again.")
    return body


def _definition(editor: Editor, node: ir.Node, inputs: Sequence[ValueFacts | None]) -> ir.Graph:
    """The nodes by which the ONNX standard defines this one, on its inputs and named outputs."""
    call = ir.serde.serialize_node(node)
    types = [
        onnx.helper.make_tensor_type_proto(fact.dtype, fact.shape) if fact else onnx.TypeProto()
        for fact in inputs
    ]
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    function = onnx.FunctionProto.FromString(
        schema.get_context_dependent_function(  # type: ignore[attr-defined]
            call.SerializeToString(), [each.SerializeToString() for each in types]
        )
    )
    call.domain = function.domain = "definition"
    del function.opset_import[:]
    named = [pair for pair in zip(function.output, call.output, strict=False) if pair[1]]
    function.output[:], call.output[:] = zip(*named, strict=True)

    outer = {name_of(value): value for value in node.inputs if value is not None}
    graph = onnx.helper.make_graph([call], "definition", untyped(outer), untyped(call.output))
    model = ir.serde.deserialize_model(onnx.helper.make_model(graph, functions=[function]))
    common.InlinePass()(model)
    while model.graph.inputs:
        formal = model.graph.inputs.pop()
        formal.replace_all_uses_with(outer[name_of(formal)])
    for inner in model.graph:
        inner.name = f"{node.name}/{inner.op_type}"
        for value in results(inner):
            value.name = f"{node.name}/{value.name}"
    editor.adopt(model.graph)
    return model.graph
