"""Products of two stacks of matrices, either of which may be an activation."""

from __future__ import annotations

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpplanner.device.builder import FEW_AXES, GraphLowering
from mpplanner.device.c.calls import Buffer, Call, factor_fields, range_fields
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.program import Kernel, Op, UnsupportedError
from mpplanner.device.tensors import BoundTensor, Constant
from mpplanner.graph.layout import Shape, View, natural

Labels = Sequence[str | int]  # a name for each axis; those of an ellipsis count from its end


@dataclass(frozen=True)
class MatMul(Op):
    """Each row of a left matrix meets each row of a right one, over `depth` elements.

    Each operand has as many matrices as the output, or one.
    """

    kind = "einsum"
    depth: int

    def as_node(self) -> tuple[str, Mapping[str, Any]]:
        return self.kind, {"contracted": self.depth, "right_transposed": True}

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> MatMulKernel:
        left, right = inputs
        factor = Multiplier.of(float(left.scale) * float(right.scale) / float(output.scale))
        return MatMulKernel(left, right, factor, Saturation.of(output))


@dataclass(frozen=True, eq=False)
class MatMulKernel(Kernel):
    left: BoundTensor
    right: BoundTensor
    factor: Multiplier
    saturation: Saturation

    @property
    def is_narrow(self) -> bool:
        return self.left.bits == self.right.bits == 8

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        left, right = (
            (codes - x.zero_point).astype(float).reshape(len(codes), -1, *x.shape[-2:])
            for codes, x in zip(inputs, (self.left, self.right), strict=True)
        )
        sums = (left @ right.swapaxes(2, 3)).astype(np.int64)
        times = self.factor.times if self.is_narrow else self.factor.times_long
        return self.saturation(times(sums))

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        (rows, depth), columns = self.left.shape[-2:], self.right.shape[-2]
        batches = output.size // (rows * columns)
        fields = {
            "left": Buffer(0),
            "right": Buffer(1),
            "out": Buffer(),
            "factor": factor_fields(self.factor),
            "range": range_fields(self.saturation),
            "left_zero": self.left.zero_point,
            "right_zero": self.right.zero_point,
            "left_step": rows * depth * (self.left.size > rows * depth),
            "right_step": columns * depth * (self.right.size > columns * depth),
            "batches": batches,
            "rows": rows,
            "columns": columns,
            "depth": depth,
        }
        if not self.is_narrow:
            work = {"matmul.any_mac": output.size * depth, "matmul.any_output": output.size}
            return [Call("mp_matmul_any", fields, work)]
        fours = batches * rows * math.ceil(columns / 4)
        work = {
            "matmul.row_code": batches * rows * depth,
            "matmul.four": fours,
            "matmul.four_macs": fours * depth,
            "matmul.output": output.size,
        }
        return [Call("mp_matmul_8", fields, work)]


def matmul(builder: GraphLowering) -> None:
    ranks = [len(builder.shape(name)) for name in builder.node.inputs]
    left, right = (
        "k" if rank == 1 else f"...{own}" for rank, own in zip(ranks, ("ik", "kj"), strict=True)
    )
    _contract(builder, f"{left},{right}->...{'i' * (ranks[0] > 1)}{'j' * (ranks[1] > 1)}")


def einsum(builder: GraphLowering) -> None:
    _contract(builder, builder.attr("equation").replace(" ", ""))


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def _contract(builder: GraphLowering, equation: str) -> None:
    """Axes of length 1 play no part. So one that is broadcast belongs to the other operand."""
    names, shape = builder.node.inputs, builder.shape(builder.output)
    terms, arrow, made = equation.partition("->")
    if not arrow:
        made = "..." + "".join(x for x in sorted(string.ascii_letters) if terms.count(x) == 1)
    lengths: dict[str | int, int] = {}
    sides = []
    for term, own in zip(
        (*terms.split(","), made), (*map(builder.shape, names), shape), strict=True
    ):
        long = [(x, n) for x, n in zip(_labels(term, len(own)), own, strict=True) if n > 1]
        sides.append([label for label, _ in long])
        lengths.update(long)
    left, right, result = sides
    if any(len(set(x)) < len(x) for x in sides) or (set(left) ^ set(right)) - set(result):
        raise UnsupportedError("it sums one operand alone, or takes a diagonal")
    batch = [x for x in result if x in left and x in right]
    rows, columns = ([x for x in result if x not in other] for other in (right, left))
    summed = [x for x in left if x not in result]

    def sizes(*groups: Labels) -> Shape:
        return tuple(math.prod(lengths[x] for x in group) for group in groups)

    stack = _stack(builder, sizes(batch)[0])

    def operand(name: str, labels: Labels, own: Labels, beside: str = "") -> str:
        perm = tuple(map(labels.index, (*batch, *own, *summed)))
        given, held = tuple(lengths[x] for x in labels), (*stack, *sizes(own, summed))
        if not builder.graph.is_constant(name):
            return builder.held(builder.view(name).reshaped(given), perm, held)
        constant = Constant(held, name, lambda x: x.reshape(given).transpose(perm), beside)
        return builder.add(name, constant, own_name=True)

    parts = dict(enumerate(zip(names, (left, right), (rows, columns), strict=True)))
    varying = {at: operand(*x) for at, x in parts.items() if not builder.graph.is_constant(x[0])}
    beside = next(iter(varying.values())) if builder.backend.one_width else ""
    inputs = [varying.get(at) or operand(*x, beside) for at, x in parts.items()]
    product = builder.result((*stack, *sizes(rows, columns)))
    builder.emit(MatMul(*sizes(summed)), inputs, product)
    order = (*batch, *rows, *columns)
    view = View.of(product, tuple(lengths[x] for x in order), natural(len(order)))
    turned = builder.transposed(view, tuple(map(order.index, result)))
    builder.views[builder.output] = turned.reshaped(shape)


def _stack(builder: GraphLowering, count: int) -> Shape:
    """The leading axes, as the output has them where that may spare a reshape."""
    leading = builder.shape(builder.output)[:-2]
    return leading if math.prod(leading) == count and len(leading) <= FEW_AXES - 2 else (count,)


RULES = {"matmul": matmul, "einsum": einsum}
