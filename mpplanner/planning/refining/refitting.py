"""Rounding a plan's layers again, by a beam search, and on the inputs that they really get.

Part of the error of the layers before follows from those inputs, so a layer can take it out (as in
GPTAQ, Li et al. 2025). Its weights move by least squares towards the float model's result.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from mpplanner.hardware.choices import CODED_BITS, WeightChoice, Widths, is_coded
from mpplanner.planning.context import SearchContext
from mpplanner.planning.refining.variants import variants
from mpplanner.planning.scoring.calibration import Options
from mpplanner.planning.scoring.ladders import Ladder
from mpplanner.planning.scoring.padding import Padding, padding_masks
from mpplanner.simulation.blocks import split
from mpplanner.simulation.program import Values
from mpplanner.simulation.quant.beam import Beam
from mpplanner.simulation.quant.layers import Layer, find_layer
from mpplanner.simulation.quant.moments import InputStatistics
from mpplanner.simulation.quant.rounding import (
    Rounded,
    compensated_widths,
    moved_bias,
    on_best_scales,
    round_constant,
)
from mpplanner.simulation.spool import Spool

Weights = Mapping[str, Rounded]

_ROWS, _MOST_COLUMNS = 8192, 8192
_MOST_VALUES = 2**25  # in a layer's rows
_DAMPING = 1.5  # times the inputs' mean variance
_LARGEST_GAIN = 1.25
_MOST_PATHS, _MOST_SEARCHED = 32, 10**8  # of a beam, and its paths times all weights


class _Fit(NamedTuple):
    layer: Layer
    constants: Values  # with its weights and bias
    inputs: InputStatistics


def refitted(
    context: SearchContext,
    options: Options,
    widths: Widths,
    ladders: Mapping[str, Ladder],
    moves: bool,
) -> Weights:
    """All weights at `widths`. Coded ones take no more bytes than they did."""
    graph = context.program.graph
    weights = {name: by_width[widths[name]] for name, by_width in options.weights.items()}
    found = filter(None, (find_layer(graph, name) for name in options.inputs))
    layers = [layer for layer in found if layer.columns <= _MOST_COLUMNS]
    size = sum(graph.tensors[layer.weight].elements for layer in layers)
    paths = min(max(_MOST_SEARCHED // (1 + size), 2), _MOST_PATHS)
    fits: Iterable[_Fit]
    if moves:
        fits = _in_turn(context, options, widths, layers, weights)
    else:
        fits = (_Fit(x, context.program.constants, options.inputs[x.weight]) for x in layers)
    advance = context.progress("Refitting", len(layers))
    for layer, constants, inputs in fits:
        name, width = layer.weight, widths[layer.weight]
        if inputs.covariance:
            inputs = replace(inputs, beam=Beam.of(inputs.covariance, layer.taps, paths))
        if is_coded(width):
            weights[name] = ladders[name].again(width, constants, inputs) or weights[name]
        else:
            weights[name] = _rounded(context, layer, width, constants, inputs)
        advance(1)
    return weights


def _in_turn(
    context: SearchContext,
    options: Options,
    widths: Widths,
    layers: Iterable[Layer],
    weights: Weights,
) -> Iterator[_Fit]:
    """Each layer moved. The caller puts it into `weights`, with which the next is then fed."""
    program, choices = context.program, context.candidates.activations
    by_node = {x.uses[0].node.name: x for x in layers if len(x.uses) == 1}
    cuts = [at for at, step in enumerate(program.steps) if step.node in by_node]
    grids = {x: options.activations[c.name][widths[c.name]] for c in choices for x in c.rounded}

    def spooled(chunks: Iterable[Values]) -> Spool:
        return Spool(chunks, program.device, context.memory / 4)

    def snapped(name: str, stack: torch.Tensor) -> torch.Tensor:
        return grids[name].snap(stack) if name in grids else stack

    exact = drifted = spooled(variants(context))
    for block in split(program, cuts, padding_masks(program.graph)):
        if (layer := by_node.get(block.program.steps[0].node)) and not block.is_first:
            moved, mean, rows = _moved(context, layer, zip(exact, drifted, strict=True), len(exact))
            covariance = options.inputs[layer.weight].covariance
            if covariance and not is_coded(widths[layer.weight]):  # it would spread those codes
                covariance = covariance.settled_by(rows)
            yield _Fit(layer, moved, InputStatistics(mean, covariance))
        constants: dict[str, torch.Tensor] = {}
        for name in weights.keys() & {x for step in block.program.steps for x in step.inputs}:
            constants |= {name: weights[name].coded.real(), **weights[name].biases}
        exact = spooled(map(block.run, exact))
        drifted = spooled(block.run(x, constants, snapped) for x in drifted)


def _moved(
    context: SearchContext,
    layer: Layer,
    pairs: Iterable[tuple[Values, Values]],
    count: int,
) -> tuple[Values, torch.Tensor, torch.Tensor]:
    """From `count` chunks, each exact and drifted: the weights and bias that give most nearly the
    exact result from the drifted rows, the mean of those rows, and some of them."""
    constants, (use,), generator = context.program.constants, layer.uses, context.generator()
    weight, rows, sums, seen = constants[layer.weight], [], torch.zeros(()), 0
    matrix = layer.matrix(weight)
    most = -(-min(_ROWS, _MOST_VALUES // (layer.groups * layer.columns)) // count)
    for pair in pairs:
        stacks = [values[use.node.inputs[0]] for values in pair]
        if not use.window:
            stacks = list(map(Padding.of(context.program.graph, pair[0]).without, stacks))
        sums = sums + layer.by_group(torch.stack(list(map(use.row_sum, stacks))))
        seen += use.row_count(stacks[0])
        chosen = torch.randperm(use.row_count(stacks[0]), generator=generator)[:most].sort().values
        wanted, given = (layer.by_group(use.rows(stack, chosen)) for stack in stacks)
        rows.append((given, wanted @ matrix.mT))
    given, results = (torch.cat(parts, 1) for parts in zip(*rows, strict=True))
    for each in (given, results) if layer.bias else ():
        each -= each.mean(1, keepdim=True)
    fitted = matrix + _solved(given, results - given @ matrix.mT) * (matrix != 0)
    # Least squares shrinks a channel's response, and that would add up from layer to layer.
    gains = results.square().sum(1) / (results * (given @ fitted.mT)).sum(1)
    fitted *= gains.nan_to_num(1, 1, 1).clamp(1 / _LARGEST_GAIN, _LARGEST_GAIN)[..., None]
    moved = {layer.weight: torch.empty_like(weight).copy_(layer.kernel(fitted))}
    exact_mean, mean = (sums / seen).split(1, 1)
    if layer.bias:
        shift = matrix @ exact_mean.mT - fitted @ mean.mT
        moved[layer.bias] = constants[layer.bias] + shift.view_as(constants[layer.bias])
    return moved, mean, given


def _solved(rows: torch.Tensor, missed: torch.Tensor) -> torch.Tensor:
    """Ridge regression, as (groups, outputs, columns)."""
    products, (count, columns) = rows.mT @ rows, rows.shape[1:]
    diagonal = products.diagonal(dim1=1, dim2=2)
    diagonal += diagonal.mean(1, keepdim=True) * (_DAMPING + columns / count)
    factor, failed = torch.linalg.cholesky_ex(products)
    change = torch.cholesky_solve(rows.mT @ missed, factor).mT
    return change.where(failed.view(-1, 1, 1) == 0, 0).nan_to_num_(0, 0, 0)


def _rounded(
    context: SearchContext, layer: Layer, bits: int, moved: Values, inputs: InputStatistics
) -> Rounded:
    choice = context.candidates.choices[layer.weight]
    assert isinstance(choice, WeightChoice)
    careful = compensated_widths(context.candidates, choice, [bits])
    keeps_zeros = context.candidates.tpc.storage.compression != "none"
    rounded = round_constant(moved, choice, [bits], careful, layer, inputs, keeps_zeros)[bits]
    if bits >= CODED_BITS or inputs.beam is None or choice.out_axis != layer.out_axis:
        return rounded
    weight = moved[layer.weight]
    coded = on_best_scales(layer, weight, choice, rounded.coded, inputs.beam, keeps_zeros)
    return Rounded(coded, moved_bias(layer, inputs, moved, coded.real()))
