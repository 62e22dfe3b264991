"""Every tensor's cost at every open width, from one backward pass per sample.

With g the gradient, at an op's output, of a random probe of the model's output, a candidate that
changes that op's output by dy raises the loss by about E[(g . dy)^2] / 2.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from mpplanner.graph.model import Graph
from mpplanner.hardware.choices import is_coded
from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.calibration import Options
from mpplanner.planning.scoring.channel_sampling import CostlyLayer
from mpplanner.planning.scoring.ladders import ChannelCosts
from mpplanner.planning.scoring.probing import Gradients, Prober
from mpplanner.planning.scoring.text_augmentation import spliced
from mpplanner.planning.solver.formulation import Domain, Scores
from mpplanner.simulation.blocks import Block
from mpplanner.simulation.program import Step, Values, run_step
from mpplanner.simulation.quant.grid import Grid
from mpplanner.simulation.quant.layers import find_layer
from mpplanner.simulation.quant.steps import Stepper

Trials = Mapping[str, Mapping[int, Sequence[Grid]]]  # per activation and width, the grids to try
Key = tuple[str, int, int]  # a choice, a width, and which of its trials

_CLEARLY_BETTER = 0.7  # clipping is rare, so a few samples can flatter a tighter range
_JOINT_SHARE = 0.1  # keeps in sight an error that all channels have in common


@dataclass(frozen=True, eq=False)
class Sensitivities:
    """For each choice and width, what each scoring sample says that it costs."""

    by_sample: Mapping[str, Mapping[int, np.ndarray]]
    samples: int
    channels: Mapping[str, ChannelCosts] = field(default_factory=dict)  # of layers to be coded

    def of(self, names: Iterable[str]) -> Sensitivities:
        return replace(self, by_sample={name: self.by_sample[name] for name in names})

    def with_scores(self, scores: Scores) -> Sensitivities:
        """With more widths of coded layers, which each sample feels as it does their trial."""
        by_sample = dict(self.by_sample)
        for name, more in scores.items():
            felt = self.channels[name].by_sample
            level = np.mean(felt * self.evening)
            shape = felt / level if 0 < level < np.inf else np.ones(self.samples)
            by_sample[name] = {**by_sample.get(name, {}), **{x: shape * y for x, y in more.items()}}
        return replace(self, by_sample=by_sample)

    def mean(self, name: str, bits: int) -> float:
        """With every sample at its full weight. What is not a number does the most harm."""
        return float(np.nan_to_num(self.by_sample[name][bits].mean(), nan=np.inf))

    @cached_property
    def evening(self) -> np.ndarray:
        """A few samples are sensitive to everything. Weighed down, they no longer decide the
        ranking alone. The scores' overall level stays."""
        columns = [x[min(x)] for name, x in self.by_sample.items() if name not in self.channels]
        columns += [costs.by_sample for costs in self.channels.values()]
        shares = [column / column.mean() for column in columns if 0 < column.mean() < np.inf]
        level = np.mean(shares, 0) if shares else np.ones(self.samples)
        weights = 1 / (level + max(float(np.median(level)), 0.1))
        return weights / np.mean(weights * level)

    def scores(self, weights: np.ndarray | None = None) -> Scores:
        """Means over the samples. Noise aside, no width costs less than a wider fixed one."""
        scores: dict[str, dict[int, float]] = {}
        weights = self.evening * (1 if weights is None else weights / weights.mean())
        for name, options in self.by_sample.items():
            scores[name], floor = {}, 0.0
            for bits in sorted(options, key=lambda x: (is_coded(x), -x)):
                score = float(np.mean(options[bits] * weights))
                if is_coded(bits):  # it may well beat a wider one, but not the widest
                    score = max(score, next(iter(scores[name].values())) * (1 + 1e-3))
                elif np.isfinite(score):
                    # Strictly more, so that a width is not narrowed for nothing.
                    score = floor = max(score, floor * (1 + 1e-3))
                scores[name][bits] = score
        return scores


def score(
    context: SearchContext, options: Options, variables: Domain, steppers: Mapping[str, Stepper]
) -> tuple[Options, Sensitivities]:
    """The variables' costs, and the options with each activation's best range among those tried."""
    trials = _trials(context, options, variables)
    variables = {name: widths for name, widths in variables.items() if name not in steppers}
    weights = {name: _measured(variables[name]) for name in options.weights if name in variables}
    noisy = {name: stepper.trial() for name, stepper in steppers.items()}
    scorer = _Scorer(context, options, weights, trials, noisy)
    costs = _costs(context, scorer) if weights or trials or noisy else {}
    channels = {x: ChannelCosts(costs.pop((x, 0, 0)), costs.pop((x, 0, 1))) for x in noisy}
    grids = {name: dict(by_width) for name, by_width in options.activations.items()}
    by_sample: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for (name, bits, index), found in costs.items():
        if not index:
            by_sample[name][bits] = found
            continue
        grid = trials[name][bits][index]
        clips_less = bits >= 8 and bool(grid.scale > grids[name][bits].scale)
        if found.mean() < (1 if clips_less else _CLEARLY_BETTER) * by_sample[name][bits].mean():
            by_sample[name][bits], grids[name][bits] = found, grid
    trailing = _after_heads(context.program.graph, {head.tensor for head in context.heads})
    for choice in context.candidates.activations:
        # No gradient reaches a final softmax's result, so its own error stands in.
        for bits in by_sample[choice.name] if trailing.intersection(choice.rounded) else ():
            by_sample[choice.name][bits] += options.errors[choice.name][bits]
    complete = {name: _with_widest(by_sample[name], max(variables[name])) for name in variables}
    sensitivities = Sensitivities(complete, len(context.samples.scoring), channels)
    return replace(options, activations=grids), sensitivities


