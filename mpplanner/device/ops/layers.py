"""What ops with weights share. Their inputs are data, weights and a bias."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.calls import (
    Fields,
    FlashArray,
    Routine,
    range_fields,
)
from mpplanner.device.fixed_point import Multiplier, Saturation
from mpplanner.device.ops import records
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import Range, UnsupportedError
from mpplanner.device.tensors import Bias, BoundTensor, WeightOperand
from mpplanner.graph import ops
from mpplanner.graph.layout import Shape, arranged


@dataclass(frozen=True, eq=False)
class Requantization:
    """From each channel's sum of products to its code."""

    bias: np.ndarray
    factors: Multiplier
    saturation: Saturation
    is_long: bool  # the sums have 64 bits
    is_planned: bool = False  # its records' size must be known without its values
    is_short: bool = False  # each channel's numbers fit one word
    doublings: np.ndarray | int = 0  # of each sum; `factors` are halved as often

    @classmethod
    def of(
        cls,
        inputs: Sequence[BoundTensor],
        output: BoundTensor,
        bounds: Range | None,
        by_phases: bool = False,
    ) -> Requantization:
        """`by_phases` if its outputs meet different taps, and so have biases of their own in C."""
        data, weights, bias = inputs
        real = data.scales.astype(float) * weights.scales / output.scales
        factors = Multiplier.of(np.broadcast_to(real, bias.shape))
        saturation, is_long = Saturation.of(output, bounds), bias.dtype == "int64"
        whole = cls(bias.values, factors, saturation, is_long, weights.rounds_factors)
        is_narrow = not is_long and output.bits <= 8 and not by_phases
        return whole._shortened(data, weights) if whole.is_planned and is_narrow else whole

    def _shortened(self, data: BoundTensor, weights: BoundTensor) -> Requantization:
        """Coarse steps make large factors. A convolution doubles such channels as it decodes them,
        if their codes leave room, so that it stays with the fast kernels."""
        others = tuple(axis for axis in range(len(weights.shape)) if axis != (weights.axis or 0))
        offsets = data.zero_point * weights.values.sum(others, np.int64)
        bias, factors = records.rounded(self.bias - offsets, self.factors)
        doublings = (factors.shift + 1).clip(0) * (len(weights.shape) == 4)
        if doublings.any():
            largest = np.abs(weights.values, dtype=np.int16).max(others)
            doublings *= np.all((largest << doublings < 2**7) & (abs(bias) << doublings <= 2**30))
        factors = replace(factors, shift=factors.shift - doublings)
        return replace(
            self, bias=bias + offsets, factors=factors, is_short=True, doublings=doublings
        )

    def __call__(self, sums: np.ndarray) -> np.ndarray:
        sums = sums.astype(np.int64) + self.bias
        sums <<= self.doublings
        times = self.factors.times_long if self.is_long else self.factors.times
        return self.saturation(times(sums))

    def fields(self, zero_point: int, weight_sums: Callable[[], np.ndarray]) -> Fields:
        """The C kernels multiply the input's codes as they are, so the bias takes its zero point.

        There is room for a multiple of four channels.
        """
        words, count = 2 + self.is_long, round_up(len(self.bias), 4)
        is_zero = (self.factors.mantissa == 0) & (not self.is_long)  # as the least that is not

        def channels() -> np.ndarray:
            bias = self.bias.astype(np.int64) - zero_point * weight_sums()
            mantissa = np.where(is_zero, 2**30, self.factors.mantissa)
            return np.stack([bias, *[bias >> 32] * self.is_long, 2 * mantissa], 1)

        shifts = np.where(is_zero, 31, -self.factors.shift).clip(-31, 31)
        return {
            "channels": FlashArray("int32", words * count, channels),
            "shifts": FlashArray("int8", count, lambda: shifts),
            "words": words,
            "is_long": int(self.is_long),
            "is_plain": int(self.is_plain),
            "range": range_fields(self.saturation),
        }

    def records(
        self, channels: Callable[[], np.ndarray], shifts: Callable[[], np.ndarray]
    ) -> tuple[str, FlashArray]:
        """A coded layer's, from the makers of those two `fields`, and the kind of expander."""
        if self.is_short:
            factors = replace(self.factors, shift=self.factors.shift + self.doublings)
            count = len(self.bias)
            return "words", FlashArray(
                "int32", count, lambda: records.words(channels()[:, 0], factors)
            )

        def columns() -> np.ndarray:
            *bias, doubled = channels().T
            return np.stack([*bias, doubled >> 1, shifts()]).astype(np.int32).astype(np.int64)

        any_values = [32, 16, 31, 6] if self.is_long else [32, 30, 6]
        widths = any_values if self.is_planned else records.field_widths(columns())
        count = records.field_words(widths, len(self.bias))
        return "fields", FlashArray("int32", count, lambda: records.fields(columns(), widths))

    @property
    def clamps(self) -> bool:
        """Whether an 8-bit output takes a second pass, for bounds inside its own."""
        return self.saturation.highest - self.saturation.lowest < 255

    @property
    def is_plain(self) -> bool:
        """Whether the fast kernels can do it: they take no factor of a half or more."""
        is_small = (self.factors.shift < 0) | (self.factors.mantissa == 0)
        return not self.is_long and bool(is_small.all())

    @property
    def general(self) -> str:
        """The name of the work of one output, in the other kernels."""
        return "requantize.long" if self.is_long else "requantize.short"


