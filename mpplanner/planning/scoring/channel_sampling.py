"""A few output channels that stand for all of a costly layer's.

Scores and gradient covariances are sums of squares over channels, so a sample of the channels
estimates them (Horvitz and Thompson 1952). Each is drawn by its likely share of the sum: one that
carries much of it is always taken. Every chunk of samples draws anew.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from mpplanner.graph import ops
from mpplanner.simulation.program import Program, Step, Values, run_step
from mpplanner.simulation.quant.grid import slices
from mpplanner.simulation.quant.layers import Layer
from mpplanner.simulation.quant.rounding import Rounded

_FEWEST_MACS = 2**25  # of one sample
_FEWEST_DRAWN, _MOST_DRAWN, _ONE_IN = 32, 1024, 6
_EVEN_SHARE = 0.2  # of the draws; a channel's likely share is only a guess


@dataclass(frozen=True, eq=False)
class ChannelSample:
    channels: torch.Tensor
    # For each probe, the gradients at these channels, over the root of their chance to be drawn.
    gradients: Sequence[torch.Tensor]
    constants: Values  # their weights and biases


@dataclass(frozen=True, eq=False)
class CostlyLayer:
    layer: Layer
    step: Step
    constants: Values

    @classmethod
    def of(cls, program: Program, layer: Layer | None) -> CostlyLayer | None:
        """None unless it is costly, and can run with fewer channels."""
        if layer is None or layer.groups > 1 or len(layer.uses) > 1:
            return None
        node = layer.uses[0].node
        is_wide = layer.shape[layer.out_axis] > _FEWEST_DRAWN
        if not is_wide or ops.macs(program.graph, node) < _FEWEST_MACS:
            return None
        step = next(step for step in program.steps if step.node == node.name)
        is_plain = set(step.inputs) <= {node.inputs[0], layer.weight, layer.bias}
        return cls(layer, step, program.constants) if is_plain else None

    @property
    def axis(self) -> int:
        """Of the channels in its result."""
        return -1 - len(self.layer.uses[0].window)

    def sample(
        self, gradients: Sequence[torch.Tensor], generator: torch.Generator
    ) -> ChannelSample:
        layer, moved = self.layer, [x.movedim(self.axis, -1) for x in gradients]
        felt = sum(x.square().sum(tuple(range(x.ndim - 1))) for x in moved) * self._sizes
        count = min(max(len(felt) // _ONE_IN, _FEWEST_DRAWN), _MOST_DRAWN)
        channels, chances = (x.to(felt.device) for x in draw(felt.cpu(), count, generator))
        constants = {layer.weight: slices(self.constants[layer.weight], layer.out_axis, channels)}
        if layer.bias:
            constants[layer.bias] = self.constants[layer.bias].flatten()[channels]
        weighted = [
            slices(x, x.ndim - 1, channels).div_(chances.sqrt()).movedim(-1, self.axis)
            for x in moved
        ]
        return ChannelSample(channels, weighted, constants)

    def changes(
        self, sample: ChannelSample, candidates: Sequence[Rounded], stacks: Values
    ) -> Sequence[torch.Tensor]:
        """How each moves these channels. A layer is linear, so it runs once, on their errors."""
        layer, exact, channels = self.layer, sample.constants, sample.channels
        parts = (x.coded.part(layer.out_axis, channels) for x in candidates)
        errors = [x.real(exact[layer.weight]).sub_(exact[layer.weight]) for x in parts]
        constants = {layer.weight: torch.cat(errors, layer.out_axis)}
        if layer.bias:
            moved = (x.biases[layer.bias].flatten()[channels] for x in candidates)
            constants[layer.bias] = torch.cat([x - exact[layer.bias] for x in moved])
        return run_step(self.step, stacks, constants)[0].chunk(len(candidates), self.axis)

    @cached_property
    def _sizes(self) -> torch.Tensor:
        """A channel's rounding errors go with its weights."""
        weight = self.constants[self.layer.weight]
        axes = [axis for axis in range(weight.ndim) if axis != self.layer.out_axis]
        return torch.linalg.vector_norm(weight, dim=axes).square()


def draw(
    sizes: torch.Tensor, count: int, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """`count` places, and the chance that each had. It goes with its size, up to 1."""
    shares = (sizes.double() / sizes.double().sum()).nan_to_num_(1, 1, 1) + _EVEN_SHARE / len(sizes)
    ordered, order = shares.sort(descending=True)
    # With the first k taken for sure, the others share what is left of the count.
    rests = ordered.flip(0).cumsum(0).flip(0)[:count]
    chances = (ordered * ((count - torch.arange(count)) / rests).max()).clamp_(max=1)
    marks = torch.arange(count) + torch.rand((), generator=generator, dtype=torch.float64)
    drawn = torch.searchsorted(chances.cumsum(0), marks).clamp_(max=len(sizes) - 1)
    places, rank = order[drawn].sort()
    return places, chances[drawn[rank]].float()
