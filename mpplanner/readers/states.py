"""Making state of the outputs that the user feeds back, and of what a model writes itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpplanner.errors import ArgumentError, ModelError, suggestion
from mpplanner.graph.feedback import ancestors
from mpplanner.graph.model import Graph, Kind, Node
from mpplanner.readers.rewritten import RewrittenSource, unused_name, without_unused
from mpplanner.readers.source import Source
from mpplanner.simulation.data.binding import leaves


def checked_states(states: Any) -> dict[str, str]:
    """An output may also be given by its place."""
    pairs = states.items() if isinstance(states, Mapping) else [(None, None)]
    if not all(isinstance(key, str | int) and isinstance(name, str) for key, name in pairs):
        raise ArgumentError(
            "states maps the name of an output to the name of the input that it becomes in the "
            "next call, such as {'stateN': 'state'}."
        )
    return {str(key): name for key, name in states.items()}


def place_names(place: str) -> tuple[str, ...]:
    """What an output is called by its place in what the model returns: `1.0`, or a dict's key."""
    return (f"output_{place}", place) if place[:1].isdigit() else (place or "output",)


def fed_back(source: Source, states: Mapping[str, str]) -> dict[int, str]:
    """The input that each output, by its number, becomes. Raises if the pairs cannot be state."""
    graph, found = source.graph, dict[int, str]()
    for output, given in states.items():
        places, inputs = _outputs_named(source, output), _inputs_named(graph, given)
        if not places or not inputs:
            raise _unknown(source, output, given, is_output=not places)
        if len(places) != len(inputs):
            raise ModelError(
                f"Output {output!r} holds {len(places)} tensor(s) and input {given!r} holds "
                f"{len(inputs)}, so one cannot become the other. Pair their parts one by one."
            )
        for place, name in zip(places, inputs, strict=True):
            if name in found.values() or place in found:
                twice = name if name in found.values() else output
                raise ModelError(f"The states name {twice!r} twice. Give each in one pair.")
            _check_alike(graph, output, graph.outputs[place], name)
            found[place] = name
    if found and set(graph.inputs) <= set(found.values()):
        raise ModelError("The states leave the model no input. Name only what is fed back.")
    return found


def with_states(source: Source, states: Mapping[str, str]) -> RewrittenSource:
    graph, fed = source.graph, fed_back(source, states)
    successors = {name: graph.outputs[place] for place, name in fed.items()} | {**graph.own_states}
    hidden = {*fed, *(i for i, x in enumerate(graph.outputs) if _is_added(graph, x))}
    kept = [place for place in range(len(graph.outputs)) if place not in hidden]
    kept = kept or [min(hidden)]  # as of a bare GRUCell, whose state is its answer too
    outputs = tuple(graph.outputs[place] for place in kept)
    tensors, nodes, pairs = dict(graph.tensors), list(graph.nodes), dict[str, str]()
    for state in _heeded(graph, outputs, successors):
        computed = successors[state]
        tensors[state] = replace(tensors[state], kind=Kind.STATE)
        if computed not in graph.producers or computed in (*outputs, *pairs):
            copy = unused_name(f"{state} (next)", tensors)
            tensors[copy] = replace(tensors[state], name=copy, kind=Kind.ACTIVATION, aliases=())
            nodes.append(Node(copy, "reshape", (computed,), (copy,), source_op="state"))
            computed = copy
        pairs[computed] = state
    inputs = tuple(name for name in graph.inputs if name not in successors)
    changed = replace(
        graph, tensors=tensors, nodes=tuple(nodes), inputs=inputs, outputs=outputs, states=pairs
    )
    made = {name: partial(_initial, source, name) for name in successors if name in graph.inputs}
    pack = _packer(source, kept) if hidden else None
    return RewrittenSource(source, without_unused(changed), states, made, pack=pack)


def _is_added(graph: Graph, output: str) -> bool:
    """The float form of a .tflite file has its variables as further inputs and outputs."""
    return any(x == output and state in graph.inputs for state, x in graph.own_states.items())


def _heeded(graph: Graph, outputs: Sequence[str], successors: Mapping[str, str]) -> list[str]:
    """The state on which an output ever depends. A count of calls, for one, does not matter."""
    found: list[str] = []
    while True:
        read = ancestors(graph, (*outputs, *(successors[state] for state in found)))
        found, before = [state for state in successors if state in read], found
        if found == before:
            return found


def _initial(source: Source, name: str) -> np.ndarray:
    tensor = source.graph.tensors[name]
    given = source.values(name) if name in source.graph.own_states else None
    zeros = np.zeros(tensor.shape, "float32" if tensor.is_real else tensor.dtype)
    return zeros if given is None else given


def _places(source: Source) -> list[str]:
    """Of each output, in what the model returns."""
    count, program = len(source.graph.outputs), getattr(source, "runnable", None)
    if program is None:
        return list(map(str, range(count)))
    marks = [object() for _ in range(count)]
    keys = {id(mark): key for key, mark in leaves(program.pack(marks)).items()}
    return [keys.get(id(mark), str(index)) for index, mark in enumerate(marks)]


def _outputs_named(source: Source, name: str) -> list[int]:
    """One output, or all in the tuple of that name."""
    graph, called = source.graph, list(map(place_names, _places(source)))
    own = [i for i, output in enumerate(graph.outputs) if name in graph.tensors[output].names]
    placed = [i for i, names in enumerate(called) if name in names]
    within = [i for i, names in enumerate(called) if any(x.startswith(f"{name}.") for x in names)]
    return own[-1:] or placed or within


def _inputs_named(graph: Graph, name: str) -> list[str]:
    return [name] if name in graph.inputs else [x for x in graph.inputs if x.startswith(f"{name}.")]


def _unknown(source: Source, output: str, given: str, is_output: bool) -> ModelError:
    graph = source.graph
    kind, name = ("output", output) if is_output else ("input", given)
    tensors = graph.outputs if is_output else graph.inputs
    names = list(tensors)
    if is_output and hasattr(source, "runnable"):
        names = [place_names(place)[0] for place in _places(source)]
    listed = ", ".join(
        f"{x!r} {graph.tensors[y].shape}" for x, y in zip(names, tensors, strict=True)
    )
    is_turned = _inputs_named(graph, output) and _outputs_named(source, given)
    advice = f" The output comes first: {given}={output}." if is_turned else suggestion(name, names)
    if is_output and source.cut:
        advice += " It is cut at its outputs (--outputs), so list the state's tensor there too."
    return ModelError(
        f"The state {output}={given} names no {kind}: the model has {listed}.{advice}"
    )


def _check_alike(graph: Graph, output: str, computed: str, state: str) -> None:
    new, old = graph.tensors[computed], graph.tensors[state]
    if new.shape != old.shape or new.is_real != old.is_real:
        raise ModelError(
            f"Output {output!r} is {new.dtype} of shape {new.shape}, and cannot become input "
            f"{state!r}, which is {old.dtype} of shape {old.shape}. Check the pair, and the "
            "input's shape: state has the same in every call."
        )
    if graph.is_constant(computed):
        raise ModelError(f"Output {output!r} is a constant, so it is no state. Check the pair.")


def _packer(source: Source, kept: Sequence[int]) -> Callable[[list[Any]], Any]:
    """What is left once the state is taken out: one tensor, a tuple, or a dict as before."""
    places = _places(source)
    keys = [places[place] for place in kept]

    def pack(outputs: list[Any]) -> Any:
        if all(key and not key[0].isdigit() for key in keys):
            return dict(zip(keys, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return pack
