"""Running a model as its file says. Only a PyTorch model needs torch for that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mpplanner.device import reference
from mpplanner.device.fixed_point import nearest
from mpplanner.device.program import BoundProgram
from mpplanner.device.tflite.loading import load
from mpplanner.errors import DataError, ModelError, first_few, first_line
from mpplanner.graph.model import Graph
from mpplanner.planning.exact.model import is_quantized
from mpplanner.readers.dispatch import is_instance
from mpplanner.readers.input_ranges import input_ranges
from mpplanner.readers.source import Source
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.simulation.data.codes import InputRange
from mpplanner.simulation.data.plausibility import span

Stacks = Mapping[str, np.ndarray]
Engine = Literal["integer_reference", "onnxruntime", "pytorch"]


@dataclass(frozen=True)
class FileRunner:
    """`compute` goes from stacks of the file's own types to the same.

    grids: of the inputs and outputs that are quantized.
    """

    graph: Graph
    engine: Engine
    compute: Callable[[Stacks], Stacks]
    grids: Mapping[str, InputRange] = field(default_factory=dict)

    def run(self, stacks: Stacks) -> dict[str, np.ndarray]:
        """Real values out. In go real values, or codes in the type that the file takes."""
        given = {name: self._taken(name, stacks[name]) for name in self.graph.inputs}
        return {name: self.real(name, stack) for name, stack in self.compute(given).items()}

    def check_range(self, stacks: Stacks) -> None:
        for name, stack in stacks.items():
            grid = self.grids.get(name)
            if grid and stack.dtype != self.graph.tensors[name].dtype and grid.excludes(stack):
                raise DataError(
                    f"Input {name!r} spans {span(stack)}, but the file takes {span(grid.ends)}. "
                    "Give --scale, --mean and --std as in training."
                )

    def _taken(self, name: str, stack: np.ndarray) -> np.ndarray:
        dtype, grid = self.graph.tensors[name].dtype, self.grids.get(name)
        if stack.dtype.kind not in "biuf" or not np.isfinite(stack).all():
            raise DataError(f"Input {name!r} holds what is not a finite number. Repair the data.")
        if grid is None or "float" in dtype or stack.dtype == dtype:
            return stack.astype(dtype)
        codes = nearest(stack.astype(np.float32) / np.float32(grid.scale)) + grid.zero_point
        return codes.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def real(self, name: str, stack: np.ndarray) -> np.ndarray:
        if (grid := self.grids.get(name)) is None or stack.dtype.kind == "f":
            return stack
        return ((stack.astype(np.float64) - grid.zero_point) * grid.scale).astype(np.float32)


def runner_for(source: Source) -> FileRunner:
    """Raises ModelError for a model that cannot be run so."""
    graph = source.graph
    if graph.has_state:
        raise ModelError(f"{graph.name} carries state, so its samples are not independent calls.")
    if isinstance(source, TFLiteSource):
        if is_quantized(graph):
            return in_integers(source, loaded(source))
        return FileRunner(graph, "onnxruntime", _session(source.float_model(), graph))
    if is_instance(source, "mpplanner.readers.onnx.reader", "OnnxSource"):
        return FileRunner(graph, "onnxruntime", _session(source.original(), graph), _grids(source))
    return FileRunner(graph, "pytorch", _in_torch(source))


def loaded(source: TFLiteSource) -> BoundProgram:
    graph, (program, refusals) = source.graph, load(source.file)
    if refusals:
        faults = first_few(list(map(str, refusals)), 3)
        raise ModelError(f"Only its runtime computes some ops of {graph.name}. {faults}.")
    return program


def in_integers(source: TFLiteSource, program: BoundProgram) -> FileRunner:
    """With state, the samples of one `run` are calls in a row, from a reset."""
    inputs, outputs = (tuple(x.name for x in ports) for ports in (program.inputs, program.outputs))
    graph = replace(source.graph, inputs=inputs, outputs=outputs)
    ends = {x.name: program.operands[x.buffer] for x in (*program.inputs, *program.outputs)}
    grids = input_ranges(source) | {
        name: InputRange(float(x.scale), x.zero_point, x.dtype)
        for name, x in ends.items()
        if graph.tensors[name].stored
    }

    def compute(stacks: Stacks) -> Stacks:
        results = reference.run(program, [stacks[port.name] for port in program.inputs])
        return {port.name: x for port, x in zip(program.outputs, results, strict=True)}

    return FileRunner(graph, "integer_reference", compute, grids)


def _session(model: Any, graph: Graph) -> Callable[[Stacks], Stacks]:
    """Unoptimized, since fused integer kernels saturate on some CPUs."""
    from mpplanner.readers.onnx.runtime import open_session

    def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Exception as error:  # the runtime's errors share no other base
            raise ModelError(
                f"ONNX Runtime cannot run {graph.name} ({first_line(error)})."
            ) from error

    given = model if isinstance(model, Path) else model.SerializeToString()
    session = attempt(open_session, given, 1, False)

    def compute(stacks: Stacks) -> Stacks:
        samples = zip(*stacks.values(), strict=True)
        feeds = (dict(zip(stacks, map(np.asarray, x), strict=True)) for x in samples)
        results = [attempt(session.run, graph.outputs, feed) for feed in feeds]
        return dict(zip(graph.outputs, map(np.stack, zip(*results, strict=True)), strict=True))

    return compute


def _grids(source: Any) -> dict[str, InputRange]:
    """Of an ONNX file's inputs and outputs that are codes."""
    from mpplanner.readers.onnx.qdq import read_qdq

    graph, grids = source.graph, {}
    ends = (graph.tensors[name] for name in (*graph.inputs, *graph.outputs))
    if coded := [x for x in ends if x.stored and "float" not in x.dtype]:
        model = read_qdq(source, {})
        held = dict(zip(graph.outputs, model.graph.outputs, strict=True))
        for tensor in coded:
            if (grid := model.grids.get(held.get(tensor.name, tensor.name))) is None:
                raise ModelError(f"The file states no one scale for the codes of {tensor.name!r}.")
            shift = 128 * (tensor.dtype == "uint8")
            grids[tensor.name] = InputRange(grid.scale, grid.zero_point + shift, tensor.dtype)
    return grids


def _in_torch(source: Source) -> Callable[[Stacks], Stacks]:
    import torch

    program = source.program()

    @torch.no_grad()
    def compute(stacks: Stacks) -> Stacks:
        results = program.run({name: torch.from_numpy(x) for name, x in stacks.items()})
        return {name: x.numpy() for name, x in results.items()}

    return compute
