"""Holding any runtime's outputs to those of `apply()`, as nearly as activation rounding allows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from mpplanner.errors import FailedCheckError
from mpplanner.export import NOT_WRITTEN
from mpplanner.export.request import Comparison, ExportRequest
from mpplanner.graph.model import Graph
from mpplanner.planning.fidelity.objective import find_heads
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.quant.grid import Quantization

Stacks = Mapping[str, torch.Tensor]

_MADE_UP_SAMPLES = 8
BATCH = 5  # the file's shapes were found from batches of one and two
_NOISE_FACTOR = 3.0  # two independent roundings differ by 1.4 times the error of one
FLOAT_ERROR = 2e-3  # relative; covers float16 outputs and the order of long sums
FLOAT_FLOOR = 1e-6  # absolute; the runtime's sigmoid and tanh are polynomials
_MOST_CHANGED_INDICES = 0.25


def samples_of(request: ExportRequest) -> Stacks:
    if request.samples is not None:
        return request.samples
    samples = _made_up(request, is_positive=False)
    with torch.no_grad():
        results = _simulated(request, request.quantization, samples).values()
    is_outside = any(result.isnan().any() for result in results)  # as of a logarithm's domain
    return _made_up(request, is_positive=True) if is_outside else samples


class Reference:
    """What the plan computes on some samples."""

    def __init__(self, request: ExportRequest, samples: Stacks) -> None:
        self.graph, self.count = request.graph, count_of(samples)
        with torch.no_grad():
            self.expected = _simulated(request, request.quantization, samples)
            self.smooth = _simulated(
                request, replace(request.quantization, rounded=frozenset()), samples
            )

    def compare(self, found: Stacks, runtime: str) -> Comparison:
        """Raises ExportError, naming the runtime, if the outputs are too far apart."""
        error = _error(found, self.expected, self.smooth, runtime)
        return Comparison(_agreement(self.graph, found, self.expected), error, self.count)


def _simulated(
    request: ExportRequest, plan: Quantization, samples: Stacks
) -> dict[str, torch.Tensor]:
    model = CodedModel(request.source.program(), plan)
    if request.graph.states:  # the samples are calls in a row, as they are to the device
        streamer = model.streamer(request.graph.outputs)
        state, parts = streamer.start(1), []
        for batch in batches({name: samples[name] for name in request.graph.inputs}, BATCH):
            results, state = streamer.run(batch, state)
            parts.append(results)
        return joined(parts)
    return joined([model.run(batch, request.graph.outputs) for batch in batches(samples, BATCH)])


def _error(found: Stacks, expected: Stacks, smooth: Stacks, runtime: str) -> float:
    """The worst output's relative error. `smooth` is `expected` without activation rounding."""
    worst = 0.0
    for name, values in expected.items():
        size, error = _rms(values), _distance(found[name], values)
        noise = _distance(smooth[name], values)
        allowed = _NOISE_FACTOR * noise + FLOAT_ERROR * size + FLOAT_FLOOR
        if not values.is_floating_point():  # a near tie may pick any other index
            error = _rms(found[name] != values)
            size, allowed = 1.0, max(_MOST_CHANGED_INDICES**0.5, 2 * _rms(smooth[name] != values))
        if not error <= allowed:
            raise FailedCheckError(
                f"{runtime} does not compute what the plan does: output {name!r} differs from "
                f"apply() by {error:.3g} (root mean square), where rounding explains "
                f"{allowed:.3g}. {NOT_WRITTEN} "
                "Try other widths with a rule, and report this as a bug."
            )
        worst = max(worst, error / size if size else 0.0)
    return worst


def _agreement(graph: Graph, found: Stacks, expected: Stacks) -> float:
    """Equal top classes where there may be classes, else the cosine."""
    heads = {head.shown: head for head in find_heads(graph, "auto") if head.class_axis}
    shares = []
    for name, values in expected.items():
        if not values.is_floating_point():
            shares.append((found[name] == values).double().mean())
        elif name in heads:
            shares.append(heads[name].same_answers(values, found[name]).double().mean())
        elif not graph.is_constant(name):
            shares.append(_cosines(values, found[name]).double().mean())
    return float(torch.stack(shares).mean())


def _cosines(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    first, second = first.reshape(len(first), -1), second.reshape(len(first), -1)
    cosines = torch.cosine_similarity(first, second, eps=1e-30).clamp(0, 1)
    return torch.where((first == second).all(1), 1.0, cosines)


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    """Equal infinities, as in masked scores, are no distance apart."""
    first, second = first.double(), second.double()
    return float(torch.where(first == second, 0, first - second).square().mean().sqrt())


def _rms(values: torch.Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).square().mean().sqrt())


def count_of(samples: Stacks) -> int:
    return len(next(iter(samples.values())))


def batches(samples: Stacks, size: int) -> Iterator[dict[str, torch.Tensor]]:
    for start in range(0, count_of(samples), size):
        yield {name: stack[start : start + size] for name, stack in samples.items()}


def joined(parts: Sequence[Stacks]) -> dict[str, torch.Tensor]:
    return {name: torch.cat([batch[name] for batch in parts]) for name in parts[0]}


def _made_up(request: ExportRequest, is_positive: bool) -> dict[str, torch.Tensor]:
    """Noise within each input's grid. Integer inputs are ones, which serve as indices and masks."""
    generator, samples = torch.Generator().manual_seed(0), {}
    for name in request.graph.inputs:
        tensor, grid = request.graph.tensors[name], request.quantization.activations.get(name)
        shape = (_MADE_UP_SAMPLES, *tensor.shape)
        if not tensor.is_real:
            samples[name] = torch.ones(shape, dtype=getattr(torch, tensor.dtype))
        elif grid is None:
            noise = torch.randn(shape, generator=generator)
            samples[name] = noise.abs() if is_positive else noise
        else:
            lowest = min(int(grid.zero_point) + 1, grid.highest) if is_positive else grid.lowest
            codes = torch.randint(lowest, grid.highest + 1, shape, generator=generator)
            samples[name] = grid.dequantize(codes)
    return samples
