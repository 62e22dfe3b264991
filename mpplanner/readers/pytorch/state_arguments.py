"""Example arguments for the state that a module takes, which the user's data does not hold."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from mpplanner._util import cautions
from mpplanner.errors import ModelError, first_line, suggestion
from mpplanner.readers.pytorch.example import (
    Arguments,
    Given,
    arrays,
    given_arguments,
    made_up,
    map_arrays,
)
from mpplanner.readers.pytorch.probing import ModuleProber, are_same
from mpplanner.readers.rewritten import argument_of
from mpplanner.readers.source import Request, ShapesNeededError
from mpplanner.readers.states import place_names
from mpplanner.simulation.data.binding import Batch, Signature, leaves

Shapes = dict[str, tuple[int, ...]]


def with_state_arguments(
    module: nn.Module, signature: Signature, request: Request, declared: Any
) -> Given:
    """A state's shape is the user's, or else that of what the module returns when given None."""
    if not request.states:
        return given_arguments(signature, request, declared)
    fed = {argument_of(name, signature): name for name in request.states.values()}
    for argument, name in fed.items():
        if argument not in signature.names and not signature.any_keyword:
            raise ModelError(
                f"The state {name!r} names no input: the model takes "
                f"{', '.join(map(repr, signature.names))}. Each pair is OUTPUT=INPUT."
                + suggestion(name, signature.names)
            )
    named = {
        signature.names[key] if isinstance(key, int) and key < len(signature.names) else str(key): x
        for key, x in request.input_shapes.items()
    }
    shapes = {name: x for name, x in named.items() if argument_of(name, signature) in fed}
    rest = replace(request, input_shapes={n: x for n, x in named.items() if n not in shapes})
    required = tuple(name for name in signature.required if name not in fed)
    given = given_arguments(replace(signature, required=required), rest, declared)
    known = {name: tuple(x.shape) for name, x in arrays(given.arguments).items()}
    shapes = {n: x for n, x in known.items() if argument_of(n, signature) in fed} | shapes
    if missing := set(fed) - {argument_of(name, signature) for name in shapes}:
        arguments = given.arguments | _nested(shapes) | dict.fromkeys(missing)
        shapes = _returned(module, signature, arguments, request.states, fed[min(missing)]) | shapes
    arguments = given.arguments | _nested(shapes)
    for argument in fed:
        if not _starts_at_zero(module, signature, arguments, argument, fed):
            cause = (
                f"Given None for {argument!r}, the model computes something else than from zeros, "
                "at which that state starts on the device."
            )
            if argument in missing:
                raise ModelError(
                    f"{cause} Keep the state in a buffer that holds its first values. Or, if zeros "
                    f"will do, give the shape of {fed[argument]!r} in input_shapes (--input-shape)."
                )
            cautions.warn(f"{cause} The plan is measured against the model that starts at zero.")
    return replace(given, arguments=arguments)


def _starts_at_zero(
    module: nn.Module, signature: Signature, given: Arguments, argument: str, fed: Collection[str]
) -> bool:
    """True too if the module does not take None."""
    zeros = given | {x: map_arrays(given.get(x), lambda _, y: torch.zeros_like(y)) for x in fed}
    prober, results = ModuleProber(module, signature, ""), []
    for arguments in (zeros | {argument: None}, zeros):
        torch.default_generator.manual_seed(0)
        results.append([x for x in tree_leaves(prober.result(arguments)) if torch.is_tensor(x)])
    return bool(prober.errors) or are_same(*results)


def with_recorded_state(request: Request, traced: Mapping[str, Any]) -> Request:
    """The data holds no state, so the program's own example gives it."""

    def first_batch(signature: Signature) -> Batch | None:
        batch = request.first_batch(signature)
        return batch and Batch({**traced, **batch.arguments})

    return replace(request, first_batch=first_batch) if request.states else request


def _returned(
    module: nn.Module,
    signature: Signature,
    arguments: dict[str, Any],
    states: Mapping[str, str],
    missing: str,
) -> Shapes:
    prober = ModuleProber(module, signature, "")
    result, shapes = prober.result(arguments), Shapes()
    tensors = {place: x for place, x in leaves(result).items() if isinstance(x, torch.Tensor)}
    for output, state in states.items():
        found = {
            state + name.removeprefix(output): tuple(tensor.shape)
            for place, tensor in tensors.items()
            for name in place_names(place)
            if name == output or name.startswith(f"{output}.")
        }
        if tensors and not found:
            names = [place_names(place)[0] for place in tensors]
            raise ModelError(
                f"The state {output}={state} names no output: the model has "
                f"{', '.join(map(repr, names))}.{suggestion(output, names)}"
            )
        shapes |= found
    if not shapes:
        why = f" ({first_line(prober.errors[0])})" if prober.errors else ""
        raise ShapesNeededError(
            f"The shape of the state {missing!r} is not known, and the model does not run with "
            f"None in its place{why}. Pass input_shapes={{{missing!r}: (1, 1, 64)}} "
            f"(--input-shape {missing}=1,1,64); the parts of a tuple are '{missing}.0' and so on."
        )
    return shapes


def _nested(shapes: Shapes) -> Any:
    """Tensors in the tuples and dicts that their dotted names stand for."""
    if "" in shapes:
        return made_up(shapes[""], torch.float32)
    groups: dict[str, Shapes] = {}
    for name, shape in shapes.items():
        key, _, rest = name.partition(".")
        groups.setdefault(key, {})[rest] = shape
    if groups and all(map(str.isdecimal, groups)):
        return tuple(_nested(groups[key]) for key in sorted(groups, key=int))
    return {key: _nested(group) for key, group in groups.items()}
