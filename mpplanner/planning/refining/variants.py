"""More samples to fit on. The float model gives the answer to any input, so none needs a label."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch.nn import functional

from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.planning.context import SearchContext
from mpplanner.simulation.chunks import on_device
from mpplanner.simulation.program import Values

_WORK, _VALUE_WORK = 9e11, 100  # in MACs: one pass over the samples, and writing one value
_FEWEST_SAMPLES, _MOST_SAMPLES, _CHUNK = 64, 1024, 16
_SMALLEST_CROP = 0.6  # of each side
_SMALLEST_PICTURE = 16


def variants(context: SearchContext) -> Iterator[Values]:
    """Chunks of the samples that are not held out. Pictures are then cropped and mirrored, and
    other real inputs blended in pairs, until there are as many as the model's cost allows."""
    graph, generator = context.program.graph, context.generator()
    macs = sum(ops.macs(graph, node) for node in graph.nodes)
    values = sum(graph.tensors[name].elements for node in graph.nodes for name in node.outputs)
    count = min(max(int(_WORK / (1 + macs + _VALUE_WORK * values)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    stores = dict.fromkeys((context.samples.calibration, context.samples.scoring))
    can_vary = all(graph.tensors[name].is_real for name in graph.inputs)
    for round_ in itertools.count() if can_vary else range(1):
        for arrays in (chunk for store in stores for chunk in store.chunks(_CHUNK)):
            if count <= 0:
                return
            stacks = on_device(context.program, arrays)
            count -= len(next(iter(stacks.values())))
            yield _varied(graph, stacks, generator) if round_ else stacks


def _varied(graph: Graph, stacks: Values, generator: torch.Generator) -> Values:
    (name, stack), *others = stacks.items()
    shape = graph.tensors[name].shape
    if not others and len(shape) == 4 and stack.is_floating_point():
        if shape[1] == 3 and min(shape[2:]) >= _SMALLEST_PICTURE:
            return {name: _cropped(stack, generator)}
        if shape[3] == 3 and min(shape[1:3]) >= _SMALLEST_PICTURE:
            return {name: _cropped(stack.movedim(-1, 2), generator).movedim(2, -1)}
    shares = torch.rand(len(stack), generator=generator) / 2
    partners = torch.randperm(len(stack), generator=generator)
    return {
        name: x.lerp(x[partners], shares.to(x).view(-1, *[1] * (x.ndim - 1)))
        if x.is_floating_point() and x.isfinite().all()
        else x
        for name, x in stacks.items()
    }


def _cropped(stack: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    pictures = stack.flatten(0, 1)
    sides, places, flips = torch.rand(3, len(pictures), 2, generator=generator)
    sides = _SMALLEST_CROP + (1 - _SMALLEST_CROP) * sides
    shifts = (2 * places - 1) * (1 - sides)
    sides[:, 0] *= (flips[:, 0] - 0.5).sign()
    maps = torch.cat([sides.diag_embed(), shifts[..., None]], 2).to(pictures)
    grid = functional.affine_grid(maps, list(pictures.shape), align_corners=False)
    # Bilinear sampling would blur them, and the model would see the difference.
    cropped = functional.grid_sample(pictures, grid, "bicubic", "border", align_corners=False)
    return cropped.clamp_(pictures.min(), pictures.max()).view(stack.shape)
