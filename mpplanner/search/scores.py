"""Every tensor's cost at every open width, from one backward pass per sample.

With g the gradient, at an op's output, of a random probe of the model's output, a candidate that
changes that op's output by dy raises the loss by about E[(g . dy)^2] / 2.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mpplanner.graph.model import Graph
from mpplanner.hardware.choices import ActivationChoice
from mpplanner.quant.histogram import relative_error
from mpplanner.quant.rounding import Rounded
from mpplanner.runnable.chunks import chunks
from mpplanner.runnable.program import Step, Values, run_step
from mpplanner.search.calibration import Options
from mpplanner.search.formulation import Domain, Scores
from mpplanner.search.job import Job
from mpplanner.search.padding import Padding

Gradients = Mapping[str, Sequence[torch.Tensor]]  # per tensor, one stack for each probe


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """For each choice and width, what each scoring sample says that it costs."""

    by_sample: Mapping[str, Mapping[int, np.ndarray]]
    samples: int

    def scores(self, weights: np.ndarray | None = None) -> Scores:
        """Means over the samples. Noise aside, no width costs less than a wider one."""
        scores: dict[str, dict[int, float]] = {}
        for name, options in self.by_sample.items():
            scores[name], floor = {}, 0.0
            for bits in sorted(options, reverse=True):
                score = float(np.average(options[bits], weights=weights))
                if np.isfinite(score):
                    # Strictly more, so that a width is not narrowed for nothing.
                    score = floor = max(score, floor * (1 + 1e-3))
                scores[name][bits] = score
        return scores


def measure_sensitivities(job: Job, options: Options, variables: Domain) -> Sensitivities:
    store = job.samples.scoring
    if not variables:
        return Sensitivities({}, len(store))
    scorer = _Scorer(job, options, variables)
    advance = job.progress("Scoring", len(store))
    parts: dict[str, dict[int, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for stacks in chunks(job.program, store, retained=True):
        for name, by_width in scorer.costs(stacks).items():
            for bits, costs in by_width.items():
                parts[name][bits].append(costs)
        advance(len(next(iter(stacks.values()))))
    joined = {n: {bits: np.concatenate(x) for bits, x in each.items()} for n, each in parts.items()}
    return Sensitivities(joined, len(store))


class _Scorer:
    def __init__(self, job: Job, options: Options, variables: Domain) -> None:
        self.job, self.options, self.variables = job, options, variables
        self.generator = job.generator()
        self.activations = [c for c in job.candidates.activations if c.name in variables]
        self.steps: dict[str, list[Step]] = {n: [] for n in variables if n in options.weights}
        for step in job.program.steps:
            for name in self.steps.keys() & set(step.inputs):
                self.steps[name].append(step)
        weighted = [step for steps in self.steps.values() for step in steps]
        self.watched = {name for step in weighted for name in step.outputs}
        self.watched |= {name for choice in self.activations for name in choice.rounded}
        read = {name for step in weighted for name in step.inputs} - set(job.program.constants)
        self.kept = self.watched | read | {head.tensor for head in job.heads}
        self.trailing = _after_heads(job.program.graph, {head.tensor for head in job.heads})

    def costs(self, inputs: Values) -> dict[str, dict[int, np.ndarray]]:
        """Per choice and width, the cost on each of these samples."""
        stacks, gradients = self._backward(inputs)
        zeros = torch.zeros(self.job.effort.probes, len(next(iter(inputs.values()))))
        costs: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for name, steps in self.steps.items():
            for bits in _measured(self.variables[name]):
                rounded = self.options.weights[name][bits]
                changes = (self._changes(name, rounded, step, stacks) for step in steps)
                dots = sum((_dots(gradients, change) for change in changes), zeros)
                costs[name][bits] = _halved_square(dots)
        for choice in self.activations:
            for bits in _measured(self.variables[choice.name]):
                grid = self.options.activations[choice.name][bits]
                errors = {x: grid.snap(stacks[x]).sub_(stacks[x]) for x in choice.rounded}
                cost = _halved_square(zeros + _dots(gradients, errors))
                costs[choice.name][bits] = cost + self._trailing_cost(choice, bits)
        for name, by_width in costs.items():
            widest, nearest = max(self.variables[name]), max(by_width)
            by_width.setdefault(
                widest, np.nan_to_num(by_width[nearest], posinf=0) / 4.0 ** (widest - nearest)
            )
        return costs

    def _backward(self, inputs: Values) -> tuple[Values, Gradients]:
        def observe(name: str, stack: torch.Tensor) -> torch.Tensor:
            if name in self.watched and stack.is_floating_point() and not stack.requires_grad:
                return stack.detach().requires_grad_()
            return stack

        probes, padding = self.job.effort.probes, Padding.of(self.job.program.graph, inputs)
        gradients: dict[str, list[torch.Tensor]] = defaultdict(list)
        with torch.enable_grad():
            stacks = self.job.program.run(inputs, observe=observe, wanted=list(self.kept))
        names = [name for name in stacks if name in self.watched and stacks[name].requires_grad]
        heads = [head for head in self.job.heads if stacks[head.tensor].requires_grad]
        for probe in range(probes if names and heads else 0):
            seeds = [
                head.probe(stacks[head.tensor], self.options.energies[head.tensor], self.generator)
                for head in heads
            ]
            found = torch.autograd.grad(
                [stacks[head.tensor] for head in heads],
                [stacks[name] for name in names],
                [padding.zeroed(seed) for seed in seeds],
                retain_graph=probe + 1 < probes,
                allow_unused=True,
            )
            for name, gradient in zip(names, found, strict=True):
                if gradient is not None:
                    gradients[name].append(gradient)
        return {name: stack.detach() for name, stack in stacks.items()}, gradients

    def _changes(self, name: str, rounded: Rounded, step: Step, stacks: Values) -> Values:
        """How a step's outputs move when one constant is quantized."""
        constants = self.job.program.constants
        replaced = {x: constants[x] for x in step.inputs if x in constants}
        replaced[name] = rounded.coded.real()
        if rounded.bias_shift is not None:
            bias = self.options.layers[name].bias or ""
            replaced[bias] = constants[bias] + rounded.bias_shift.view_as(constants[bias])
        results = zip(step.outputs, run_step(step, stacks, replaced), strict=True)
        return {x: result - stacks[x] for x, result in results if result.is_floating_point()}

    def _trailing_cost(self, choice: ActivationChoice, bits: int) -> float:
        """No gradient reaches a final softmax's result, so its own error stands in."""
        if self.trailing.isdisjoint(choice.rounded):
            return 0.0
        grid = self.options.activations[choice.name][bits]
        return relative_error(self.options.histograms[choice.name], grid)


def _measured(widths: Sequence[int]) -> Sequence[int]:
    """Each bit quarters the cost. Four bits above the next, the widest is not worth measuring."""
    widest, *others = sorted(widths, reverse=True)
    return others if widest - others[0] >= 4 else widths


def _after_heads(graph: Graph, heads: set[str]) -> set[str]:
    """Activations on which no head depends."""
    before = set(heads)
    for node in reversed(graph.nodes):
        if before.intersection(node.outputs):
            before.update(node.inputs)
    return set(graph.tensors) - before


def _dots(gradients: Gradients, changes: Values) -> torch.Tensor:
    """g . dy for each probe and sample, summed over the changed tensors."""
    dots = torch.zeros(())
    for name, change in changes.items():
        if name in gradients:
            axes = tuple(range(1, change.ndim + 1))
            each = [(gradient * change)[..., None].sum(axes) for gradient in gradients[name]]
            dots = dots + torch.stack(each).cpu()
    return dots


def _halved_square(dots: torch.Tensor) -> np.ndarray:
    return (dots.double().square().mean(0) / 2).numpy()
