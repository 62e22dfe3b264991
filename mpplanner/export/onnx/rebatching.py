"""A program for any batch size, found by comparing those for one sample and for two.

Steps have their sizes written into them. Where the two programs differ only in numbers that grow
with the batch, and in constants that repeat along it, those become functions of the batch size.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from mpplanner.errors import MPPlannerError
from mpplanner.readers.pytorch.assembling import assemble
from mpplanner.readers.pytorch.capture import capture, without_aliased_writes
from mpplanner.readers.pytorch.example import map_arrays
from mpplanner.readers.pytorch.interpreter import walk
from mpplanner.readers.pytorch.reader import TorchSource, held_tensors
from mpplanner.simulation.data.binding import leaves
from mpplanner.simulation.program import Program, Step

Spread = Callable[[torch.Tensor, Any], torch.Tensor]


@dataclass(frozen=True)
class Rebatched:
    """`samples` may be a symbolic size in these methods."""

    one: Program
    two: Program
    spreads: dict[str, Spread]  # for the constants that grow with the batch

    def steps(self, samples: Any) -> list[Step]:
        return [_step(*pair, samples) for pair in zip(self.one.steps, self.two.steps, strict=True)]

    def constant(self, name: str, value: torch.Tensor, samples: Any) -> torch.Tensor:
        return self.spreads[name](value, samples) if name in self.spreads else value


def rebatch(source: TorchSource) -> Rebatched | None:
    """None if the model cannot be made to take any batch."""
    one, two = source.runnable, _for_two_samples(source)
    if two is None or list(map(_outline, one.steps)) != list(map(_outline, two.steps)):
        return None
    spreads = {}
    for name, value in one.constants.items():
        if not torch.equal(value, two.constants[name]):
            if (spread := _spread(value, two.constants[name])) is None:
                return None
            spreads[name] = spread
    return Rebatched(one, two, spreads)


def _for_two_samples(source: TorchSource) -> Program | None:
    axes = source.sample.input_axes
    if all(axis is None for axis in axes.values()):
        return None
    arguments = map_arrays(
        source.sample.arguments,
        lambda name, x: x if (axis := axes[name]) is None else torch.cat([x, x], axis),
    )
    try:
        program, held = source.exported, source.held
        if source.module is not None:
            both = replace(source.sample, arguments=arguments)
            program = without_aliased_writes(capture(source.module, source.signature, both))
            held = held_tensors(program)
        elif source.baked_batch > 2:
            return None
        walked = walk(program, held, leaves(arguments))
        return assemble(program, walked, source.sample, source.graph.name, ())
    except MPPlannerError:
        return None


def _arguments(step: Step) -> Any:
    return step.function.arguments  # type: ignore[attr-defined]


def _outline(step: Step) -> tuple[Any, ...]:
    """Everything about a step except its whole numbers."""
    arguments = _arguments(step)
    others = [None if type(leaf) is int else leaf for leaf in arguments.leaves]
    return step.node, step.inputs, step.outputs, arguments.structure, repr(others)


def _step(one: Step, two: Step, samples: Any) -> Step:
    pairs = zip(_arguments(one).leaves, _arguments(two).leaves, strict=True)
    grown = tuple(a + (b - a) * (samples - 1) if type(a) is int and a != b else a for a, b in pairs)
    function: Any = one.function
    return replace(
        one, function=replace(function, arguments=replace(_arguments(one), leaves=grown))
    )


def _spread(one: torch.Tensor, two: torch.Tensor) -> Spread | None:
    axes = [axis for axis in range(min(one.ndim, two.ndim)) if one.shape[axis] != two.shape[axis]]
    if one.ndim != two.ndim or len(axes) != 1:
        return None
    guesses: list[Spread] = [functools.partial(_repeated, axes[0], inner) for inner in (0, 1)]
    if one.dtype == torch.int64 and one.shape[axes[0]] == 1:
        guesses.append(functools.partial(_counted, axes[0], two.diff(dim=axes[0]).max().item()))
    return next((guess for guess in guesses if torch.equal(guess(one, 2), two)), None)


def _repeated(axis: int, inner: int, value: torch.Tensor, samples: Any) -> torch.Tensor:
    """Copies of the whole axis or, if `inner`, of each entry along it."""
    shape = list(value.shape)
    if shape[axis] == 1:
        shape[axis] = samples
        return value.expand(shape)
    shape.insert(axis + inner, samples)
    return value.unsqueeze(axis + inner).expand(shape).flatten(axis, axis + 1)


def _counted(axis: int, stride: float, value: torch.Tensor, samples: Any) -> torch.Tensor:
    """Indices that count the samples, as `torch.arange(batch)` does."""
    return value + stride * torch.arange(samples).reshape(-1, *[1] * (value.ndim - axis - 1))
