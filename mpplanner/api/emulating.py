"""`profile` for our own C: which program is to be emulated."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mpplanner.device.program import BoundProgram
from mpplanner.device.pruning import pruned
from mpplanner.errors import ArgumentError, TargetError
from mpplanner.hardware.schema import TargetPlatformCapabilities, with_streamed_input
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.resources.utilization import ResourceUtilization, RUTarget
from mpplanner.tools.emulation import profile as emulation
from mpplanner.tools.emulation.profile_result import EmulatedProfile
from mpplanner.tools.profiling.settings import DEFAULT_SECONDS, Settings

if TYPE_CHECKING:
    from mpplanner.api.plan import Plan


def _is_c(tpc: TargetPlatformCapabilities) -> bool:
    return tpc.runtime.export == "c"


def is_emulated(prepared: PreparedGraph, plan: Plan | None) -> bool:
    return _is_c(prepared.tpc) or (plan is not None and _is_c(plan._prepared.tpc))


def refuse_host_options(settings: Settings, batch_sizes: object) -> None:
    given = {
        "--batch-sizes": batch_sizes is not None and settings.batch_sizes != (1,),
        "--seconds": settings.seconds != DEFAULT_SECONDS,
        "--threads": settings.threads is not None,
        "--compile": settings.compile,
        "--bfloat16": bool(settings.bfloat16),
    }
    if flags := [flag for flag, is_given in given.items() if is_given]:
        raise ArgumentError(
            f"Leave out {' and '.join(flags)}: a C target is emulated, not timed on this host."
        )


def emulated_profile(
    prepared: PreparedGraph, plan: Plan | None, search: Callable[[], Plan] | None
) -> EmulatedProfile:
    """`search` makes a plan from the data, if there is any. A C target that is named beside a
    plan gives the core and the clock."""
    tpc, title = prepared.tpc, prepared.graph.name
    if plan is not None and not _is_c(plan._prepared.tpc):
        raise ArgumentError(
            f"The plan is for {plan.target}, not for our C. Search with {tpc.label}, or leave the "
            "plan out."
        )
    emulation.check_tools()
    if plan is not None:
        board = tpc if _is_c(tpc) else plan._prepared.tpc
        board = with_streamed_input(board) if plan._prepared.tpc.runtime.stream_input else board
        return emulation.profile(_program_of(plan), board, title, "given", _ram(plan._prepared))
    ram = _ram(prepared := prepared.within(ResourceUtilization()))
    if search is not None:
        return emulation.profile(_program_of(search()), tpc, title, "base widths", ram)
    if prepared.obstacle:
        raise TargetError(prepared.obstacle)
    if prepared.exact and prepared.exact.program:
        return emulation.profile(prepared.exact.program, tpc, title, "exact", ram)
    plain = replace(prepared, source=prepared.source.in_float())
    plain.check_ops()
    program = emulation.stand_in(plain.candidates, plain.given_widths)
    return emulation.profile(program, tpc, title, "stand-in", ram)


def _ram(prepared: PreparedGraph) -> float:
    return prepared.deployed.ceilings.get(RUTarget.ACTIVATION, math.inf)


def _program_of(plan: Plan) -> BoundProgram:
    prepared = plan._prepared
    if prepared.exact and prepared.exact.program:
        return prepared.exact.program
    from mpplanner.api.searched_plan import SearchedPlan
    from mpplanner.export.plan_values import bind_plan

    assert isinstance(plan, SearchedPlan)
    program = bind_plan(prepared.candidates, prepared.source, plan._outcome.quantization)
    return pruned(program)[0] if plan.dropped else program
