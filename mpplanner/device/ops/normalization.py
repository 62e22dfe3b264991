"""Layer, RMS, group and instance norms. Our C has one integer kernel, and TFLite goes by float."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import ENDS, Call, FlashArray, range_fields
from mpplanner.device.fixed_point import LARGEST, Saturation, nearest
from mpplanner.device.ops.broadcasting import widened
from mpplanner.device.ops.in_float import Floats, Known, Value
from mpplanner.device.program import Kernel, Op
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph import ops
from mpplanner.graph.layout import Shape, channels_last

_BITS = 20  # that a code is given before the mean is taken off
_TINY = 1e-30  # in place of an epsilon of zero


@dataclass(frozen=True)
class Normalize(Op):
    """Its inputs are the data, and gains and offsets in float for the last two of its `sides`."""

    kind = "layer_norm"
    sides: tuple[int, int, int, int]  # statistics run along the second and the last
    epsilon: float
    centres: bool

    def bind(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> NormalizeKernel:
        data, (gains, offsets) = inputs[0], (x.values / float(output.scale) for x in inputs[1:])
        epsilon = self.epsilon * (2 ** (_BITS - data.bits) / float(data.scale)) ** 2
        up = int(np.clip(math.frexp(epsilon)[1] - 30, 0, 30))
        down = int(np.clip(38 - math.frexp(float(np.abs(gains).max()))[1], 0, 62))
        return NormalizeKernel(
            self,
            data,
            (int(np.clip(round(epsilon / 2**up), 1, LARGEST)), up),
            nearest(gains.astype(float) * 2.0 ** (down - 8)).clip(-LARGEST, LARGEST),
            down,
            nearest(offsets.astype(float) * 2**8).clip(-LARGEST, LARGEST),
            Saturation.of(output),
        )


@dataclass(frozen=True, eq=False)
class NormalizeKernel(Kernel):
    """`mp_normalization` says what the numbers are."""

    op: Normalize
    data: BoundTensor
    epsilon: tuple[int, int]  # a mantissa, and by how much it is shifted up
    gains: np.ndarray
    down: int
    offsets: np.ndarray
    saturation: Saturation

    def run(self, *inputs: np.ndarray) -> np.ndarray:
        _, runs, groups, length = self.op.sides
        count, unit = runs * length, 2 ** (_BITS - self.data.bits)
        away = (inputs[0].reshape(-1, runs, groups, length) - self.data.zero_point) * unit
        if self.op.centres:
            away = away - (away.sum((1, 3), keepdims=True) + count // 2) // count
        variance = np.square(away).sum((1, 3), keepdims=True) // count
        variance += self.epsilon[0] << self.epsilon[1]
        digits = (variance[..., None] >> np.arange(63) > 0).sum(-1)
        pairs = (digits - 31) // 2
        variance = variance << 2 * np.maximum(-pairs, 0) >> 2 * np.maximum(pairs, 0)
        values = away * (2**31 // np.sqrt(variance).astype(np.int64)) >> (15 + pairs)
        steps = (values * self.gains >> self.down) + self.offsets
        return self.saturation((steps + 128) >> 8)

    def calls(self, inputs: Sequence[BoundTensor], output: BoundTensor) -> list[Call]:
        batches, runs, groups, _ = sides = self.op.sides
        fields = {
            **ENDS,
            "gains": FlashArray.of(self.gains, "int32"),
            "offsets": FlashArray.of(self.offsets, "int32"),
            "range": range_fields(self.saturation),
            "zero_point": self.data.zero_point,
            "centres": int(self.op.centres),
            **dict(zip(("epsilon", "epsilon_up"), self.epsilon, strict=True)),
            "down": self.down,
            **dict(zip(("batches", "runs", "groups", "length"), sides, strict=True)),
        }
        work = {
            "normalize.row": batches * groups,
            "normalize.run": batches * groups * runs * (2 + self.op.centres),
            "normalize.code": output.size,
            "normalize.centred": output.size * self.op.centres,
        }
        return [Call("mp_normalize", fields, work)]


def lower(builder: GraphLowering) -> None:
    node, floats = builder.node, Floats(builder)
    shape, reduced = _grouping(builder)
    affine = [_affine(floats, name, shape) if name else None for name in map(node.input, (1, 2))]
    is_token_norm = node.op in ops.TOKEN_NORMS
    others = [axis for axis in range(len(shape)) if axis not in reduced] if is_token_norm else []
    is_plain = all(
        x is None or (isinstance(x, Known) and all(x.shape[axis] == 1 for axis in others))
        for x in affine
    )
    is_quantized = {node.inputs[0], builder.output} <= builder.ranges.keys()
    if is_plain and is_quantized and not builder.backend.one_width:
        return _in_integers(builder, shape, reduced, affine)
    data = floats.view(node.inputs[0]).reshaped(shape)
    if node.op != "rms_norm":
        data = floats.arithmetic("sub", data, floats.reduction("mean", data, reduced))
    variance = floats.reduction("mean", floats.arithmetic("mul", data, data), reduced)
    variance = floats.arithmetic("add", variance, max(builder.attr("epsilon"), _TINY))
    data = floats.arithmetic("mul", data, floats.function("rsqrt", variance))
    for name, value in zip(("mul", "add"), affine, strict=True):
        data = floats.arithmetic(name, data, value) if value else data
    floats.finish(data)


def _grouping(builder: GraphLowering) -> tuple[Shape, Shape]:
    """A shape for the data, and the axes that statistics run along."""
    node, shape = builder.node, builder.shape(builder.output)
    if node.op in ops.TOKEN_NORMS:
        return shape, tuple(builder.attr("axes"))
    groups = node.attrs.get("num_groups", shape[1])
    return (shape[0], groups, shape[1] // groups, math.prod(shape[2:])), (2, 3)


def _affine(floats: Floats, name: str, shape: Shape) -> Value:
    """A gain or an offset, with as many axes as the data is seen with."""
    value = floats.of(name)
    if floats.builder.node.op in ops.TOKEN_NORMS:
        return value.reshaped(widened(value.shape, len(shape)))
    return value.reshaped((1, shape[1], math.prod(value.shape) // shape[1], 1))


def _in_integers(
    builder: GraphLowering, shape: Shape, reduced: Shape, affine: Sequence[Value | None]
) -> None:
    node, view, floats = builder.node, builder.data, Floats(builder)
    if node.op in ops.TOKEN_NORMS:
        axes = (*(axis for axis in builder.axes_of(view) if axis not in reduced), *reduced)
        each = tuple(n if axis in reduced else 1 for axis, n in enumerate(shape))
        sides = (math.prod(shape) // math.prod(each), 1, 1, math.prod(each))
    else:
        rank, each = len(view.shape), (1, *shape[1:3], 1)
        axes = channels_last(rank) if rank in (3, 4) else (0, *range(2, rank), 1)
        sides = (shape[0], shape[3], shape[1], shape[2])
    data, constants = builder.held(view, axes), []
    for value, default in zip(affine, (1.0, 0.0), strict=True):
        known = value or floats.of(default)
        assert isinstance(known, Known)
        constants.append(floats.constant(_spread(known, each), sides[2:]))
    op = Normalize(sides, builder.attr("epsilon"), centres=node.op != "rms_norm")
    builder.finish(builder.apply(op, data, *constants), axes)


def _spread(known: Known, shape: Shape) -> Known:
    return known.mapped(lambda x: np.broadcast_to(x.reshape(known.shape), shape))


RULES = dict.fromkeys(ops.NORMS, lower)
