"""From chosen widths to the values of a quantized model."""

from __future__ import annotations

from mpplanner.hardware.choices import Widths
from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.calibration import Options
from mpplanner.simulation.quant.biases import with_integer_biases
from mpplanner.simulation.quant.grid import Coded, Quantization


def assemble(context: SearchContext, options: Options, widths: Widths) -> Quantization:
    weights: dict[str, Coded] = {}
    edited = sorted(context.program.edited.difference(options.weights))
    biases = {name: context.program.constants[name].cpu() for name in edited}
    for name, by_width in options.weights.items():
        rounded = by_width[widths[name]]
        coded = rounded.coded
        weights[name] = Coded(coded.codes.cpu(), coded.grid.cpu(), coded.rate)
        biases |= {bias: value.cpu() for bias, value in rounded.biases.items()}
    choices = context.candidates.activations
    grids = {x: options.activations[c.name][widths[c.name]] for c in choices for x in c.tensors}
    snapped = frozenset(name for choice in choices for name in choice.rounded)
    gains = {name: factors.cpu() for name, factors in context.gains.items()}
    quantization = Quantization(weights, biases, grids, snapped, gains)
    integer_bias = context.candidates.tpc.storage.integer_bias
    return with_integer_biases(context.program, quantization) if integer_bias else quantization
