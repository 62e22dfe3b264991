"""Files as the samples of a model that is only an input and an output."""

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
