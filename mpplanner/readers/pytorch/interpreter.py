"""Running an exported program's graph on one sample, into a Trace."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_map

from mpplanner.errors import ModelError, first_line
from mpplanner.graph.model import Kind
from mpplanner.readers.pytorch import aten, dynamic_shapes, source_location
from mpplanner.readers.pytorch.capture import out_of_place
from mpplanner.readers.pytorch.compounds import COMPOUNDS
from mpplanner.readers.pytorch.control import CONTROL_FLOW
from mpplanner.readers.pytorch.emitting import emit
from mpplanner.readers.pytorch.trace import CallTemplate, NotATensorError, Trace, Value, values_in
from mpplanner.readers.pytorch.unbatch_shapes import for_one_sample

# Regions that only switch a mode, and how many arguments come before the region's graph.
_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


@dataclass(frozen=True)
class Interpreter:
    trace: Trace
    inputs: list[Value]
    results: list[Any]  # the flattened return value: Values and plain values
    updates: dict[Value, Value]  # each buffer that the model writes, with its new value
    ragged: Mapping[str, bool]  # each line whose sizes depend on the data: whether they are bounded


def walk(
    program: ExportedProgram,
    held: Mapping[str, torch.Tensor],
    arguments: Mapping[str, Any],
    baked_batch: int = 1,
    largest: bool = False,
) -> Interpreter:
    """`held` has the program's tensors by name, and `arguments` its flattened inputs in order.

    `baked_batch` is a batch size that the graph's own shapes state, to be divided out of them.
    If `largest`, sizes that depend on the data are the largest possible, not those of this sample.
    """
    signature = program.graph_signature
    states = {s.target for s in signature.output_specs if s.kind is OutputKind.BUFFER_MUTATION}
    constants = _constants(held, states)
    given = [
        Value(name, Kind.ACTIVATION, item) if isinstance(item, torch.Tensor) else item
        for name, item in arguments.items()
    ]
    pending = iter(given)
    placeholders = [
        next(pending) if spec.kind is InputKind.USER_INPUT else constants.get(spec.target or "")
        for spec in signature.input_specs
    ]
    device = next((value.data.device for value in values_in(given)), None)
    walker = _Walker(device, baked_batch, largest)
    with torch.no_grad():
        outputs = walker.run(program.graph_module, placeholders)
    pairs = list(zip(outputs, signature.output_specs, strict=True))
    results = [output for output, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]
    written = (pair for pair in pairs if pair[1].kind is OutputKind.BUFFER_MUTATION)
    updates = {constants[spec.target or ""]: output for output, spec in written}
    return Interpreter(walker.trace, values_in(given), results, updates, walker.ragged)


def identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for two tensors that are the same memory, as tied weights are."""
    storage = tensor.untyped_storage()._cdata
    return (storage, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _constants(held: Mapping[str, torch.Tensor], states: set[str | None]) -> dict[str, Value]:
    distinct: dict[tuple[Any, ...], Value] = {}
    for name, tensor in held.items():
        if identity(tensor) in distinct:
            distinct[identity(tensor)].aliases.append(name)
        else:
            kind = Kind.STATE if name in states else Kind.CONSTANT
            distinct[identity(tensor)] = Value(name, kind, tensor.detach())
    return {name: distinct[identity(tensor)] for name, tensor in held.items()}


class _Walker:
    def __init__(self, device: torch.device | None, baked_batch: int, largest: bool) -> None:
        self.trace, self.device, self.baked_batch = Trace(), device, baked_batch
        self.largest = largest
        self.ragged: dict[str, bool] = {}
        self.holders: dict[Value, int] = {}  # how many nodes still stand for each activation

    def run(self, module: fx.GraphModule, placeholders: Sequence[Any]) -> Any:
        nodes = _live_nodes(module.graph)
        last_reader = {source: node for node in nodes for source in node.all_input_nodes}
        inputs = module.graph.find_nodes(op="placeholder")
        known: dict[fx.Node, Any] = dict(zip(inputs, placeholders, strict=True))
        self._hold(placeholders, 1)
        for node in nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                known[node] = operator.attrgetter(str(node.target))(module)
            elif node.op == "call_function":
                known[node] = self._call(node, *tree_map(self._plain, (tuple(args), dict(kwargs))))
                self._hold(known[node], 1)
                for source in node.all_input_nodes:
                    if last_reader[source] is node and source.op != "placeholder":
                        self._hold(known[source], -1)

    def _hold(self, result: Any, change: int) -> None:
        """Examples are dropped after their last use, so that memory stays that of one cut."""
        for value in values_in(result):
            self.holders[value] = self.holders.get(value, 0) + change
            if not self.holders[value] and value.kind is Kind.ACTIVATION:
                value.data = torch.empty(0)

    def _plain(self, argument: Any) -> Any:
        if isinstance(argument, torch.dtype) and argument.is_floating_point:
            return torch.float32
        return self.device if isinstance(argument, torch.device) else argument

    def _call(self, node: fx.Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = aten.name_of(node.target)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if name in _WRAPPERS:
            region, *operands = args[_WRAPPERS[name] :]
            return self.run(region, operands)
        if stack := node.meta.get("nn_module_stack"):
            self.trace.module = list(stack.values())[-1][0]
        self.trace.where = source_location.where_traced(node) or self.trace.where
        if self.baked_batch > 1:
            args = for_one_sample(node, args, self.baked_batch)
        try:
            if name in CONTROL_FLOW:
                return CONTROL_FLOW[name](self.trace, self.run, *args, **kwargs)
            if name in COMPOUNDS:
                return COMPOUNDS[name](self.trace, *args, **kwargs)
            if aten.is_composite(node.target, args):
                return self._expanded(node.target, args, kwargs)
            if node.meta.get("unbacked_bindings") and dynamic_shapes.deciders(name, args):
                return self._of_varying_size(node.target, args, kwargs)
            return emit(self.trace, out_of_place(node.target), *args, **kwargs)
        except NotATensorError:
            raise ModelError(
                f"The model cannot be captured{self.trace.where}. It turns a tensor into a "
                f"Python value ({name}), so its graph depends on the data. Keep that a tensor."
            ) from None
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            raise ModelError(
                f"{self.trace.module}:{name} cannot be run on one sample{self.trace.where} "
                f"({first_line(error)}). Check the input shapes against those that the model was "
                "exported with."
            ) from error

    def _of_varying_size(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, where, first = aten.name_of(target), self.trace.where, len(self.trace.calls)
        if self.device == torch.device("meta"):
            raise ModelError(
                f"The size of the result{where} depends on the data, and the model is on the meta "
                "device, which holds none. Load its weights."
            )
        self.ragged[where] = self.ragged.get(where, True) and dynamic_shapes.has_bound(name)
        widens = self.largest and dynamic_shapes.has_bound(name)
        with dynamic_shapes.at_largest(name, args) if widens else contextlib.nullcontext():
            result = emit(self.trace, target, *args, **kwargs)
        for call in self.trace.calls[first:]:
            shapes = tuple(value.shape for value in call.outputs.values())
            call.function = dynamic_shapes.SameSize(call.function, shapes, where)
        return result

    def _expanded(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Walk the simpler ops that PyTorch itself computes `target` with."""
        operands, arguments = (
            values_in((args, kwargs)),
            CallTemplate.of(*tree_flatten((args, kwargs))),
        )

        def call(*tensors: torch.Tensor) -> Any:
            positional, named = arguments(tensors)
            return target.decompose(*positional, **named)

        # Detaching keeps a tensor that is passed twice from being traced as one.
        parts = make_fx(call)(*(value.data.detach() for value in operands))
        walker = _Walker(self.device, 1, self.largest)
        walker.trace, walker.holders = self.trace, self.holders
        return walker.run(parts, operands)


def _live_nodes(graph: fx.Graph) -> list[fx.Node]:
    """The nodes that the outputs need, which leaves out torch.export's assertions."""
    live = set(graph.find_nodes(op="output"))
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in live]
