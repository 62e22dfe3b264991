"""Every tensor's cost at every open width, from one backward pass per sample.

With g the gradient, at an op's output, of a random probe of the model's output, a candidate that
changes that op's output by dy raises the loss by about E[(g . dy)^2] / 2.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from mpplanner.graph.model import Graph
from mpplanner.quant.grid import Grid
from mpplanner.quant.histogram import other_ranges
from mpplanner.runnable.blocks import Block, cuts_within, split
from mpplanner.runnable.program import Values, run_step
from mpplanner.search.calibration import Options
from mpplanner.search.formulation import Domain, Scores
from mpplanner.search.job import Job
from mpplanner.search.padding import Padding

Gradients = Mapping[str, Sequence[torch.Tensor]]  # per tensor, one stack for each probe
Trials = Mapping[str, Mapping[int, Sequence[Grid]]]  # per activation and width, the grids to try
Key = tuple[str, int, int]  # a choice, a width, and which of its trials

_CLEARLY_BETTER = 0.7  # clipping is rare, so a few samples can flatter a tighter range


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """For each choice and width, what each scoring sample says that it costs."""

    by_sample: Mapping[str, Mapping[int, np.ndarray]]
    samples: int

    @cached_property
    def _evening(self) -> np.ndarray:
        """A few samples are sensitive to everything. Weighed down, they no longer decide the
        ranking alone. The scores' overall level stays."""
        columns = [each[min(each)] for each in self.by_sample.values()]
        shares = [column / column.mean() for column in columns if 0 < column.mean() < np.inf]
        level = np.mean(shares, 0) if shares else np.ones(self.samples)
        weights = 1 / (level + max(float(np.median(level)), 0.1))
        return weights / np.mean(weights * level)

    def scores(self, weights: np.ndarray | None = None) -> Scores:
        """Means over the samples. Noise aside, no width costs less than a wider one."""
        scores: dict[str, dict[int, float]] = {}
        weights = self._evening * (1 if weights is None else weights / weights.mean())
        for name, options in self.by_sample.items():
            scores[name], floor = {}, 0.0
            for bits in sorted(options, reverse=True):
                score = float(np.mean(options[bits] * weights))
                if np.isfinite(score):
                    # Strictly more, so that a width is not narrowed for nothing.
                    score = floor = max(score, floor * (1 + 1e-3))
                scores[name][bits] = score
        return scores


def score(job: Job, options: Options, variables: Domain) -> tuple[Options, Sensitivities]:
    """The variables' costs, and the options with each activation's best range among those tried."""
    trials = _trials(job, options, variables)
    weights = {name: _measured(variables[name]) for name in options.weights if name in variables}
    costs = _costs(job, _Scorer(job, options, weights, trials)) if weights or trials else {}
    grids = {name: dict(by_width) for name, by_width in options.activations.items()}
    by_sample: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for (name, bits, index), found in costs.items():
        if not index:
            by_sample[name][bits] = found
        elif found.mean() < _CLEARLY_BETTER * by_sample[name][bits].mean():
            by_sample[name][bits], grids[name][bits] = found, trials[name][bits][index]
    trailing = _after_heads(job.program.graph, {head.tensor for head in job.heads})
    for choice in job.candidates.activations:
        # No gradient reaches a final softmax's result, so its own error stands in.
        for bits in by_sample[choice.name] if trailing.intersection(choice.rounded) else ():
            by_sample[choice.name][bits] += options.errors[choice.name][bits]
    complete = {name: _with_widest(by_sample[name], max(variables[name])) for name in variables}
    return replace(options, activations=grids), Sensitivities(complete, len(job.samples.scoring))


def _trials(job: Job, options: Options, variables: Domain) -> Trials:
    trials: dict[str, dict[int, list[Grid]]] = defaultdict(dict)
    for choice in job.candidates.activations:
        is_open = choice.name in variables
        for bits in _measured(variables[choice.name]) if is_open else [choice.base]:
            grid = options.activations[choice.name][bits]
            others = other_ranges(grid, choice.spec.at(bits)) if job.effort.tries_ranges else []
            if is_open or others:
                trials[choice.name][bits] = [grid, *others]
    return trials


