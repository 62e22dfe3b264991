"""Working out an input's offset and spread from the first batch norm that it reaches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from mpplanner.graph import ops
from mpplanner.simulation.program import Program
from mpplanner.simulation.synthetic.inputs import InputModel
from mpplanner.simulation.synthetic.knowledge import NormStatistics

_SAMPLES = 32
_MOST_CHANNELS = 64
_AFFINE = ops.LAYERS | ops.KEEPING_RANGE | {"batch_norm", "add", "sub", "mul", "div", "slice"}
_RIDGE = 1e-2  # keeps an offset that the layer cannot see near zero


def fitted(
    model: InputModel, program: Program, moments: Mapping[str, NormStatistics]
) -> InputModel:
    """The input as it is, if no batch norm sees it through linear ops alone."""
    name, reached = model.tensor.name, {model.tensor.name}
    for node in program.graph.nodes:
        if node.op in _AFFINE and reached.issuperset(program.graph.variable_inputs(node)):
            reached.update(node.outputs)
    first = next((x for x in program.graph.producers if x in reached and x in moments), None)
    if first is None or not model.is_adjustable:
        return model
    steps = [step for step in program.steps if reached.issuperset(step.outputs)]
    front, target = replace(program, steps=tuple(steps)), moments[first]

    def measured(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad():
            found = front.run({name: torch.tensor(stack, dtype=torch.float32)}, wanted=[first])
        rows = found[first].movedim(2, 0).flatten(1).double().numpy()[target.std > 0]
        return rows.mean(1), rows.std(1)

    random, shape = np.random.default_rng(0), model.tensor.shape
    mean, std = target.mean[target.std > 0], target.std[target.std > 0]
    drafts = np.stack([model.draft(random) for _ in range(_SAMPLES)])
    centre = drafts.mean()
    spread = measured(drafts - centre)[1]
    if not spread.any():
        return model
    gain = 1 / np.sqrt(np.mean((spread / std) ** 2))
    drafts = (drafts - centre) * gain
    directions = _offsets(shape, model.channel_axis) * drafts.std()
    start = measured(drafts)[0]
    slopes = np.stack([(measured(drafts + x)[0] - start) / std for x in directions], 1)
    normal = slopes.T @ slopes + _RIDGE * np.eye(len(directions))
    offset = np.tensordot(np.linalg.solve(normal, slopes.T @ ((mean - start) / std)), directions, 1)
    low, high = (((x - centre) * gain + offset).astype("f4") for x in (model.low, model.high))
    return replace(model, low=low, high=high, basis="as estimated from the first batch norm")


def _offsets(shape: tuple[int, ...], axis: int | None) -> np.ndarray:
    """A pattern of ones for each channel, or one for all."""
    if axis is None and np.prod(shape) <= _MOST_CHANNELS:
        axis = int(np.argmax(shape))  # a row of features
    if axis is None or shape[axis] > _MOST_CHANNELS:
        return np.ones((1, *shape))
    return np.stack([np.indices(shape)[axis] == channel for channel in range(shape[axis])]) * 1.0
