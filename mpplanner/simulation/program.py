"""A graph's nodes as torch functions of one sample, run on stacks of samples.

A step is written for the shapes in the graph, which are those of one sample. `torch.vmap` lifts
it to a stack of shape (samples, *shape). So a model captured at one batch size runs at any, and
axis 0 of every value is the sample axis even where the model folds samples into other axes.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import torch

from mpplanner.errors import ModelError, first_line
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.stacking import unstack

Values = Mapping[str, torch.Tensor]
Observer = Callable[[str, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Step:
    """How to compute one node. `function` takes one tensor per input and changes none of them."""

    node: str
    function: Callable[..., torch.Tensor | Sequence[torch.Tensor]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # For a function that vmap cannot lift but that takes batches itself: the batch axis of each
    # input (None for a weight) and then of each output.
    batch_axes: tuple[int | None, ...] | None = None
    takes_stacks: bool = False  # it works as well on values with a leading axis


@dataclass(frozen=True, eq=False)
class Program:
    """One step per node of `graph`, in its order, with the values of its constants and states."""

    graph: Graph
    steps: tuple[Step, ...]
    constants: Values
    # Builds what the user's model returns from one batched tensor per graph output.
    pack: Callable[[list[torch.Tensor]], Any] = tuple
    # Arguments that are not tensors, under their dotted names, as they were when captured.
    fixed_arguments: Mapping[str, Any] = field(default_factory=dict)
    edited: frozenset[str] = frozenset()  # the constants that are not the model's own

    @cached_property
    def last_uses(self) -> tuple[tuple[str, ...], ...]:
        """For each step, the values that no later step reads."""
        last = {n: i for i, step in enumerate(self.steps) for n in (*step.inputs, *step.outputs)}
        dead: list[list[str]] = [[] for _ in self.steps]
        for name, index in last.items():
            if name not in self.constants:
                dead[index].append(name)
        return tuple(map(tuple, dead))

    @property
    def device(self) -> torch.device:
        return next((value.device for value in self.constants.values()), torch.device("cpu"))

    def to(self, device: torch.device | str) -> Program:
        """The same program on a device, with 2-D kernels in the layout that convolves fastest."""
        kernels = {node.inputs[1] for node in self.graph.nodes if node.op == "conv"}
        constants = {name: value.to(device) for name, value in self.constants.items()}
        for name in kernels.intersection(constants):
            if constants[name].ndim == 4:
                constants[name] = constants[name].contiguous(memory_format=torch.channels_last)
        return replace(self, constants=constants)

    def places(self, node: str, sources: Sequence[str], output: str) -> torch.Tensor:
        """What a node makes of its `sources`, if their elements are numbered in turn from 1."""
        step, values, first = next(x for x in self.steps if x.node == node), {}, 1
        for name in sources:
            shape = torch.Size(self.graph.tensors[name].shape)
            values[name] = (first + torch.arange(shape.numel())).float().reshape(shape)
            first += shape.numel()
        given = (values[x] if x in values else self.constants[x].cpu() for x in step.inputs)
        return _as_tuple(step.function(*given))[step.outputs.index(output)].long()

    def as_far_as(self, names: Collection[str]) -> Program:
        """Without the steps after the last one that makes any of these values."""
        names = set(names)
        makers = (n for n, step in enumerate(self.steps, 1) if names.intersection(step.outputs))
        return replace(self, steps=self.steps[: max(makers, default=1)])

    def with_constants(self, values: Values) -> Program:
        constants = {**self.constants, **values}
        return replace(self, constants=constants, edited=self.edited.union(values))

    def run(
        self,
        inputs: Values,
        constants: Values | None = None,
        observe: Observer | None = None,
        wanted: Sequence[str] | None = None,
    ) -> dict[str, torch.Tensor]:
        """Stacks of the `wanted` tensors, by default the outputs, from stacks of the inputs.

        `constants` replace the program's own. `observe` sees each input and each result, and
        what it returns is used in its place.
        """
        wanted = self.graph.outputs if wanted is None else wanted
        fixed = ChainMap(cast(Any, constants or {}), cast(Any, self.constants))
        observe = observe or (lambda name, value: value)
        stacks = {name: observe(name, value) for name, value in inputs.items()}
        count = next(iter(stacks.values())).shape[0]
        for step, dead in zip(self.steps, self.last_uses, strict=True):
            for name, value in zip(step.outputs, run_step(step, stacks, fixed), strict=True):
                stacks[name] = observe(name, _repeated(value, count))
            for name in dead:
                if name not in wanted:
                    del stacks[name]
        return {n: stacks[n] if n in stacks else _repeated(fixed[n][None], count) for n in wanted}


def run_step(step: Step, stacks: Values, constants: Values) -> tuple[torch.Tensor, ...]:
    """The stacks that one step gives. An input that is not in `stacks` is a constant."""
    if step.takes_stacks and not stacks.keys().isdisjoint(step.inputs):
        return tuple(
            step.function(*(stacks[x] if x in stacks else constants[x] for x in step.inputs))
        )
    stacked = [name in stacks for name in step.inputs]
    values = [stacks[name] if name in stacks else constants[name] for name in step.inputs]
    count = next((v.shape[0] for v, each in zip(values, stacked, strict=True) if each), 1)
    try:
        if step.batch_axes is not None:
            return _run_as_batch(step, values, stacked, count)
        if count > 1:
            try:
                return _run_mapped(step, values, stacked)
            except (RuntimeError, ValueError):
                pass  # vmap refuses some functions, such as those that branch on a value
        return _run_singly(step, values, stacked, count)
    except (RuntimeError, ValueError, IndexError) as error:
        raise ModelError(
            f"Node {step.node!r} fails on this data ({first_line(error)}). "
            "Check that the data is what the model takes."
        ) from error


def _repeated(stack: torch.Tensor, count: int) -> torch.Tensor:
    return stack if stack.shape[0] == count else stack.expand(count, *stack.shape[1:])


def _as_tuple(result: torch.Tensor | Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def _run_mapped(
    step: Step, values: list[torch.Tensor], stacked: list[bool]
) -> tuple[torch.Tensor, ...]:
    axes = tuple(0 if each else None for each in stacked)
    # vmap loops over an op that it has no rule for, and says so from C++, past any filter.
    set_warning = torch._C._functorch._set_vmap_fallback_warning_enabled  # type: ignore[attr-defined]
    set_warning(False)
    try:
        return _as_tuple(torch.vmap(step.function, in_dims=axes)(*values))
    finally:
        set_warning(True)


def _run_singly(
    step: Step, values: list[torch.Tensor], stacked: list[bool], count: int
) -> tuple[torch.Tensor, ...]:
    results = [
        _as_tuple(step.function(*(v[i] if s else v for v, s in zip(values, stacked, strict=True))))
        for i in range(count)
    ]
    if count == 1:
        return tuple(value[None] for value in results[0])
    return tuple(torch.stack(column) for column in zip(*results, strict=True))


def _run_as_batch(
    step: Step, values: list[torch.Tensor], stacked: list[bool], count: int
) -> tuple[torch.Tensor, ...]:
    assert step.batch_axes is not None
    batches = [
        value if axis is None else unstack(value if each else _repeated(value[None], count), axis)
        for value, each, axis in zip(values, stacked, step.batch_axes, strict=False)
    ]
    results = zip(_as_tuple(step.function(*batches)), step.batch_axes[len(values) :], strict=True)
    return tuple(
        result.unflatten(axis or 0, (count, -1)).movedim(axis or 0, 0) for result, axis in results
    )
