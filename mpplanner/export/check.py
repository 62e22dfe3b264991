"""Running an ONNX model in ONNX Runtime against the plan's own simulation.

One value that rounds the other way spreads through a deep network, so the outputs of a correct
file are only near those of `apply()`. The check therefore has two parts. Tensor by tensor, each
given the runtime's own inputs, the file must round as the plan does. Then the outputs, with the
runtime's optimizer off and on, must be about as near as activation rounding allows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import torch

from mpplanner.data.stacking import unstack
from mpplanner.errors import ExportError, first_line
from mpplanner.export.job import Comparison, Job
from mpplanner.graph.model import Graph
from mpplanner.quant.grid import Grid, Quantization
from mpplanner.quant.modules import QuantizedModel
from mpplanner.search.objective import Head, find_heads

Stacks = Mapping[str, torch.Tensor]

_MADE_UP_SAMPLES = 8
_BATCH = 5  # the file's shapes were found from batches of one and two
_NOISE_FACTOR = 3.0  # two independent roundings differ by 1.4 times the error of one
_FLOAT_ERROR = 2e-3  # relative; covers float16 outputs and the order of long sums
_FLOAT_FLOOR = 1e-6  # absolute; the runtime's sigmoid and tanh are polynomials
_MOST_CHANGED_INDICES = 0.25
_NOT_WRITTEN = "Nothing was written."


def run_and_compare(
    model: onnx.ModelProto, job: Job, placed: Mapping[str, str], free_batch: bool
) -> Comparison:
    """`placed` names the model's value for each quantized activation. Raises on a mismatch."""
    samples = _made_up(job) if job.samples is None else job.samples
    count = len(next(iter(samples.values())))
    samples = _batchable(job.graph, samples, count) if free_batch else samples
    with torch.no_grad():
        _compare_tensors(model, job, placed, next(_batches(samples, 1)))
        expected = _simulated(job, job.quantization, samples)
        smooth = _simulated(job, replace(job.quantization, rounded=frozenset()), samples)
    size = _BATCH if free_batch else 1
    agreements, errors = [], []
    for optimize in (False, True):
        runtime = _Runtime(model, job.graph, optimize)
        found = _joined([runtime.outputs(batch) for batch in _batches(samples, size)])
        errors.append(_error(found, expected, smooth, optimize))
        agreements.append(_agreement(job.graph, found, expected))
    return Comparison(min(agreements), max(errors), count)


def _batchable(graph: Graph, samples: Stacks, count: int) -> Stacks:
    """At least one full batch, in which an input that has no sample axis has one value."""
    rows = torch.arange(max(count, _BATCH)) % count
    return {
        name: stack[rows * 0 if graph.sample_axis(name) is None else rows]
        for name, stack in samples.items()
    }


def _simulated(job: Job, plan: Quantization, samples: Stacks) -> dict[str, torch.Tensor]:
    model = QuantizedModel(job.source.program(), job.source.signature, plan)
    return _joined([model.run(batch, job.graph.outputs) for batch in _batches(samples, _BATCH)])


class _Runtime:
    def __init__(self, model: onnx.ModelProto, graph: Graph, optimize: bool) -> None:
        self.graph = graph
        self.types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self.session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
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
        count = len(next(iter(batch.values())))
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
                f"but one sample has {shape}. {_NOT_WRITTEN}"
            )
        return value.unflatten(axis, (count, -1)).movedim(axis, 0)


def _refused(error: Exception) -> ExportError:
    return ExportError(
        f"ONNX Runtime {onnxruntime.__version__} cannot run the exported model "
        f"({first_line(error)}). {_NOT_WRITTEN} Upgrade onnxruntime, or keep that layer at 8 bits "
        "with a rule."
    )


def _compare_tensors(
    model: onnx.ModelProto, job: Job, placed: Mapping[str, str], sample: Stacks
) -> None:
    graph, plan = job.graph, job.quantization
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
    job.source.program().run(sample, {**plan.biases, **weights}, observe)


