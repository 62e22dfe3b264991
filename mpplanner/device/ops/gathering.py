"""Ops that choose by indices: embeddings, and every move that no slice or transpose makes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpplanner._util.units import whole_bytes
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import ENDS, Buffer, Call, FlashArray, accesses, range_fields
from mpplanner.device.fixed_point import Saturation, shifted_down
from mpplanner.device.ops.layers import added_weights
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.program import BoundProgram, Kernel, Op, UnsupportedError
from mpplanner.device.tensors import (
    Activation,
    BoundTensor,
    Computed,
    Earlier,
    Intermediate,
    WeightOperand,
    own_type,
)
from mpplanner.graph.layout import View, arranged, natural

if TYPE_CHECKING:
    from mpplanner.device.binding import PlanValues

_LARGEST_FACTOR = 2**16 - 1


@dataclass(frozen=True)
class Take(Op):
    """From its first input, by the indices that are its second. Codes stay as they are."""

    kind = "gather"
    axis: int

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> TakeKernel:
        shape = inputs[0].shape
        sides = math.prod(shape[: self.axis]), shape[self.axis], math.prod(shape[self.axis + 1 :])
        return TakeKernel(sides, inputs[0].codes)


@dataclass(frozen=True, eq=False)
class TakeKernel(Kernel):
    sides: tuple[int, int, int]  # of the data: before the axis, along it, and behind it
    constant: np.ndarray | None

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        data = (inputs[0] if self.constant is None else self.constant).reshape(-1, *self.sides)
        indices = inputs[-1].reshape(len(inputs[-1]), 1, -1, 1).clip(0, self.sides[1] - 1)
        return np.take_along_axis(data, indices, 2)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        (outer, length, inner), count, bits = self.sides, inputs[1].size, output.bits
        sizes = {"outer": outer, "length": length, "count": count, "inner": inner}
        work = {"take.block": outer * count, "take.code": output.size}
        if bits == 32 or (bits >= 8 and inner > 3):
            kind = "copy.byte" if inner * bits % 32 else "copy.aligned_byte"
            work = {"take.run": outer * count, kind: output.size * bits // 8}
        return [Call("mp_take", {**ENDS, "indices": Buffer(1), **sizes}, work)]


@dataclass(frozen=True)
class Embedding(Op):
    """Rows of its second input, on the output's scale. TFLite takes only the table's own."""

    kind = "embedding"

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> EmbeddingKernel:
        table = inputs[1]
        steps = np.broadcast_to(table.scales.astype(float) / float(output.scale), table.shape[:1])
        down = int(np.clip(math.floor(math.log2(_LARGEST_FACTOR / steps.max())), 0, 30))
        factors = np.minimum(np.round(steps * 2**down), _LARGEST_FACTOR).astype(np.int64)
        return EmbeddingKernel(table, factors, down, Saturation.of(output))


@dataclass(frozen=True, eq=False)
class EmbeddingKernel(Kernel):
    table: BoundTensor
    factors: np.ndarray
    down: int
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        rows = inputs[0].clip(0, len(self.factors) - 1)
        codes = self.table.values.reshape(len(self.factors), -1)[rows]
        return self.saturation(shifted_down(codes * self.factors[rows, None], self.down))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        table, rows = self.table, len(self.factors)

        def packed() -> np.ndarray:
            codes = table.values.astype(np.int8).view(np.uint8).reshape(-1, 1)
            return np.packbits(np.unpackbits(codes, 1, table.bits, "little"), bitorder="little")

        fields = {
            **ENDS,
            "table": FlashArray("uint8", whole_bytes(table.size * table.bits) + 1, packed, True),
            "factors": FlashArray.of(self.factors, "uint16"),
            "range": range_fields(self.saturation),
            "bits": table.bits,
            "down": self.down,
            "rows": rows,
            "width": table.size // rows,
            "count": inputs[0].size,
        }
        work = {"embed.row": inputs[0].size, "embed.code": output.size}
        work |= accesses("store", output.bits, output.size)  # type: ignore[arg-type]
        return [Call("mp_embed", fields, work, passes=0)]


def rows_named(program: BoundProgram, name: str) -> int | None:
    """If a tensor holds indices: how many rows they can name in every table that they reach."""
    reached, counts = {name} if not len(program.operands[name].scales) else set(), []
    for each in (x for x in program.operators if reached.intersection(x.inputs)):
        if isinstance(each.op, Embedding):
            counts.append(program.operands[each.inputs[1]].shape[0])
        elif isinstance(each.op, Take) and each.inputs[1] in reached:
            counts.append(program.operands[each.inputs[0]].shape[each.op.axis])
        elif not len(program.operands[each.output].scales):
            reached.add(each.output)
    return min(counts, default=None)


def taken(builder: GraphLowering, view: View, choices: Mapping[int, str]) -> View:
    """`choices` has, by axis, a vector of indices. Floats stay so, and codes become the result.

    TFLite Micro gathers no 16-bit codes. They go through float, which changes none.
    """
    axes, shape = builder.axes_of(view), list(view.shape)
    data, is_float = builder.held(view, axes), own_type(builder.operands[view.buffer]) == "float32"
    is_wide = not is_float and bool(builder.widened_by)
    data = builder.in_float(data) if is_wide else data
    for axis, indices in choices.items():
        (shape[axis],) = builder.operands[indices].shape
        sides = arranged(shape, axes)
        result = builder.copy_of(data, sides) if is_float or is_wide else builder.result(sides)
        data = builder.emit(Take(axes.index(axis)), [data, indices], result)
    return View.of(builder.apply(Quantize(), data) if is_wide else data, tuple(shape), axes)


def indices_of(builder: GraphLowering, count: int, choose: Callable[[PlanValues], Any]) -> str:
    indices = Computed((count,), dtype="int32", make=lambda plan, earlier: choose(plan))
    return builder.add("(indices)", indices)


def cells_of(builder: GraphLowering, view: View, cells: Sequence[Any]) -> View:
    """The view's `cells` along each axis."""

    def fixed(axis: int) -> str:
        return indices_of(builder, len(cells[axis]), lambda plan: cells[axis])

    moved = [axis for axis, n in enumerate(view.shape) if not np.array_equal(cells[axis], range(n))]
    return taken(builder, view, {axis: fixed(axis) for axis in moved or [0]})


