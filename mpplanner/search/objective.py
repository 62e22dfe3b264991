"""What "close to the float model" means: KL for class scores, squared error for other outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph

_TINY = 1e-30
_SURE_MARGIN = 3.0  # between the two best class scores
_MOST_IN_DOUBLE = 2**20  # over more values than this, float32 rounding averages out


@dataclass(frozen=True)
class Head:
    """A tensor on which loss is taken. For an output that a softmax makes, it is the logits."""

    tensor: str
    class_axis: int | None  # counted from the end; None for values that are not class scores
    shown: str  # the tensor whose largest entry is the model's answer

    def probe(self, stack: torch.Tensor, energy: float, generator: torch.Generator) -> torch.Tensor:
        """A random v for which E[(v . dy)^2] / 2 is the loss of a small change dy."""
        signs = torch.randint(2, stack.shape, generator=generator).to(stack).mul_(2).sub_(1)
        if self.class_axis is None:
            return signs * math.sqrt(2 / max(energy, _TINY))
        # A sure answer has next to no curvature, which would leave the scores to a few unsure ones.
        best, second = stack.topk(2, self.class_axis).values.split(1, self.class_axis)
        softness = ((best - second) / _SURE_MARGIN).clamp(1, 1e6)
        shares = (stack / softness).softmax(self.class_axis)
        noise = shares.sqrt() * signs / softness
        probe = noise - shares * noise.sum(self.class_axis, keepdim=True)
        return probe / math.sqrt(stack[0].numel() / stack.shape[self.class_axis])

    def loss_parts(self, exact: torch.Tensor, changed: torch.Tensor) -> tuple[float, float]:
        """A sum and what to divide it by, both to be added up over chunks."""
        if exact.numel() <= _MOST_IN_DOUBLE:
            exact, changed = exact.double(), changed.double()
        if self.class_axis is None:
            return float((changed - exact).square().sum()), float(exact.square().sum())
        wanted, found = exact.log_softmax(self.class_axis), changed.log_softmax(self.class_axis)
        terms = torch.where(wanted > -math.inf, wanted.exp() * (wanted - found), 0)
        return float(terms.sum()), exact.numel() / exact.shape[self.class_axis]

    def agreement(self, exact: torch.Tensor, changed: torch.Tensor) -> torch.Tensor:
        """Per sample: the share of equal top classes, or else the cosine similarity."""
        if self.class_axis is None:
            exact, changed = exact.reshape(len(exact), -1), changed.reshape(len(exact), -1)
            cosine = torch.cosine_similarity(exact, changed, eps=_TINY).clamp(0, 1)
            return torch.where((exact == changed).all(1), 1.0, cosine)
        same = exact.argmax(self.class_axis) == changed.argmax(self.class_axis)
        return same.reshape(len(same), -1).float().mean(1)


def find_heads(graph: Graph, loss: str) -> tuple[Head, ...]:
    heads = (_head(graph, name, loss) for name in graph.outputs)
    found = tuple({head.tensor: head for head in heads if head}.values())
    if not found:
        raise ModelError(
            "The model returns no real-valued tensor that depends on its input, so the effect of "
            "quantization cannot be measured. Return the scores that it decides by."
        )
    return found


def _head(graph: Graph, output: str, loss: str) -> Head | None:
    node = graph.producers.get(_behind(graph, output, ops.KEEPING_ORDER))
    if node is not None and node.op == "argmax":
        return _head(graph, node.inputs[0], loss)
    if graph.is_constant(output) or not graph.tensors[output].is_real:
        return None
    if loss != "mse" and node is not None and node.op in ops.SOFTMAXES:
        rank, axis = len(graph.tensors[node.inputs[0]].shape), node.attrs.get("axis", -1)
        return Head(node.inputs[0], axis % rank - rank, node.outputs[0])
    shape = graph.tensors[output].shape
    axis = -3 if len(shape) == 4 and shape[1] > 1 else -1
    has_classes = bool(shape) and shape[axis] > 1
    is_logits = loss == "kl" or (loss == "auto" and _looks_like_logits(graph, output))
    return Head(output, axis if has_classes and is_logits else None, output)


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
