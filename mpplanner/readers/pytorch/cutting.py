"""A traced model that ends at modules or tensors of the user's choice."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from mpplanner.errors import ModelError
from mpplanner.graph.cutting import check_names
from mpplanner.readers.pytorch.folding import simplify
from mpplanner.readers.pytorch.trace import TracedCall, Value


def cut_calls(
    calls: Sequence[TracedCall], ends: Sequence[Value], names: Sequence[str], given: Collection[str]
) -> tuple[list[TracedCall], list[Value]]:
    """The simplified calls, and the values that `names` stand for. Some calls are still unneeded.

    A module's result is taken before anything is folded into it. A tensor's name is that of the
    simplified graph, which is the one that reports and refusals show.
    """
    modules = {name: _result(calls, name) for name in names if any(_within(calls, name))}
    paths = [call.module for call in calls if call.module]
    simplified = simplify(calls, [*ends, *modules.values()])
    values = [value for call in simplified for value in call.outputs.values()]
    found = {name: x for x in values for name in (*x.aliases, x.name)} | modules
    check_names(names, [*paths, *found], given)
    outputs = [found[name] for name in names]
    if len(set(outputs)) < len(outputs):
        raise ModelError("Two of the outputs name the same tensor. Leave one out.")
    return simplified, outputs


def _within(calls: Sequence[TracedCall], path: str) -> list[TracedCall]:
    return [call for call in calls if f"{call.module}.".startswith(f"{path}.")] if path else []


def _result(calls: Sequence[TracedCall], path: str) -> Value:
    """What a module computes and the rest of the model reads, or else the last that it computes."""
    inside = _within(calls, path)
    made = [value for call in inside for value in call.outputs.values()]
    read = {value for call in calls if call not in inside for value in call.operands}
    leaving = [value for value in made if value in read] or [*inside[-1].outputs.values()][:1]
    if len(leaving) > 1:
        listed = ", ".join(value.name for value in leaving)
        raise ModelError(f"Module {path!r} gives several tensors: {listed}. Name those instead.")
    return leaving[0]
