"""One op on one target: the values that the target's formulas read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from mpplanner.formats.packaged import ConvertedGraph
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Kind, Node
from mpplanner.hardware import formula
from mpplanner.hardware.choices import Candidates, WeightChoice, Widths, as_packaged, scale_count
from mpplanner.hardware.op_costs import OpCosts
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources import layout
from mpplanner.resources.terms import Term, fixed
from mpplanner.units import whole_bytes

_NO_COSTS = OpCosts.model_construct()


def op_costs(tpc: TargetPlatformCapabilities, node: Node) -> OpCosts | None:
    return tpc.ops.get(node.source_op) or tpc.ops.get(node.op)


@dataclass(frozen=True, eq=False)
class Site:
    """`graph` is the candidates' own, or the body of one of its control-flow ops."""

    candidates: Candidates
    graph: Graph
    node: Node
    kernel_bytes: Callable[[str, Widths], int]
    product: ops.Product | None = None  # one of several; by default the first
    _values: dict[tuple[object, ...], float] = field(default_factory=dict, repr=False)

    @property
    def costs(self) -> OpCosts:
        return op_costs(self.candidates.tpc, self.node) or _NO_COSTS

    def term(self, name: str, text: str | None) -> Term:
        """A formula as a whole number of bytes, which depends only on the widths that it reads."""
        if text is None:
            return fixed(name, 0)
        return Term(
            name,
            self.deciding(formula.variables(text)),
            lambda widths: math.ceil(self.value(text, widths)),
        )

    def value(self, text: str, widths: Widths) -> float:
        key = (text, bool(widths), *map(widths.get, self._choices))
        if key not in self._values:
            self._values[key] = formula.evaluate(text, partial(self.lookup, widths))
        return self._values[key]

    def deciding(self, variables: Iterable[str]) -> tuple[str, ...]:
        roles = {role for name in variables if name in _BY_WIDTH for role in _BY_WIDTH[name][0]}
        return self.candidates.deciding(*(self.operands[role] for role in sorted(roles)))

    def lookup(self, widths: Widths, name: str) -> float:
        if name in _BY_WIDTH:
            return _BY_WIDTH[name][1](self, widths)
        return self._shapes[name] if name in self._shapes else self.candidates.tpc.constants[name]

    @cached_property
    def operands(self) -> Mapping[str, str]:
        """The tensors in each role; "" where there is none."""
        node, product = self.node, self._product
        data = next(iter(self.graph.variable_inputs(node)), node.input(0))
        left, right = (product.left, product.right) if product else (data, "")
        if self.graph.is_constant(left) and not self.graph.is_constant(right):
            left, right = right, left
        return {"input": left or data, "weight": right, "output": node.outputs[0]}

    def bits(self, role: str, widths: Widths) -> int:
        name = self.operands[role]
        if not name:
            return 0
        tensor = self.graph.tensors[name]
        if self.graph is not self.candidates.graph or not tensor.is_real:
            return tensor.dtype_bits
        return self.candidates.device_bits(name, widths) or self.candidates.tpc.storage.float_bits

    def size(self, role: str, elements: str, widths: Widths) -> int:
        return whole_bytes(int(self._shapes[elements]) * self.bits(role, widths))

    def scales(self, widths: Widths) -> int:
        name = self.operands["weight"]
        if name and self.graph is not self.candidates.graph:
            return getattr(self.graph.tensors[name].stored, "scales", 0)
        choice = self.candidates.choice_of.get(name)
        if isinstance(choice, WeightChoice) and choice.name in widths:
            return scale_count(self.graph.tensors[name], choice)
        return 0

    def stored_kernel(self, widths: Widths) -> int:
        name = self.operands["weight"]
        is_stored = self.graph is self.candidates.graph and self.graph.is_constant(name)
        return self.kernel_bytes(name, widths) if is_stored else 0

    def rate(self, widths: Widths) -> float:
        speed = self.candidates.tpc.speed
        operands = (self.bits(role, widths) or 1 for role in ("weight", "input"))
        return speed.rate(*operands) if speed else 1

    @cached_property
    def _choices(self) -> tuple[str, ...]:
        return self.deciding(_BY_WIDTH)

    @cached_property
    def _product(self) -> ops.Product | None:
        return self.product or next(iter(ops.products(self.graph, self.node)), None)

    @cached_property
    def _shapes(self) -> Mapping[str, float]:
        graph, node = self.graph, self.node
        result = graph.tensors[self.operands["output"]]
        data = graph.tensors[self.operands["input"] or result.name]
        kernels = {kernel.name: kernel for kernel in ops.kernels(graph, node)}
        kernel, biases = kernels.get(self.operands["weight"]), ops.biases(graph, node)
        shape = graph.tensors[kernel.name].shape if kernel else ()
        extent = tuple(node.attrs.get("kernel", ()))
        in_channels, out_channels = (layout.channels(graph, t.name) for t in (data, result))
        depth = in_channels
        if kernel and node.op in ops.LAYERS:
            ends = (kernel.out_axis, kernel.in_axis)
            extent = tuple(n for axis, n in enumerate(shape) if axis not in ends)
            depth = shape[kernel.in_axis]
            out_channels = max(1, shape[kernel.out_axis]) if node.op == "linear" else out_channels
        others = (n for n in node.inputs if graph.is_constant(n) and n not in (*kernels, *biases))
        wide, narrow = layout.spatial(graph, data.name), layout.spatial(graph, result.name)
        pads, strides = node.attrs.get("pads", ()), (1, 1, *node.attrs.get("strides", ()))
        padded = _padded_positions(node, wide, extent, is_global=math.prod(narrow) == 1)
        product = self._product or ops.Product(0, "", "")
        sizes = {name: graph.tensors[name].elements for name in node.inputs if name}
        states = (size for name, size in sizes.items() if graph.tensors[name].kind is Kind.STATE)
        return {
            "input_elements": data.elements,
            "output_elements": result.elements,
            "constant_elements": sum(t.elements for n in others if (t := graph.tensors[n]).is_real),
            "rank": len(data.shape),
            "in_channels": in_channels,
            "out_channels": out_channels,
            "in_width": wide[-1] if wide else 1,
            "out_width": narrow[-1] if narrow else 1,
            "in_height": math.prod(wide[:-1]),
            "out_height": math.prod(narrow[:-1]),
            "positions": result.elements // out_channels,
            "flattened": layout.flattened(graph, data.name),
            "part_channels": math.gcd(*(layout.channels(graph, n) for n in node.inputs[:-1] if n)),
            "feeds_convolution": result.name not in graph.outputs
            and all(reader.op == "conv" for reader in graph.consumers[result.name]),
            "depth": depth,
            "kernel_width": extent[-1] if extent else 1,
            "kernel_height": math.prod(extent[:-1]),
            "window": math.prod(extent),
            "stride": max(strides),
            "stride_width": strides[-1],
            "stride_height": strides[-2],
            "dilation": max(node.attrs.get("dilations", ()), default=1),
            "padding": max(pads[: len(pads) // 2], default=0),
            "padded_elements": data.samples * in_channels * padded,
            "magnification": _magnification(node, wide, narrow),
            "interpolates_centres": node.attrs.get("mode") == "linear"
            and node.attrs.get("coordinates") == "half_pixel",
            "groups": node.attrs.get("groups", 1),
            "depthwise": node.attrs.get("depthwise") or ops.is_depthwise(graph, node),
            "has_bias": bool(biases),
            "weights": math.prod(shape) if kernel else 0,
            "left_elements": sizes.get(product.left, 0),
            "right_elements": sizes.get(product.right, 0),
            "left_transposed": node.attrs.get("left_transposed", False),
            "right_transposed": node.attrs.get("right_transposed", False),
            "state_elements": max(states, default=out_channels * result.samples),
            "macs": product.macs,
            "operands": len([*filter(None, node.inputs), *node.outputs]),
            "converted": not as_packaged(self.candidates.tpc, self.candidates.graph),
            "exported": self._is_exported,
        }

    @property
    def _is_exported(self) -> bool:
        """Arena offsets mark a quantized file as one that export or `--rewrite` wrote."""
        packaged = as_packaged(self.candidates.tpc, self.candidates.graph)
        if packaged is None:
            return isinstance(self.graph, ConvertedGraph)
        return bool(packaged.offsets and self.graph.tensors[self.operands["output"]].stored)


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
    totals = [
        max(0, (math.ceil(length / stride) - 1) * stride + (size - 1) * dilation + 1 - length)
        for length, size, stride, dilation in zip(lengths, extent, strides, dilations, strict=True)
    ]
    if pads == (*(total // 2 for total in totals), *(total - total // 2 for total in totals)):
        return 0
    return math.prod(length + pads[axis] + pads[rank + axis] for axis, length in enumerate(lengths))


def _levels(site: Site, widths: Widths) -> int:
    bits = site.candidates.bits(site.operands["output"], widths)
    return 2**bits if bits else 0


# The variables that move with a plan: the roles whose widths they read, and their value.
_BY_WIDTH: Mapping[str, tuple[tuple[str, ...], Callable[[Site, Widths], float]]] = {
    "input_bits": (("input",), lambda site, w: site.bits("input", w)),
    "weight_bits": (("weight",), lambda site, w: site.bits("weight", w)),
    "output_bits": (("output",), lambda site, w: site.bits("output", w)),
    "output_levels": (("output",), _levels),
    "input_bytes": (("input",), lambda site, w: site.size("input", "input_elements", w)),
    "padded_bytes": (("input",), lambda site, w: site.size("input", "padded_elements", w)),
    "output_bytes": (("output",), lambda site, w: site.size("output", "output_elements", w)),
    "scales": (("weight",), Site.scales),
    "kernel_bytes": (("weight",), Site.stored_kernel),
    "macs_per_cycle": (("input", "weight"), Site.rate),
}
