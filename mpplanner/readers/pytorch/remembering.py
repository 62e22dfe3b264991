"""Finding what a module remembers from call to call, other than in its buffers.

torch.export silently freezes such memory as it was in one call.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from mpplanner.errors import ModelError, first_few
from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.readers.pytorch.copying import owner_of, private_copy
from mpplanner.readers.pytorch.counters import watched
from mpplanner.readers.pytorch.example import Arguments, call_form, map_arrays
from mpplanner.readers.pytorch.probing import are_same
from mpplanner.simulation.data.binding import Signature

_OWN = frozenset(vars(nn.Module()))
_DEEPEST = 4  # containers within one another
_FEWEST_CALLS, _MOST_CALLS, _FORESEEN_CALLS = 3, 40, 2**20
_MOST_WORK, _COPY_WORK, _NODE_WORK = 2 * 10**9, 30, 10**6  # in MACs: all calls, a weight, a node


def changed_attributes(before: nn.Module, after: nn.Module) -> list[str]:
    """The dotted names at which two copies of a module differ."""
    old, new = _attributes(before), _attributes(after)
    return [name for name, value in new.items() if _differ(old.get(name), value, _DEEPEST)]


def check_memory(
    fresh: nn.Module,
    signature: Signature,
    arguments: Arguments,
    graph: Graph,
    changed: Collection[str],
) -> None:
    """Raises if a module that runs on departs from fresh ones that are given the graph's state.

    Most attributes that change are caches or records, so only running can tell.
    """
    work = sum(_NODE_WORK + ops.macs(graph, node) for node in graph.nodes)
    work += _COPY_WORK * sum(parameter.elements for parameter in graph.parameters)
    module, states = private_copy(fresh), graph.own_states.keys()
    if unset := states - dict(fresh.named_buffers()).keys():
        raise _refusal(sorted(unset))

    def results(model: nn.Module, given: Arguments = arguments) -> list[torch.Tensor]:
        return [*_results(model, signature, given), *map(model.get_buffer, states)]

    for call in range(min(max(_MOST_WORK // (1 + work), _FEWEST_CALLS), _MOST_CALLS)):
        twin, given = private_copy(fresh), _varied(arguments, call)
        for name in states:
            setattr(*owner_of(twin, name), module.get_buffer(name).clone())
        with contextlib.suppress(RuntimeError):  # memory that all copies share has a traced value
            if are_same(results(module, given), results(twin, given)):
                continue
        raise _refusal([name for name in changed if name not in states])
    if steering := list(_steering_counters(module, results)):
        raise _refusal(steering)


def _steering_counters(
    module: nn.Module, call: Callable[[nn.Module], list[torch.Tensor]]
) -> Iterator[str]:
    """Numbers that move with each call, and change some later result, as by `n % 100 == 0`."""

    def call_with(name: str, number: float) -> list[torch.Tensor]:
        setattr(*owner_of(twin := private_copy(module), name), number)
        return call(twin)

    before = _attributes(module)
    call(module)
    for name, now in _attributes(module).items():
        if {type(now), type(before.get(name))} <= {int, float} and now != before[name]:
            values, turns = now + (now - before[name]) * np.arange(_FORESEEN_CALLS), set[int]()
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # it must be an integer
                call_with(name, watched(values, turns.add))
            later = (call_with(name, values[turn].item()) for turn in turns)
            if not all(are_same(call_with(name, now), each) for each in later):
                yield name


def _refusal(names: Sequence[str]) -> ModelError:
    what = first_few([f"self.{name}" for name in names], 4) or "something outside its buffers"
    return ModelError(
        f"The model remembers {what} from call to call, in a way that cannot be captured. Keep "
        "state in a buffer of one shape (register_buffer), and assign to it or call its copy_; "
        "shift a history rather than index into it, and compute each buffer from a tensor, not "
        "from a constant. Or take the state as an argument, return it, and name it in states= "
        "(--state)."
    )


def _attributes(model: nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{key}".removeprefix("."): value
        for path, module in model.named_modules()
        for key, value in (vars(module) | module._buffers | module._parameters).items()
        if key not in _OWN
    }


def _differ(old: Any, new: Any, depth: int) -> bool:
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        is_shared = new.is_meta or new.layout != torch.strided or new.is_set_to(old)
        return not is_shared and not torch.equal(old, new)
    if type(old) is not type(new):
        return True
    if isinstance(new, np.ndarray | np.generic | int | float | str):
        return np.asarray(new).dtype != object and not np.array_equal(old, new)
    if not depth or old is new or isinstance(new, nn.Module):
        return False
    if isinstance(new, list | tuple | deque):
        pairs = zip(old, new, strict=False)
        return len(old) != len(new) or any(_differ(*pair, depth - 1) for pair in pairs)
    old, new = (x if isinstance(x, Mapping) else getattr(x, "__dict__", {}) for x in (old, new))
    return _differ([*old.values()], [*new.values()], depth)


def _varied(arguments: Arguments, call: int) -> Arguments:
    """Within the range of each real input, unless it holds one value throughout."""
    generator = torch.Generator().manual_seed(call)

    def varied(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            return tensor
        shares = torch.rand(tensor.shape, generator=generator)
        if tensor.numel() and tensor.max() > tensor.min():
            return tensor.lerp(tensor.flatten().roll(call).view_as(tensor), shares * (call % 2))
        return tensor + shares

    return map_arrays(arguments, varied)


@torch.no_grad()
def _results(model: nn.Module, signature: Signature, arguments: Arguments) -> list[torch.Tensor]:
    positional, named = call_form(signature, map_arrays(arguments, lambda _, x: x.clone()))
    torch.default_generator.manual_seed(0)  # chance is no memory
    results = tree_leaves(model(*positional.values(), **named))
    return [x.clone() for x in results if isinstance(x, torch.Tensor)]