def weight_stream(weights: BoundTensor, words: int, make: Callable[[], np.ndarray]) -> FlashArray:
    """`make` gives the codes of so many words, in the kernel's order. See `mp_unpack`."""

    def packed() -> np.ndarray:
        codes = (make().astype(np.int8) >> weights.low_zeros).view(np.uint8).ravel()
        lanes = np.pad(codes, (0, 4 * words - codes.size)).reshape(-1, 4).T
        fields = np.unpackbits(lanes[..., None], 2, weights.bits, "little").reshape(4, -1)
        return np.packbits(fields, 1, "little").T

    return FlashArray("uint8", words * weights.bits // 2, packed, is_weights=True)


def unpacking(weights: BoundTensor, words: int) -> tuple[Routine | None, Mapping[str, float]]:
    """The routine, if the weights need one, and its work."""
    name, bits = "unpack_high" if weights.low_zeros else "unpack", weights.bits
    kind = "nibbles" if bits == 4 else "word"
    work = {f"{name}.{kind}": words, "unpack.straddling": words * (bits - math.gcd(bits, 8)) / 8}
    return (None, {}) if bits == 8 else (Routine(f"mp_{name}"), work)


def summable(data: BoundTensor, weights: BoundTensor) -> np.ndarray:
    """The weights in the narrower float type in which no sum of products is rounded."""
    sizes = np.moveaxis(np.abs(weights.values, dtype=np.int16), weights.axis or 0, 0)
    largest = int(sizes.reshape(len(sizes), -1).sum(1, np.int64).max()) << data.bits
    return weights.values.astype(np.float32 if largest < 2**24 else np.float64)


def filter_of(builder: GraphLowering, window: Window, perm: Shape, axis: int = 0) -> WeightOperand:
    source = builder.node.inputs[1]
    shape = (*builder.shape(source)[:2], *window.extent)
    return WeightOperand(
        arranged(shape, perm), source, lambda x: x.reshape(shape).transpose(perm), axis
    )


def weighted(builder: GraphLowering, data: str, weights: WeightOperand) -> list[str]:
    """The node's three inputs."""
    source, channels = builder.node.input(2), weights.shape[weights.axis]
    if source and not builder.graph.is_constant(source):
        raise UnsupportedError("its bias is computed at run time")
    if source and (math.prod(builder.shape(source)) != channels):
        raise UnsupportedError("its bias is not one value per channel")
    name = added_weights(builder, weights)
    bias = Bias((channels,), source, data, name)
    is_bias = source in ops.biases(builder.graph, builder.node)
    return [data, name, builder.add(source or f"{name} (bias)", bias, own_name=is_bias)]


def added_weights(builder: GraphLowering, weights: WeightOperand) -> str:
    if not builder.graph.is_constant(weights.source):
        raise UnsupportedError("its weights are computed at run time")
    other = builder.operands.get(weights.source)
    if other is None:
        return builder.add(weights.source, weights, own_name=True)
    shape = builder.shape(weights.source)
    places = np.arange(math.prod(shape)).reshape(shape)
    if isinstance(other, WeightOperand) and np.array_equal(
        other.arrange(places), weights.arrange(places)
    ):
        return weights.source
    raise UnsupportedError("another op needs its weights in another layout")
