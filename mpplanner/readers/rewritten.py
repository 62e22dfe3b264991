"""A model whose graph has been changed after it was read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mpplanner.graph.feedback import ancestors
from mpplanner.graph.model import Graph, Kind
from mpplanner.readers.source import Source
from mpplanner.simulation.data.binding import Signature

if TYPE_CHECKING:
    from mpplanner.simulation.program import Program

Made = Mapping[str, Callable[[], np.ndarray | None]]  # constants, computed when they are needed


@dataclass(frozen=True, eq=False)
class RewrittenSource:
    """`graph` has some of the nodes of `inner`, and primitive ones that their attributes define."""

    inner: Source
    graph: Graph
    states: Mapping[str, str] = field(default_factory=dict)  # as the user named them
    made: Made = field(default_factory=dict)
    is_written_out: bool = False  # its recurrent layers
    # Builds what a call returns, if that is not what the model itself returns.
    pack: Callable[[list[Any]], Any] | None = None

    @cached_property
    def signature(self) -> Signature:
        hidden = set(self.inner.graph.inputs) - set(self.graph.inputs)
        given = {argument_of(name, self.inner.signature) for name in self.graph.inputs}
        hidden = {argument_of(name, self.inner.signature) for name in hidden} - given
        signature = self.inner.signature
        return replace(
            signature,
            names=tuple(name for name in signature.names if name not in hidden),
            required=tuple(name for name in signature.required if name not in hidden),
        )

    @property
    def cut(self) -> tuple[str, ...]:
        return self.inner.cut

    def program(self) -> Program:
        return self._program

    def in_float(self) -> RewrittenSource:
        """`adapted` makes any other float form, since that needs the target."""
        return self

    def original(self) -> Any:
        return self.inner.original()

    def values(self, name: str) -> np.ndarray | None:
        return self.made[name]() if name in self.made else self.inner.values(name)

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def example(self) -> Any:
        rewrites = {"states": dict(self.states), "written_out": self.is_written_out}
        return {**self.inner.example(), "rewrites": rewrites}

    @cached_property
    def _program(self) -> Program:
        import torch

        from mpplanner.simulation.primitives import only_moves, primitive_step

        program, graph = self.inner.program(), self.graph
        own = dict(zip(map(id, self.inner.graph.nodes), program.steps, strict=True))
        if graph.states:
            own = {
                id(x): own[id(x)] for x in graph.nodes if id(x) in own and not only_moves(graph, x)
            }
        steps = tuple(own.get(id(node)) or primitive_step(graph, node) for node in graph.nodes)
        held = (name for name, x in graph.tensors.items() if x.kind is not Kind.ACTIVATION)
        with torch.inference_mode(False):
            constants = {
                name: torch.tensor(self.values(name))
                if name in self.made
                else program.constants[name]
                for name in held
            }
        pack = self.pack or program.pack
        return replace(program, graph=graph, steps=steps, constants=constants, pack=pack)


def with_state_outside(source: Source) -> Source:
    """For a file that keeps no state: what the user feeds back is an input and an output again."""
    if not isinstance(source, RewrittenSource):
        return source
    graph, inner = source.graph, source.inner.graph
    if not source.is_written_out and inner.tensors.keys() <= graph.tensors.keys():
        return source.inner
    fed = [name for name in inner.inputs if name in graph.states.values()]
    tensors = {name: replace(graph.tensors[name], kind=Kind.ACTIVATION) for name in fed}
    opened = replace(
        graph,
        tensors={**graph.tensors, **tensors},
        inputs=tuple(name for name in inner.inputs if name in graph.tensors),
        outputs=tuple(name for name in inner.outputs if name in graph.tensors),
        states={},
    )
    return replace(source, graph=opened, pack=None if opened.outputs == inner.outputs else tuple)


def as_read(source: Source) -> Source:
    """With any state among its inputs and outputs, and its recurrent layers whole."""
    return source.inner if isinstance(source, RewrittenSource) else source


def argument_of(name: str, signature: Signature) -> str:
    """The model's argument that holds an input: `hx` for `hx.0`."""
    return name if name in signature.names else name.partition(".")[0]


def without_unused(graph: Graph) -> Graph:
    needed = ancestors(graph, graph.leaving) | set(graph.entering)
    nodes = tuple(node for node in graph.nodes if needed.intersection(node.outputs))
    needed.update(name for node in nodes for name in node.outputs)
    groups: Sequence[tuple[str, ...]] = [tuple(filter(needed.__contains__, x)) for x in graph.tied]
    return replace(
        graph,
        nodes=nodes,
        tensors={name: tensor for name, tensor in graph.tensors.items() if name in needed},
        tied=tuple(filter(None, groups)),
    )


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "'"
    return name
