"""A program cut into runs of steps, so that work can go through a model a block at a time."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from mpplanner.simulation.program import Observer, Program, Values


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive steps. Whatever is alive across a cut is an output, then an input."""

    program: Program  # with this block's steps alone
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    is_first: bool

    @cached_property
    def made(self) -> frozenset[str]:
        """The values that first exist here. The model's inputs do so in the first block."""
        results = (name for step in self.program.steps for name in step.outputs)
        return frozenset((*results, *(self.inputs if self.is_first else ())))

    def run(
        self,
        inputs: Values,
        constants: Values | None = None,
        observe: Observer | None = None,
        wanted: Sequence[str] | None = None,
    ) -> dict[str, torch.Tensor]:
        """As `Program.run`, but `observe` sees each value only in the block that makes it."""

        def once(name: str, stack: torch.Tensor) -> torch.Tensor:
            return observe(name, stack) if observe and name in self.made else stack

        return self.program.run(inputs, constants, once, self.outputs if wanted is None else wanted)


def split(program: Program, cuts: Iterable[int], kept: Collection[str] = ()) -> list[Block]:
    """A new block starts at each step in `cuts`. Values in `kept` are handed on to the end."""
    alive = alive_values(program, kept)
    return [
        Block(replace(program, steps=program.steps[start:end]), alive[start], alive[end], not start)
        for start, end in itertools.pairwise([0, *sorted(set(cuts) - {0}), len(program.steps)])
    ]


def alive_values(program: Program, kept: Collection[str] = ()) -> list[tuple[str, ...]]:
    """Before each step and after the last, the values that exist and are still needed."""
    alive, each = dict.fromkeys(program.graph.entering), [program.graph.entering]
    for step, dead in zip(program.steps, program.last_uses, strict=True):
        alive.update(dict.fromkeys(step.outputs))
        alive = {name: None for name in alive if name in kept or name not in dead}
        each.append(tuple(alive))
    return each


def cuts_within(sizes: Sequence[int], limit: float) -> list[int]:
    """Cuts after which the sizes in a block sum to at most `limit`, or it has only one."""
    cuts, held = [], 0
    for index, size in enumerate(sizes):
        if held and size and held + size > limit:
            cuts.append(index)
            held = 0
        held += size
    return cuts
