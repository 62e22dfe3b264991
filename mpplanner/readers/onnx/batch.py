"""Finding the sample axis, and freeing one whose length is baked into the file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mpplanner.errors import ModelError
from mpplanner.readers.onnx.editing import Editor, attribute, is_op, name_of, operand, results
from mpplanner.readers.onnx.inputs import Input, Shape, unit_axis
from mpplanner.readers.onnx.tracing import ShapeTrace

_RECURRENT = ("LSTM", "GRU", "RNN")
_MOST_TRIES = 8


@dataclass(frozen=True)
class Traced:
    """A model traced for one sample and, where its batch is free, for several."""

    inputs: Mapping[str, Input]
    one: ShapeTrace
    several: ShapeTrace | None = None
    notes: tuple[str, ...] = ()

    def sample_axis(self, value: ir.Value) -> int | None:
        if name_of(value) in self.inputs:
            return self.inputs[name_of(value)].axis
        if self.several is None:
            return unit_axis(self.one[value].shape)
        return _growing_axis(self.one[value].shape, self.several[value].shape)


def trace(model: ir.Model, inputs: Mapping[str, Input]) -> Traced:
    editor = Editor(model)
    first = ShapeTrace(editor, {name: each.shape for name, each in inputs.items()})
    if any(each.batch for each in inputs.values()):
        return _with_several(Traced(inputs, first))
    if freed := _freed_by_recurrence(first, inputs):
        return freed
    lengths = {each.shape[0] for each in inputs.values() if len(each.shape) > 1}
    if len(lengths) != 1 or (baked := lengths.pop()) <= 1:
        return Traced(inputs, first)
    if freed := _freed(first, inputs, baked, dict.fromkeys(inputs, 0)):
        return freed
    if any(each.axis is not None and len(each.shape) < 4 for each in inputs.values()):
        return Traced(inputs, first)  # such as (time, 1, features)
    note = (
        f"The first axis of the inputs, of length {baked}, cannot be split into samples: sizes "
        f"are for all {baked}. If it is a batch, export with a batch of 1 or a dynamic one."
    )
    return Traced({n: replace(each, axis=None) for n, each in inputs.items()}, first, None, (note,))


def _with_several(traced: Traced) -> Traced:
    shapes = {name: each.at(2) for name, each in traced.inputs.items()}
    try:
        return replace(traced, several=ShapeTrace(traced.one.editor, shapes, traced.one))
    except ModelError:
        inputs = {name: replace(each, batch=None) for name, each in traced.inputs.items()}
        note = "The file names a batch dimension, but its shapes only work for a batch of 1."
        return replace(traced, inputs=inputs, notes=(note,))


def _growing_axis(fewer: Shape, more: Shape) -> int | None:
    if len(fewer) != len(more):
        return None
    return next((axis for axis, size in enumerate(fewer) if size != more[axis]), None)


def _freed_by_recurrence(whole: ShapeTrace, inputs: Mapping[str, Input]) -> Traced | None:
    """A recurrent layer says what the batch is. Its state, and perhaps its data, has it second."""
    node = next((node for node in whole.editor.graph if is_op(node, *_RECURRENT)), None)
    shapes = {name: each.shape for name, each in inputs.items() if len(each.shape) > 1}
    if node is None or not shapes or 1 in next(iter(shapes.values()))[:1]:
        return None
    baked = whole[operand(node, 0)].shape[1 - attribute(node, "layout", 0)]
    options = [[axis for axis in (0, 1) if shape[axis] == baked] for shape in shapes.values()]
    for axes in itertools.islice(itertools.product(*options), _MOST_TRIES * (baked > 1)):
        if freed := _freed(whole, inputs, baked, dict(zip(shapes, axes, strict=True))):
            return freed
    return None


def _freed(
    whole: ShapeTrace, inputs: Mapping[str, Input], baked: int, axes: Mapping[str, int]
) -> Traced | None:
    """A copy of the model that takes any batch, if every node keeps its samples apart."""
    free = dict(inputs)
    for name, axis in axes.items():
        if (shape := inputs[name].shape)[axis : axis + 1] == (baked,):
            free[name] = Input((*shape[:axis], 1, *shape[axis + 1 :]), axis, "batch")
    editor = Editor(whole.editor.model.clone())

    def mend(one: ShapeTrace, node: ir.Node) -> None:
        if is_op(node, "Reshape"):
            _free_reshape(node, one, whole, baked)
        elif is_op(node, *_RECURRENT):
            _free_first_state(node, one)

    try:
        one = ShapeTrace(editor, {name: each.shape for name, each in free.items()}, mend=mend)
    except ModelError:
        return None
    if not all(_keeps_samples_apart(node, one, whole, baked) for node in editor.graph):
        return None
    note = f"The file has a batch of {baked} baked in. It is sized for one sample."
    return _with_several(Traced(free, one, None, (note,)))


def _free_reshape(node: ir.Node, one: ShapeTrace, whole: ShapeTrace, baked: int) -> None:
    """Put -1 in the target shape, on the axis that the samples move to."""
    before, after = whole[node.inputs[0]].shape, list(whole[node.outputs[0]].shape)
    axis = _growing_axis(one[node.inputs[0]].shape, before)
    if axis is None:
        return
    start, end = math.prod(before[:axis]), math.prod(before[: axis + 1])
    overlapping = [
        index
        for index, size in enumerate(after)
        if math.prod(after[:index]) < end and math.prod(after[: index + 1]) > start
        if size % baked == 0
    ]
    if overlapping:
        after[min(overlapping, key=lambda index: after[index] != baked)] = -1
        shape = one.editor.constant(f"{node.name}.shape", np.array(after, np.int64))
        node.replace_input_with(1, shape)


def _free_first_state(node: ir.Node, one: ShapeTrace) -> None:
    """Zeros and whole lengths go without saying. Any other constant there is the whole batch's."""
    layout, data = attribute(node, "layout", 0), one[node.inputs[0]].shape
    for slot, value in enumerate(node.inputs[4:7], 4):
        if value is None:
            continue
        known, batch = one[value].tensor, one[value].shape[0 if slot == 4 else 1 - layout]
        if known is not None and np.all(known.numpy() == (data[layout] if slot == 4 else 0)):
            node.replace_input_with(slot, None)
        elif batch != data[1 - layout]:
            raise ModelError("The first state differs from sample to sample.")


def _keeps_samples_apart(node: ir.Node, one: ShapeTrace, whole: ShapeTrace, baked: int) -> bool:
    if not node.inputs or all(one[value].tensor is not None for value in results(node)):
        return True
    if any(one[value].elements * baked != whole[value].elements for value in results(node)):
        return False
    shape = one[operand(node, 0)].shape
    axis = _growing_axis(shape, whole[operand(node, 0)].shape)
    if is_op(node, *_RECURRENT):
        return bool(axis == 1 - attribute(node, "layout", 0))
    if is_op(node, "Softmax", "LogSoftmax", "LayerNormalization", "LpNormalization"):
        return bool(axis != attribute(node, "axis", -1) % len(shape))
    if is_op(node, "CumSum") and (along := one[node.inputs[1]].small) is not None:
        return axis != int(along.max()) % len(shape)
    return axis == 0 or not node.op_type.endswith(("Conv", "Pool", "ConvTranspose"))
