"""Files as the samples of a model that is only an input and an output."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

import mpplanner as mp
from mpplanner.graph.model import Graph, Node, Tensor
from mpplanner.simulation.data.binding import Signature
from mpplanner.simulation.data.file_samples import FileSamples


def read(path, shape, outputs=2, op="linear", most=1024, dtype="float32", **settings):
    tensors = {"x": Tensor("x", shape, dtype=dtype), "y": Tensor("y", (1, outputs))}
    graph = Graph(tensors, (Node("layer", op, ("x",), ("y",)),), ("x",), ("y",))
    return FileSamples(
        mp.Files(path, **settings), Signature(("x",), ("x",)), graph, most
    ).batches()[0]


def pairs(batch):
    """Each sample's values with its label, sorted."""
    values = [x.ravel().tolist() for x in batch.arguments["x"]]
    labels = [None] * len(values) if batch.labels is None else batch.labels.tolist()
    return sorted(zip(values, labels, strict=True))


def write_dense(path, shape, weights):
    values = [numpy_helper.from_array(np.array(weights, "f4"), "w")]
    nodes = [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("Gemm", ["f", "w"], ["y"])]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("x", shape), ("y", (1, len(weights[0]))))
    )
    graph = helper.make_graph(nodes, "dense", [x], [y], values)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
