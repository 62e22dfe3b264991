"""The runnable form of an ONNX model: each piece's nodes, lowered to torch and chained."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
import torch

from mpplanner.errors import ModelError
from mpplanner.graph.cutting import cut_advice
from mpplanner.readers.onnx.editing import array_of, describe, is_known, name_of, results, static
from mpplanner.readers.onnx.operators.table import lower, to_torch, unsupported
from mpplanner.readers.onnx.translation import Piece, Translation
from mpplanner.simulation.program import Program, Step


def check_supported(translation: Translation, opset: int) -> None:
    """Name every kind of node that cannot be run."""
    faults: dict[str, ir.Node] = {}
    refused = []
    for piece, node in ((x, part) for x in translation.pieces for part in x.parts):
        if reason := unsupported(node, opset):
            faults.setdefault(reason, node)
            refused.append(piece.node)
    if faults:
        listed = " ".join(f"{describe(n)} cannot be run: {why}." for why, n in faults.items())
        raise ModelError(
            f"{listed} The model can still be sized. To plan it, export it without those "
            f"operators.{cut_advice(translation.graph, refused)}"
        )


def build(translation: Translation, opset: int) -> Program:
    constants = {name: _tensor(v) for name, v in translation.values.items() if is_known(v)}
    steps = tuple(_step(piece, opset) for piece in translation.pieces)
    return Program(translation.graph, steps, constants, _pack)


def _pack(outputs: list[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _tensor(value: ir.Value) -> torch.Tensor:
    return _widened(to_torch(array_of(value)))


def _step(piece: Piece, opset: int) -> Step:
    names = tuple(filter(None, piece.node.inputs))
    calls = []
    for part in piece.parts:
        lowered = lower(part, opset, static, widen_floats=True)
        operands = [name_of(value) for value in lowered.inputs]
        calls.append((lowered, operands, [name_of(value) for value in results(part)]))
    computed = {*names, *(name for _, _, outputs in calls for name in outputs)}
    settings = {
        name_of(value): _tensor(value)
        for lowered, _, _ in calls
        for value in lowered.inputs
        if name_of(value) not in computed
    }

    def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = {name: tensor.to(tensors[0].device) for name, tensor in settings.items()}
        values.update(zip(names, map(_widened, tensors), strict=True))
        for lowered, operands, outputs in calls:
            values.update(zip(outputs, lowered.function(*map(values.get, operands)), strict=True))
        return tuple(values[name] for name in piece.node.outputs)

    return Step(piece.node.name, function, names, piece.node.outputs)
