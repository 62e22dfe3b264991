"""A QDQ ONNX model as a bound program, with the file's codes, scales, types and layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from mpplanner.device import deployment, ports
from mpplanner.device.backend import Backend, Variant
from mpplanner.device.binding import bind
from mpplanner.device.builder import GraphLowering
from mpplanner.device.c.backend import C
from mpplanner.device.lowering import lower
from mpplanner.device.ops.pointwise import Function, Pointwise
from mpplanner.device.ops.pooling import Pool
from mpplanner.device.ops.reduction import Reduction
from mpplanner.device.ops.rescaling import Quantize
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import BoundProgram, DeviceProgram, Operator, Range, Refusal
from mpplanner.device.tensors import BoundTensor, Constant, WeightOperand
from mpplanner.graph import ops
from mpplanner.graph.model import Stored
from mpplanner.hardware.fusing import Fusion, fuse
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.readers.onnx.qdq import REQUANTIZE, QdqModel, read_qdq
from mpplanner.readers.onnx.reader import OnnxSource

_FUSED = (
    ("conv", "conv_transpose", "linear", "add", "sub", "mul", "batch_norm"),
    ("relu", "relu6", "clip"),
)
_FIXED_SCALES, _FIXED_IN_TFLITE = {"softmax": 2**-8}, {"sigmoid": 2**-8, "tanh": 2**-7}
_OFF_GRID = 0.01  # of a step: more than float32 loses on the way from a code and back


def load_qdq(
    source: OnnxSource, tpc: TargetPlatformCapabilities
) -> tuple[BoundProgram | None, tuple[Refusal, ...]]:
    """There is a program only if nothing is refused."""
    backend = deployment.BACKENDS[tpc.runtime.export]
    model = read_qdq(source, _FIXED_SCALES | ({} if backend is C else _FIXED_IN_TFLITE))
    if model.refusals:
        return None, model.refusals
    graph, values = model.graph, _FileValues(model, packs=backend is C)
    by_channel = (name for name in graph.tensors if values.scales(name).size > 1)
    variant = Variant(
        by_channel=frozenset(() if backend is C else by_channel),
        float_only=deployment.float_only(tpc),
    )
    ranges = {name: _range(grid.tensor()) for name, grid in model.grids.items()}
    fusions = (fusion.nodes for fusion in _fusions(model))
    program = lower(graph, fusions, ranges, _with_requantizing(backend), variant)
    if refusals := program.refusals or tuple(_unkept_constants(program, values)):
        return None, refusals
    bound = bind(program, values, backend)
    bound = replace(
        bound, operators=tuple(_rounding_once(x, bound, backend) for x in bound.operators)
    )
    return ports.as_declared(bound, model.source.graph), ()


def _rounding_once(operator: Operator, program: BoundProgram, backend: Backend) -> Operator:
    """A fixed-point multiplier rounds twice and ONNX once, so these do without one if they can."""
    data, result = (program.operands[name] for name in (operator.inputs[0], operator.output))
    if isinstance(operator.op, Quantize) and backend is C and data.bits == 8:
        return replace(operator, op=Pointwise(Function("quantize", np.positive)))
    is_pool = isinstance(operator.op, Reduction) and operator.origin.op == "avg_pool"
    if is_pool and (data.scale, data.zero_point) == (result.scale, result.zero_point):
        return replace(operator, op=Pool(Window(data.shape[1:3]), is_max=False))
    return operator


def _range(tensor: BoundTensor) -> Range:
    """As ops with a fixed range state it."""
    low = (tensor.lowest - tensor.zero_point) * float(tensor.scale)
    return low, low + 2**tensor.bits * float(tensor.scale)


def _fusions(model: QdqModel) -> tuple[Fusion, ...]:
    """An activation joins the layer before it unless the file rounds between them."""
    graph, grids = model.graph, model.grids
    rounded = {
        name: replace(graph.tensors[name], stored=Stored(grid.bits))
        for name, grid in grids.items()
        if any(grids[node.outputs[0]] != grid for node in graph.consumers[name])
    }
    return fuse(replace(graph, tensors={**graph.tensors, **rounded}), [_FUSED])


def _requantize(builder: GraphLowering) -> None:
    builder.finish_in_order(builder.apply(Quantize(), builder.data.buffer))


@cache
def _with_requantizing(backend: Backend) -> Backend:
    return replace(backend, rules={**backend.rules, REQUANTIZE: _requantize})


@dataclass(frozen=True, eq=False)
class _FileValues:
    """The reader has multiplied each constant's codes by their scales, and kept the scales."""

    model: QdqModel
    packs: bool  # the device stores weights in as few bits as the file does

    def activation(self, name: str) -> BoundTensor:
        return self.model.grids[name].tensor()

    def scales(self, name: str) -> np.ndarray:
        stored = self.model.graph.tensors[name].stored
        return stored.grid[0].astype(float).ravel() if stored and stored.grid else np.ones(0)

    def steps(self, name: str) -> np.ndarray | None:
        """Codes less the zero point. None unless the scales run along the output's channels."""
        graph, real, scales = self.model.graph, self.real(name), self.scales(name)
        uses = (each for node in graph.consumers[name] for each in ops.weights(graph, node))
        axis = next((each.out_axis for each in uses if each.name == name), None)
        if scales.size != 1 and (axis is None or scales.size != real.shape[axis]):
            return None
        with np.errstate(all="ignore"):
            steps = real / scales.reshape([-1 if x == axis else 1 for x in range(real.ndim)])
            is_whole = scales.min() > 0 and np.all(np.abs(steps - steps.round()) < _OFF_GRID)
        return steps.round() if is_whole else None

    def weights(self, name: str) -> BoundTensor:
        codes, stored = self.steps(name), self.model.graph.tensors[name].stored
        assert codes is not None and stored is not None
        bits = stored.bits if self.packs and stored.bits < 8 and _fit(codes, stored.bits) else 8
        return BoundTensor(codes.shape, "int8", bits, self.scales(name), codes=codes)

    def constant(self, name: str) -> BoundTensor | None:
        stored, steps = self.model.graph.tensors[name].stored, self.steps(name)
        if stored is None or stored.grid is None or steps is None:
            return None
        zero_point = int(stored.grid[1].flat[0]) - 128 * (stored.grid[1].dtype == np.uint8)
        tensor = BoundTensor((), "int8", 8, self.scales(name), zero_point)
        return tensor if _fit(steps + zero_point, 8) else None

    def real(self, name: str) -> np.ndarray:
        return np.asarray(self.model.source.values(name), float)

    def gains(self, node: str) -> np.ndarray:
        return np.ones(())

    def places(self, node: str, sources: Sequence[str], output: str) -> np.ndarray:
        return self.model.source.program().places(node, sources, output).numpy()


def _fit(codes: np.ndarray, bits: int) -> bool:
    return bool(-(2 ** (bits - 1)) <= codes.min() and codes.max() < 2 ** (bits - 1))


def _unkept_constants(program: DeviceProgram, values: _FileValues) -> Iterator[Refusal]:
    for each in program.operators:
        for operand in map(program.operands.__getitem__, each.inputs):
            if isinstance(operand, WeightOperand) and not operand.is_gain:
                if reason := _fault_of_weights(operand.source, values):
                    yield Refusal(each.origin, reason)
            elif isinstance(operand, Constant) and isinstance(name := operand.source, str):
                is_rounded_anyway = operand.shares_scale or values.real(name).size == 1
                if not is_rounded_anyway and values.constant(name) is None:
                    yield Refusal(each.origin, f"{name!r} is not of 8 bits with one scale")


def _fault_of_weights(name: str, values: _FileValues) -> str | None:
    if not values.scales(name).size:
        return "its weights are left in float"
    if (steps := values.steps(name)) is None:
        return "its weights have neither one scale nor one for each output channel"
    return None if _fit(steps, 8) else "its weights are asymmetric, or wider than 8 bits"
