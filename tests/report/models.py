"""Small ONNX models whose sizes are easy to count by hand."""

import numpy as np
import onnx
from onnx import helper

SCRIPT = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>"
HOSTILE = (SCRIPT, "=1+1", "a|b *c* [d](e) `f` <b>", "@SUM(1)\x1b[2J\n")


def _model(nodes, kernels, shape, output_shape):
    random = np.random.default_rng(0)
    constants = [
        onnx.numpy_helper.from_array(random.normal(0, 0.2, size).astype("float32"), name)
        for name, size in kernels.items()
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, size)]
        for name, size in (("x", shape), (nodes[-1].output[0], output_shape))
    ]
    graph = helper.make_graph(nodes, "net", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def convnet(names=("/stem/Conv", "/body/a/Conv", "/body/b/Conv", "/head/Conv"), side=32):
    """3 -> 8 -> 16 -> 16 -> 4 channels, the third at stride 2, each but the last with a ReLU."""
    channels, nodes, kernels, value = (3, 8, 16, 16, 4), [], {}, "x"
    for index, name in enumerate(names):
        kernels[f"w{index}"] = (channels[index + 1], channels[index], 3, 3)
        settings = {"pads": [1] * 4, "strides": [2 if index == 2 else 1] * 2}
        nodes.append(
            helper.make_node("Conv", [value, f"w{index}"], [f"c{index}"], name, **settings)
        )
        value = f"c{index}"
        if index < 3:
            nodes.append(helper.make_node("Relu", [value], [value := f"r{index}"], f"relu{index}"))
    return _model(nodes, kernels, (1, 3, side, side), (1, 4, None, None))


def chain(layers):
    """Linear layers that take turns at 8 and 16 features."""
    sizes = [8 << index % 2 for index in range(layers + 1)]
    values = ["x", *(f"v{index}" for index in range(layers))]
    nodes = [
        helper.make_node(
            "MatMul", [values[i], f"w{i}"], [values[i + 1]], f"/b{i // 10}/l{i}/MatMul"
        )
        for i in range(layers)
    ]
    kernels = {f"w{index}": sizes[index : index + 2] for index in range(layers)}
    return _model(nodes, kernels, (1, 8), (1, sizes[-1]))


def two_branches():
    """Listed level by level, so that both 512-byte tensors are alive at once."""
    nodes = [
        helper.make_node("MatMul", [source, f"w{result}"], [result], result)
        for source, result in (("x", "a"), ("x", "b"), ("a", "c"), ("b", "d"))
    ]
    nodes.append(helper.make_node("Add", ["c", "d"], ["y"], "y"))
    kernels = {"wa": (64, 512), "wb": (64, 512), "wc": (512, 64), "wd": (512, 64)}
    return _model(nodes, kernels, (1, 64), (1, 64))


def samples(count=32, side=32):
    return np.random.default_rng(1).normal(size=(count, 3, side, side)).astype("float32")