def _costs(job: Job, scorer: _Scorer) -> dict[Key, np.ndarray]:
    advance, mine = job.progress("Scoring", len(job.samples.scoring)), {}
    for span, stacks in job.share(job.samples.scoring, retained=True):
        mine[span.start] = scorer.costs(stacks, job.generator(span.start))
        advance(len(span) * job.team.size)
    by_start = {start: costs for part in job.team.gather(mine) for start, costs in part.items()}
    parts = [by_start[start] for start in sorted(by_start)]
    return {key: np.concatenate([part[key] for part in parts]) for key in sorted(parts[0])}


def _with_widest(costs: Mapping[int, np.ndarray], widest: int) -> dict[int, np.ndarray]:
    nearest = max(costs)
    return {widest: np.nan_to_num(costs[nearest], posinf=0) / 4.0 ** (widest - nearest), **costs}


class _Scorer:
    def __init__(
        self, job: Job, options: Options, weights: Mapping[str, Sequence[int]], trials: Trials
    ) -> None:
        self.job, self.options, self.weights, self.trials = job, options, weights, trials
        self.activations = {c.name: c for c in job.candidates.activations if c.name in trials}
        weighted = [step for step in job.program.steps if weights.keys() & step.inputs]
        self.watched = {name for step in weighted for name in step.outputs}
        self.watched |= {name for choice in self.activations.values() for name in choice.rounded}
        read = {name for step in weighted for name in step.inputs}
        self.kept = self.watched | read | {head.tensor for head in job.heads}
        # Each value is held beside one gradient for every probe.
        tensors, each = job.program.graph.tensors, 4 * (1 + job.effort.probes)
        sizes = [each * sum(tensors[x].elements for x in s.outputs) for s in job.program.steps]
        self.blocks = split(job.program, cuts_within(sizes, job.memory))

    def costs(self, inputs: Values, generator: torch.Generator) -> dict[Key, np.ndarray]:
        """Each candidate's cost on each of these samples."""
        zeros = torch.zeros(self.job.effort.probes, len(next(iter(inputs.values()))))
        dots: dict[Key, torch.Tensor] = {}
        padding, starts = Padding.of(self.job.program.graph, inputs), [inputs]
        for block in self.blocks[:-1]:
            starts.append(block.run(starts[-1]))
        gradients: Gradients = {}
        for block in reversed(self.blocks):
            seeds = {name: gradients[name] for name in block.outputs if name in gradients}
            stacks = self._forward(block, starts.pop())
            for head in (head for head in self.job.heads if head.tensor in block.made):
                stack, energy = stacks[head.tensor].detach(), self.options.energies[head.tensor]
                earlier = seeds.get(head.tensor, [stack.new_zeros(())] * len(zeros))
                probes = (padding.zeroed(head.probe(stack, energy, generator)) for _ in zeros)
                seeds[head.tensor] = [a + b for a, b in zip(probes, earlier, strict=True)]
            gradients = _backward(stacks, seeds, self.watched | set(block.inputs))
            stacks = {name: stack.detach() for name, stack in stacks.items()}
            for key, changes in self._changes(block, stacks):
                dots[key] = dots.get(key, zeros) + _dots(gradients, changes)
        return {key: _halved_square(summed) for key, summed in dots.items()}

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

    def _changes(self, block: Block, stacks: Values) -> Iterator[tuple[Key, Values]]:
        """How each candidate moves values that the block makes."""
        constants = self.job.program.constants
        for step in block.program.steps:
            for name in self.weights.keys() & step.inputs:
                for bits in self.weights[name]:
                    rounded = self.options.weights[name][bits]
                    replaced = {x: constants[x] for x in step.inputs if x in constants}
                    replaced |= {name: rounded.coded.real(), **rounded.biases}
                    results = zip(step.outputs, run_step(step, stacks, replaced), strict=True)
                    real = ((x, result) for x, result in results if result.is_floating_point())
                    yield (name, bits, 0), {x: result - stacks[x] for x, result in real}
        for name, choice in self.activations.items():
            tensors = [x for x in choice.rounded if x in block.made]
            for bits, grids in self.trials[name].items():
                for index, grid in enumerate(grids):
                    errors = {x: grid.snap(stacks[x]).sub_(stacks[x]) for x in tensors}
                    yield (name, bits, index), errors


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
