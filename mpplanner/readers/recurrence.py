"""LSTM, GRU and RNN layers, written out step by step as the ops that a device has.

One dense layer projects the inputs of all steps. Each step then has nodes of its own, which share
the layer's weights, and whose tensors are tied to those of the other steps. A step's tensors have
the shape (batch, features).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.graph import ops
from mpplanner.graph.layout import keeps_order
from mpplanner.graph.model import Graph, Kind, Node, Tensor
from mpplanner.readers.rewritten import RewrittenSource, unused_name, without_unused

MOST_STEPS = 256  # in all layers and directions together; each takes about 15 operators
Shape = tuple[int, ...]
Term = str | np.ndarray  # a tensor's name, or values that are known


def obstacle(graph: Graph) -> str | None:
    """Why layers that could be written out are not."""
    layers = _layers(graph)
    if (steps := _steps(graph, layers)) <= MOST_STEPS:
        return None
    return (
        f"The recurrent layers, from {layers[0].name!r} on, take {steps:,} steps in one call, and "
        f"at most {MOST_STEPS} are written out for a device. Stream the sequence instead: let the "
        "model take one step or a few, with its state as an input and an output, and pass "
        "states={'OUTPUT': 'INPUT'} (--state OUTPUT=INPUT)."
    )


def can_write_out(graph: Graph) -> bool:
    return bool(_layers(graph)) and obstacle(graph) is None


def written_out(source: RewrittenSource) -> RewrittenSource:
    graph = source.graph
    writer = _GraphWriter(source, _layers(graph))
    for node in graph.nodes:
        if node.name in writer.layers:
            _Layer(writer, node).write()
        else:
            writer.nodes.append(node)
    tied = tuple(map(tuple, writer.roles.values()))
    changed = replace(graph, tensors=writer.tensors, nodes=tuple(writer.nodes), tied=tied)
    if any(_extent(graph, node)[0] > 1 for node in _layers(graph)):
        note = (
            f"The recurrent layers are written out as {_steps(graph, _layers(graph))} steps, each "
            "with operators of its own. Taking one step in a call, with states= (--state), needs "
            "less memory."
        )
        changed = replace(changed, notes=(*graph.notes, note))
    return replace(source, graph=without_unused(changed), made=writer.made, is_written_out=True)


def _layers(graph: Graph) -> list[Node]:
    def has_fixed_weights(node: Node) -> bool:
        keys = ("input_kernels", "hidden_kernels", "biases")
        names = (node.input(slot) for key in keys for slot in node.attrs[key])
        return all(map(graph.is_constant, filter(None, names)))

    described = (x for x in graph.nodes if x.op in ops.RECURRENT and ops.is_described(x))
    return [node for node in described if "directions" in node.attrs and has_fixed_weights(node)]


def _steps(graph: Graph, layers: Sequence[Node]) -> int:
    return sum(_extent(graph, node)[0] * len(node.attrs["directions"]) for node in layers)


def _extent(graph: Graph, node: Node) -> tuple[int, int]:
    """The steps, and the sequences that run side by side."""
    first, second, _ = graph.tensors[node.inputs[0]].shape
    return (second, first) if node.attrs["batch_first"] else (first, second)


class _GraphWriter:
    """The new graph's parts."""

    def __init__(self, source: RewrittenSource, layers: Sequence[Node]) -> None:
        self.source, self.layers = source, {node.name for node in layers}
        self.tensors, self.made = dict(source.graph.tensors), dict(source.made)
        self.nodes: list[Node] = []
        self.roles: dict[str, list[str]] = defaultdict(list)
        self._derived: dict[Any, str] = {}

    def constant(self, name: str, shape: Shape, make: Callable[[], Any], *aliases: str) -> str:
        self.tensors[name] = Tensor(name, shape, Kind.CONSTANT, aliases=aliases)
        self.made[name] = lambda: None if (x := make()) is None else np.asarray(x, np.float32)
        return name

    def derived(
        self, sources: Sequence[str], part: str, shape: Shape, make: Callable[[], Any]
    ) -> str:
        """A constant made from others, once. It takes the first one's name if that falls free."""
        key, graph = (*sources, part), self.source.graph
        if key not in self._derived:
            name = sources[0]
            is_free = all(node.name in self.layers for node in graph.consumers[name])
            if name in self.made or not is_free or name in graph.outputs:
                name = unused_name(f"{name}.{part}", self.tensors)
            aliases = (x for each in sources for x in graph.tensors[each].names if x != name)
            self._derived[key] = self.constant(name, shape, make, *dict.fromkeys(aliases))
        return self._derived[key]

    def known(self, name: str) -> np.ndarray:
        """Zeros stand in where a model has only shapes."""
        values = self.source.values(name)
        shape = self.source.graph.tensors[name].shape
        return np.zeros(shape, np.float32) if values is None else values.astype(np.float32)


