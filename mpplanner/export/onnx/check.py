"""Running an ONNX model in ONNX Runtime against the plan's own simulation.

One value that rounds the other way spreads through a deep network, so the outputs of a correct
file are only near those of `apply()`. The check therefore has two parts. Tensor by tensor, each
given the runtime's own inputs, the file must round as the plan does. Then the outputs, with the
runtime's optimizer off and on, must be about as near as activation rounding allows.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
import torch

from mpplanner.errors import ExportError, FailedCheckError, first_line
from mpplanner.export import NOT_WRITTEN
from mpplanner.export.comparing import (
    BATCH,
    FLOAT_ERROR,
    FLOAT_FLOOR,
    Reference,
    Stacks,
    batches,
    count_of,
    joined,
    samples_of,
)
from mpplanner.export.request import Comparison, ExportRequest
from mpplanner.graph.model import Graph
from mpplanner.readers.onnx.runtime import open_session
from mpplanner.simulation.data.stacking import unstack
from mpplanner.simulation.gains import with_gains
from mpplanner.simulation.quant.grid import Grid


def run_and_compare(
    model: onnx.ModelProto, request: ExportRequest, placed: Mapping[str, str], free_batch: bool
) -> Comparison:
    """`placed` names the model's value for each quantized activation. Raises on a mismatch."""
    samples = samples_of(request)
    count = count_of(samples)
    samples = _batchable(request.graph, samples, count) if free_batch else samples
    with torch.no_grad():
        _compare_tensors(model, request, placed, next(batches(samples, 1)))
    reference = Reference(request, samples)
    size = BATCH if free_batch else 1
    runs = []
    for optimize in (False, True):
        runtime = _Runtime(model, request.graph, optimize)
        found = joined([runtime.outputs(batch) for batch in batches(samples, size)])
        title = f"ONNX Runtime, with its optimizer {'on' if optimize else 'off'},"
        runs.append(reference.compare(found, title))
    return Comparison(min(run.agreement for run in runs), max(run.error for run in runs), count)


def _batchable(graph: Graph, samples: Stacks, count: int) -> Stacks:
    """At least one full batch, in which an input that has no sample axis has one value."""
    rows = torch.arange(max(count, BATCH)) % count
    return {
        name: stack[rows * 0 if graph.sample_axis(name) is None else rows]
        for name, stack in samples.items()
    }


class _Runtime:
    def __init__(self, model: onnx.ModelProto, graph: Graph, optimize: bool) -> None:
        self.graph = graph
        self.types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
        content, threads = model.SerializeToString(), torch.get_num_threads()
        try:
            self.session = open_session(content, threads, optimize)
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise _refused(error) from error

    def run(self, batch: Stacks) -> list[np.ndarray]:
        feeds = {}
        for name, (key, element) in zip(self.graph.inputs, self.types.items(), strict=True):
            stack, axis = batch[name], self.graph.sample_axis(name)
            array = (stack[0] if axis is None else unstack(stack, axis)).numpy()
            feeds[key] = array.astype(onnx.helper.tensor_dtype_to_np_dtype(element), order="C")
        try:
            return list(self.session.run(None, feeds))
        except Exception as error:
            raise _refused(error) from error

    def outputs(self, batch: Stacks) -> dict[str, torch.Tensor]:
        count = count_of(batch)
        pairs = zip(self.graph.outputs, self.run(batch), strict=True)
        return {name: self.stack(name, array, count) for name, array in pairs}

    def stack(self, name: str, array: np.ndarray, count: int) -> torch.Tensor:
        shape, axis = self.graph.tensors[name].shape, self.graph.sample_axis(name)
        value = torch.from_numpy(array.astype(np.float32))
        if value.shape == shape:
            return value.expand(count, *shape)
        if value.shape == (count, *shape):  # the model squeezes a batch of one away
            return value
        if axis is None or value.shape != (*shape[:axis], count * shape[axis], *shape[axis + 1 :]):
            raise ExportError(
                f"The exported model gives {name!r} the shape {array.shape} for {count} sample(s), "
                f"but one sample has {shape}. {NOT_WRITTEN}"
            )
        return value.unflatten(axis, (count, -1)).movedim(axis, 0)


def _refused(error: Exception) -> ExportError:
    return ExportError(
        f"ONNX Runtime {onnxruntime.__version__} cannot run the exported model "
        f"({first_line(error)}). {NOT_WRITTEN} Upgrade onnxruntime, or keep that layer at 8 bits "
        "with a rule."
    )


def _compare_tensors(
    model: onnx.ModelProto, request: ExportRequest, placed: Mapping[str, str], sample: Stacks
) -> None:
    graph, plan = request.graph, request.quantization
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [output.name for output in model.graph.output]
    extra = [name for name in dict.fromkeys(placed.values()) if name not in names]
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, extra))
    runtime = _Runtime(exposed, graph, optimize=False)
    arrays = dict(zip((*names, *extra), runtime.run(sample), strict=True))

    def observe(name: str, value: torch.Tensor) -> torch.Tensor:
        if name not in placed:
            return value
        found = runtime.stack(name, arrays[placed[name]], 1)
        _check_rounding(name, found, value.float(), plan.activations[name])
        return found

    weights = {name: coded.real() for name, coded in plan.weights.items()}
    with_gains(request.source.program(), plan.gains).run(
        sample, {**plan.biases, **weights}, observe
    )


def _check_rounding(name: str, found: torch.Tensor, exact: torch.Tensor, grid: Grid) -> None:
    """`found` must be on the grid, and within half a step of the value before rounding."""
    low, high = ((code - grid.zero_point) * grid.scale for code in (grid.lowest, grid.highest))
    slack = 0.02 + (FLOAT_ERROR * (high - low) / 4 + FLOAT_FLOOR) / grid.scale
    distance = (found - exact.clamp(low, high)).abs() / grid.scale
    off_grid = (found - grid.snap(found)).abs() / grid.scale
    if not bool(((distance <= 0.5 + slack) & (off_grid <= slack)).all()):
        raise FailedCheckError(
            f"The exported model does not compute what the plan does: {name!r} is up to "
            f"{float(distance.max()):.1f} steps from its simulated value. {NOT_WRITTEN} "
            "Keep that layer in float with a rule, and report this as a bug."
        )
