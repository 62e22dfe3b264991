"""What each of a model's inputs is, what values it takes, and first drafts of them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mpplanner.errors import DataError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Tensor
from mpplanner.simulation.data.preprocessing import Normalization
from mpplanner.simulation.synthetic import pictures, signals
from mpplanner.simulation.synthetic.knowledge import Knowledge
from mpplanner.simulation.synthetic.settings import Ends, Synthetic

_LEAST_SIDE = 8
_PIXELS = (0.0, 255.0)
_PIXEL_RANGES = np.array([(0, 1), (-1, 1), (-0.5, 0.5), _PIXELS, (-128, 127)])
_OFF_CENTRE = 0.8
_PEAK = 5  # of a signal's range, in its usual spreads


@dataclass(frozen=True)
class InputModel:
    """`low` and `high` broadcast against the tensor. `basis` says where they come from."""

    tensor: Tensor
    kind: Literal["pictures", "signals", "tokens", "constant"]
    low: np.ndarray
    high: np.ndarray
    basis: str | None  # None while the range is not known

    @property
    def is_adjustable(self) -> bool:
        return self.kind in ("pictures", "signals") and "float" in self.tensor.dtype

    @property
    def channel_axis(self) -> int | None:
        shape = self.tensor.shape
        if self.kind == "pictures":
            return _picture_channels(shape)
        sides = [axis for axis, size in enumerate(shape) if size > 1]
        return min(sides, key=lambda axis: shape[axis]) if len(sides) > 1 else None

    def stream(self, random: np.random.Generator, steps: int) -> np.ndarray:
        """Successive calls. A row of values may be a stretch of a wave, or a spectrum."""
        shape = (steps, *self.tensor.shape)
        if self.kind != "signals":
            return np.stack([self.draft(random) for _ in range(steps)])
        is_wave = self.channel_axis is None and self.low.min() < 0 and random.random() < 1 / 2
        drawn = signals.signal(random, (math.prod(shape),) if is_wave else shape, axis=0)
        return self._typed(self._in_range(drawn.reshape(shape)))

    def draft(self, random: np.random.Generator) -> np.ndarray:
        shape = self.tensor.shape
        if self.kind == "constant":
            values = np.broadcast_to(self.high, shape)
        elif self.kind == "tokens":
            values = self.low + signals.tokens(random, shape, int((self.high - self.low).max()) + 1)
        elif self.kind == "pictures":
            values = self.low + (self.high - self.low) * _picture(random, shape)
        else:
            sides = shape or (1,)
            values = self._in_range(signals.signal(random, sides, int(np.argmax(sides))))
        return self._typed(values).reshape(shape)

    def _in_range(self, signal: np.ndarray) -> np.ndarray:
        """A signal rests at zero, unless that is near an end. A magnitude lies just above it."""
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        rest = np.where(abs(middle) < _OFF_CENTRE * half, 0, middle)
        share = (signal / _PEAK).clip(-1, 1)
        wave = rest + share * np.minimum(self.high - rest, rest - self.low)
        return np.where(self.low == 0, abs(share) * self.high, wave)

    def _typed(self, values: np.ndarray) -> np.ndarray:
        is_real = "float" in self.tensor.dtype
        return values.astype(np.float32) if is_real else values.round().astype(self.tensor.dtype)


def input_models(graph: Graph, settings: Synthetic, known: Knowledge) -> dict[str, InputModel]:
    named = settings.input_range if isinstance(settings.input_range, Mapping) else ()
    if unknown := [name for name in named if name not in graph.inputs]:
        raise DataError(
            f"The model has no input {unknown[0]!r}. Give ranges for {', '.join(graph.inputs)}."
        )
    return {name: _input_model(graph, name, settings, known) for name in graph.inputs}


def _input_model(graph: Graph, name: str, settings: Synthetic, known: Knowledge) -> InputModel:
    tensor, given = graph.tensors[name], settings.range_of(name)
    is_picture = _picture_channels(tensor.shape) is not None
    is_named = isinstance(settings.input_range, Mapping) and given is not None
    if not is_named and (whole := _mask_or_tokens(graph, tensor)):
        return whole
    scaling = settings.normalization if name == graph.inputs[0] else None
    if given is not None or (is_picture and scaling is not None):
        ends, basis = given or _PIXELS, "as given"
    elif name in known.ranges:
        ends, scaling, basis = known.ranges[name], None, "as the quantized file states"
    elif is_picture and known.pixels is not None:
        ends, scaling, basis = _PIXELS, known.pixels, "as the model declares"
    elif tensor.dtype == "uint8":
        ends, scaling, basis = _PIXELS, None, "as its type allows"
    else:
        ends, scaling, basis = (0, 1) if is_picture else (-_PEAK, _PEAK), None, None
    if is_picture and basis and scaling is None and 3 not in (tensor.shape[1], tensor.shape[3]):
        is_picture = _is_of_pixels(ends)  # or else a spectrogram
    low, high = (np.full(tensor.shape or (1,), end, np.float32) for end in ends)
    low, high = np.sort([(scaling or Normalization())(x) for x in (low, high)], axis=0)
    return InputModel(tensor, "pictures" if is_picture else "signals", low, high, basis)


def _mask_or_tokens(graph: Graph, tensor: Tensor) -> InputModel | None:
    """Nothing is masked, and all tokens are of the first segment."""
    constant = InputModel(tensor, "constant", np.zeros(()), np.ones(()), "")
    if tensor.dtype == "bool" or "mask" in tensor.name.lower():
        hides = any(word in tensor.name.lower() for word in ("pad", "ignore"))
        return replace(constant, high=np.zeros(())) if hides else constant
    if (rows := _table_rows(graph, tensor.name)) is None:
        return None
    if "type" in tensor.name or "segment" in tensor.name:
        return replace(constant, high=np.zeros(()))
    if "position" in tensor.name:
        return replace(constant, high=np.arange(tensor.shape[-1]))
    return InputModel(tensor, "tokens", np.zeros(()), np.array(rows - 1), "as the embedding has")


def _table_rows(graph: Graph, name: str) -> int | None:
    """Of the embedding that an input indexes."""
    for node in graph.consumers[name]:
        if node.op in ("embedding", "gather"):
            tables = (graph.tensors[x] for x in node.inputs if graph.is_constant(x))
            if table := next((x for x in tables if x.is_real and x.shape), None):
                return table.shape[0]
        elif node.op in ops.KEEPING_RANGE and (rows := _table_rows(graph, node.outputs[0])):
            return rows
    return None


def _picture_channels(shape: tuple[int, ...]) -> int | None:
    if len(shape) == 4 and shape[0] == 1:
        for axis, sides in ((1, shape[2:]), (3, shape[1:3])):
            if shape[axis] in (1, 3) and min(sides) >= _LEAST_SIDE:
                return axis
    return None


def _is_of_pixels(ends: Ends) -> bool:
    return bool((abs(_PIXEL_RANGES - ends).max(1) < 0.05 * (ends[1] - ends[0])).any())


def _picture(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    axis = _picture_channels(shape) or 1
    height, width = (size for at, size in enumerate(shape) if at not in (0, axis))
    pixels = pictures.picture(random, height, width)
    pixels = pixels if shape[axis] == 3 else pixels.mean(2, keepdims=True)
    return np.moveaxis(pixels[None], 3, axis)
