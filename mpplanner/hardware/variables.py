"""The values of one op that a target's formulas read, and that no plan changes."""

from __future__ import annotations

import math

from mpplanner.graph import geometry, ops
from mpplanner.graph.model import Graph, Kind, Node
from mpplanner.hardware import axes


def roles(graph: Graph, node: Node, product: ops.Product | None) -> dict[str, str]:
    """The op's input, weight and output; "" where there is none."""
    data = next(iter(graph.variable_inputs(node)), node.input(0))
    left, right = (product.left, product.right) if product else (data, "")
    if graph.is_constant(left) and not graph.is_constant(right):
        left, right = right, left
    return {"input": left or data, "weight": right, "output": node.outputs[0]}


def shape_variables(graph: Graph, node: Node, product: ops.Product | None) -> dict[str, float]:
    named = roles(graph, node, product)
    result = graph.tensors[named["output"]]
    data = graph.tensors[named["input"] or result.name]
    weights = {weight.name: weight for weight in ops.weights(graph, node)}
    weight, biases = weights.get(named["weight"]), ops.biases(graph, node)
    shape = graph.tensors[weight.name].shape if weight else ()
    extent = tuple(node.attrs.get("kernel", ()))
    in_channels, out_channels = (axes.channels(graph, t.name) for t in (data, result))
    depth = in_channels
    if weight and node.op in ops.LAYERS:
        ends = (weight.out_axis, weight.in_axis)
        extent = tuple(n for axis, n in enumerate(shape) if axis not in ends)
        depth = shape[weight.in_axis]
        out_channels = max(1, shape[weight.out_axis]) if node.op == "linear" else out_channels
    others = (n for n in node.inputs if graph.is_constant(n) and n not in (*weights, *biases))
    wide, narrow = axes.spatial(graph, data.name), axes.spatial(graph, result.name)
    pads, strides = node.attrs.get("pads", ()), (1, 1, *node.attrs.get("strides", ()))
    starts, dilations = (0, 0, *pads[: len(pads) // 2]), (1, *node.attrs.get("dilations", ()))
    in_width, out_width, kernel_width = (math.prod(sides[-1:]) for sides in (wide, narrow, extent))
    reach = (kernel_width - 1) * dilations[-1] + 1
    padded = _padded_positions(node, wide, extent, is_global=math.prod(narrow) == 1)
    product = product or ops.Product(0, "", "")
    sizes = {name: graph.tensors[name].elements for name in node.inputs if name}
    states = (size for name, size in sizes.items() if graph.tensors[name].kind is Kind.STATE)
    return {
        "input_elements": data.elements,
        "output_elements": result.elements,
        "constant_elements": sum(t.elements for n in others if (t := graph.tensors[n]).is_real),
        "broadcasts": "scalar" in node.attrs or min(sizes.values(), default=0) < result.elements,
        "rank": len(data.shape),
        "output_rank": len(result.shape),
        "batch": math.prod(data.shape[:1]) * data.samples,
        "in_channels": in_channels,
        "out_channels": out_channels,
        "in_width": in_width,
        "out_width": out_width,
        "in_height": math.prod(wide[:-1]),
        "out_height": math.prod(narrow[:-1]),
        "positions": result.elements // out_channels,
        "flattened": axes.flattened(graph, data.name),
        "part_channels": math.gcd(*(axes.channels(graph, n) for n in node.inputs[:-1] if n)),
        "feeds_convolution": result.name not in graph.outputs
        and all(reader.op == "conv" for reader in graph.consumers[result.name]),
        "depth": depth,
        "kernel_width": kernel_width,
        "kernel_height": math.prod(extent[:-1]),
        "window": math.prod(extent),
        "stride": max(strides),
        "stride_width": strides[-1],
        "stride_height": strides[-2],
        "dilation": max(dilations),
        "dilation_width": dilations[-1],
        "padding_width": starts[-1],
        "padding_height": starts[-2],
        "overhang": (out_width - 1) * strides[-1] + reach - in_width,
        "padding": max(starts),
        "delay": node.attrs.get("delay", 0),
        "padded_elements": data.samples * in_channels * padded,
        "magnification": _magnification(node, wide, narrow),
        "height_magnification": _magnification(node, wide[:-1], narrow[:-1]),
        "interpolates_centres": node.attrs.get("mode") == "linear"
        and node.attrs.get("coordinates") == "half_pixel",
        "groups": node.attrs.get("groups", 1),
        "depthwise": node.attrs.get("depthwise") or ops.is_depthwise(graph, node),
        "has_bias": bool(biases),
        "weights": math.prod(shape) if weight else 0,
        "left_elements": sizes.get(product.left, 0),
        "right_elements": sizes.get(product.right, 0),
        "left_transposed": node.attrs.get("left_transposed", False),
        "right_transposed": node.attrs.get("right_transposed", False),
        "state_elements": max(states, default=out_channels * result.samples),
        "macs": product.macs,
        "operands": len([*filter(None, node.inputs), *node.outputs]),
    }


def _magnification(node: Node, wide: tuple[int, ...], narrow: tuple[int, ...]) -> float:
    corner = node.attrs.get("coordinates") == "align_corners"
    return (narrow[-1] - corner) / max(1, wide[-1] - corner) if wide and narrow else 1


def _padded_positions(
    node: Node, lengths: tuple[int, ...], extent: tuple[int, ...], is_global: bool
) -> int:
    """The input's positions once padded, or 0 if the padding is none or 'same'."""
    pads, rank = tuple(node.attrs.get("pads", ())), len(lengths)
    if node.op in ("max_pool", "avg_pool") and "pads" not in node.attrs and not is_global:
        return math.prod(length + 2 for length in lengths)  # its window is not known: err large
    if not any(pads) or node.op == "conv_transpose" or not len(pads) == 2 * rank == 2 * len(extent):
        return 0
    strides, dilations = (node.attrs.get(key, (1,) * rank) for key in ("strides", "dilations"))
    if pads == geometry.same_pads(lengths, extent, strides, dilations):
        return 0
    return math.prod(length + pads[axis] + pads[rank + axis] for axis, length in enumerate(lengths))
