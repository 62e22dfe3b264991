"""Which of the coded layers' many candidates to round: those near what the solver wants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from mpplanner.errors import UndecidedError
from mpplanner.hardware.choices import CODED_BITS, Widths, is_coded
from mpplanner.planning.scoring.ladders import Ladder
from mpplanner.planning.solver.formulation import Domain, Scores
from mpplanner.planning.solver.solving import STORED, Chosen, Solver
from mpplanner.resources.utilization import RUTarget

# Rounds the candidates of these likely widths. It gives their true widths, and all scores so far.
Rounder = Callable[[Mapping[str, Sequence[float]]], tuple[Domain, Scores]]

_MOST_ROUNDS, _MOST_REACH = 6, 3
_FULL = 0.002  # of a limit, that may be left
_LOPSIDED = 0.5  # of the weights, more at one end of their shortlists than at the other


def shortlisted(
    solver: Solver, ladders: Mapping[str, Ladder], scores: Scores, rounder: Rounder
) -> Solver:
    """The same problem, over candidates whose sizes and scores are known.

    Estimates choose the first. Where they prove to be off, the lists grow in that direction.
    Packed widths take less time and scratch, so they join where time is limited or nothing fits,
    and for small layers, which may not pay for a decoder.
    """
    names, reach = sorted(solver.formulation.coded), 1
    likely = {name: _likely(ladders[name], scores[name][CODED_BITS]) for name in names}
    wanted, listed = solver.estimate({**scores, **likely}), {x: list[float]() for x in names}
    is_roomy = all(wanted[name] == CODED_BITS for name in names)
    if is_roomy and (plain := solver.among(dict.fromkeys(names, (CODED_BITS,)))):
        return plain
    found, is_timed = None, any(limit.metric is RUTarget.LATENCY for limit in solver.limits)
    for _ in range(_MOST_ROUNDS):
        for name in names:
            listed[name] += ladders[name].around(wanted[name], reach)
            listed[name] += ladders[name].packed_near(wanted[name], reach * (is_timed or reach > 1))
        domain, scores = rounder(listed)
        found = solver.among(domain)
        chosen = found.best(scores) if found else Chosen(wanted, False)
        if not chosen.optimal and solver.clock.left > 0:
            reach *= 3
        elif found and not _is_lopsided(solver, domain, wanted := chosen.widths):
            break
        if found and reach > _MOST_REACH:
            break
    if found and chosen.optimal and (more := _fillers(solver, ladders, wanted)):
        listed = {name: [*widths, *more.get(name, ())] for name, widths in listed.items()}
        found = solver.among(rounder(listed)[0]) or found
    if found is None:
        for name in names:
            listed[name] += [x for x in ladders[name].likely if x <= solver.fallback_widths[name]]
        found = solver.among(rounder(listed)[0])
    if found is None:
        raise UndecidedError(
            "No plan was found, though the weights at their least rate should fit. Raise a budget."
        )
    return found


def _likely(ladder: Ladder, widest: float) -> dict[float, float]:
    """As in `Sensitivities.scores`, none beats the widest."""
    return {CODED_BITS: widest} | {x: max(y, 1.001 * widest) for x, y in ladder.likely.items()}


def _fillers(
    solver: Solver, ladders: Mapping[str, Ladder], widths: Widths
) -> dict[str, list[float]]:
    """Where few layers hold most weights, their rungs are too far apart to fill the flash."""
    flash = min(
        (x for x in solver.limits if x.metric in STORED),
        key=lambda x: x.amount - x.used(widths),
        default=None,
    )
    coded = [name for name in ladders if is_coded(widths[name])]
    if not flash or not coded or (room := flash.amount - flash.used(widths)) < _FULL * flash.amount:
        return {}
    tensors = solver.formulation.candidates.graph.tensors
    name = max(coded, key=lambda name: tensors[name].elements)
    more = ladders[name].finer(widths[name], room)
    return {name: more} if more else {}


def _is_lopsided(solver: Solver, domain: Domain, widths: Widths) -> bool:
    tensors, lean = solver.formulation.candidates.graph.tensors, 0
    for name, options in domain.items():
        coded = [x for x in options if is_coded(x)]
        lean += tensors[name].elements * (
            (widths[name] == max(coded)) - (widths[name] == min(coded))
        )
    return abs(lean) > _LOPSIDED * sum(tensors[name].elements for name in domain)
