"""From chosen widths to the values of a quantized model."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from mpplanner.graph import ops
from mpplanner.hardware.choices import Widths
from mpplanner.quant.grid import Coded, Grid, Quantization
from mpplanner.search.calibration import Options
from mpplanner.search.job import Job


def assemble(job: Job, options: Options, widths: Widths) -> Quantization:
    constants = job.program.constants
    weights, biases = {}, {}
    for name, by_width in options.weights.items():
        rounded = by_width[widths[name]]
        weights[name] = Coded(rounded.coded.codes.cpu(), rounded.coded.grid.cpu())
        if rounded.bias_shift is not None:
            bias = options.layers[name].bias or ""
            biases[bias] = (constants[bias] + rounded.bias_shift.view_as(constants[bias])).cpu()
    choices = job.candidates.activations
    grids = {x: options.activations[c.name][widths[c.name]] for c in choices for x in c.tensors}
    if job.candidates.tpc.storage.integer_bias:
        for bias, step in _accumulator_steps(job, weights, grids).items():
            real = biases.get(bias, constants[bias].cpu())
            biases[bias] = ((real.flatten().double() / step).round() * step).float().view_as(real)
    return Quantization(weights, biases, grids, frozenset(x for c in choices for x in c.rounded))


def _accumulator_steps(
    job: Job, weights: Mapping[str, Coded], grids: Mapping[str, Grid]
) -> dict[str, torch.Tensor]:
    """For each bias that a device adds to one integer accumulator: the value of one count."""
    graph, steps = job.program.graph, {}
    for node in graph.nodes:
        if node.op not in ("conv", "conv_transpose", "linear") or node.inputs[0] not in grids:
            continue
        for bias in ops.biases(graph, node):
            kernel = weights.get(node.inputs[1])
            if kernel is None or kernel.grid.group_size or len(graph.consumers[bias]) > 1:
                continue
            if kernel.grid.scale.numel() in (1, graph.tensors[bias].elements):
                steps[bias] = (kernel.grid.scale.flatten() * grids[node.inputs[0]].scale).double()
    return steps
