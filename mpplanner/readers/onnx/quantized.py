"""Files that are already quantized: each tensor's real width, without the Q and DQ nodes."""

from __future__ import annotations

import math

import onnx_ir as ir

from mpplanner.graph.model import Stored
from mpplanner.readers.onnx.editing import (
    Editor,
    dtype_of,
    is_known,
    is_op,
    operand,
    optional,
    shape_of,
)
from mpplanner.readers.onnx.table import data_inputs, moves_values

_INTEGER_OPS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger")


def absorb(editor: Editor) -> bool:
    """Record widths in `meta["stored"]`. True if activations are quantized.

    The model is then good for sizing only, since it has lost its rounding and clipping.
    """
    nodes = [node for node in editor.graph if not is_known(node.outputs[0])]
    marked = [value for node in nodes for value in _mark(node)]
    for node in (*nodes, *reversed(nodes)):
        if moves_values(node) or is_op(node, "Clip"):
            _share(operand(node, 0), node.outputs[0])
    for node in nodes:
        if _is_absorbed(node):
            source, result = operand(node, 0), node.outputs[0]
            source.meta["stored"] = source.meta.get("stored") or result.meta.get("stored")
            editor.bypass(node)
    return bool(marked)


def _mark(node: ir.Node) -> list[ir.Value]:
    """Mark the integers that stand for real numbers at this node."""
    if node.op_type.endswith("QuantizeLinear"):
        scaled = {node.outputs[0]: optional(node, 1)}
    elif node.op_type == "DequantizeLinear":
        scaled = {operand(node, 0): optional(node, 1)}
    elif node.op_type.startswith(_INTEGER_OPS):
        has_scales = node.op_type.startswith("Q")
        scaled = {node.outputs[0]: None}
        for value in filter(None, data_inputs(node)):
            scaled[value] = optional(node, node.inputs.index(value) + 1) if has_scales else None
    else:
        return []
    for value, scale in scaled.items():
        scales = 1 if scale is None else math.prod(shape_of(scale))
        value.meta["stored"] = Stored(dtype_of(value).bitwidth, scales)
    return list(scaled)


def _share(first: ir.Value, second: ir.Value) -> None:
    stored = first.meta.get("stored") or second.meta.get("stored")
    if stored and dtype_of(first).is_integer():
        first.meta["stored"] = second.meta["stored"] = stored


def _is_absorbed(node: ir.Node) -> bool:
    """Conversions stay where the float tensor is needed too: at an input, an output or a fork."""
    if node.op_type == "DequantizeLinear":
        return not node.outputs[0].is_graph_output()
    if node.op_type == "QuantizeLinear":
        source = operand(node, 0)
        readers = source.consumers()
        only_rounded = all(reader.op_type == "QuantizeLinear" for reader in readers)
        needed = source.is_graph_input() or source.is_graph_output()
        return only_rounded and not needed
    narrows = is_op(node, "Clip") and dtype_of(node.outputs[0]).is_integer()
    return narrows and bool(node.outputs[0].meta.get("stored"))