def take_cells(builder: GraphLowering, view: View, cells: Sequence[Any]) -> None:
    made = cells_of(builder, view, cells)
    builder.views[builder.output] = made.reshaped(builder.shape(builder.output))


def expand(builder: GraphLowering) -> None:
    shape, repeats = builder.shape(builder.output), builder.attr("repeats")
    view = builder.data.reshaped(tuple(n // times for n, times in zip(shape, repeats, strict=True)))
    repeated = np.repeat if builder.attr("interleaved") else np.tile
    take_cells(builder, view, list(map(repeated, map(np.arange, view.shape), repeats)))


def gather(builder: GraphLowering) -> None:
    """Only constant indices may count from the end."""
    graph, (data, *_, name) = builder.graph, builder.node.inputs
    shape, count = builder.shape(data), math.prod(builder.shape(name))
    axis = builder.attr("axis") % len(shape)
    if graph.is_constant(name):
        indices = indices_of(builder, count, lambda plan: plan.real(name).astype(int) % shape[axis])
    else:
        indices = _vector(builder, name)
    if graph.is_constant(data):
        table = Computed(shape, dtype="float32", make=lambda plan, earlier: plan.real(data))
        rows = Activation((*shape[:axis], count, *shape[axis + 1 :]), builder.output, is_float=True)
        inputs = [builder.add("(floats)", table), indices]
        made = builder.emit(Take(axis), inputs, builder.add(builder.output, rows))
        made = builder.apply(Quantize(), made) if builder.output in builder.ranges else made
        return builder.finish(made, natural(len(shape)), rows.shape)
    view = builder.data
    if builder.output not in builder.ranges:
        view = replace(view, buffer=builder.in_float(view.buffer))
    chosen = taken(builder, view, {axis: indices})
    builder.views[builder.output] = chosen.reshaped(builder.shape(builder.output))


def _vector(builder: GraphLowering, name: str) -> str:
    view = builder.view(name)
    if builder.graph.tensors[name].is_real:
        raise UnsupportedError("its indices are not integers")
    return builder.as_indices(
        builder.held(view, natural(len(view.shape)), (math.prod(view.shape),))
    )


def embedding(builder: GraphLowering) -> None:
    indices, source = builder.node.inputs[:2]
    data, rows = _vector(builder, indices), builder.shape(source)
    shape = (*builder.operands[data].shape, *rows[1:])
    if builder.output not in builder.ranges:
        raise UnsupportedError("its output is not quantized")
    table = added_weights(builder, WeightOperand(rows, source, np.asarray))
    if builder.backend.one_width:

        def grid(earlier: Earlier) -> tuple[float, int]:
            return float(earlier[table].scale), 0

        codes = builder.add(
            builder.output, Intermediate(shape, builder.output, dtype="int8", grid=grid)
        )
        result = builder.apply(Quantize(), builder.emit(Embedding(), [data, table], codes))
    else:
        result = builder.emit(Embedding(), [data, table], builder.result(shape))
    builder.finish(result, natural(len(shape)), shape)


RULES = {"expand": expand, "gather": gather, "embedding": embedding}
