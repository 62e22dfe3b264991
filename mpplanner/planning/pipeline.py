"""Calibrate, round and score once; then solve, check and measure for any number of budgets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, Self, TypeVar

import torch

from mpplanner._util import cautions
from mpplanner.device.program import BoundProgram
from mpplanner.errors import InfeasibleBudgetError, UndecidedError
from mpplanner.graph import ops
from mpplanner.hardware.choices import CODED_BITS, Widths, is_coded
from mpplanner.planning import widening
from mpplanner.planning.accuracy import users_metric
from mpplanner.planning.context import SearchContext
from mpplanner.planning.equalization.equalizing import equalized
from mpplanner.planning.fidelity.causes import explained
from mpplanner.planning.fidelity.measuring import measure
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.planning.finalists import choose_finalists
from mpplanner.planning.outcome import Evaluate, Outcome, Status
from mpplanner.planning.refining.judging import is_better, rank
from mpplanner.planning.refining.refitting import refitted
from mpplanner.planning.scoring import cache
from mpplanner.planning.scoring.assembly import assemble
from mpplanner.planning.scoring.calibration import Options, calibrate
from mpplanner.planning.scoring.ladders import Ladder
from mpplanner.planning.scoring.scores import score
from mpplanner.planning.shortlisting import shortlisted
from mpplanner.planning.solver.formulation import Domain, Scores, merged
from mpplanner.planning.solver.solving import Chosen, Solver
from mpplanner.resources.pruning import Programs
from mpplanner.simulation.fast_products import in_bfloat16
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.quant.grid import UNQUANTIZED, Quantization
from mpplanner.simulation.quant.layers import find_layer
from mpplanner.simulation.quant.modules import QuantizedModel
from mpplanner.simulation.quant.steps import Stepper

Write = Callable[[Quantization], BoundProgram | None]  # what the device would run

_COMPARED_SAMPLES = 4
_MOST_SPARE_WORK = 2e10  # MACs in measuring a finalist that is unlikely to be better


class ScoredModel:
    """All that does not depend on the budget: each open width, quantized and scored."""

    def __init__(
        self,
        context: SearchContext,
        domain: Domain,
        evaluate: Evaluate | None,
        write: Write,
    ) -> None:
        self.evaluate, self._write = evaluate, write
        self.context, self.held_out = context, context.held_out
        with _own_mode():
            self._suspects = widening.suspects(context.candidates, domain)
            self.options, self._found = _findings(context, domain, self._suspects)
            self._ladders = self._first_rungs()
        self.sensitivities = self._found.of(name for name in domain if len(domain[name]) > 1)
        self._widening: widening.Widening | None = None
        self._fidelities: dict[frozenset[tuple[str, int]], Fidelity] = {}

    def program(self, widths: Widths, options: Options | None = None) -> BoundProgram | None:
        """None for widths that were not calibrated."""
        options = options or self.options
        known = {**options.weights, **options.activations}
        if not widths or any(bits not in known[name] for name, bits in widths.items()):
            return None
        with _own_mode():
            return self._write(assemble(self.context, options, widths))

    def opened(self, solver: Solver) -> Solver:
        """The solver, with real candidates for the layers that may be coded, and wider widths for
        the tensors that measurement shows to need them."""
        if solver.formulation.coded:
            with _own_mode():
                scores = self.sensitivities.scores()
                solver = shortlisted(solver, self._ladders, scores, self._round)
        if self._widening is None:
            choices = self.context.candidates.choices
            costs = {x: self._found.mean(x, choices[x].base) for x in self._suspects}
            has_peaks = any(head.has_peaks for head in self.context.heads)
            self._widening, sentence = widening.choose(
                solver, self._suspects, costs, self.options.outlying, self._solved, has_peaks
            )
            self.sensitivities = self._found.of(
                [*self.sensitivities.by_sample, *self._widening.domain]
            )
            if sentence:
                cautions.warn(sentence)
        return self._widening.applied(solver)

    @property
    def widens(self) -> bool:
        return bool(self._widening and self._widening.domain)

    def _first_rungs(self) -> dict[str, Ladder]:
        """A ladder for each layer that may be coded. It scores that layer's base width too."""
        found, candidates = self._found, self.context.candidates
        ladders = {
            name: Ladder(candidates, stepper, found.channels[name].means(found.evening))
            for name, stepper in _steppers(self.context, self.options, found.channels).items()
        }
        self._found = found.with_scores(
            {
                name: {bits: ladder.score(x) for bits, x in self.options.weights[name].items()}
                for name, ladder in ladders.items()
            }
        )
        return ladders

    def _round(self, listed: Mapping[str, Sequence[float]]) -> tuple[Domain, Scores]:
        found = {name: self._ladders[name].rounded(widths) for name, widths in listed.items()}
        weights = {name: {x: each for x, (each, _) in more.items()} for name, more in found.items()}
        self.options = self.options.with_more(weights)
        scores = {
            name: {x: score for x, (_, score) in more.items()} for name, more in found.items()
        }
        self._found = self._found.with_scores(scores)
        self.sensitivities = self._found.of(self.sensitivities.by_sample)
        domain = {x: tuple(sorted((CODED_BITS, *more), reverse=True)) for x, more in found.items()}
        return domain, self.sensitivities.scores()

    def _solved(self, solvers: Sequence[Solver]) -> list[tuple[Widths, float]]:
        plans = [x.best(self._found.of(x.formulation.variables).scores()) for x in solvers]
        return [(x.widths, x.fidelity.loss) for x in self.outcomes(plans)]

    def best(self, solver: Solver) -> Outcome:
        """The finalist that does best on the held-out samples, or by the user's metric."""
        context, solver = self.context, self.opened(solver)
        graph = context.program.graph
        work = len(self.held_out.store) * sum(ops.macs(graph, node) for node in graph.nodes)
        is_brief = work > _MOST_SPARE_WORK and not self.evaluate
        count = 1 if is_brief else context.effort.finalists
        finalists = choose_finalists(solver, self.sensitivities, count, context.seed, is_brief)
        best = min(self.outcomes(finalists), key=lambda outcome: rank(outcome.fidelity))
        return self.refined(best, solver)

    def refined(self, plan: Outcome, solver: Solver) -> Outcome:
        """The plan refitted, if the effort asks for it and that does better within the limits."""
        best = plan
        # Moving the weights helps most where samples are many for a layer's size, and can harm.
        for moves in (False, True) if self.context.effort.refines else ():
            best = self._refit(plan, best, solver, moves)
        return best

    def _refit(self, plan: Outcome, best: Outcome, solver: Solver, moves: bool) -> Outcome:
        with _own_mode():
            weights = refitted(self.context, self.options, plan.widths, self._ladders, moves)
        by_width = {name: {x.coded.width: x} for name, x in weights.items()}
        options = replace(self.options, weights=by_width)
        widths = {**plan.widths, **{name: x.coded.width for name, x in weights.items()}}
        programs = partial(self.program, options=options)  # other codes may compress less
        limits = (replace(x, meter=x.meter.with_programs(programs)) for x in solver.limits)
        if not all(limit.holds(widths) for limit in limits):
            return best
        (fidelity,) = self._measured([widths], options)
        found = self._outcome(Chosen(widths, plan.status == "optimal"), options, fidelity)
        refit, old = ((x.quantization, x.fidelity) for x in (found, best))
        with _own_mode():
            if not is_better(self.held_out, refit, old):
                return best
        self.options = self.options.with_more(options.weights)
        return found

    def outcomes(self, plans: Sequence[Chosen]) -> list[Outcome]:
        """Widths that were measured before are not run again."""
        keys = [frozenset(plan.widths.items()) for plan in plans]
        new = [key for key in dict.fromkeys(keys) if key not in self._fidelities]
        if new:
            fidelities = self._measured([dict(key) for key in new], self.options)
            self._fidelities.update(zip(new, fidelities, strict=True))
        pairs = zip(plans, keys, strict=True)
        return [self._outcome(plan, self.options, self._fidelities[key]) for plan, key in pairs]

    def explained(self, outcomes: Sequence[Outcome], reported: int = 0) -> list[Outcome]:
        """With the causes of each one's worst output."""
        plans = [(outcome.widths, outcome.fidelity) for outcome in outcomes]
        with _own_mode():
            found = explained(self.context, self.options, plans, reported)
        return [replace(x, explanation=why) for x, why in zip(outcomes, found, strict=True)]

    def float_metric(self) -> float | None:
        """What `evaluate` gives the float model."""
        return self._users_metric(UNQUANTIZED) if self.evaluate else None

    def _measured(self, plans: Sequence[Widths], options: Options) -> list[Fidelity]:
        with _own_mode():
            values = [assemble(self.context, options, widths) for widths in plans]
            models = [CodedModel(self.held_out.program, each) for each in values]
            fidelities = measure(self.held_out, models, self.context.progress)
        if self.evaluate is None:
            return fidelities
        return [
            replace(fidelity, metric=self._users_metric(each), float_metric=None, evaluated=True)
            for each, fidelity in zip(values, fidelities, strict=True)
        ]

    def _outcome(self, plan: Chosen, options: Options, fidelity: Fidelity) -> Outcome:
        with _own_mode():
            values = assemble(self.context, options, plan.widths)
        status: Status = "optimal" if plan.optimal else "feasible"
        scores = self.sensitivities.scores()
        return Outcome(plan.widths, status, values, fidelity, scores, self.held_out)

    def _users_metric(self, quantization: Quantization) -> float:
        assert self.evaluate is not None
        with _own_mode():
            model = QuantizedModel(self.held_out.program, self.context.signature, quantization)
        return users_metric(self.evaluate, model)


