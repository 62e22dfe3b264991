"""How the errors of a kernel's taps add up in the model's output.

Later layers and pooling average neighbouring positions. So errors that alternate from tap to tap
cost less than the layer's own output would suggest, and rounding can steer its error there. The
covariance of the kernel's gradient between its taps says how much less.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.channel_sampling import CostlyLayer
from mpplanner.planning.scoring.probing import Prober
from mpplanner.simulation.chunks import first_chunks
from mpplanner.simulation.program import Step, Values, run_step
from mpplanner.simulation.quant.layers import Layer

_SAMPLES = 8  # every pair of channels is an observation, so a few are enough
_FEWEST_OBSERVATIONS = 32  # for each tap


def tap_covariances(context: SearchContext, layers: Sequence[Layer]) -> dict[str, torch.Tensor]:
    """(taps, taps) for each kernel that has several taps, and that enough gradients reach."""
    tallies = {layer.weight: _Tally(layer) for layer in layers if layer.taps > 1}
    by_node = {use.node.name: tally for tally in tallies.values() for use in tally.layer.uses}
    steps = [step for step in context.program.steps if step.node in by_node]
    prober = Prober(context, steps, ())
    generator, retained = context.generator(), 1 + context.effort.probes
    costly = {name: CostlyLayer.of(context.program, x.layer) for name, x in tallies.items()}
    draws = {name: context.generator(0, name) for name in tallies}
    # Every process of a group takes these same few samples, which costs less than merging tallies.
    for inputs in first_chunks(
        context.program, context.samples.calibration, _SAMPLES * bool(steps), retained
    ):
        for block, stacks, gradients in prober.backwards(inputs, generator):
            for step in (step for step in steps if step.outputs[0] in block.made):
                tally, constants = by_node[step.node], context.program.constants
                layer, found = tally.layer, gradients.get(step.outputs[0], ())
                if found and (sampler := costly[layer.weight]):
                    sample = sampler.sample(found, draws[layer.weight])
                    constants, found = sample.constants, sample.gradients
                    layer = replace(layer, shape=tuple(constants[layer.weight].shape))
                for kernel, bias in _pulled_back(constants, layer, step, stacks, found):
                    tally.add(kernel, bias)
    return {name: tally.covariance() for name, tally in tallies.items() if tally.is_settled}


def _pulled_back(
    constants: Values,
    layer: Layer,
    step: Step,
    stacks: Values,
    gradients: Sequence[torch.Tensor],
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each sample and probe, the kernel's gradient as (groups, outputs, columns), and the
    bias's as one column."""
    names = [layer.weight, layer.bias] if layer.bias else [layer.weight]
    tracked = {name: constants[name].detach().requires_grad_() for name in names}
    for sample, probes in enumerate(zip(*gradients, strict=True)):
        own = {name: stacks[name][sample, None] for name in step.inputs if name in stacks}
        with torch.enable_grad():
            results = run_step(step, own, {**constants, **tracked})
        for probe in probes:
            kernel, *bias = torch.autograd.grad(
                results, list(tracked.values()), probe[None], retain_graph=True
            )
            matrix = layer.matrix(kernel)
            yield matrix, (bias[0].reshape(layer.groups, -1, 1) if bias else 0 * matrix[..., :1])


class _Tally:
    def __init__(self, layer: Layer) -> None:
        self.layer, self._count = layer, 0
        self._products = self._with_bias = self._bias_squares = torch.zeros(())

    def add(self, kernel: torch.Tensor, bias: torch.Tensor) -> None:
        """Each sample counts the same, however sensitive it is."""
        size = kernel.norm()
        if not 0 < size < torch.inf:
            return
        kernel, bias = kernel / size, bias / size
        self._products = self._products + self._between_taps(kernel)
        self._with_bias = self._with_bias + bias.mT @ kernel
        self._bias_squares = self._bias_squares + bias.mT @ bias
        self._count += kernel.numel() // self.layer.taps

    @property
    def is_settled(self) -> bool:
        spent = self._with_bias.numel() // self.layer.taps
        return self._count - spent >= _FEWEST_OBSERVATIONS * self.layer.taps

    def covariance(self) -> torch.Tensor:
        """Less the part that a change of the bias makes up for."""
        absorbed = self._with_bias / self._bias_squares.sqrt().clamp(1e-30)
        return self._products - self._between_taps(absorbed)

    def _between_taps(self, matrix: torch.Tensor) -> torch.Tensor:
        by_tap = matrix.flatten(0, 1).unflatten(1, (self.layer.taps, -1))
        rows = by_tap.transpose(0, 1).flatten(1)
        return rows @ rows.T
