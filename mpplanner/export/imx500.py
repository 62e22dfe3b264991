"""ONNX for Sony's IMX500 converter: PyTorch's exporter, with `mct_quantizers` nodes.

Those nodes describe a grid by its threshold, the magnitude that one step past the highest code
stands for. Weights stay in the file as floats that lie on their grid.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx import helper, numpy_helper
from onnx_ir.passes import common
from torch import nn

from mpplanner.errors import ExportError
from mpplanner.export import check
from mpplanner.export.job import Job, Written
from mpplanner.graph.model import Node
from mpplanner.quant.grid import Coded, Grid
from mpplanner.readers.pytorch.to_onnx import export_module, output_names
from mpplanner.runnable.program import Step

_OPSET, _IR_VERSION = 20, 9  # the newest that the converter reads
_DOMAIN = "mct_quantizers"
_QUANTIZERS_VERSION = "1.6.0"
_WEIGHTS, _ACTIVATION = "WeightsSymmetricQuantizer", "ActivationPOTQuantizer"
_PLAN_NAME = "plan_name"  # an attribute that is taken out again
_REFUSED = {
    ("MaxPool", "ceil_mode", 1): "a pool with ceil_mode; pad its input instead",
    ("Pad", "mode", b"reflect"): "reflecting padding; pad with a constant",
    ("Pad", "mode", b"edge"): "replicating padding; pad with a constant",
    ("Pad", "mode", b"wrap"): "circular padding; pad with a constant",
    ("DepthToSpace", "mode", b"CRD"): "a pixel shuffle; use a transposed convolution",
}


def write(job: Job, path: Path) -> Written:
    _check_grids(job)
    model, placed = _exported(job)
    comparison = check.run_and_compare(_in_standard_ops(model), job, placed, free_batch=False)
    return Written({path: model.SerializeToString()}, comparison, alerts=_refusals(model))


def _refusals(model: onnx.ModelProto) -> tuple[str, ...]:
    """Variants of ops that the target has, and that the converter is known to refuse."""
    return tuple(
        f"Sony's converter does not take {_REFUSED[key]} ({node.name})."
        for node in model.graph.node
        for each in node.attribute
        if each.type in (each.INT, each.STRING)
        and (key := (node.op_type, each.name, each.s or each.i)) in _REFUSED
    )


def _check_grids(job: Job) -> None:
    plan = job.quantization
    faults = [name for name, coded in plan.weights.items() if not _is_symmetric(coded.grid)]
    faults += [
        name
        for name, grid in plan.activations.items()
        if not _is_symmetric(grid) or float(grid.scale.log2()) % 1
    ]
    if faults:
        raise ExportError(
            "The IMX500 takes symmetric scales, per tensor or channel, and powers of two for "
            f"activations. This plan gives {faults[0]!r} others. Search with the target imx500."
        )


def _is_symmetric(grid: Grid) -> bool:
    is_full = grid.highest - grid.lowest + 1 == 2**grid.bits
    return is_full and grid.group_size is None and not bool(grid.zero_point.any())


def _threshold(grid: Grid) -> torch.Tensor:
    return grid.scale.flatten() * (grid.highest + 1)


def _quantizer(op: str, inputs: list[torch.Tensor], grid: Grid, **attrs: Any) -> torch.Tensor:
    attrs |= {"num_bits": grid.bits, "signed": int(grid.signed)}
    return torch.onnx.ops.symbolic(
        f"{_DOMAIN}::{op}",
        inputs,
        attrs | {"mctq_version": _QUANTIZERS_VERSION},
        dtype=inputs[0].dtype,
        shape=inputs[0].shape,
        version=1,
    )


class _Weight(nn.Module):
    values: torch.Tensor
    threshold: torch.Tensor

    def __init__(self, coded: Coded, transposed: bool) -> None:
        super().__init__()
        values, scale = coded.real(), coded.grid.scale
        if transposed:
            values, scale = values.T, scale.T if scale.ndim else scale
        self.grid, self.per_channel = coded.grid, scale.ndim > 0
        self.axis = int(np.argmax(scale.shape)) if scale.ndim else 0
        self.register_buffer("values", values.contiguous())
        self.register_buffer("threshold", _threshold(coded.grid))

    def forward(self) -> torch.Tensor:
        axes = {"per_channel": int(self.per_channel), "channel_axis": self.axis}
        return _quantizer(_WEIGHTS, [self.values, self.threshold], self.grid, **axes)


class _WithQuantizers(nn.Module):
    """The program's steps in a row. Each use of a weight has its own quantizer right before it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.program, plan = job.source.program(), job.quantization
        self.constants = {**self.program.constants, **plan.biases}
        self.grids = {name: plan.activations[name] for name in plan.rounded}
        self.thresholds = {name: float(_threshold(grid)) for name, grid in self.grids.items()}
        self.weights = nn.ModuleList(
            nn.ModuleDict(
                {
                    str(slot): _Weight(plan.weights[name], slot == 1 and _is_input_major(node))
                    for slot, name in enumerate(step.inputs)
                    if name in plan.weights
                }
            )
            for node, step in self._steps()
        )
        self.plain = {*self.constants} - {*plan.weights}

    def _steps(self) -> list[tuple[Node, Step]]:
        return list(zip(self.program.graph.nodes, self.program.steps, strict=True))

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        graph = self.program.graph
        values = {name: self.constants[name] for name in self.plain}
        values |= {n: self._rounded(n, x) for n, x in zip(graph.inputs, inputs, strict=True)}
        for (node, step), weights in zip(self._steps(), self.weights, strict=True):
            quantized = {int(slot): weight() for slot, weight in weights.named_children()}
            operands = [
                quantized[slot] if slot in quantized else values[name]
                for slot, name in enumerate(step.inputs)
            ]
            if node.op == "linear" and 1 in quantized:
                found: Any = [nn.functional.linear(*operands)]
            else:
                found = step.function(*operands)
            found = [found] if isinstance(found, torch.Tensor) else found
            values |= {n: self._rounded(n, x) for n, x in zip(step.outputs, found, strict=True)}
        return [values[name] for name in graph.outputs]

    def _rounded(self, name: str, value: torch.Tensor) -> torch.Tensor:
        if name not in self.grids:
            return value
        attrs = {"threshold": self.thresholds[name], _PLAN_NAME: name}
        return _quantizer(_ACTIVATION, [value], self.grids[name], **attrs)


