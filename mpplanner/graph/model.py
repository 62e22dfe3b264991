"""Tensors, nodes and the graph. Shapes and names only: values stay with the reader."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any


class Kind(enum.Enum):
    """How long a tensor lives, and in which memory."""

    ACTIVATION = "activation"  # an input or a node's result: lives until its last use
    CONSTANT = "constant"  # stored with the model
    STATE = "state"  # writable, and kept from one inference to the next


@dataclass(frozen=True)
class Stored:
    """The quantization that a tensor already has in the user's file."""

    bits: int
    scales: int = 1
    # Of an ONNX constant, whose values are real: the arrays of its scales and zero points.
    grid: tuple[Any, Any] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Tensor:
    """A value of the model, shaped for one sample (its sample axis, if any, has length 1)."""

    name: str
    shape: tuple[int, ...]
    kind: Kind = Kind.ACTIVATION
    dtype: str = "float32"  # NumPy's spelling; also "bfloat16", "int4" and the like
    aliases: tuple[str, ...] = ()  # names of what was folded into it or tied to it
    stored: Stored | None = None
    samples: int = 1  # how many samples the device holds at once

    @property
    def elements(self) -> int:
        return math.prod(self.shape) * self.samples

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def is_real(self) -> bool:
        """True for real numbers, quantized or not; false for indices, shapes and flags."""
        return "float" in self.dtype or self.stored is not None

    @property
    def dtype_bits(self) -> int:
        return bits_of(self.dtype)


def bits_of(dtype: str) -> int:
    """The width that a type's name states, or a byte if it states none."""
    digits = "".join(char for char in dtype.split("_")[0] if char.isdigit())
    return int(digits) if digits else 8


@dataclass(frozen=True)
class Node:
    """One operation. `graph.ops` says what `inputs` and `attrs` hold for each `op`."""

    name: str
    op: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is absent
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    source_op: str = ""  # what the user's framework calls it
    module: str = ""  # its place in the user's module hierarchy

    def input(self, slot: int) -> str:
        return self.inputs[slot] if slot < len(self.inputs) else ""


@dataclass(frozen=True)
class Parameter:
    """A learned tensor as the user's model declares it, before any folding."""

    name: str
    elements: int
    trainable: bool = True


@dataclass(frozen=True, eq=False)
class Graph:
    """A model with constants and batch norms folded. `nodes` are in an order that runs."""

    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = "model"
    parameters: tuple[Parameter, ...] = ()
    # The axis along which callers batch each input and output. Absent: 0. None: not batched.
    sample_axes: Mapping[str, int | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what the reader assumed, for the user to see
    caches: tuple[str, ...] = ()  # activations of which the device keeps a copy throughout
    # From a tensor that a node computes to the STATE tensor, of the same shape, that it becomes in
    # the next call. Neither is an input or an output. The state starts with the values that the
    # reader has under its name, or else at zero. It may be read after its successor is computed.
    states: Mapping[str, str] = field(default_factory=dict)
    # As it is read: for each variable of the model's own, the tensor that is written to it.
    own_states: Mapping[str, str] = field(default_factory=dict)
    # Tensors that share a scale, being one tensor of a recurrent layer at its several steps.
    tied: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def has_state(self) -> bool:
        return any(tensor.kind is Kind.STATE for tensor in self.tensors.values())

    @cached_property
    def entering(self) -> tuple[str, ...]:
        """What a call starts with: the inputs, then the state."""
        return (*self.inputs, *self.states.values())

    @cached_property
    def leaving(self) -> tuple[str, ...]:
        """What a call leaves behind: the outputs, then the next call's state."""
        return (*self.outputs, *self.states)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[str, tuple[Node, ...]]:
        """The nodes that read each tensor, each node once."""
        readers: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(filter(None, node.inputs)):
                readers[name].append(node)
        return {name: tuple(nodes) for name, nodes in readers.items()}

    @cached_property
    def canonical_names(self) -> Mapping[str, str]:
        """Every name that a tensor answers to, mapped to its own."""
        aliases = {alias: t.name for t in self.tensors.values() for alias in t.aliases}
        return aliases | {name: name for name in self.tensors}

    def is_constant(self, name: str) -> bool:
        return bool(name) and self.tensors[name].kind is Kind.CONSTANT

    def variable_inputs(self, node: Node) -> tuple[str, ...]:
        """The node's inputs that are not constants."""
        return tuple(name for name in node.inputs if name and not self.is_constant(name))

    def sample_axis(self, name: str) -> int | None:
        return self.sample_axes.get(name, 0)

    def batched(self, samples: int) -> Graph:
        """The same graph with `samples` samples in flight."""
        tensors = {
            name: tensor if tensor.kind is Kind.CONSTANT else replace(tensor, samples=samples)
            for name, tensor in self.tensors.items()
        }
        return replace(self, tensors=tensors)
