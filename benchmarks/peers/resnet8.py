"""MLPerf Tiny's ResNet-8: as its ONNX file, and rebuilt in PyTorch for MCT.

Both end at the logits. A target that rounds the final softmax to 8 bits turns small probabilities
into zeros, of which no KL can be taken.
"""

import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn


def load_file(data):
    model = onnx.load(data / "onnx" / "mlperf_resnet8.onnx")
    softmax = model.graph.node.pop()
    assert softmax.op_type == "Softmax"
    model.graph.output[0].name = softmax.input[0]
    return model


class Rebuilt(nn.Module):
    """The file's nodes in order, as PyTorch layers."""

    def __init__(self, graph):
        super().__init__()
        stored = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in graph.initializer}
        self.layers = nn.ModuleList(_layer(node, stored) for node in graph.node)
        self.wiring = [([x for x in n.input if x not in stored], n.output[0]) for n in graph.node]

    def forward(self, x):
        values = {self.wiring[0][0][0]: x}
        for layer, (inputs, output) in zip(self.layers, self.wiring, strict=True):
            x = layer(values[inputs[0]])
            values[output] = x = x + values[inputs[1]] if len(inputs) == 2 else x
        return x


def _layer(node, stored):
    attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type not in ("Conv", "Gemm"):
        plain = {"Relu": nn.ReLU(), "AveragePool": nn.AvgPool2d(8), "Reshape": nn.Flatten()}
        return plain.get(node.op_type, nn.Sequential())  # Add, and a transpose of length-1 axes
    weight, bias = (stored[name] for name in node.input[1:])
    pads = []
    if node.op_type == "Gemm":
        weight = weight if attrs.get("transB") else weight.T
        layer = nn.Linear(*weight.shape[::-1])
    else:
        outputs, inputs, size, _ = weight.shape
        stride = attrs["strides"][0]
        pads = [nn.ZeroPad2d((0, 1, 0, 1))] if stride == 2 and size == 3 else []  # SAME padding
        layer = nn.Conv2d(inputs, outputs, size, stride, 0 if pads else size // 2)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return nn.Sequential(*pads, layer)
