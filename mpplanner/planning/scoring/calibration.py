"""One streaming pass over the calibration samples, and every open width made from it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from mpplanner.errors import ModelError
from mpplanner.graph import algebra
from mpplanner.graph.model import Node
from mpplanner.graph.ops import OPS, TOKEN_NORMS
from mpplanner.hardware.choices import ActivationChoice, Candidates, WeightChoice, is_coded
from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.activation_ranges import Ranges
from mpplanner.planning.scoring.focus import find_focus
from mpplanner.planning.scoring.padding import Padding, padding_masks
from mpplanner.planning.scoring.taps import tap_covariances
from mpplanner.planning.solver.formulation import Domain
from mpplanner.simulation.blocks import Block, cuts_within, split
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.quant.grid import Grid
from mpplanner.simulation.quant.histogram import Histogram, has_outliers, relative_error
from mpplanner.simulation.quant.layers import Layer, LayerUse, find_layer
from mpplanner.simulation.quant.moments import InputStatistics, Moments
from mpplanner.simulation.quant.rounding import (
    Rounded,
    compensated_widths,
    off_zero,
    round_constant,
)
from mpplanner.simulation.spool import Spool

_LARGEST_COVARIANCE = 16384  # columns; a wider layer is rounded to nearest
_FEWEST_ROWS, _ROW_COLUMNS_CAP = 4096, 1024


@dataclass(frozen=True, eq=False)
class Options:
    """Every choice at each of its open widths, ready to be scored or assembled into a plan."""

    weights: Mapping[str, Mapping[Any, Rounded]]
    activations: Mapping[str, Mapping[int, Grid]]
    errors: Mapping[str, Mapping[int, float]]  # each activation grid's relative squared error
    others: Mapping[str, Mapping[int, Sequence[Grid]]]  # that scores may prefer to `activations`
    outlying: Mapping[str, bool]  # whether each activation choice has outliers
    # Of the layers that are rounded again. One that may be coded has only its base width so far.
    inputs: Mapping[str, InputStatistics] = field(default_factory=dict)

    def with_more(self, weights: Mapping[str, Mapping[Any, Rounded]]) -> Options:
        """With those of these widths that it lacks."""
        more = {name: {**weights.get(name, {}), **known} for name, known in self.weights.items()}
        return replace(self, weights=more)


def calibrate(context: SearchContext, domain: Domain) -> Options:
    gatherer = _Gatherer(context, domain)
    weights: dict[str, Mapping[int, Rounded]] = {}
    inputs: dict[str, InputStatistics] = {}
    chosen = {choice.name: choice for choice in context.candidates.weights}
    advance = context.progress(
        "Rounding", sum(context.program.constants[x].numel() for x in chosen)
    )
    taps = tap_covariances(context, gatherer.compensated)
    for ready in gatherer.gather():
        taken = {x: gatherer.take(x, context.group.takes(index)) for index, x in enumerate(ready)}
        rounded = {}
        for name in (name for index, name in enumerate(ready) if context.group.takes(index)):
            rounded[name] = _rounded(
                context, chosen[name], domain[name], taken.pop(name), taps.get(name)
            )
            advance(context.program.constants[name].numel() * context.group.size)
        for part in context.group.gather(rounded):
            weights |= {name: by_width for name, (by_width, _) in part.items()}
            inputs |= {name: kept for name, (_, kept) in part.items() if kept}
    histograms = gatherer.histograms()
    gatherer.ranges.learn(context.candidates.activations, histograms)
    grids: dict[str, dict[int, Grid]] = {name: {} for name in histograms}
    others: dict[str, dict[int, list[Grid]]] = {name: {} for name in histograms}
    for choice in context.candidates.activations:
        # What a rule forbids may yet be advised, if the plan is damaged.
        for bits in dict.fromkeys((*choice.bits, *(choice.spec.bits if choice.ruled else ()))):
            first, *rest = gatherer.ranges.grids(choice, histograms[choice.name], bits)
            grids[choice.name][bits], others[choice.name][bits] = first, rest
    errors = {
        name: {bits: relative_error(histograms[name], grid) for bits, grid in by_width.items()}
        for name, by_width in grids.items()
    }
    outlying = {name: has_outliers(histogram) for name, histogram in histograms.items()}
    weights = {name: weights[name] for name in chosen}
    return Options(weights, grids, errors, others, outlying, inputs)


def _rounded(
    context: SearchContext,
    choice: WeightChoice,
    widths: Sequence[int],
    moments: Moments | None,
    taps: torch.Tensor | None,
) -> tuple[dict[int, Rounded], InputStatistics | None]:
    """With its inputs' statistics, if it is to be rounded again."""
    constants, may_code = context.program.constants, any(map(is_coded, widths))
    inputs = moments.statistics(constants[choice.name], taps) if moments else None
    widths = [choice.base] if may_code else widths
    careful = compensated_widths(context.candidates, choice, widths)
    layer, compresses = (
        moments.layer if moments else None,
        context.candidates.tpc.storage.compression,
    )
    rounded = round_constant(
        constants, choice, widths, careful, layer, inputs, compresses != "none"
    )
    readers = context.program.graph.consumers[choice.name]
    if any(node.op == "div" and algebra.operands(node)[-1] == choice.name for node in readers):
        rounded = {bits: off_zero(x, constants[choice.name]) for bits, x in rounded.items()}
    return rounded, inputs if may_code or context.effort.refines else None