def costs_at(
    context: SearchContext, options: Options, widths: Mapping[str, Iterable[int]]
) -> dict[tuple[str, int], float]:
    """The mean cost of any choices at these widths, on the grids that `options` holds."""
    weights = {name: sorted(widths[name]) for name in options.weights}
    trials = {n: {x: [grids[x]] for x in widths[n]} for n, grids in options.activations.items()}
    found = _costs(context, _Scorer(context, options, weights, trials, {}))
    costs = {(name, bits): 0.0 for name in widths for bits in widths[name]}
    costs |= {(name, bits): float(each.mean()) for (name, bits, _), each in found.items()}
    graph = context.program.graph
    trailing = _after_heads(graph, {head.tensor for head in context.heads})
    trailing -= _after_heads(graph, {name for head in context.heads for name in head.outputs})
    for choice in context.candidates.activations:
        for bits in widths[choice.name] if trailing.intersection(choice.rounded) else ():
            costs[choice.name, bits] += options.errors[choice.name][bits]
    return costs


def _trials(context: SearchContext, options: Options, variables: Domain) -> Trials:
    trials: dict[str, dict[int, list[Grid]]] = defaultdict(dict)
    for choice in context.candidates.activations:
        is_open = choice.name in variables
        for bits in _measured(variables[choice.name]) if is_open else [choice.base]:
            grid = options.activations[choice.name][bits]
            others = options.others[choice.name][bits] if context.effort.tries_ranges else []
            if is_open or others:
                trials[choice.name][bits] = [grid, *others]
    return trials


def _costs(context: SearchContext, scorer: _Scorer) -> dict[Key, np.ndarray]:
    advance, mine = context.progress("Scoring", len(context.samples.scoring)), {}
    store = spliced(context.samples.scoring, context.program.graph, context.heads)
    for span, stacks in context.share(store, retained=1 + context.effort.probes):
        mine[span.start] = scorer.costs(stacks, span.start)
        advance(len(span) * context.group.size)
    by_start = {
        start: costs for part in context.group.gather(mine) for start, costs in part.items()
    }
    parts = [by_start[start] for start in sorted(by_start)]
    return {key: np.concatenate([part[key] for part in parts]) for key in sorted(parts[0])}


def _with_widest(costs: Mapping[int, np.ndarray], widest: int) -> dict[int, np.ndarray]:
    nearest = max(costs)
    return {widest: np.nan_to_num(costs[nearest], posinf=0) / 4.0 ** (widest - nearest), **costs}


