"""Between a caller's batches and stacks of samples.

A stack has the shape (samples, *tensor.shape). Its first axis is the sample axis of every tensor
of the model, whatever the model does with its own axes. These functions serve arrays and tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import is_array


def stack_inputs(graph: Graph, values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """One stack per graph input, all of one length."""
    stacks = {name: _stack(graph, name, values.get(name), where) for name in graph.inputs}
    count = max((len(stack) for stack in stacks.values()), default=0)
    for name, stack in stacks.items():
        if len(stack) == count:
            continue
        if len(stack) != 1 or graph.sample_axis(name) is not None:
            lengths = ", ".join(f"{key!r} has {len(item)}" for key, item in stacks.items())
            raise DataError(f"The inputs of {where} differ in their number of samples: {lengths}.")
        stacks[name] = stack[[0] * count]
    return stacks


def unstack(stack: Any, axis: int | None) -> Any:
    """The batch that a stack stands for, joined along the tensor's own sample axis."""
    shape = tuple(stack.shape[1:])
    if axis is None or axis >= len(shape):
        return stack[0] if stack.shape[0] == 1 else stack
    for position in range(axis):
        stack = stack.swapaxes(position, position + 1)
    return stack.reshape(*shape[:axis], stack.shape[axis] * shape[axis], *shape[axis + 1 :])


def _stack(graph: Graph, name: str, value: Any, where: str) -> Any:
    if not is_array(value):
        found = "missing" if value is None else f"a {type(value).__name__}"
        raise DataError(f"Input {name!r} of {where} is {found}; it must be a tensor or an array.")
    shape, given, axis = graph.tensors[name].shape, tuple(value.shape), graph.sample_axis(name)
    if given == shape:
        return value[None]
    if given[1:] == shape:
        return value
    if axis is not None and len(given) == len(shape) > axis:
        others = shape[:axis] + shape[axis + 1 :]
        if given[:axis] + given[axis + 1 :] == others and shape[axis] == 1:
            for position in range(axis, 0, -1):
                value = value.swapaxes(position, position - 1)
            return value.reshape(given[axis], *shape)
    expected = ", ".join("N" if i == axis else str(size) for i, size in enumerate(shape))
    raise DataError(
        f"Input {name!r} of {where} has the shape {given}, but the model takes ({expected}). "
        + shape_advice(given, shape)
    )


def shape_advice(given: tuple[int, ...], shape: tuple[int, ...]) -> str:
    """What to do about a batch of the shape `given`, for a model that takes `shape`."""
    if given == shape[1:]:
        return "Add a leading batch axis."
    if given[1:] == shape[1:]:
        return f"This model runs only batches of {shape[0]}."
    if sorted(given[1:]) == sorted(shape[1:]):
        rest = range(1, len(given))
        for order in ((0, rest[-1], *rest[:-1]), (0, *rest[1:], 1)):  # channels first, or last
            if tuple(given[axis] for axis in order[1:]) == shape[1:]:
                return f"The axes are in another order: transpose the data to the axes {order}."
        return "The axes are in another order: transpose the data."
    if [n for n in shape[1:] if n != 1] in ([n for n in x if n != 1] for x in (given, given[1:])):
        return "Reshape the data: only axes of length 1 differ."
    if sorted(n for n in shape[1:] if n != 1) == sorted(n for n in given[1:] if n != 1):
        return f"The axes are in another order: transpose and reshape each sample to {shape[1:]}."
    if len(given) == len(shape) == 4:
        for axis, sides in ((1, slice(2, 4)), (3, slice(1, 3))):
            if given[sides] == shape[sides] and shape[axis] <= 4:
                return f"Convert the data from {given[axis]} channel(s) to {shape[axis]}."
    return "Resize, crop or pad every batch to that shape."
