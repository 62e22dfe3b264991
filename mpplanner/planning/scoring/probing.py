"""The gradients of random probes of the model's outputs, a block at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch

from mpplanner.planning.context import SearchContext
from mpplanner.planning.fidelity.objective import random_signs
from mpplanner.planning.scoring.padding import Padding
from mpplanner.simulation.blocks import Block, cuts_within, split
from mpplanner.simulation.program import Step, Values

Gradients = Mapping[str, Sequence[torch.Tensor]]  # per tensor, one stack for each probe


class Prober:
    """Gives gradients at `tensors` and at the results of `steps`, and the values to rerun those."""

    def __init__(
        self, context: SearchContext, steps: Sequence[Step], tensors: Collection[str]
    ) -> None:
        self.context = context
        self.watched = {*tensors, *(name for step in steps for name in step.outputs)}
        read = {name for step in steps for name in step.inputs}
        self.kept = (
            self.watched | read | {head.tensor for head in context.heads} | {*context.futures}
        )
        # Each value is held beside one gradient for every probe.
        shapes, each = context.program.graph.tensors, 4 * (1 + context.effort.probes)
        self._sizes = [
            each * sum(shapes[x].elements for x in s.outputs) for s in context.program.steps
        ]

    def backwards(
        self, inputs: Values, generator: torch.Generator
    ) -> Iterator[tuple[Block, Values, Gradients]]:
        """From the last block to the first. What it gives is emptied at the next step."""
        padding, starts = Padding.of(self.context.program.graph, inputs), [inputs]
        samples = len(next(iter(inputs.values())))
        blocks = split(
            self.context.program, cuts_within(self._sizes, self.context.memory / samples)
        )
        for block in blocks[:-1]:
            starts.append(block.run(starts[-1]))
        gradients: Gradients = {}
        for block in reversed(blocks):
            seeds = {name: gradients[name] for name in block.outputs if name in gradients}
            stacks = self._forward(block, starts.pop())
            for head in (head for head in self.context.heads if head.tensor in block.made):
                stack = stacks[head.tensor].detach()
                earlier = seeds.get(head.tensor, [stack.new_zeros(())] * self.context.effort.probes)
                seeds[head.tensor] = [
                    seed + padding.zeroed(head.probe(stack, generator)) for seed in earlier
                ]
            for name in sorted(block.made & self.context.futures.keys()):
                size, stack = self.context.futures[name], stacks[name]
                earlier = seeds.get(name, [stack.new_zeros(())] * self.context.effort.probes)
                seeds[name] = [seed + size * random_signs(stack, generator) for seed in earlier]
            gradients = _backward(stacks, seeds, self.watched | set(block.inputs))
            stacks = {name: stack.detach() for name, stack in stacks.items()}
            yield block, stacks, (given := dict(gradients))
            gradients = {name: gradients[name] for name in block.inputs if name in gradients}
            stacks.clear()
            given.clear()

    def _forward(self, block: Block, inputs: Values) -> Values:
        def tracked(stack: torch.Tensor) -> torch.Tensor:
            is_new = stack.is_floating_point() and not stack.requires_grad
            return stack.detach().requires_grad_() if is_new else stack

        def observe(name: str, stack: torch.Tensor) -> torch.Tensor:
            return tracked(stack) if name in self.watched else stack

        inputs = inputs if block.is_first else {name: tracked(x) for name, x in inputs.items()}
        wanted = [*(self.kept & block.made), *block.inputs, *block.outputs]
        with torch.enable_grad():
            return block.run(inputs, observe=observe, wanted=wanted)


def _backward(stacks: Values, seeds: Gradients, wanted: set[str]) -> Gradients:
    """The gradients of the wanted stacks, for each probe."""
    names = [name for name, stack in stacks.items() if name in wanted and stack.requires_grad]
    ends = [name for name in seeds if stacks[name].requires_grad]
    probes = list(zip(*(seeds[name] for name in ends), strict=True)) if names else []
    gradients: dict[str, list[torch.Tensor]] = defaultdict(list)
    for index, probe in enumerate(probes):
        found = torch.autograd.grad(
            [stacks[name] for name in ends],
            [stacks[name] for name in names],
            probe,
            retain_graph=index + 1 < len(probes),
            allow_unused=True,
        )
        for name, gradient in zip(names, found, strict=True):
            if gradient is not None:
                gradients[name].append(gradient)
    return gradients
