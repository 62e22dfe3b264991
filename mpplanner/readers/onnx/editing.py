"""Small questions about, and edits to, an onnx-ir model. Names stay unique throughout."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from mpplanner.errors import ModelError, first_line


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def shape_of(value: ir.Value) -> tuple[int, ...]:
    """The shape for one sample, once the model is settled."""
    assert value.shape is not None
    return tuple(value.shape.numpy())


def dtype_of(value: ir.Value) -> ir.DataType:
    return value.dtype or ir.DataType.FLOAT


def is_float(value: ir.Value) -> bool:
    return dtype_of(value).is_floating_point()


def is_known(value: ir.Value | None) -> bool:
    """True where the value does not depend on the data."""
    return value is not None and value.const_value is not None


def static(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else array_of(value)


def array_of(value: ir.Value) -> np.ndarray:
    assert value.const_value is not None
    try:
        return np.asarray(value.const_value.numpy())
    except (ValueError, OSError) as error:
        raise ModelError(
            f"The values of {value.name!r} cannot be read ({first_line(error)}). "
            "Copy or export the model again."
        ) from error


def optional(node: ir.Node, slot: int) -> ir.Value | None:
    return node.inputs[slot] if slot < len(node.inputs) else None


def operand(node: ir.Node, slot: int) -> ir.Value:
    value = optional(node, slot)
    if value is None:
        raise ModelError(f"{describe(node)} lacks input {slot}. Export the model again.")
    return value


def producer_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def results(node: ir.Node) -> list[ir.Value]:
    """The outputs that are asked for."""
    return [value for value in node.outputs if value.name]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def argument(node: ir.Node, name: str, slot: int, default: Any = None) -> Any:
    """A setting that older opsets hold as an attribute and newer ones as an input.

    None if it is only known at run time.
    """
    value = optional(node, slot)
    return attribute(node, name, default) if value is None else static(value)


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and not node.domain and node.op_type in op_types


def bodies(node: ir.Node) -> list[ir.Graph]:
    graphs = (a for a in node.attributes.values() if a.type is ir.AttributeType.GRAPH)
    return [graph.as_graph() for graph in graphs]


def sole_consumer(value: ir.Value) -> ir.Node | None:
    """The one node, in the same graph, that needs the value's contents."""
    readers = [node for node in value.consumers() if not is_op(node, "Shape", "Size")]
    if len(readers) != 1 or value.is_graph_output() or readers[0].graph is not value.graph:
        return None
    return readers[0]


def has_fixed_settings(node: ir.Node) -> bool:
    """True if no input but the first depends on the data."""
    return all(value is None or is_known(value) for value in node.inputs[1:])


def opset_of(node: ir.Node) -> int:
    assert node.graph is not None
    return node.graph.opset_imports.get("", 1)


def qualified_type(node: ir.Node) -> str:
    """Such as `Conv` or `com.microsoft.QGemm`."""
    return ".".join(filter(None, (node.domain, node.op_type)))


def describe(node: ir.Node) -> str:
    return f"Node {node.name!r} ({qualified_type(node)})"


def aliases(value: ir.Value) -> tuple[str, ...]:
    return tuple(name for name in value.meta.get("aliases", ()) if name != value.name)


def answer_to(value: ir.Value, others: Iterable[ir.Value]) -> None:
    """Let `value` go by the names of what was folded into it."""
    names = (name for other in others for name in (name_of(other), *aliases(other)))
    value.meta["aliases"] = tuple(dict.fromkeys((*value.meta.get("aliases", ()), *names)))


def lazily(like: ir.Value, shape: Sequence[int], make: Callable[[], Any]) -> ir.TensorProtocol:
    """A tensor of `like`'s type that is computed when its values are first needed."""
    dtype = dtype_of(like)

    def compute() -> ir.TensorProtocol:
        return ir.Tensor(np.ascontiguousarray(make(), dtype.numpy()).reshape(shape), dtype)

    return ir.LazyTensor(compute, dtype, ir.Shape(shape), cache=True)


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    for each in (graph, *graph.subgraphs()):
        yield from each.inputs
        yield from each.initializers.values()
        for node in each:
            yield from results(node)


class Editor:
    """Edits one model. Creating it gives every value and node a name of its own."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.graph = model.graph
        self._value_names: set[str] = set()
        self._node_names: set[str] = set()
        self.adopt(self.graph)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 1)

    def fresh(self, name: str) -> str:
        return _claim(name, self._value_names)

    def constant(self, name: str, values: Any) -> ir.Value:
        tensor = values if hasattr(values, "numpy") else ir.Tensor(np.asarray(values))
        value = ir.val(self.fresh(name), tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def add(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        before: ir.Node | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> ir.Value:
        """A new node's output. Without `before` the node goes last: sort the graph afterwards."""
        output = ir.Value(name=self.fresh(name))
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=[output])
        node.name = _claim(name_of(output), self._node_names)
        if before is None:
            self.graph.append(node)
        else:
            before.prepend(node)
        return output

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """`new` takes over the uses, name and type of `old`, which is then unused."""
        name = name_of(old)
        new.type, new.shape = old.type, old.shape
        answer_to(new, [old])
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        old.name = self.fresh(name)
        new.name = name

    def bypass(self, node: ir.Node) -> bool:
        """Remove a node that passes its first input on, unless an output's name would be lost."""
        source, result = operand(node, 0), node.outputs[0]
        if any(other.uses() or other.is_graph_output() for other in node.outputs[1:]):
            return False
        if result.is_graph_output():
            if source.producer() is None or source.is_graph_output():
                return False
            answer_to(source, [source])
            self.replace(result, source)
        else:
            answer_to(source, [result])
            result.replace_all_uses_with(source)
        self.remove(node)
        return True

    def remove(self, node: ir.Node) -> None:
        assert node.graph is not None
        for body in bodies(node):
            for inner in body.all_nodes():
                inner.resize_inputs(0)
        node.graph.remove(node, safe=True)

    def splice(self, node: ir.Node, body: ir.Graph) -> list[ir.Node]:
        """Put `body`, which has no inputs, in the node's place. Returns the nodes that came in."""
        outputs, nodes = list(body.outputs), list(body)
        body.outputs.clear()
        for name in list(body.initializers):
            self.graph.register_initializer(body.initializers.pop(name))
        body.remove(nodes)
        node.prepend(nodes)
        for old, inner in zip(results(node), outputs, strict=True):
            new = self.add("Identity", [inner], name_of(old), before=node)
            self.replace(old, new)
            nodes.append(producer_of(new))
        self.remove(node)
        return nodes

    def tidy(self) -> None:
        common.RemoveUnusedNodesPass()(self.model)

    def adopt(self, graph: ir.Graph) -> None:
        """Rename what clashes in a graph that is new to the model."""
        for value in dict.fromkeys((*graph.inputs, *graph.outputs, *all_values(graph))):
            value.name = self.fresh(name_of(value))
        for node in graph.all_nodes():
            node.name = _claim(node.name or name_of(node.outputs[0]), self._node_names)


def _claim(name: str, taken: set[str]) -> str:
    unique, count = name, 1
    while unique in taken:
        count += 1
        unique = f"{name}#{count}"
    taken.add(unique)
    return unique
