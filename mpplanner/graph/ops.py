"""What each op is: its meaning, its weights, its multiply-accumulates, and what it may share.

The PyTorch and ONNX readers translate their own operators into these. A node's op, attributes and
shapes are its whole meaning, unless `is_described` is false: a reader sets `variant` on any form
that the attributes cannot state. The graph of a .tflite file has only what sizing needs.

An output's shape is part of the meaning. It says how many windows there are (`ceil_mode`, output
padding), and which axes of length 1 are dropped or added. An `axis` may count from the end; `axes`
are sorted and count from the start. Inputs in brackets may be absent.

| op | inputs | attrs |
|---|---|---|
| conv, conv_transpose | data, weights, [bias] | strides, dilations, pads, groups |
| linear | data (last axis contracted), rank-2 weights, [bias] | out_axis of the weights (0) |
| matmul | left, right, as NumPy takes them | |
| einsum | two operands | equation; contracted: multiply-accumulates per output element |
| embedding | indices, table | |
| max_pool, avg_pool | data | kernel, strides, dilations, pads, counts_pads; or adaptive |
| mean, sum, reduce_max, reduce_min | data | axes |
| reduce | data | axes; p: the p-norm; or correction: the variance, and with root its root |
| norm | data | p, axes: the data over its p-norm, or zeros where that is 0 |
| argmax | data | axis; largest: false for an argmin; last: which of equal values wins |
| softmax, log_softmax | data | axis (-1); safe: a row that is all -inf gives zeros |
| glu | data | axis: the first half times the sigmoid of the second |
| batch_norm | data, scale, shift, both along axis 1 | |
| layer_norm, rms_norm | data, [gain], [bias], which broadcast | axes, epsilon |
| instance_norm | data, [gain], [bias], both along axis 1 | axes, epsilon |
| group_norm | data, [gain], [bias], one per channel or per group | num_groups, epsilon |
| reshape | data | |
| transpose | data | perm |
| rearrange | data | factors, perm: reshape to `factors`, transpose, and reshape to the output |
| | | or cycles: (start, step) for each axis, whose cell i comes from start + i step, wrapped |
| concat | any; a stack's lack the axis | axis of the output |
| split | data | axis; starts: where each output begins, since unused parts are left out |
| slice | data | spans: (start, count, step) for each axis of the data |
| gather | data, [zeros], indices | axis, as `numpy.take` has it; the zeros index axes of length 1 |
| scatter | any | assigns: the inputs are data, indices, and updates that replace its cells |
| expand | data | repeats for each axis of the output; interleaved: aabb rather than abab |
| pad | data | mode: constant, with pads and value; or reflect, edge or wrap, with margins |
| resize | data | mode (nearest, linear), coordinates (asymmetric, half_pixel, align_corners) |
| add, sub, mul, div, pow, maximum, minimum | operands, which broadcast | scalar, reversed |
| where | any | operands: of the condition and of either outcome, a slot or a float |
| compare | operands, as for add | function: eq, ne, lt, le, gt or ge |
| logical | flags, which broadcast | function: and, or, not |
| cast | data | to: the type |
| cumsum | data | axis |
| clip | data | bounds |
| leaky_relu | data | alpha |
| prelu | data, slopes | axis along which a vector of slopes runs; otherwise they broadcast |
| hardsigmoid | data | alpha, beta: clip(alpha x + beta, 0, 1) |
| elu | data | scale, alpha, input_scale: scale (x if x > 0 else alpha expm1(input_scale x)) |
| softplus | data | beta, threshold: x if beta x > threshold, else log1p(exp(beta x)) / beta |
| gelu | data | approximate (none, tanh) |
| elementwise | data | function: one of `FUNCTIONS` |
| the other pointwise functions | data | |
| lstm, gru, rnn | data, then any | see below |
| subgraph | any | macs per sample, inner_elements alive inside it at the peak |

**Windows.** `pads` and `margins` hold the starts, then the ends. A convolution's data is
channels-first, and its weights (out, in / groups, ...) or, transposed, (in, out / groups, ...).
Other layouts set `channels_last`, and `out_axis` and `in_axis`. A transposed convolution's pads are
cut from its result. An average counts the cells of `pads` if `counts_pads`, and never any beyond.
`adaptive` is the number of last axes that are pooled unevenly: of n cells, output i of m takes
those from floor(i n / m) up to ceil((i + 1) n / m). A nearest resize rounds asymmetric coordinates
down, and the others half up.

**Arithmetic.** With one input, `scalar` is the second operand, or the first if `reversed`. Two
inputs are swapped if `reversed` comes without `scalar`; with it, they are in order, and `scalar`
repeats the value of one. An add, a maximum and a minimum take any number of inputs.

**Recurrent layers.** Below, t is time, b batch, d direction and h the hidden state.

| attr | meaning |
|---|---|
| directions | forward or reverse, for each |
| gates | their order in the rows: input, forget, cell, output (lstm); reset, update, new (gru) |
| input_kernels, hidden_kernels | input slots, whose values in a row have the shape (d, rows, any) |
| biases | the same, with the shape (d, 2, rows): the input's, then the hidden state's |
| states | slots of the first hidden and cell state; an absent one is zeros |
| results | what each output is: sequence, hidden or cell |
| batch_first | the data is (b, t, features) rather than (t, b, features) |
| sequence_layout, state_layout | orders of axes, such as "tdbh" and "dbh" |
| activations | as ONNX orders them, for one direction: sigmoid, tanh or relu |
| cell_clip | an lstm's cell state is kept within this size, if it is given |
| linear_before_reset | a gru's reset gate scales the hidden product and its bias, not the state |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from mpplanner.graph.model import Graph, Node


@dataclass(frozen=True)
class Weights:
    """A constant that multiplies data. Scales run along `out_axis`, groups along `in_axis`."""

    name: str
    out_axis: int
    in_axis: int


@dataclass(frozen=True)
class Product:
    """`macs` multiply-accumulates between elements of two tensors."""

    macs: int
    left: str
    right: str


def _nothing(graph: Graph, node: Node) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class OpTraits:
    """One row of the op table."""

    weights: Callable[[Graph, Node], Iterable[Weights]] = _nothing
    biases: Callable[[Graph, Node], Iterable[str]] = _nothing
    products: Callable[[Graph, Node], Iterable[Product]] = _nothing
    view: bool = False  # the output is its first input's buffer under another shape
    selects: bool = False  # output values are input values, so a grid survives the op
    pointwise: bool = False  # could overwrite an input of the output's size


def _second_input(out_axis: int) -> Callable[[Graph, Node], Iterable[Weights]]:
    def second(graph: Graph, node: Node) -> Iterable[Weights]:
        axis = node.attrs.get("out_axis", out_axis)
        yield Weights(node.inputs[1], axis, node.attrs.get("in_axis", 0 if axis else 1))

    return second


def _third_input(graph: Graph, node: Node) -> Iterable[str]:
    return (node.input(2),)


def _per_output(graph: Graph, node: Node) -> Iterable[Product]:
    """Each output element takes one product per weight of its channel."""
    weight = graph.tensors[node.inputs[1]]
    channels = max(1, weight.shape[node.attrs.get("out_axis", 0)])
    rows = graph.tensors[node.outputs[0]].elements
    yield Product(rows * (weight.elements // weight.samples // channels), *node.inputs[:2])


def _per_input(graph: Graph, node: Node) -> Iterable[Product]:
    """Each input element meets every weight of its channel, whatever the stride."""
    weight = graph.tensors[node.inputs[1]]
    channels = max(1, weight.shape[node.attrs.get("in_axis", 0)])
    rows = graph.tensors[node.inputs[0]].elements
    yield Product(rows * (weight.elements // weight.samples // channels), *node.inputs[:2])


def _matmul_weights(graph: Graph, node: Node) -> Iterable[Weights]:
    left, right = (len(graph.tensors[name].shape) for name in node.inputs[:2])
    if left >= 2:
        yield Weights(node.inputs[0], left - 2, left - 1)
    if right >= 2:
        yield Weights(node.inputs[1], right - 1, right - 2)


def _matmul_products(graph: Graph, node: Node) -> Iterable[Product]:
    contracted = graph.tensors[node.inputs[0]].shape[-1]
    yield Product(graph.tensors[node.outputs[0]].elements * contracted, *node.inputs[:2])


def _einsum_weights(graph: Graph, node: Node) -> Iterable[Weights]:
    return (Weights(name, 0, 1) for name in node.inputs if len(graph.tensors[name].shape) >= 2)


def _einsum_products(graph: Graph, node: Node) -> Iterable[Product]:
    macs = graph.tensors[node.outputs[0]].elements * node.attrs["contracted"]
    yield Product(macs, *node.inputs[:2])


def _recurrent_weights(graph: Graph, node: Node) -> Iterable[Weights]:
    for slot in (*node.attrs["input_kernels"], *node.attrs["hidden_kernels"]):
        rank = len(graph.tensors[node.inputs[slot]].shape)
        yield Weights(node.inputs[slot], rank - 2, rank - 1)


def _recurrent_biases(graph: Graph, node: Node) -> Iterable[str]:
    return (node.input(slot) for slot in node.attrs.get("biases", ()))


def _recurrent_products(graph: Graph, node: Node) -> Iterable[Product]:
    """Every matrix is used whole at every step. The hidden state has the output's width."""
    data = graph.tensors[node.inputs[0]]
    steps = data.elements // data.shape[-1]
    for key, operand in (("input_kernels", data.name), ("hidden_kernels", node.outputs[0])):
        for slot in node.attrs[key]:
            matrix = graph.tensors[node.inputs[slot]]
            yield Product(steps * (matrix.elements // matrix.samples), operand, matrix.name)


def _subgraph_products(graph: Graph, node: Node) -> Iterable[Product]:
    """What runs inside is not planned, so both operands are unnamed and count as float."""
    if node.attrs.get("macs"):
        yield Product(node.attrs["macs"] * graph.tensors[node.outputs[0]].samples, "", "")


def _rows(names: str, **traits: Any) -> dict[str, OpTraits]:
    return dict.fromkeys(names.split(), OpTraits(**traits))


UNKNOWN = "unknown"

OPS: dict[str, OpTraits] = {
    "conv": OpTraits(_second_input(0), _third_input, _per_output),
    "conv_transpose": OpTraits(_second_input(1), _third_input, _per_input),
    "linear": OpTraits(_second_input(0), _third_input, _per_output),
    "matmul": OpTraits(_matmul_weights, products=_matmul_products),
    "einsum": OpTraits(_einsum_weights, products=_einsum_products),
    "embedding": OpTraits(_second_input(0)),
    **dict.fromkeys(
        ("lstm", "gru", "rnn"), OpTraits(_recurrent_weights, _recurrent_biases, _recurrent_products)
    ),
    "subgraph": OpTraits(products=_subgraph_products),
    "reshape": OpTraits(view=True, selects=True),
    **_rows("transpose slice split concat pad expand gather rearrange", selects=True),
    **_rows("max_pool reduce_max reduce_min", selects=True),
    **_rows("relu relu6 clip leaky_relu prelu elu gelu silu mish softplus", pointwise=True),
    **_rows("hardswish hardsigmoid sigmoid tanh batch_norm", pointwise=True),
    **_rows("add sub mul div pow maximum minimum where elementwise", pointwise=True),
    **_rows("abs neg exp log sqrt rsqrt sin cos erf", pointwise=True),
    **_rows("layer_norm group_norm instance_norm rms_norm norm softmax log_softmax glu"),
    **_rows("avg_pool mean sum reduce cumsum resize scatter"),
    **_rows("compare logical cast quantize dequantize argmax topk nonzero nms"),
    UNKNOWN: OpTraits(),
}


def _group(names: str) -> frozenset[str]:
    return frozenset(name for name in names.split() if OPS[name])


LAYERS = _group("conv conv_transpose linear")  # one weight tensor, and a bias on its accumulator
WINDOWED = _group("conv conv_transpose max_pool avg_pool")
ON_LAST_AXIS = _group("linear matmul einsum lstm gru rnn embedding softmax layer_norm")
RECURRENT = _group("lstm gru rnn")
TOKEN_NORMS = _group("layer_norm rms_norm")
SOFTMAXES = _group("softmax log_softmax")
LOOKUPS = _group("embedding gather slice")  # they read only what they return
REARRANGING = _group("reshape transpose expand")  # every value stays, and none is added
# A positive factor on a channel passes through these; through relu6, as far as its ceiling.
PASSING_GAIN = _group("relu relu6 leaky_relu prelu abs neg")
SELF_GATED = _group("hardswish silu")  # a value times a gate that is computed from it
NORMS = TOKEN_NORMS | _group("group_norm instance_norm")  # by the data's own statistics
WITH_GAIN = NORMS | _group("batch_norm mul")  # a constant multiplies the result; another is added
KEEPING_RANGE = REARRANGING | _group("pad cast")
KEEPING_ORDER = _group("reshape transpose cast quantize dequantize")  # the largest stays so
# What models put between a product and the scores that they use.
MASKING = _group("add sub where clip maximum reshape cast")
ADJUSTING_ATTENTION = MASKING | _group("mul div tanh")
ADJUSTING_LOGITS = KEEPING_ORDER | _group("avg_pool mean add mul div slice batch_norm")
_UNDESCRIBED = _group("scatter quantize dequantize topk nonzero nms subgraph") | {UNKNOWN}

# What an `elementwise` node may be. Any other is a variant.
FUNCTIONS = {
    *("reciprocal", "floor", "ceil", "round", "sign", "softsign", "log_sigmoid"),
    *("expm1", "exp2", "log1p", "log2", "log10"),
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
}


def is_described(node: Node) -> bool:
    """Whether the node's op, attributes and shapes say all that it computes."""
    return node.op not in _UNDESCRIBED and not node.attrs.get("variant")


def weights(graph: Graph, node: Node) -> tuple[Weights, ...]:
    """An operand that is computed at run time does not count as weights."""
    return tuple(w for w in OPS[node.op].weights(graph, node) if graph.is_constant(w.name))


def biases(graph: Graph, node: Node) -> tuple[str, ...]:
    return tuple(name for name in OPS[node.op].biases(graph, node) if graph.is_constant(name))


def products(graph: Graph, node: Node) -> tuple[Product, ...]:
    return tuple(OPS[node.op].products(graph, node))


def macs(graph: Graph, node: Node) -> int:
    return sum(product.macs for product in products(graph, node))


def layer_nodes(graph: Graph, weight: str) -> tuple[Node, ...]:
    """The convolutions or linear layers that all apply these weights in one way; else none.

    An embedding that is tied to a linear layer counts as that layer, which feels its error more.
    """
    nodes = tuple(node for node in graph.consumers[weight] if node.op != "embedding")
    forms = {(n.op, n.attrs.get("out_axis", 0), n.attrs.get("groups", 1)) for n in nodes}
    are_plain = all(
        node.op in ("conv", "linear")
        and node.input(1) == weight
        and not node.attrs.get("channels_last")
        and not graph.is_constant(node.inputs[0])
        for node in nodes
    )
    return nodes if len(forms) == 1 and are_plain else ()


def is_depthwise(graph: Graph, node: Node) -> bool:
    """True for a convolution in which each output channel reads one of several input channels."""
    if node.op != "conv":
        return False
    channel_axis = -1 if node.attrs.get("channels_last") else 1
    return bool(
        1 < node.attrs.get("groups", 1) == graph.tensors[node.inputs[0]].shape[channel_axis]
    )


def is_global_pool(graph: Graph, node: Node) -> bool:
    """True for a pool whose one window is its whole channels-first input."""
    if node.op not in ("avg_pool", "max_pool") or node.attrs.get("channels_last"):
        return False
    whole = graph.tensors[node.inputs[0]].shape[2:]
    return tuple(node.attrs.get("kernel", ())) == whole and not any(node.attrs.get("pads", ()))


def uncosted(graph: Graph) -> tuple[Node, ...]:
    """Nodes whose arithmetic is not known. Their tensors still count in memory."""
    return tuple(node for node in graph.nodes if node.op == UNKNOWN)