def _check_rounding(name: str, found: torch.Tensor, exact: torch.Tensor, grid: Grid) -> None:
    """`found` must be on the grid, and within half a step of the value before rounding."""
    low, high = ((code - grid.zero_point) * grid.scale for code in (grid.lowest, grid.highest))
    slack = 0.02 + (_FLOAT_ERROR * (high - low) / 4 + _FLOAT_FLOOR) / grid.scale
    distance = (found - exact.clamp(low, high)).abs() / grid.scale
    off_grid = (found - grid.snap(found)).abs() / grid.scale
    if not bool(((distance <= 0.5 + slack) & (off_grid <= slack)).all()):
        raise ExportError(
            f"The exported model does not compute what the plan does: {name!r} is up to "
            f"{float(distance.max()):.1f} steps from its simulated value. {_NOT_WRITTEN} "
            "Keep that layer in float with a rule, and report this as a bug."
        )


def _error(found: Stacks, expected: Stacks, smooth: Stacks, optimized: bool) -> float:
    """The worst output's relative error. `smooth` is `expected` without activation rounding."""
    worst = 0.0
    for name, values in expected.items():
        size, error = _rms(values), _distance(found[name], values)
        noise = _distance(smooth[name], values)
        allowed = _NOISE_FACTOR * noise + _FLOAT_ERROR * size + _FLOAT_FLOOR
        if not values.is_floating_point():  # a near tie may pick any other index
            error = _rms(found[name] != values)
            size, allowed = 1.0, max(_MOST_CHANGED_INDICES**0.5, 2 * _rms(smooth[name] != values))
        if not error <= allowed:
            raise ExportError(
                f"With its optimizer {'on' if optimized else 'off'}, ONNX Runtime does not "
                f"compute what the plan does: output {name!r} differs from apply() by {error:.3g} "
                f"(root mean square), where rounding explains {allowed:.3g}. {_NOT_WRITTEN} "
                "Try other widths with a rule, and report this as a bug."
            )
        worst = max(worst, error / size if size else 0.0)
    return worst


def _agreement(graph: Graph, found: Stacks, expected: Stacks) -> float:
    """As in a plan's fidelity: equal top classes where there are classes, else the cosine."""
    heads = {head.shown: head for head in find_heads(graph, "auto")}
    shares = []
    for name, values in expected.items():
        if not values.is_floating_point():
            shares.append((found[name] == values).double().mean())
        elif not graph.is_constant(name):
            head = heads.get(name, Head(name, None, name))
            shares.append(head.agreement(values, found[name]).double().mean())
    return float(torch.stack(shares).mean())


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    """Equal infinities, as in masked scores, are no distance apart."""
    first, second = first.double(), second.double()
    return float(torch.where(first == second, 0, first - second).square().mean().sqrt())


def _rms(values: torch.Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).square().mean().sqrt())


def _batches(samples: Stacks, size: int) -> Iterator[dict[str, torch.Tensor]]:
    for start in range(0, len(next(iter(samples.values()))), size):
        yield {name: stack[start : start + size] for name, stack in samples.items()}


def _joined(batches: Sequence[Stacks]) -> dict[str, torch.Tensor]:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def _made_up(job: Job) -> dict[str, torch.Tensor]:
    """Noise within each input's grid. Integer inputs are ones, which serve as indices and masks."""
    generator, samples = torch.Generator().manual_seed(0), {}
    for name in job.graph.inputs:
        tensor, grid = job.graph.tensors[name], job.quantization.activations.get(name)
        shape = (_MADE_UP_SAMPLES, *tensor.shape)
        if not tensor.is_real:
            samples[name] = torch.ones(shape, dtype=getattr(torch, tensor.dtype))
        elif grid is None:
            samples[name] = torch.randn(shape, generator=generator)
        else:
            codes = torch.randint(grid.lowest, grid.highest + 1, shape, generator=generator)
            samples[name] = grid.dequantize(codes)
    return samples
