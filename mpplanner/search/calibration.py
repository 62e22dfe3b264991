"""One streaming pass over the calibration samples, and every open width made from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch

from mpplanner.data.samples import SampleStore
from mpplanner.errors import ModelError
from mpplanner.graph.model import Node
from mpplanner.graph.ops import OPS
from mpplanner.hardware.choices import ActivationChoice, Candidates, WeightChoice
from mpplanner.quant.grid import Grid
from mpplanner.quant.histogram import Histogram, fit_grid
from mpplanner.quant.layers import Layer, Use, find_layer
from mpplanner.quant.moments import Moments
from mpplanner.quant.rounding import Rounded, needs_compensation, round_constant
from mpplanner.runnable.chunks import chunks
from mpplanner.search.formulation import Domain
from mpplanner.search.job import Job
from mpplanner.search.padding import Padding

_LARGEST_COVARIANCE = 16384  # columns; a wider layer is rounded to nearest
_FEWEST_ROWS, _ROW_COLUMNS_CAP = 4096, 1024


@dataclass(frozen=True, eq=False)
class Options:
    """Every choice at each of its open widths, ready to be scored or assembled into a plan."""

    weights: Mapping[str, Mapping[int, Rounded]]
    activations: Mapping[str, Mapping[int, Grid]]
    layers: Mapping[str, Layer]  # by weight
    histograms: Mapping[str, Histogram]  # by activation choice
    energies: Mapping[str, float]  # each head's mean squared length


def calibrate(job: Job, domain: Domain) -> Options:
    candidates = job.candidates
    gatherer = _Gatherer(job, domain)
    gatherer.gather(job.samples.calibration)
    layers = {name: moments.layer for name, moments in gatherer.moments.items()}
    sizes = {
        choice.name: job.program.constants[choice.name].numel() for choice in candidates.weights
    }
    advance = job.progress("Rounding", sum(sizes.values()))
    weights = {}
    for choice in candidates.weights:
        weight, moments = (
            job.program.constants[choice.name],
            gatherer.moments.pop(choice.name, None),
        )
        weights[choice.name] = round_constant(weight, choice, domain[choice.name], moments)
        advance(sizes[choice.name])
    activations = _activation_grids(job, domain, gatherer.histograms)
    return Options(weights, activations, layers, gatherer.histograms, gatherer.energies)


def _activation_grids(
    job: Job, domain: Domain, histograms: Mapping[str, Histogram]
) -> dict[str, dict[int, Grid]]:
    half_up = job.candidates.tpc.rounding == "half_up"
    # The largest scores are rare, so least squares would clip them; but they are the answer.
    answers = {x for head in job.heads if head.class_axis for x in (head.tensor, head.shown)}
    return {
        choice.name: {
            bits: replace(
                fit_grid(
                    histograms[choice.name],
                    choice.spec.at(bits),
                    bits,
                    answers.isdisjoint(choice.tensors),
                ),
                half_up=half_up,
            )
            for bits in domain[choice.name]
        }
        for choice in job.candidates.activations
    }


class _Gatherer:
    def __init__(self, job: Job, domain: Domain) -> None:
        self.job, candidates = job, job.candidates
        self.histograms = {choice.name: Histogram() for choice in candidates.activations}
        self.energies = {head.tensor: 0.0 for head in job.heads}
        self.moments: dict[str, Moments] = {}
        self._counted = {x: c.name for c in candidates.activations for x in _used(candidates, c)}
        self._readers: dict[str, list[tuple[Moments, Use]]] = defaultdict(list)
        generator = job.generator()
        for choice in candidates.weights:
            _check_finite(choice, job.program.constants[choice.name])
            if (layer := find_layer(job.program.graph, choice.name)) is not None:
                careful = any(needs_compensation(choice, bits) for bits in domain[choice.name])
                rows = self._row_count(layer) if careful else 0
                moments = Moments(layer, rows, len(job.samples.calibration), generator)
                self.moments[choice.name] = moments
                for use in layer.uses:
                    self._readers[use.node.inputs[0]].append((moments, use))

    def gather(self, store: SampleStore) -> None:
        advance = self.job.progress("Calibrating", len(store))
        for stacks in chunks(self.job.program, store):
            observe = partial(self._observe, Padding.of(self.job.program.graph, stacks))
            self.job.program.run(stacks, observe=observe, wanted=())
            advance(len(next(iter(stacks.values()))))
        for name, histogram in self.histograms.items():
            if histogram.has_nan:
                raise ModelError(
                    f"The float model gives NaN at {name!r} on the calibration data. "
                    "Check that the data is preprocessed as the model expects."
                )

    def _row_count(self, layer: Layer) -> int:
        if layer.columns > _LARGEST_COVARIANCE:
            return 0
        return max(_FEWEST_ROWS, self.job.effort.rows * min(layer.columns, _ROW_COLUMNS_CAP))

    def _observe(self, padding: Padding, name: str, stack: torch.Tensor) -> torch.Tensor:
        real = padding.without(stack)
        if name in self._counted:
            self.histograms[self._counted[name]].add(real)
        if name in self.energies:
            squares = float(real.double().square().sum())
            self.energies[name] += squares / len(self.job.samples.calibration)
        for moments, use in self._readers.get(name, ()):
            moments.add(use, stack if use.window else real, len(stack))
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
