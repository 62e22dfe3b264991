"""What a module remembers from call to call.

torch.export sees only writes into a buffer, and assignments to those of the outermost module. Any
other memory it silently freezes as it was in one call.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from mpplanner.errors import ModelError, first_few
from mpplanner.graph import ops
from mpplanner.readers.pytorch.copying import private_copy
from mpplanner.readers.pytorch.example import Arguments, arrays, call_form, map_arrays
from mpplanner.readers.pytorch.probing import are_close
from mpplanner.simulation.data.binding import Signature
from mpplanner.simulation.program import Program

_OWN = frozenset(vars(nn.Module()))
_DEEPEST = 4  # containers within one another
_FEWEST_CALLS, _MOST_CALLS, _MOST_WORK = 3, 40, 10**9  # MACs


@contextlib.contextmanager
def assigning_in_place(model: nn.Module, buffers: Collection[str]) -> Iterator[None]:
    """Meanwhile, what a call assigns to these buffers is written into them at its end."""
    places = {name: _owner(model, name) for name in buffers}
    before: dict[str, torch.Tensor] = {}

    def note(*_: Any) -> None:
        before.update((name, getattr(*place)) for name, place in places.items())

    def write(module: nn.Module, arguments: Any, result: Any) -> Any:
        # The result, or another buffer's new value, may be a view of an old one.
        result = tree_map_only(torch.Tensor, torch.clone, result)
        new = {name: getattr(*x).reshape(before[name].shape).clone() for name, x in places.items()}
        for name, (owner, key) in places.items():
            setattr(owner, key, new[name])  # the last assignment is the one that torch.export sees
            owner._buffers[key] = before[name].copy_(new[name])
        return result

    with contextlib.ExitStack() as hooks:
        if places:
            hooks.enter_context(model.register_forward_pre_hook(note))
            hooks.enter_context(model.register_forward_hook(write))
        yield


def changed_attributes(before: nn.Module, after: nn.Module) -> list[str]:
    """The dotted names at which two copies of a module differ."""
    old, new = _attributes(before), _attributes(after)
    return [name for name, value in new.items() if _differ(old.get(name), value, _DEEPEST)]


def check_memory(
    fresh: nn.Module,
    signature: Signature,
    arguments: Arguments,
    program: Program,
    changed: Collection[str],
) -> None:
    """Raises if successive calls of the module depart from `program`. Most attributes that change
    are caches or records, which never show in a result, so only running can tell."""
    work = sum(ops.macs(program.graph, node) for node in program.graph.nodes)
    count = min(max(_MOST_WORK // (1 + work), _FEWEST_CALLS), _MOST_CALLS)
    calls = [_varied(arguments, index) for index in range(count)]
    first = (_results(x, signature, calls[0]) for x in map(private_copy, [fresh] * 2))
    if not all(map(_are_same, *first)):  # by chance, of which the prober has a note
        return
    module, graph, states = private_copy(fresh), program.graph, program.graph.own_states
    for call in calls:
        state = {x: module.get_buffer(x).reshape(graph.tensors[x].shape).clone() for x in states}
        stacks = {name: x[None] for name, x in arrays(call).items() if name in graph.inputs}
        found = program.run(stacks, state, wanted=[*graph.outputs, *states.values()])
        exact = [*_results(module, signature, call), *map(module.get_buffer, states)]
        if not all(map(_are_same, exact, (found[x] for x in (*graph.outputs, *states.values())))):
            names = [f"self.{name}" for name in changed if name not in states] or [*states]
            raise ModelError(
                f"The model remembers {first_few(names, 4)} from call to call, in a way that "
                "cannot be captured. Keep state in a buffer of one shape (register_buffer), and "
                "assign to it or call its copy_; shift a history rather than index into it. Or "
                "take the state as an argument, return it, and name it in states= (--state)."
            )


def _owner(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, key = name.rpartition(".")
    return model.get_submodule(path), key


def _attributes(model: nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{key}".removeprefix("."): value
        for path, module in model.named_modules()
        for key, value in (vars(module) | module._buffers | module._parameters).items()
        if key not in _OWN
    }


def _differ(old: Any, new: Any, depth: int) -> bool:
    if type(old) is not type(new):
        return not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor)
    if isinstance(new, torch.Tensor):
        is_shared = new.is_meta or new.layout != torch.strided or new.is_set_to(old)
        return not is_shared and not torch.equal(old, new)
    if isinstance(new, np.ndarray | np.generic | int | float | str):
        return not np.array_equal(old, new)
    if not depth or callable(new):
        return False
    if isinstance(new, list | tuple | deque):
        return len(old) != len(new) or any(
            _differ(*x, depth - 1) for x in zip(old, new, strict=True)
        )
    old, new = (x if isinstance(x, Mapping) else getattr(x, "__dict__", {}) for x in (old, new))
    return len(old) != len(new) or _differ([*old.values()], [*new.values()], depth)


def _varied(arguments: Arguments, call: int) -> Arguments:
    """Within the range of each real input, unless it holds one value throughout."""
    generator = torch.Generator().manual_seed(call)

    def varied(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            return tensor
        shares = torch.rand(tensor.shape, generator=generator)
        if tensor.numel() and tensor.max() > tensor.min():
            return tensor.lerp(tensor.flatten().roll(call).view_as(tensor), shares)
        return tensor + shares

    return map_arrays(arguments, varied)


@torch.no_grad()
def _results(model: nn.Module, signature: Signature, arguments: Arguments) -> list[torch.Tensor]:
    positional, named = call_form(signature, map_arrays(arguments, lambda _, x: x.clone()))
    results = tree_leaves(model(*positional.values(), **named))
    return [x.clone() for x in results if isinstance(x, torch.Tensor)]


def _are_same(exact: torch.Tensor, found: torch.Tensor) -> bool:
    return exact.numel() == found.numel() and are_close(exact, found.reshape(exact.shape).to(exact))
