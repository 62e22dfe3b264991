"""A dilated convolution that a converter wrote as a plain one between two moves of blocks."""

from __future__ import annotations

from dataclasses import replace

from mpplanner.graph.model import Graph, Node
from mpplanner.readers.tflite.dequantize import Floating


def dilated_convolution(model: Floating) -> tuple[Node, list[Node]] | None:
    """From a SPACE_TO_BATCH_ND on: one convolution of its input, and the nodes that it stands for.

    A sequence becomes a picture of one row or one column on the way.
    """
    graph, first = model.graph, model.node
    chain = _up_to_batch_to_space(graph, first)
    layers = [node for node in chain[:-1] if node.op != "reshape"]
    if len(layers) != 1 or layers[0].op != "conv" or len(layers[0].attrs["strides"]) != 2:
        return None
    (layer,), last = layers, chain[-1]
    blocks, pads, crops = map(model.values, (*first.inputs[1:], last.inputs[2]))
    margins = [*(pads - crops).tolist(), [0, 0]]
    dilations, attrs = [*blocks.tolist(), 1], layer.attrs
    split, seen = (model.shape(name) for name in (first.outputs[0], layer.inputs[0]))
    if len(split) == 3 and seen == (split[0], 1, *split[1:]):
        margins, dilations = margins[::-1], dilations[::-1]
    elif seen not in (split, (*split[:2], 1, split[-1])):
        return None
    made, joined = (model.shape(name) for name in (layer.outputs[0], last.inputs[0]))
    is_plain = {*attrs["strides"], *attrs["dilations"]} == {1} and not any(attrs["pads"])
    is_undone = model.values(last.inputs[1]).tolist() == blocks.tolist()
    is_kept = len(joined) == len(split) and (made[0], made[-1]) == (joined[0], joined[-1])
    if not (is_plain and is_undone and is_kept) or (pads < crops).any():
        return None
    window = {
        "dilations": tuple(dilations[:2]),
        "pads": tuple(pair[side] for side in (0, 1) for pair in margins[:2]),
        "rows": seen[1] > 1 or dilations[0] > 1 or any(margins[0]),
    }
    ends = {"inputs": (first.inputs[0], *layer.inputs[1:]), "outputs": last.outputs}
    return replace(layer, attrs={**attrs, **window}, **ends), chain  # type: ignore[arg-type]


def _up_to_batch_to_space(graph: Graph, node: Node) -> list[Node]:
    """The nodes that follow in a line, with that operator as the last; else none."""
    chain: list[Node] = []
    while node.source_op != "BATCH_TO_SPACE_ND":
        readers = [x for x in graph.consumers[node.outputs[0]] if x.source_op != "SHAPE"]
        if len(readers) != 1 or node.outputs[0] in graph.outputs:
            return []
        chain.append(node := readers[0])
    return chain
