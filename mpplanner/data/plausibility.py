"""Noticing data that is scaled very differently from what a model was trained on.

Training leaves a first layer's products of the order of 1, and comparable with its bias. Pixels in
0..255 for a model of 0..1, or the reverse, are a hundred times off that.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node

Values = Callable[[str], np.ndarray | None]

_LARGEST_SPREAD = 25
_LEAST_SHARE_OF_BIAS = 1 / 50


def warn_if_implausible(stacks: Mapping[str, np.ndarray], graph: Graph, values: Values) -> None:
    for name, stack in stacks.items():
        if stack.dtype.kind != "f" or not np.isfinite(stack).all() or stack.size < 2:
            continue
        for layer, gain, offset in _first_layers(graph, name, values):
            spread = float(stack.std(dtype=np.float64)) * gain
            is_large = spread > _LARGEST_SPREAD
            if is_large or spread < offset * _LEAST_SHARE_OF_BIAS:
                warnings.warn(
                    f"Input {name!r} spans {stack.min():.3g} to {stack.max():.3g}, which is far "
                    f"{'wider' if is_large else 'narrower'} than the range that the weights of "
                    f"{layer.name!r} suit. Check that the data is preprocessed as in training "
                    "(on the command line: --scale, --mean and --std).",
                    stacklevel=1,
                )
                return


def _first_layers(graph: Graph, name: str, values: Values) -> Iterator[tuple[Node, float, float]]:
    """Layers that read the input's own values, with the typical row norm and bias of each."""
    for node in graph.consumers[name]:
        if node.op in ("conv", "linear") and node.inputs[0] == name:
            for kernel in ops.kernels(graph, node):
                if (weights := values(kernel.name)) is not None and weights.size:
                    columns = weights.size / weights.shape[kernel.out_axis]
                    biases = (values(bias) for bias in ops.biases(graph, node))
                    offset = max((_rms(x) for x in biases if x is not None), default=0)
                    yield node, _rms(weights) * columns**0.5, offset
        elif node.op in ops.KEEPING_RANGE and node.inputs[0] == name:
            yield from _first_layers(graph, node.outputs[0], values)


def _rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))