class _Gatherer:
    def __init__(self, context: SearchContext, domain: Domain) -> None:
        self.context, candidates = context, context.candidates
        self._histograms = {choice.name: Histogram() for choice in candidates.activations}
        self.ranges = Ranges(context)
        self._moments: dict[str, Moments] = {}
        self.compensated: list[Layer] = []
        self._counted = {x: c.name for c in candidates.activations for x in _used(candidates, c)}
        norms = (node for node in context.program.graph.nodes if node.op in TOKEN_NORMS)
        alone = {choice.name for choice in candidates.activations if len(choice.tensors) == 1}
        self._normalized = {node.inputs[0] for node in norms} & alone
        self._readers: dict[str, list[tuple[str, LayerUse]]] = defaultdict(list)
        for choice in candidates.weights:
            _check_finite(choice, context.program.constants[choice.name])
            if (layer := find_layer(context.program.graph, choice.name)) is not None:
                careful = compensated_widths(candidates, choice, domain[choice.name])
                rows = self._row_count(layer) if careful else 0
                self.compensated += [layer] if rows else []
                samples = len(context.samples.calibration)
                self._moments[choice.name] = Moments(layer, rows, samples, context.seed)
                for use in layer.uses:
                    self._readers[use.node.inputs[0]].append((choice.name, use))
        for name, focus in find_focus(context, self.compensated).items():
            self._moments[name].focus = focus

    def gather(self) -> Iterator[list[str]]:
        """Run block after block. After each, name the weights whose statistics are complete."""
        observed = self.context.program.as_far_as([*self._counted, *self._readers])
        context = replace(self.context, program=observed)
        store, blocks = context.samples.calibration, self._blocks(observed)
        advance = context.progress("Calibrating", len(store) * len(blocks) / context.group.size)
        spans: list[range] = []

        def run(block: Block, source: Iterable[tuple[range, Values]]) -> Iterator[Values]:
            for span, stacks in source:
                padding = Padding.of(context.program.graph, stacks)
                yield block.run(stacks, observe=partial(self._observe, span, padding))
                spans.extend([span] if block.is_first else [])
                advance(len(span))

        source, seen = context.share(store), set[str]()
        waiting = {choice.name: set[str]() for choice in context.candidates.weights}
        waiting |= {
            n: {use.node.inputs[0] for use in x.layer.uses} for n, x in self._moments.items()
        }
        for block in blocks:
            spool = Spool(run(block, source), context.program.device, context.memory / 8)
            source = zip(spans, spool, strict=True)
            seen |= block.made
            self._check_numbers()
            ready = [name for name, inputs in waiting.items() if inputs <= seen]
            waiting = {name: inputs for name, inputs in waiting.items() if not inputs <= seen}
            yield ready

    def take(self, weight: str, wanted: bool) -> Moments | None:
        """A weight's moments over every process's samples, for the process that wants them."""
        if weight not in self._moments:
            return None
        parts = self.context.group.gather(self._moments.pop(weight))
        return Moments.merged(parts) if wanted else None

    def histograms(self) -> dict[str, Histogram]:
        """Over every process's samples."""
        histograms, *others = self.context.group.gather(self._histograms)
        for more_histograms in others:
            for name, histogram in histograms.items():
                histogram.merge(more_histograms[name])
        return histograms

    def _blocks(self, program: Program) -> list[Block]:
        sizes = [
            sum(self._moments[name].bytes for x in step.outputs for name, _ in self._readers[x])
            for step in program.steps
        ]
        room = self.context.memory / 4  # factoring and rounding take several times as much again
        return split(program, cuts_within(sizes, room), padding_masks(program.graph))

    def _check_numbers(self) -> None:
        found = [name for name, histogram in self._histograms.items() if histogram.has_nan]
        for name in itertools.chain(*self.context.group.gather(found)):
            raise ModelError(
                f"The float model gives NaN at {name!r} on the calibration data. "
                "Check that the data is preprocessed as the model expects."
            )

    def _row_count(self, layer: Layer) -> int:
        if layer.columns > _LARGEST_COVARIANCE:
            return 0
        return max(_FEWEST_ROWS, self.context.effort.rows * min(layer.columns, _ROW_COLUMNS_CAP))

    def _observe(
        self, span: range, padding: Padding, name: str, stack: torch.Tensor
    ) -> torch.Tensor:
        real = padding.without(stack)
        if name in self._counted:
            counted = self.ranges.counted(name, real)
            self._histograms[self._counted[name]].add(counted, name in self._normalized)
        for weight, use in self._readers.get(name, ()):
            self._moments[weight].add(use, stack if use.window else real, stack, span)
        return stack


def _used(candidates: Candidates, choice: ActivationChoice) -> list[str]:
    """The members whose values are computed with. Of a max pool's input, only the maxima are."""
    graph = candidates.graph

    def passes_on(node: Node) -> bool:
        return OPS[node.op].selects and all(name in choice.tensors for name in node.outputs)

    return [
        name
        for name in choice.tensors
        if name in graph.outputs or not all(map(passes_on, graph.consumers[name]))
    ] or list(choice.rounded)


def _check_finite(choice: WeightChoice, weight: torch.Tensor) -> None:
    if not all(map(torch.isfinite, torch.aminmax(weight))):
        raise ModelError(f"The weight {choice.name!r} holds NaN or infinity. Check the checkpoint.")
