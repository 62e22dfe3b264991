"""A model as it stands, as the torch module that the user's metric takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from mpplanner.readers.source import Source
from mpplanner.simulation.data.binding import is_array, to_numpy
from mpplanner.simulation.data.stacking import stack_inputs, unstack
from mpplanner.simulation.quant.grid import UNQUANTIZED
from mpplanner.simulation.quant.modules import QuantizedModel
from mpplanner.tools.grading.runners import FileRunner


def as_module(source: Source, runner: FileRunner) -> torch.nn.Module:
    return in_float(source) if runner.engine == "pytorch" else FileModule(runner).eval()


def in_float(source: Source) -> torch.nn.Module:
    return QuantizedModel(source.program(), source.signature, UNQUANTIZED)


class FileModule(torch.nn.Module):
    def __init__(self, runner: FileRunner) -> None:
        super().__init__()
        self._runner = runner

    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        graph = self._runner.graph
        given = dict(zip(graph.inputs, inputs, strict=False)) | named
        arrays = {name: to_numpy(x) for name, x in given.items() if is_array(x)}
        results = self._runner.run(stack_inputs(graph, arrays, "the call"))
        batches = (unstack(results[name], graph.sample_axis(name)) for name in graph.outputs)
        outputs = tuple(torch.from_numpy(np.array(batch)) for batch in batches)
        return outputs[0] if len(outputs) == 1 else outputs
