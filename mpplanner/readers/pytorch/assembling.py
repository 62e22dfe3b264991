"""From a walked program to a Graph and its steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_flatten, tree_leaves

from mpplanner.errors import ModelError
from mpplanner.graph.model import Graph, Kind, Node, Parameter, Tensor
from mpplanner.readers.pytorch import aten
from mpplanner.readers.pytorch.cutting import cut_calls
from mpplanner.readers.pytorch.example import Example
from mpplanner.readers.pytorch.folding import simplify
from mpplanner.readers.pytorch.interpreter import Interpreter
from mpplanner.readers.pytorch.trace import CallTemplate, TracedCall, Value, values_in
from mpplanner.simulation.data.binding import is_array, leaves
from mpplanner.simulation.program import Program, Step


def assemble(
    program: ExportedProgram,
    walked: Interpreter,
    sample: Example,
    name: str,
    parameters: tuple[Parameter, ...],
) -> Program:
    outputs = values_in(walked.results)
    if not outputs:
        raise ModelError("The model returns no tensor, so there is nothing to plan.")
    calls, updates = walked.trace.calls, list(walked.updates.values())
    pack, axes = CallTemplate.of(walked.results, program.call_spec.out_spec), sample.output_axes
    if sample.outputs:
        given = {value.name for value in walked.inputs}
        calls, outputs = cut_calls(calls, [*outputs, *updates], sample.outputs, given)
        pack, axes = (
            CallTemplate.of(*tree_flatten(tuple(outputs) if outputs[1:] else outputs[0])),
            None,
        )
    calls = simplify(calls, [*outputs, *updates])
    touched = [value for call in calls for value in (*call.operands, *call.outputs.values())]
    shifted = (new for new in walked.updates.values() if new.kind is Kind.STATE)
    values = _name_values([*walked.inputs, *touched, *outputs, *shifted])
    guessed_axes = [_likely_sample_axis(value, calls) for value in outputs]
    output_axes = zip(outputs, axes or guessed_axes, strict=True)
    graph = Graph(
        tensors={value.name: _to_tensor(value) for value in values},
        nodes=tuple(map(_to_node, calls)),
        inputs=tuple(value.name for value in walked.inputs),
        outputs=tuple(value.name for value in outputs),
        name=name,
        parameters=parameters,
        sample_axes={value.name: axis for value, axis in output_axes} | dict(sample.input_axes),
        notes=(*sample.notes, *dict.fromkeys(walked.trace.notes)),
        own_states={
            old.name: new.name
            for old, new in walked.updates.items()
            if old in values and new in values and not new.is_constant
        },
    )
    return Program(
        graph,
        tuple(map(_to_step, calls)),
        _held_values(values),
        pack,
        {key: item for key, item in leaves(sample.arguments).items() if not is_array(item)},
    )


@dataclass(frozen=True)
class _Invocation:
    function: Callable[..., Any]
    arguments: CallTemplate
    kept: tuple[int, ...]
    gives_integers: bool

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        if self.gives_integers:  # autograd refuses some such ops, as cumsum with a dtype
            tensors = tuple(tensor.detach() for tensor in tensors)
        result = self.function(**self.arguments(tensors))
        results = [result] if isinstance(result, torch.Tensor) else tree_leaves(result)
        return [results[index] for index in self.kept]


def _name_values(values: Sequence[Value]) -> list[Value]:
    """The distinct values, with `#2` and so on added where folding gave several one name."""
    distinct = list(dict.fromkeys(values))
    seen: Counter[str] = Counter()
    for value in sorted(distinct, key=lambda value: value.is_folded):
        seen[value.name] += 1
        if seen[value.name] > 1:
            value.name = f"{value.name}#{seen[value.name]}"
    return distinct


def _likely_sample_axis(value: Value, calls: Sequence[TracedCall]) -> int | None:
    """For a model that was only seen with one sample: where a result would put more."""
    for call in calls:
        results = list(call.outputs.values())
        if call.batch_axes is not None and value in results:
            return call.batch_axes[results.index(value) - len(results)]
    return value.shape.index(1) if 1 in value.shape[:2] else None


def _to_tensor(value: Value) -> Tensor:
    aliases = tuple(name for name in dict.fromkeys(value.aliases) if name != value.name)
    return Tensor(
        value.name, value.shape, value.kind, str(value.dtype).removeprefix("torch."), aliases
    )


def _to_node(call: TracedCall) -> Node:
    leading = [call.arguments.get(key) for key in aten.LEADING.get(call.op, ())]
    inputs = tuple(value.name if value else "" for value in leading or call.operands)
    outputs = tuple(value.name for value in call.outputs.values())
    op, attrs = call.op, _attrs(call)
    if op in ("reduce_max", "reduce_min") and list(call.outputs) == [
        1
    ]:  # only the indices are read
        op, attrs = (
            "argmax",
            {"axis": attrs["axes"][0], "largest": op == "reduce_max", "last": False},
        )
    return Node(call.name, op, inputs, outputs, attrs, call.source_op, call.module)


def _attrs(call: TracedCall) -> dict[str, Any]:
    """Results that nothing reads are gone by now. One such as a pool's indices makes a variant."""
    if "starts" in call.attrs:
        return call.attrs | {"starts": tuple(call.attrs["starts"][i] for i in call.outputs)}
    has_by_products = "results" not in call.attrs and list(call.outputs) != [0]
    return call.attrs | {"variant": True} if has_by_products else call.attrs


def _to_step(call: TracedCall) -> Step:
    dtypes = [value.dtype for value in call.outputs.values()]
    invocation = _Invocation(
        call.function,
        CallTemplate.of(*tree_flatten(call.arguments)),
        tuple(call.outputs),
        not any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes),
    )
    inputs = tuple(value.name for value in call.operands)
    outputs = tuple(value.name for value in call.outputs.values())
    return Step(call.name, invocation, inputs, outputs, call.batch_axes or _batch_axes(call))


def _batch_axes(call: TracedCall) -> tuple[int | None, ...] | None:
    """Convolutions and pools take batches themselves, which is faster than vmap."""
    if call.op not in ("conv", "conv_transpose", "max_pool", "avg_pool"):
        return None
    data, *weights = call.operands
    has_batch = len(data.shape) == (len(weights[0].shape) if weights else 4)
    if not has_batch or not all(value.is_constant for value in weights):
        return None
    return (0, *[None] * len(weights), *[0] * len(call.outputs))


def _held_values(values: Sequence[Value]) -> dict[str, torch.Tensor]:
    return {value.name: value.data for value in values if value.kind is not Kind.ACTIVATION}