class _Layer:
    """Writes one node out. Terms that are known are folded, so zero state costs nothing."""

    def __init__(self, writer: _GraphWriter, node: Node) -> None:
        self.writer, self.node, self.attrs = writer, node, node.attrs
        self.graph, self.directions = writer.source.graph, node.attrs["directions"]
        self.steps, self.batch = _extent(self.graph, node)
        self.size = self.graph.tensors[node.inputs[node.attrs["hidden_kernels"][0]]].shape[-1]
        self.rows = self.size * len(node.attrs["gates"])
        self.prefix, self.suffix = node.name, ""

    def write(self) -> None:
        node, order = self.node, "btf" if self.attrs["batch_first"] else "tbf"
        features = self.shape(node.inputs[0])[-1]
        data = self.turned(node.inputs[0], self.shape(node.inputs[0]), order, "tbf")
        data = self.reshaped(data, (self.steps * self.batch, features))
        found = [self._direction(data, index) for index in range(len(self.directions))]
        self.prefix, self.suffix = node.name, ""
        count = len(self.directions)
        for index, name in enumerate(node.outputs):
            result = self.attrs["results"][index]
            shape: Shape
            if result == "sequence":
                joined = self.joined([each[result] for each in found], 1)
                shape, orders = (self.steps, self.batch, count, self.size), ["tbdh"]
            else:
                joined = self.joined([each[result] for each in found], 0)
                shape, orders = (count, self.batch, self.size), ["dbh"]
            orders.append(self.attrs["sequence_layout" if result == "sequence" else "state_layout"])
            self._add_node("reshape", [self.turned(joined, shape, *orders)], [name], {})

    def _direction(self, data: str, index: int) -> dict[str, str]:
        direction = self.directions[index]
        self.prefix = self.node.name + "/reverse" * (direction == "reverse")
        self.suffix = ""
        weights = self._kernel("input_kernels", index, range(self.rows))
        projected = self.linear("inputs", data, weights, self._input_bias(index))
        state: list[Any] = [self._initial(slot, index) for slot in self.attrs["states"]]
        step = {"lstm": self._lstm, "gru": self._gru, "rnn": self._rnn}[self.node.op]
        hidden: dict[int, Any] = {}
        for time in range(self.steps)[:: -1 if direction == "reverse" else 1]:
            self.suffix = f"@{time}" if self.steps > 1 else ""
            rows = range(time * self.batch, (time + 1) * self.batch)
            state = step(
                index, lambda columns, rows=rows: self.part(projected, columns, rows), state
            )
            hidden[time] = state[0]
        self.suffix = ""
        sequence = self.joined([hidden[time] for time in range(self.steps)], 0)
        return dict(zip(("sequence", "hidden", "cell"), (sequence, *state), strict=False))

    def _lstm(self, index: int, inputs: Any, state: list[Any]) -> list[Any]:
        gate, squash, last = self.attrs["activations"]
        summed = self._summed(index, inputs, state[0])
        gates = {
            name: self.apply(squash if name == "cell" else gate, f"{name}_gate", part)
            for name, part in self._gates(summed, self.attrs["gates"]).items()
        }
        kept = self.mul("kept", gates["forget"], state[1])
        cell = self.mul("cell" if _is_zero(kept) else "admitted", gates["input"], gates["cell"])
        cell = self.add("cell", kept, cell)
        if bound := self.attrs.get("cell_clip"):
            cell = self.apply("clip", "clipped_cell", cell, bounds=(-bound, bound))
        return [self.mul("hidden", gates["output"], self.apply(last, "squashed", cell)), cell]

    def _rnn(self, index: int, inputs: Any, state: list[Any]) -> list[Any]:
        summed = self._summed(index, inputs, state[0])
        return [self.apply(self.attrs["activations"][0], "hidden", summed)]

    def _gru(self, index: int, inputs: Any, state: list[Any]) -> list[Any]:
        (gate, squash), (old,) = self.attrs["activations"], state
        first, new = range(2 * self.size), range(2 * self.size, self.rows)

        def recalled(role: str, hidden: Term, rows: range, bias: str = "") -> Term:
            return self.linear(role, hidden, self._kernel("hidden_kernels", index, rows), bias)

        if is_whole := self.attrs["linear_before_reset"]:
            whole = recalled("recalled", old, range(self.rows), self._hidden_bias(index))
        for_gates = self.part(whole, first) if is_whole else recalled("recalled", old, first)
        both = self.apply(gate, "gates", self.add("summed", inputs(first), for_gates))
        gates = self._gates(both, self.attrs["gates"][:2])
        if is_whole:
            for_new = self.mul("reset", gates["reset"], self.part(whole, new))
        else:
            for_new = recalled("recalled_new", self.mul("reset", gates["reset"], old), new)
        fresh = self.apply(squash, "new", self.add("summed_new", inputs(new), for_new))
        if _is_zero(old):
            return [self.apply("sub", "hidden", fresh, self.mul("first", gates["update"], fresh))]
        kept = self.mul("kept", gates["update"], self.apply("sub", "change", old, fresh))
        return [self.add("hidden", fresh, kept)]

    def _summed(self, index: int, inputs: Any, hidden: Term) -> Term:
        weights = self._kernel("hidden_kernels", index, range(self.rows))
        return self.add(
            "summed", inputs(range(self.rows)), self.linear("recalled", hidden, weights)
        )

    def _gates(self, joined: Term, names: Sequence[str]) -> dict[str, Term]:
        spans = (range(at * self.size, (at + 1) * self.size) for at in range(len(names)))
        return {name: self.part(joined, span) for name, span in zip(names, spans, strict=True)}

    # The layer's constants and first state, for one direction.

    def _kernel(self, key: str, index: int, rows: range) -> str:
        slots = self.attrs[key]
        has_own = len(slots) == len(self.directions)
        name = self.node.inputs[slots[index if has_own else 0]]
        shape = (len(rows), self.graph.tensors[name].shape[-1])
        if self.graph.tensors[name].shape == shape:
            return name
        start = rows.start + (0 if has_own else index * self.rows)

        def make() -> np.ndarray | None:
            values = self.writer.source.values(name)
            return None if values is None else values.reshape(-1, shape[1])[start:][: len(rows)]

        part = self.directions[index] + ".new" * bool(rows.start)
        return self.writer.derived([name], part, shape, make)

    def _biases(self, index: int) -> tuple[list[str], np.ndarray]:
        """Their tensors, and the values that go before and inside a GRU's reset gate."""
        names = [name for slot in self.attrs["biases"] if (name := self.node.input(slot))]
        if not names:
            return [], np.zeros((2, self.rows))
        values = np.concatenate([self.writer.known(name).ravel() for name in names])
        given, hidden = values.reshape(len(self.directions), 2, self.rows)[index]
        inside = hidden * (np.arange(self.rows) >= 2 * self.size)
        inside *= bool(self.attrs.get("linear_before_reset"))
        own = names[2 * index : 2 * index + 2] if len(names) > 1 else names
        return own, np.stack([given + hidden - inside, inside])

    def _input_bias(self, index: int) -> str:
        names, values = self._biases(index)
        part = self.directions[index]
        return self.writer.derived(names, part, (self.rows,), lambda: values[0]) if names else ""

    def _hidden_bias(self, index: int) -> str:
        names, values = self._biases(index)
        part = f"{self.directions[index]}.hidden"
        return (
            self.writer.derived(names[-1:], part, (self.rows,), lambda: values[1]) if names else ""
        )

    def _initial(self, slot: int, index: int) -> Term:
        name, layout = self.node.input(slot), self.attrs["state_layout"]
        if not name:
            return np.zeros((self.batch, self.size), np.float32)
        if self.graph.is_constant(name):
            return self.writer.known(name).take(index, layout.index("d"))
        stacked = self.turned(name, self.shape(name), layout, "dbh")
        stacked = self.reshaped(stacked, (len(self.directions) * self.batch, self.size))
        rows = range(index * self.batch, (index + 1) * self.batch)
        return self.part(stacked, range(self.size), rows)

    # Primitive nodes. Those that compute have a role, in which all steps share one scale.

    def shape(self, term: Term) -> Shape:
        return self.writer.tensors[term].shape if isinstance(term, str) else term.shape

    def linear(self, role: str, data: Term, weights: str, bias: str = "") -> Any:
        shape = (self.shape(data)[0], self.shape(weights)[0])
        if isinstance(data, str):
            return self._computed("linear", role, [data, weights, bias][: 2 + bool(bias)], shape)
        result = np.zeros(shape, np.float32)
        if data.any():
            result += data @ self._values(weights).T
        return result + self._values(bias) if bias else result

    def add(self, role: str, first: Term, second: Term) -> Term:
        if _is_zero(first) or _is_zero(second):
            return second if _is_zero(first) else first
        return self.apply("add", role, first, second)

    def mul(self, role: str, gate: Term, other: Term) -> Term:
        return other if _is_zero(other) else self.apply("mul", role, gate, other)

    def apply(self, op: str, role: str, *terms: Term, **attrs: Any) -> str:
        names = [self._named(term, role) for term in terms]
        return self._computed(op, role, names, self.shape(terms[0]), **attrs)

    def part(self, term: Term, columns: range, rows: range | None = None) -> Term:
        rows = range(self.shape(term)[0]) if rows is None else rows
        if not isinstance(term, str):
            return term[rows.start : rows.stop, columns.start : columns.stop]
        shape = (len(rows), len(columns))
        spans = tuple((span.start, len(span), 1) for span in (rows, columns))
        return (
            term if shape == self.shape(term) else self._moved("slice", [term], shape, spans=spans)
        )

    def joined(self, names: Sequence[str], axis: int) -> str:
        if len(names) == 1:
            return names[0]
        shape = tuple(
            n * len(names) if a == axis else n for a, n in enumerate(self.shape(names[0]))
        )
        return self._moved("concat", names, shape, axis=axis)

    def reshaped(self, name: str, shape: Shape) -> str:
        return name if self.shape(name) == shape else self._moved("reshape", [name], shape)

    def turned(self, name: str, shape: Shape, order: str, wanted: str) -> str:
        """A tensor whose elements lie as `wanted`, from one that has `shape` in `order`."""
        perm = tuple(map(order.index, wanted))
        if keeps_order(shape, perm):
            return name
        turned = tuple(shape[axis] for axis in perm)
        return self._moved("transpose", [self.reshaped(name, shape)], turned, perm=perm)

    def _values(self, name: str) -> np.ndarray:
        made = self.writer.made.get(name)
        values = made() if made else self.writer.source.values(name)
        return np.zeros(self.shape(name), np.float32) if values is None else values

    def _named(self, term: Term, role: str) -> str:
        if isinstance(term, str):
            return term
        name = unused_name(f"{self.prefix}/{role}.initial", self.writer.tensors)
        return self.writer.constant(name, term.shape, lambda: term)

    def _computed(self, op: str, role: str, inputs: list[str], shape: Shape, **attrs: Any) -> str:
        name = self._result(op, role, inputs, shape, attrs)
        self.writer.roles[f"{self.prefix}/{role}"].append(name)
        return name

    def _moved(self, op: str, inputs: Sequence[str], shape: Shape, **attrs: Any) -> str:
        return self._result(op, op, inputs, shape, attrs)

    def _result(self, op: str, role: str, inputs: Sequence[str], shape: Shape, attrs: Any) -> str:
        name = unused_name(f"{self.prefix}/{role}{self.suffix}", self.writer.tensors)
        self.writer.tensors[name] = Tensor(name, shape)
        self._add_node(op, inputs, [name], attrs)
        return name

    def _add_node(self, op: str, inputs: Sequence[str], outputs: list[str], attrs: Any) -> None:
        name = outputs[0] if outputs[0] not in self.node.outputs else f"{outputs[0]} (result)"
        self.writer.nodes.append(
            Node(name, op, tuple(inputs), tuple(outputs), attrs, self.node.op, self.node.module)
        )


def _is_zero(term: Term) -> bool:
    return not isinstance(term, str) and not term.any()
