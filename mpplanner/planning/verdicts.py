"""What keeps a model that is within its limits from the verdict "fits", and what that covers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mpplanner.graph import ops
from mpplanner.hardware.choices import Widths, width_text
from mpplanner.planning.accuracy import floor_judgement
from mpplanner.planning.fidelity.result import Explanation, Fidelity
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.solver.shortfall import too_close
from mpplanner.resources.limits import Limit
from mpplanner.resources.reserves import runtime_needs
from mpplanner.resources.usage import has_peak
from mpplanner.resources.utilization import RUTarget

_MEMORIES = {"flash": "flash", "ram": "RAM"}
_ONLY_THE_MODEL = (
    "The model's code and stack are counted; no {} is reserved for the rest of the firmware."
)


def obstacle(prepared: PreparedGraph, widths: Widths) -> str | None:
    """Why the model may not load and run, whatever its figures are."""
    if gaps := prepared.unsupported_ops(widths):
        is_float = prepared.deployed.compiler and prepared.is_finished and not widths
        return (
            f"{prepared.tpc.label} cannot run {len(gaps)} of its ops, so their memory there is not "
            f"known. The first is {str(gaps[0]).removesuffix('.')}."
            + (" The file is in float: a search quantizes it." if is_float else "")
        )
    error = prepared.deployed.measure(widths).compiler_error
    return prepared.obstacle or (error and f"{error} The figures are estimates.")


def doubt(prepared: PreparedGraph, limits: Sequence[Limit], widths: Widths) -> str | None:
    """Why the figures do not settle the verdict."""
    if reason := obstacle(prepared, widths):
        return reason
    unknown = ops.uncosted(prepared.graph)
    if unknown and any(limit.metric in (RUTarget.BOPS, RUTarget.LATENCY) for limit in limits):
        return f"The arithmetic of `{unknown[0].name}` is not known, so it is not counted."
    for limit in limits:
        if limit.meter.compiler and not limit.meter.measure(widths).compilation:
            least, most = limit.bounds(widths)
            if least <= limit.amount < most:
                return too_close(limit, widths)
    return None


def with_fidelity(
    fit: tuple[str, str], fidelity: Fidelity, explanation: Explanation
) -> tuple[str, str]:
    """A plan's verdict and its reason, from those that its size alone gives."""
    (verdict, reason), (holds, floor) = fit, floor_judgement(fidelity)
    ruin = damage(fidelity, explanation)
    if fidelity.synthetic:
        ruin = ruin and f"{ruin} The samples were made up."
        reason += " The samples were made up, so fidelity on real data is not checked."
    if holds and not ruin:
        return verdict, f"{reason} {floor}".strip()
    faults = (ruin, None if holds else floor, None if verdict == "fits" else reason)
    return "damaged", " ".join(filter(None, faults))


def damage(fidelity: Fidelity, explanation: Explanation) -> str | None:
    """Why a plan's outputs cannot be used."""
    if not fidelity.damaged:
        return None
    worst, *others = fidelity.damaged
    text = f"Output `{worst}` is ruined: its error is {fidelity.outputs[worst]:.2f} of its spread."
    if others:
        text += f" So {'are' if others[1:] else 'is'} {', '.join(f'`{x}`' for x in others)}."
    if causes := [f"`{x.tensor}` at {width_text(x.bits)}" for x in explanation.causes]:
        text += f" It comes above all from {', '.join(causes[:3])}."
    return text


def overruns(limits: Sequence[Limit], widths: Widths) -> str:
    return "; ".join(
        f"{x.title} is {x.show(x.amount)}, and it needs {x.show(x.used(widths))}"
        for x in limits
        if not x.holds(widths)
    )


def coverage(prepared: PreparedGraph, limits: Sequence[Limit], at: str = "") -> str:
    """The reason for "fits": which limits hold, and what was not checked."""
    if prepared.tpc.memory.external_flash:  # the module's own size is not known
        limits = [x for x in limits if not (x.memory and x.metric is RUTarget.WEIGHTS)]
    held = ", ".join(limit.title for limit in limits)
    first = f"These limits hold{at}: {held}." if limits else "No limit is set."
    return " ".join((first, *_unchecked(prepared, limits)))


def _unchecked(prepared: PreparedGraph, limits: Sequence[Limit]) -> Iterator[str]:
    tpc = prepared.tpc
    is_limited = {
        "flash": any(x.metric in (RUTarget.WEIGHTS, RUTarget.TOTAL) for x in limits),
        "ram": any(has_peak(x.metric) for x in limits),
    }
    if free := [pool for pool in _MEMORIES if not is_limited[pool]]:
        names = " and ".join(_MEMORIES[pool] for pool in free)
        flags = " and ".join(f"--{pool}" for pool in free)
        yield f"Not checked: {names}, for which there is no figure ({flags})."
    stated = {"flash": tpc.memory.reserved_flash, "ram": tpc.memory.reserved_ram}
    left_out = [
        p for p in _MEMORIES if is_limited[p] and not (stated[p] or prepared.reserves.get(p))
    ]
    needs = runtime_needs(tpc, prepared.deployed.operators)
    if known := [f"{needs[p]:,} B of {_MEMORIES[p]}" for p in left_out if needs[p]]:
        yield f"The runtime's own code and stack come on top: {' and '.join(known)}."
    elif any(limit.memory for limit in limits) and left_out and not any(needs.values()):
        yield (
            _ONLY_THE_MODEL.format(" or ".join(_MEMORIES[pool] for pool in left_out))
            if tpc.runtime.export == "c"
            else "Nothing is reserved for a runtime's own code and stack."
        )
    if not tpc.runtime.confirmed_by:
        yield f"No vendor's tool has confirmed the figures for {tpc.label}."
    elif prepared.deployed.compiler and not prepared.deployed.base.compilation:
        yield "Vela has not compiled it."
