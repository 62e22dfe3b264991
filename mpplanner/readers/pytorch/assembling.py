"""From a walked program to a Graph and its steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from mpplanner.graph.model import Kind, Node, Tensor
from mpplanner.readers.pytorch import aten
from mpplanner.readers.pytorch.trace import Call, Value
from mpplanner.runnable.program import Step


@dataclass(frozen=True)
class Filler:
    """Rebuilds a nested structure, with new tensors where it had Values."""

    leaves: tuple[Any, ...]
    slots: tuple[int, ...]
    structure: TreeSpec

    @classmethod
    def of(cls, leaves: Sequence[Any], structure: TreeSpec) -> Filler:
        slots = tuple(i for i, leaf in enumerate(leaves) if isinstance(leaf, Value))
        return cls(tuple(None if isinstance(x, Value) else x for x in leaves), slots, structure)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        leaves = list(self.leaves)
        for slot, tensor in zip(self.slots, tensors, strict=True):
            leaves[slot] = tensor
        return tree_unflatten(leaves, self.structure)


@dataclass(frozen=True)
class _Invocation:
    function: Callable[..., Any]
    arguments: Filler
    kept: tuple[int, ...]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        result = self.function(**self.arguments(tensors))
        results = [result] if isinstance(result, torch.Tensor) else tree_leaves(result)
        return [results[index] for index in self.kept]


def name_values(values: Sequence[Value]) -> list[Value]:
    """The distinct values, with `#2` and so on added where folding gave several one name."""
    distinct = list(dict.fromkeys(values))
    seen: Counter[str] = Counter()
    for value in sorted(distinct, key=lambda value: value.is_folded):
        seen[value.name] += 1
        if seen[value.name] > 1:
            value.name = f"{value.name}#{seen[value.name]}"
    return distinct


def likely_sample_axis(value: Value, calls: Sequence[Call]) -> int | None:
    """For a model that was only seen with one sample: where a result would put more."""
    for call in calls:
        results = list(call.outputs.values())
        if call.batch_axes is not None and value in results:
            return call.batch_axes[results.index(value) - len(results)]
    return value.shape.index(1) if 1 in value.shape[:2] else None


def to_tensor(value: Value) -> Tensor:
    aliases = tuple(name for name in dict.fromkeys(value.aliases) if name != value.name)
    return Tensor(
        value.name, value.shape, value.kind, str(value.dtype).removeprefix("torch."), aliases
    )


def to_node(call: Call) -> Node:
    leading = [call.arguments.get(key) for key in aten.LEADING.get(call.op, ())]
    inputs = tuple(value.name if value else "" for value in leading or call.operands)
    outputs = tuple(value.name for value in call.outputs.values())
    return Node(call.name, call.op, inputs, outputs, call.attrs, call.source_op, call.module)


def to_step(call: Call) -> Step:
    invocation = _Invocation(
        call.function, Filler.of(*tree_flatten(call.arguments)), tuple(call.outputs)
    )
    inputs = tuple(value.name for value in call.operands)
    outputs = tuple(value.name for value in call.outputs.values())
    return Step(call.name, invocation, inputs, outputs, call.batch_axes or _batch_axes(call))


def _batch_axes(call: Call) -> tuple[int | None, ...] | None:
    """Convolutions and pools take batches themselves, which is faster than vmap."""
    if call.op not in ("conv", "conv_transpose", "max_pool", "avg_pool"):
        return None
    data, *weights = call.operands
    has_batch = len(data.shape) == (len(weights[0].shape) if weights else 4)
    if not has_batch or not all(value.is_constant for value in weights):
        return None
    return (0, *[None] * len(weights), *[0] * len(call.outputs))


def held_values(values: Sequence[Value]) -> dict[str, torch.Tensor]:
    return {value.name: value.data for value in values if value.kind is not Kind.ACTIVATION}