class Goals(Protocol):
    @property
    def domain(self) -> Domain: ...

    @property
    def ram_excess(self) -> float: ...

    def judged_by(self, programs: Programs) -> Self: ...


G = TypeVar("G", bound=Goals)


def score_model(
    context: SearchContext,
    goals_with: Callable[[frozenset[str]], G],
    evaluate: Evaluate | None,
    write: Write,
) -> tuple[ScoredModel, G]:
    """`goals_with` takes the nodes that carry gains, which cost memory on the device.

    A compiler may find that the calibrated codes need more widths open than stand-ins did.
    """

    def affords(gated: frozenset[str]) -> bool:
        try:
            plain, goals = goals_with(frozenset()), goals_with(gated)
            return goals.domain == plain.domain and goals.ram_excess <= plain.ram_excess
        except (InfeasibleBudgetError, UndecidedError):
            return False

    with _own_mode():
        context = equalized(replace(context, affords=affords), goals_with(frozenset()).domain)
        some = context.exact.of(context.samples.held_out, _COMPARED_SAMPLES)
        context = replace(context, program=in_bfloat16(context.program, some))
    goals = goals_with(frozenset(context.gains))
    domain = goals.domain
    while True:
        scored = ScoredModel(context, domain, evaluate, write)
        goals = goals.judged_by(scored.program)
        if (wider := merged([domain, goals.domain])) == merged([domain]):
            return scored, goals
        domain = wider


def _findings(context: SearchContext, domain: Domain, suspects: Domain) -> cache.Findings:
    path = cache.entry_path(context, {**domain, **suspects}) if context.cached else None
    found = cache.read(path, context.program.device) if path else None
    if all(context.group.gather(found is not None)) and found is not None:
        return found
    options = calibrate(context, {**domain, **suspects})
    variables = {name: widths for name, widths in domain.items() if len(widths) > 1}
    coded = [name for name, widths in domain.items() if any(map(is_coded, widths))]
    found = score(context, options, variables | dict(suspects), _steppers(context, options, coded))
    if path is not None:
        cache.write(path, found)
    return found


def _steppers(context: SearchContext, options: Options, names: Iterable[str]) -> dict[str, Stepper]:
    program, choices = context.program, {x.name: x for x in context.candidates.weights}
    return {
        name: Stepper(layer, choices[name], program.constants, options.inputs[name])
        for name in names
        if (layer := find_layer(program.graph, name))
    }


@contextlib.contextmanager
def _own_mode() -> Iterator[None]:
    """No gradients unless a stage asks, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield
