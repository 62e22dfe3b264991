"""Holding a bound program to the plan: the integer reference against `apply()`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from mpplanner.device import reference
from mpplanner.device.program import BoundProgram, Port
from mpplanner.export.comparing import Reference, samples_of
from mpplanner.export.request import Comparison, ExportRequest
from mpplanner.graph import ops
from mpplanner.graph.layout import arranged, held_axes

_MOST_MACS = 3e9
_FEWEST_SAMPLES = 2


@dataclass(frozen=True, eq=False)
class Checked:
    """The codes of some samples, and those that any runtime must make of them."""

    comparison: Comparison
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


def check(program: BoundProgram, request: ExportRequest, title: str) -> Checked:
    """Raises ExportError, naming the program by `title`, if it strays from the plan."""
    graph = request.graph
    macs = sum(ops.macs(graph, node) for node in graph.nodes)
    count = max(_FEWEST_SAMPLES, int(_MOST_MACS / max(macs, 1)))
    samples = {name: stack[:count] for name, stack in samples_of(request).items()}
    inputs = []
    for port in program.inputs:
        grid, given = request.quantization.activations.get(port.name), samples[port.name]
        codes = (grid.quantize(given) if grid else given).numpy()
        inputs.append(_into_device(codes, port).astype(program.operands[port.buffer].dtype))
    outputs, found = reference.run(program, inputs), {}
    for port, codes in zip(program.outputs, outputs, strict=True):
        real = program.operands[port.buffer].real(codes)
        found[port.name] = torch.from_numpy(
            _from_device(real, port, graph.tensors[port.name].shape)
        )
    return Checked(Reference(request, samples).compare(found, title), inputs, outputs)


def _into_device(stack: np.ndarray, port: Port) -> np.ndarray:
    turned = stack.transpose(0, *(axis + 1 for axis in held_axes(port.axes)))
    return turned.reshape(len(stack), *arranged(stack.shape[1:], port.axes))


def _from_device(stack: np.ndarray, port: Port, shape: tuple[int, ...]) -> np.ndarray:
    order = held_axes(port.axes)
    turned = stack.reshape(len(stack), *arranged(shape, order))
    return turned.transpose(0, *(np.argsort(order) + 1))
