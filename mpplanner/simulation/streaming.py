"""Running a program over streams, in which each step takes the state that the one before left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from mpplanner.errors import DataError
from mpplanner.graph.feedback import between, descendants
from mpplanner.simulation.blocks import Block
from mpplanner.simulation.program import Observer, Program, Values, run_step


class Streamer:
    """Only the nodes between the state and its successor go a step at a time. Those before and
    after them take all steps at once."""

    def __init__(
        self,
        program: Program,
        wanted: Iterable[str],
        constants: Values | None = None,
        observe: Observer | None = None,
    ) -> None:
        graph = self._graph = program.graph
        self._wanted, self._observe = tuple(dict.fromkeys(wanted)), observe
        program = self._program = replace(
            program, constants={**program.constants, **(constants or {})}
        )
        states = tuple(graph.states.values())
        looped = {node.name for node in between(graph, states, graph.states)}
        later = descendants(graph, states)
        stages = [
            [x for x in program.steps if later.isdisjoint(x.outputs)],
            [x for x in program.steps if x.node in looped],
            [x for x in program.steps if x.node not in looped and later.intersection(x.outputs)],
        ]
        read = [{name for step in steps for name in step.inputs} for steps in stages]
        made = [{name for step in steps for name in step.outputs} for steps in stages]
        made[0].update(graph.inputs)
        needed = {*self._wanted, *graph.states, *read[2]}

        def block(index: int, inputs: Iterable[str], outputs: Iterable[str]) -> Block:
            own = replace(program, steps=tuple(stages[index]))
            return Block(own, tuple(sorted(inputs)), tuple(sorted(outputs)), not index)

        self._before = block(0, graph.inputs, made[0] & {*needed, *read[1], graph.inputs[0]})
        self._loop = block(1, made[0] & {*read[1], *graph.states}, made[1] & needed)
        self._after = block(2, (), self._wanted)
        self._kept = [name for name in (*self._loop.outputs, *states) if name in needed]

    def start(self, streams: int) -> Values:
        """The state after a reset."""
        values = {name: self._program.constants[name] for name in self._graph.states.values()}
        stacks = {name: value.expand(streams, *value.shape) for name, value in values.items()}
        return {n: self._observe(n, x) for n, x in stacks.items()} if self._observe else stacks

    def run(self, inputs: Values, state: Values) -> tuple[Values, Values]:
        """The wanted tensors, and the state after the last step.

        The stacks hold the first step of every stream, then the second, and so on. A state that is
        wanted is given as each step found it.
        """
        streams = len(next(iter(state.values())))
        stacks = self._before.run(inputs, observe=self._observe)
        constants, observe, steps = self._program.constants, self._observe, list[Values]()
        for start in range(0, len(stacks[self._graph.inputs[0]]), streams):
            found = {name: stacks[name][start : start + streams] for name in self._loop.inputs}
            found |= state
            for step in self._loop.program.steps:
                for name, value in zip(step.outputs, run_step(step, found, constants), strict=True):
                    found[name] = observe(name, value) if observe else value
            steps.append({name: found[name] for name in self._kept})
            state = {name: found[computed] for computed, name in self._graph.states.items()}
        stacks |= _joined(steps, self._kept)
        return self._after.run(stacks, observe=self._observe), state


def check_streams(held: int, given: int) -> None:
    if held != given:
        raise DataError(
            f"The module holds the state of {held} stream(s), and this call has {given}. "
            "Give one step of each stream, or call reset() first."
        )


def _joined(steps: Sequence[Values], names: Iterable[str]) -> dict[str, torch.Tensor]:
    return {name: torch.cat([step[name] for step in steps]) for name in names}
