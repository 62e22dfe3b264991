"""Noticing data that is scaled very differently from what a model was trained on.

Training leaves a first layer's products of the order of 1, and comparable with its bias; a batch
norm that is folded into the layer makes them so for exactly the data that it saw. Pixels in 0..255
for a model of 0..1, or the reverse, are a hundred times off that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node

Values = Callable[[str], np.ndarray | None]

LARGEST_SPREAD = 25
_LEAST_SHARE_OF_BIAS = 1 / 50


@dataclass(frozen=True)
class FirstLayer:
    """A layer that no other stands before, with its weights' typical row norm and its bias."""

    node: Node
    gain: float
    offset: float

    def spread(self, read: np.ndarray) -> float:
        """About that of its products, from the values that it reads."""
        return float(read.std(dtype=np.float64)) * self.gain

    def misfit(
        self, read: np.ndarray, most: float = LARGEST_SPREAD, least: float = _LEAST_SHARE_OF_BIAS
    ) -> str | None:
        spread = self.spread(read)
        if spread > most or 0 < spread < self.offset * least:
            word = "wider" if spread > most else "narrower"
            return f"far {word} than the range that the weights of the model's first layer suit"
        return None


def first_layers(graph: Graph, name: str, values: Values) -> Iterator[FirstLayer]:
    """Those that an input reaches, through whatever preprocessing the model does itself."""
    reached = {name}
    for node in graph.nodes:
        if not reached.issuperset(graph.variable_inputs(node)) or reached.isdisjoint(node.inputs):
            continue
        if not (kernels := ops.kernels(graph, node)):
            reached.update(node.outputs)
        is_layer = kernels and node.op in ("conv", "linear") and node.inputs[0] in reached
        if is_layer and (weights := values(kernels[0].name)) is not None and weights.size:
            columns = weights.size / weights.shape[kernels[0].out_axis]
            biases = (values(bias) for bias in ops.biases(graph, node))
            offset = max((rms(x) for x in biases if x is not None), default=0)
            yield FirstLayer(node, rms(weights) * columns**0.5, offset)


def reads_unchanged(graph: Graph, layer: FirstLayer) -> bool:
    """Whether the layer is given the input's own values."""
    node = graph.producers.get(layer.node.inputs[0])
    while node is not None and node.op in ops.KEEPING_RANGE:
        node = graph.producers.get(node.inputs[0])
    return node is None


def span(values: np.ndarray) -> str:
    return f"{float(values.min()):.3g} to {float(values.max()):.3g}"


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))
