"""The quantizer nodes in standard ONNX, so that a file can be checked without Sony's tools."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mpplanner.export.imx500.quantizers import DOMAIN, WEIGHTS


def in_standard_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that ONNX Runtime can run, each quantizer spelled out from its own attributes."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    del plain.graph.node[:]
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.domain != DOMAIN:
            plain.graph.node.append(node)
            continue
        attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        threshold = attrs.get("threshold")
        if node.op_type == WEIGHTS:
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