class _Scorer:
    def __init__(
        self,
        context: SearchContext,
        options: Options,
        weights: Mapping[str, Sequence[int]],
        trials: Trials,
        noisy: Mapping[str, Values],
    ) -> None:
        """`noisy` has the constants of each coded layer's trial, whose key has the width 0."""
        self.noisy, weights = noisy, {**weights, **dict.fromkeys(noisy, (0,))}
        self.context, self.options, self.weights, self.trials = context, options, weights, trials
        self.activations = {c.name: c for c in context.candidates.activations if c.name in trials}
        weighted = [step for step in context.program.steps if weights.keys() & step.inputs]
        self.axes = {name: _channel_axes(context.program.graph, name) for name in weights}
        layers = (find_layer(context.program.graph, name) for name in noisy)
        self._out_axes = {layer.weight: layer.out_axis for layer in layers if layer}
        rounded = {name for choice in self.activations.values() for name in choice.rounded}
        self.prober = Prober(context, weighted, rounded)
        program, fixed = context.program, [name for name in weights if name not in noisy]
        costly = (CostlyLayer.of(program, find_layer(program.graph, name)) for name in fixed)
        self._costly = {layer.step.node: layer for layer in costly if layer}
        self._lookups = {x.name: x.inputs[0] for x in program.graph.nodes if x.op == "embedding"}

    def costs(self, inputs: Values, start: int) -> dict[Key, np.ndarray]:
        """Each candidate's cost on each of these samples, the first of which is number `start`."""
        zeros = torch.zeros(self.context.effort.probes, len(next(iter(inputs.values()))), 1)
        dots: dict[Key, torch.Tensor] = {}
        squares: dict[str, torch.Tensor] = {}
        sampled: dict[Key, torch.Tensor] = {}
        generator = self.context.generator(start)
        for block, stacks, gradients in self.prober.backwards(inputs, generator):
            sampled |= self._sampled_dots(block, stacks, gradients, start)
            for key, changes in self._changes(block, stacks):
                dots.setdefault(key, zeros)
                for products in _products(gradients, changes, self.axes.get(key[0], {})):
                    dots[key] = dots[key] + _by_channel(products)
                    if key[0] in self.noisy:
                        found = _by_channel([x.square_() for x in products])
                        squares[key[0]] = squares.get(key[0], zeros) + found
        dots |= {key: torch.cat([dots.get(key, zeros), x], 2) for key, x in sampled.items()}
        costs = {key: _halved_square(summed) for key, summed in dots.items()}
        for name, trial in self.noisy.items():
            shape = -1, trial[name].shape[self._out_axes[name]]
            pair = dots[name, 0, 0].double().square(), squares.get(name, zeros).double()
            costs |= {
                (name, 0, at): (x.mean(0) / 2).expand(shape).numpy() for at, x in enumerate(pair)
            }
        return costs

    def _sampled_dots(
        self, block: Block, stacks: Values, gradients: Gradients, start: int
    ) -> Iterator[tuple[Key, torch.Tensor]]:
        """Of the costly layers, as (probes, samples, channels)."""
        for costly in (self._costly[x.node] for x in block.program.steps if x.node in self._costly):
            name, result = costly.layer.weight, costly.step.outputs[0]
            found = gradients.get(result) or [stacks[result] * 0] * self.context.effort.probes
            sample = costly.sample(found, self.context.generator(start, name))
            widths, rounded = self.weights[name], self.options.weights[name]
            changes = costly.changes(sample, [rounded[bits] for bits in widths], stacks)
            for bits, change in zip(widths, changes, strict=True):
                products = [(x * change).movedim(costly.axis, -1) for x in sample.gradients]
                yield (name, bits, 0), _by_channel(products)

    def _changes(self, block: Block, stacks: Values) -> Iterator[tuple[Key, Values]]:
        """How each candidate moves values that the block makes, but for those of costly layers."""
        for step in (step for step in block.program.steps if step.node not in self._costly):
            for name in self.weights.keys() & step.inputs:
                for bits in self.weights[name]:
                    results = zip(step.outputs, self._rerun(step, stacks, name, bits), strict=True)
                    real = ((x, result) for x, result in results if result.is_floating_point())
                    yield (name, bits, 0), {x: result - stacks[x] for x, result in real}
        for name, choice in self.activations.items():
            tensors = [x for x in choice.rounded if x in block.made]
            for bits, grids in self.trials[name].items():
                for index, grid in enumerate(grids):
                    errors = {x: grid.snap(stacks[x]).sub_(stacks[x]) for x in tensors}
                    yield (name, bits, index), errors

    def _rerun(self, step: Step, stacks: Values, name: str, bits: int) -> Sequence[torch.Tensor]:
        constants = self.context.program.constants
        replaced = {x: constants[x] for x in step.inputs if x in constants}
        if name in self.noisy:
            return run_step(step, stacks, {**replaced, **self.noisy[name]})
        rounded = self.options.weights[name][bits]
        if (indices := stacks.get(self._lookups.get(step.node, ""))) is not None:
            rows = indices.flatten().long() % len(constants[name])
            return [rounded.coded.part(0, rows).real().reshape(stacks[step.outputs[0]].shape)]
        return run_step(step, stacks, replaced | {name: rounded.coded.real(), **rounded.biases})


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


def _channel_axes(graph: Graph, weight: str) -> dict[str, int]:
    """For each result of a plain layer, the axis, from the end, of its output channels."""
    layer = find_layer(graph, weight)
    if layer is None or len(layer.uses) != len(graph.consumers[weight]):
        return {}
    return {use.node.outputs[0]: -1 - len(use.window) for use in layer.uses}


def _products(
    gradients: Gradients, changes: Values, axes: Mapping[str, int]
) -> Iterator[list[torch.Tensor]]:
    """For each changed tensor and each probe, g * dy with its channels last.

    A tensor that is not in `axes` counts as one channel.
    """
    for name, change in changes.items():
        if name in gradients:
            products = (gradient * change for gradient in gradients[name])
            yield [x.movedim(axes[name], -1) if name in axes else x[..., None] for x in products]


def _by_channel(stacks: Sequence[torch.Tensor]) -> torch.Tensor:
    """Sums as (probes, samples, channels)."""
    return torch.stack([x[:, None].sum(tuple(range(1, x.ndim))) for x in stacks]).cpu()


def _halved_square(dots: torch.Tensor) -> np.ndarray:
    """Channels are rounded each on its own, so products between them are mostly noise."""
    apart, together = dots.double().square().sum(2), dots.double().sum(2).square()
    return (apart.lerp(together, _JOINT_SHARE).mean(0) / 2).numpy()
