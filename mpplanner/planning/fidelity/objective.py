"""What "close to the float model" means: KL for class scores, squared error for other outputs.

An output that may be either counts as both. See docs/fidelity.md.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import torch

from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.planning.fidelity.spreads import Spread

_SURE_MARGIN = 3.0  # between the two best class scores
_MOST_IN_DOUBLE = 2**20  # over more values than this, float32 rounding averages out


@dataclass(frozen=True)
class Head:
    """A tensor on which loss is taken. For an output that a softmax makes, it is the logits.

    Its loss is the KL along `class_axis`, if it has one, plus that of each of its `spreads`.
    """

    tensor: str
    class_axis: int | None  # counted from the end; None for values that cannot be class scores
    shown: str  # the tensor whose largest entry is the model's answer
    outputs: tuple[str, ...]  # the model's outputs that it stands for
    is_classes: bool = False  # known to be class scores, and not only shaped like them
    is_like_classes: bool = False  # not known to be, but its values behave so
    spreads: tuple[Spread, ...] = ()  # found by `surveyed`
    has_peaks: bool = False  # whether what it tells lies in a few of its values

    def probe(self, stack: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """A random v for which E[(v . dy)^2] / 2 is the loss of a small change dy."""
        signs = partial(random_signs, stack, generator)
        parts = [] if self.class_axis is None else [_class_probe(stack, self.class_axis, signs())]
        first, *others = parts + [spread.probe(stack, signs()) for spread in self.spreads]
        return sum(others, first)

    def divergence(self, exact: torch.Tensor, changed: torch.Tensor) -> tuple[float, float]:
        """The summed KL and what to divide it by, both to be added up over chunks."""
        assert self.class_axis is not None
        if exact.numel() <= _MOST_IN_DOUBLE:
            exact, changed = exact.double(), changed.double()
        wanted, found = exact.log_softmax(self.class_axis), changed.log_softmax(self.class_axis)
        terms = torch.where(wanted > -math.inf, wanted.exp() * (wanted - found), 0)
        return float(terms.sum()), exact.numel() / exact.shape[self.class_axis]

    def same_answers(self, exact: torch.Tensor, changed: torch.Tensor) -> torch.Tensor:
        """Per sample, the share of equal top classes."""
        same = exact.argmax(self.class_axis) == changed.argmax(self.class_axis)
        return same.reshape(len(same), -1).float().mean(1)


def random_signs(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.randint(2, like.shape, generator=generator).to(like).mul_(2).sub_(1)


def _class_probe(stack: torch.Tensor, axis: int, signs: torch.Tensor) -> torch.Tensor:
    # A sure answer has next to no curvature, which would leave the scores to a few unsure ones.
    best, second = stack.topk(2, axis).values.split(1, axis)
    softness = ((best - second) / _SURE_MARGIN).clamp(1, 1e6)
    shares = (stack / softness).softmax(axis)
    noise = shares.sqrt() * signs / softness
    probe = noise - shares * noise.sum(axis, keepdim=True)
    return probe / math.sqrt(stack[0].numel() / stack.shape[axis])


def find_heads(graph: Graph, loss: str) -> tuple[Head, ...]:
    """What the graph alone says about its outputs."""
    heads: dict[str, Head] = {}
    for name in graph.outputs:
        if head := _head(graph, name, loss):
            earlier = heads.get(head.tensor, head)
            outputs = tuple(dict.fromkeys((*earlier.outputs, name)))
            heads[head.tensor] = replace(earlier if earlier.is_classes else head, outputs=outputs)
    if not heads:
        raise ModelError(
            "The model returns no real-valued tensor that depends on its input, so the effect of "
            "quantization cannot be measured. Return the scores that it decides by."
        )
    return tuple(heads.values())


def _head(graph: Graph, output: str, loss: str) -> Head | None:
    node = graph.producers.get(_behind(graph, output, ops.KEEPING_ORDER))
    if node is not None and node.op == "argmax":
        head = _head(graph, node.inputs[0], loss)
        return head and replace(head, is_classes=head.class_axis is not None, outputs=())
    if graph.is_constant(output) or not graph.tensors[output].is_real:
        return None
    if loss != "mse" and node is not None and node.op in ops.SOFTMAXES:
        rank, axis = len(graph.tensors[node.inputs[0]].shape), node.attrs.get("axis", -1)
        return Head(node.inputs[0], axis % rank - rank, node.outputs[0], (), is_classes=True)
    shape = graph.tensors[output].shape
    axis = -3 if len(shape) == 4 and shape[1] > 1 else -1
    has_classes = bool(shape) and shape[axis] > 1
    if has_classes and (loss == "kl" or (loss == "auto" and _looks_like_logits(graph, output))):
        return Head(output, axis, output, (), loss == "kl" or _scores_tokens(graph, shape))
    return Head(output, None, output, ())


def _scores_tokens(graph: Graph, shape: tuple[int, ...]) -> bool:
    """One score for each row of an embedding table that the input's tokens index."""
    lookups = (n for n in graph.nodes if n.op == "embedding" and not graph.is_constant(n.input(0)))
    return any(graph.tensors[node.inputs[1]].shape[0] == shape[-1] > 16 for node in lookups)


def _looks_like_logits(graph: Graph, name: str) -> bool:
    """One vector per sample, or per token, straight from a layer, and not a reconstruction."""
    tensor = graph.tensors[name]
    maker = graph.producers.get(_behind(graph, name, ops.ADJUSTING_LOGITS))
    if maker is None or maker.op not in ("linear", "conv") or not tensor.shape:
        return False
    if any(
        graph.tensors[x].shape == tensor.shape and graph.tensors[x].is_real for x in graph.inputs
    ):
        return False
    per_token = len(tensor.shape) == 3 and any(node.op == "embedding" for node in graph.nodes)
    return per_token or tensor.elements == max(tensor.shape)


def _behind(graph: Graph, name: str, passed: frozenset[str]) -> str:
    while (node := graph.producers.get(name)) and node.op in passed:
        sources = graph.variable_inputs(node)
        if len(sources) != 1:
            break
        name = sources[0]
    return name