def _is_input_major(node: Node) -> bool:
    return node.op == "linear" and node.attrs.get("out_axis", 0) == 1


def _exported(job: Job) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, and its value for each rounded activation."""
    graph = job.graph
    tensors = [graph.tensors[name] for name in graph.inputs]
    inputs = [torch.zeros(t.shape, dtype=getattr(torch, t.dtype)) for t in tensors]
    model = export_module(
        _WithQuantizers(job),
        inputs,
        input_names=list(graph.inputs),
        output_names=output_names(job.source.program()),
        opset_version=_OPSET,
    )
    placed = {}
    common.ClearMetadataAndDocStringPass()(model)
    for node in model.graph:
        if node.op_type == _ACTIVATION:
            placed[node.attributes.pop(_PLAN_NAME).as_string()] = str(node.outputs[0].name)
        elif node.op_type == "Reshape":  # no shape holds a zero, and the converter refuses this
            node.attributes.pop("allowzero", None)
    model.ir_version = _IR_VERSION
    written = ir.serde.serialize_model(model)
    # The converter transposes a kernel under its old name, and then trips over the stated shape.
    stored = set(model.graph.initializers)
    shapes = [value for value in written.graph.value_info if value.name not in stored]
    del written.graph.value_info[:]
    written.graph.value_info.extend(shapes)
    return written, placed


def _in_standard_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that ONNX Runtime can run, each quantizer spelled out from its own attributes."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    del plain.graph.node[:]
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.domain != _DOMAIN:
            plain.graph.node.append(node)
            continue
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        threshold = attrs.get("threshold")
        if node.op_type == _WEIGHTS:
            axes = range(len(stored[node.input[0]].dims))
            shape = [-1 if axis == attrs["channel_axis"] else 1 for axis in axes]
            threshold = numpy_helper.to_array(stored[node.input[1]]).reshape(shape)
        levels, result = 2 ** (attrs["num_bits"] - attrs["signed"]), node.output[0]
        numbers = {"step": threshold / levels, "low": -levels * attrs["signed"], "high": levels - 1}
        step, low, high = (f"{result}/{key}" for key in numbers)
        plain.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(number, np.float32), f"{result}/{key}")
            for key, number in numbers.items()
        )
        steps, rounded, codes = (f"{result}/{key}" for key in ("steps", "rounded", "codes"))
        plain.graph.node.extend(
            [
                helper.make_node("Div", [node.input[0], step], [steps]),
                helper.make_node("Round", [steps], [rounded]),
                helper.make_node("Clip", [rounded, low, high], [codes]),
                helper.make_node("Mul", [codes, step], [result]),
            ]
        )
    return plain
