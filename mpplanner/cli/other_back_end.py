"""Telling a user whose model does not fit that it does as our own C, or with its input by rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mpplanner.api.analysis import analyze
from mpplanner.errors import InfeasibleBudgetError, MPPlannerError
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.resources.limits import file_ceilings
from mpplanner.resources.utilization import ResourceUtilization, RUTarget, amounts
from mpplanner.tools.advice import boards

_OUTCOMES = {"fits": "it fits", "needs_mixed_precision": "narrower widths can fit"}


def hint(prepared: PreparedGraph, budget: ResourceUtilization, verdict: str) -> str | None:
    """`verdict` is the one on the given target, which the hint must improve on."""
    with contextlib.suppress(MPPlannerError):
        own = boards.with_own_c(prepared)
        if own and (found := analyze(own, budget).verdict) in _OUTCOMES and found != verdict:
            name = boards.own_c_name(prepared.tpc)
            how = f"--target {name}" if name else "+c after the target file's name"
            return f"As mpplanner's own C, without TFLite Micro, {_OUTCOMES[found]}: use {how}."
        if prepared.tpc.runtime.export == "c" and not prepared.tpc.runtime.stream_input:
            return _streaming_hint(prepared, budget, verdict)
    return None


def _streaming_hint(
    prepared: PreparedGraph, budget: ResourceUtilization, verdict: str
) -> str | None:
    most, widths = file_ceilings(prepared.limits(budget)), prepared.given_widths
    if prepared.deployed.within({}).measure(widths).excess(most) <= 0:
        return None  # RAM is not what is short
    start = "With the picture arriving row by row (--stream-input)"
    streamed = analyze(prepared.streaming(), budget)
    if streamed.verdict in _OUTCOMES and streamed.verdict != verdict:
        return f"{start}, {_OUTCOMES[streamed.verdict]}."
    before = prepared.within(budget).meter.measure(widths).amount(RUTarget.ACTIVATION)
    after = amounts(streamed.resource_utilization)[RUTarget.ACTIVATION]
    if max(most.get(RUTarget.ACTIVATION, before), after) < before:
        return f"{start}, RAM falls from {before:,} B to {after:,} B."
    return None


@contextlib.contextmanager
def noted(prepared: PreparedGraph, budget: ResourceUtilization) -> Iterator[None]:
    """A search that cannot meet its limits fails with the hint as a note."""
    try:
        yield
    except InfeasibleBudgetError as error:
        if text := hint(prepared, budget, "infeasible"):
            error.add_note(text)
        raise
