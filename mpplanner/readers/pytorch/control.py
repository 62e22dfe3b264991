"""torch.cond, scan, map and while_loop, written out as straight-line ops that can be planned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from mpplanner.errors import ModelError
from mpplanner.readers.pytorch.emitting import emit
from mpplanner.readers.pytorch.trace import Trace, Value

ops = torch.ops.aten
Run = Callable[[fx.GraphModule, Sequence[Any]], Sequence[Any]]  # walks a body on its operands

_MOST_TRIPS = 10_000


def _cond(trace: Trace, run: Run, predicate: Any, *rest: Any) -> list[Any]:
    """Samples of one stack may differ in their branch, so both run and one result is kept."""
    chosen, other, operands = rest
    if not isinstance(predicate, Value) or predicate.is_constant:
        return list(run(chosen if _truth(predicate) else other, operands))
    where = trace.where
    pairs = list(zip(run(chosen, operands), run(other, operands), strict=True))
    if not all(isinstance(a, Value) and a.shape == b.shape for a, b in pairs):
        raise ModelError(
            f"The branches of torch.cond{where} do not return tensors of the same shapes, so the "
            "model's sizes depend on the data. Pad their results to one shape."
        )
    trace.notes.append(
        f"Both branches of torch.cond{where} are computed and counted, which is an upper bound."
    )
    flag = emit(trace, ops.reshape.default, predicate, []) if predicate.shape else predicate
    return [emit(trace, ops.where.self, flag, *pair) for pair in pairs]


def _scan(trace: Trace, run: Run, body: fx.GraphModule, *operands: Any) -> list[Any]:
    carried, sequences, fixed = operands
    steps = []
    for index in range(sequences[0].shape[0]):
        items = [emit(trace, ops.select.int, sequence, 0, index) for sequence in sequences]
        results = run(body, [*carried, *items, *fixed])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    columns = zip(*steps, strict=True)
    return [*carried, *(emit(trace, ops.stack.default, list(column)) for column in columns)]


def _map(trace: Trace, run: Run, body: fx.GraphModule, *operands: Any) -> list[Any]:
    return _scan(trace, run, body, [], *operands)


def _while_loop(trace: Trace, run: Run, test: fx.GraphModule, *rest: Any) -> list[Any]:
    body, carried, fixed = rest
    where = trace.where
    for _ in range(_MOST_TRIPS):
        goes_on = run(test, [*carried, *fixed])
        goes_on = goes_on[0] if isinstance(goes_on, Sequence) else goes_on
        if isinstance(goes_on, Value) and not goes_on.is_constant:
            break
        if not _truth(goes_on):
            return list(carried)
        carried = run(body, [*carried, *fixed])
    raise ModelError(
        f"The number of trips of the loop{where} depends on the data, or is over {_MOST_TRIPS:,}. "
        "Loop a fixed number of times, or plan the loop's body as a model of its own."
    )


def _truth(flag: Any) -> bool:
    return bool(flag.data if isinstance(flag, Value) else flag)


# Each takes the trace, a way to walk a body, and the op's own arguments.
CONTROL_FLOW: Mapping[str, Callable[..., list[Any]]] = {
    "cond": _cond,
    "scan": _scan,
    "map_impl": _map,
    "while_loop": _while_loop,
}
