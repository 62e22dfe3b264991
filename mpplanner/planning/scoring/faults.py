"""Made-up faults, for a model that scores how badly it reconstructs its input.

Such a model is calibrated on normal data, as it was trained. Ranges that hold only that would clip
the very residuals that it exists to find.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mpplanner.graph import ops
from mpplanner.graph.feedback import ancestors, descendants
from mpplanner.graph.intervals import last_stretch
from mpplanner.graph.model import Graph, Node
from mpplanner.simulation.data.samples import SampleStore

_FAULTS, _ONE_IN = 4, 100  # samples, and the share of an input's values that each moves
_SIZES = ("pow", "abs", "norm")


def add_faults(graph: Graph, store: SampleStore) -> None:
    """In each, a few values lie twice as far from their middle as any did."""
    for name in reconstructed(graph):
        ends = np.array([(x[name].min(0), x[name].max(0)) for x in store.chunks(64)])
        low, high = ends.min((0, 1)).ravel(), ends.max((0, 1)).ravel()
        for fault in range(_FAULTS):
            sample = {key: stack[0] for key, stack in next(store.chunks(1)).items()}
            start = low.size * fault // _FAULTS
            moved = slice(start, start + 1 + low.size // _ONE_IN)
            far = (low + high) / 2 + (-1) ** fault * (high - low)
            sample[name].reshape(-1)[moved] = far[moved]
            store.append(sample, None)


def reconstructed(graph: Graph) -> Iterator[str]:
    """The inputs of whose difference from a layer's result an output takes the size."""
    tail = last_stretch(graph, graph.outputs)
    learned = descendants(
        graph, (x for n in graph.nodes if ops.products(graph, n) for x in n.outputs)
    )
    sized = ancestors(graph, (node.outputs[0] for node in tail if _takes_size(node)))
    for node in tail:
        given = [name for name in graph.variable_inputs(node) if name not in learned]
        if node.op == "sub" and given and node.outputs[0] in sized & learned:
            sources = ancestors(graph, given).intersection(graph.inputs)
            yield from sorted(name for name in sources if graph.tensors[name].is_real)


def _takes_size(node: Node) -> bool:
    return node.op in _SIZES or (node.op == "mul" and node.inputs[:1] == node.inputs[1:])
