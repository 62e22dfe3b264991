"""The public calls. docs/api.md describes their arguments.

Nothing here imports torch until a call needs to run a model.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from mpplanner._util import cautions, heap
from mpplanner._util.files import StrPath
from mpplanner.api import analysis
from mpplanner.api.arguments import as_budget, as_config, as_metric, as_points
from mpplanner.api.exact_plan import ExactPlan, exact_search, make_exact_plan
from mpplanner.api.plan import Plan
from mpplanner.device.candidates import find_candidates
from mpplanner.errors import DataError, ModelError
from mpplanner.export import exact_plan_file
from mpplanner.hardware.loading import TargetLike
from mpplanner.hardware.rules import Rule
from mpplanner.planning.accuracy import Drop
from mpplanner.planning.config import SearchConfig, sample_limit
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.preparing import InputShapes, Outputs, Setup, States
from mpplanner.planning.solver.goal import Goal
from mpplanner.readers.dispatch import is_instance, read
from mpplanner.readers.source import Request, ShapesNeededError, Source
from mpplanner.resources.costs import Accounting, CostModel
from mpplanner.resources.limits import budget_limits, resolved_budget
from mpplanner.resources.meter import Meter
from mpplanner.resources.modes import single_precision, widths_of
from mpplanner.resources.utilization import (
    METRICS,
    Amount,
    BitwidthMode,
    ResourceUtilization,
    RUTarget,
    from_amounts,
)
from mpplanner.simulation.data.feed import Feed
from mpplanner.tools.profiling.settings import DEFAULT_SECONDS, Settings, as_batch_sizes

if TYPE_CHECKING:
    from mpplanner.api.frontier import Frontier
    from mpplanner.api.searched_plan import SearchedPlan
    from mpplanner.planning.outcome import Evaluate
    from mpplanner.simulation.quant.grid import Quantization
    from mpplanner.tools.diagnosis.result import Diagnosis
    from mpplanner.tools.emulation.profile_result import EmulatedProfile
    from mpplanner.tools.profiling.result import Profile


def prepare(
    model: Any,
    data_gen: Any = None,
    tpc: TargetLike = None,
    *,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> PreparedGraph:
    """Capture, fold and fuse a model once, for any number of later calls."""
    return Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs).prepare(
        model, Feed(data_gen)
    )


def compute_resource_utilization_data(
    model: Any,
    data_gen: Any = None,
    tpc: TargetLike = None,
    *,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> ResourceUtilization:
    """The three memories at 8 bits, and BOPS in float (32 x 32 x MACs)."""
    graph = Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs).prepare(
        model, Feed(data_gen)
    )
    at_8_bits = graph.meter.measure(widths_of(graph.candidates, BitwidthMode.Q8Bit))
    memories = (RUTarget.WEIGHTS, RUTarget.ACTIVATION, RUTarget.TOTAL)
    in_float = graph.meter.measure(widths_of(graph.candidates, BitwidthMode.Float))
    bops = {RUTarget.BOPS: in_float.amount(RUTarget.BOPS)}
    return from_amounts({metric: at_8_bits.amount(metric) for metric in memories} | bops)


def requires_mixed_precision(
    model: Any,
    target_ru: ResourceUtilization,
    data_gen: Any = None,
    tpc: TargetLike = None,
    *,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> bool:
    """Whether the single-precision model breaks the budget. True does not mean that a plan exists.

    Where the input shapes are not known, a budget on weights alone is answered from the module's
    parameters, erring large.
    """
    budget, setup = (
        as_budget(target_ru),
        Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs),
    )
    try:
        prepared = setup.prepare(model, Feed(data_gen))
    except ShapesNeededError:
        weights_only = budget.get_restricted_metrics() <= {RUTarget.WEIGHTS}
        if outputs or not weights_only or not is_instance(model, "torch.nn", "Module"):
            raise
        meter = _outline_meter(model, setup)
        widths = single_precision(meter.model.candidates)
    else:
        meter, widths = prepared.within(budget).meter, prepared.given_widths
    return not all(limit.holds(widths) for limit in budget_limits(meter, budget))


@cautions.recording()
def analyze(
    model: Any,
    data_gen: Any = None,
    tpc: TargetLike = None,
    target_ru: ResourceUtilization | None = None,
    *,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> analysis.Analysis:
    """Size a model, and judge it against the budget and the device, without a search."""
    budget, setup = (
        as_budget(target_ru),
        Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs),
    )
    return analysis.analyze(setup.prepare(model, Feed(data_gen)), budget)


@cautions.recording()
@heap.reused()
def search(
    model: Any,
    data_gen: Any,
    tpc: TargetLike = None,
    target_ru: ResourceUtilization | None = None,
    *,
    max_drop: float | str | None = None,
    config: SearchConfig | None = None,
    evaluate: Evaluate | None = None,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> Plan:
    """The widths that keep the model closest to float within the budget and the device's memory.

    `evaluate(module) -> float`, higher is better, chooses among the finalists if it is given.
    `max_drop` is a floor, written as for `sweep`: a plan that loses more is damaged.
    Raises InfeasibleBudgetError, before any calibration, if no widths fit.

    With no data, a model that is already quantized keeps every code and scale: exact mode.
    """
    budget, config = as_budget(target_ru), as_config(config, evaluate)
    feed = Feed(data_gen, sample_limit(config))
    setup = Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs)
    drop = None if max_drop is None else Drop.parse(max_drop)
    if data_gen is None and (exact := setup.prepare_exact(model)):
        if drop is not None:
            raise DataError(
                "Without data a quantized model keeps its codes and is not compared with float, so "
                "max_drop has nothing to judge. Leave it out; `size --data` measures the file."
            )
        exact = exact.streaming(config.stream_input)
        return exact_search(exact, budget, config.device_limits, evaluate)
    prepared = setup.prepare(model, feed, to_search=True).streaming(config.stream_input)
    prepared.check_ops(config.device_limits)
    return _search(prepared, feed, budget, config, evaluate, drop)


def _search(
    prepared: PreparedGraph,
    feed: Feed,
    budget: ResourceUtilization,
    config: SearchConfig,
    evaluate: Evaluate | None = None,
    drop: Drop | None = None,
) -> SearchedPlan:
    budget = resolved_budget(prepared.meter, budget)
    goal_with = cache(lambda gated: _goal(prepared.with_gates(gated), budget, config))
    goal_with(frozenset())  # what cannot be met fails now, before torch is imported

    from mpplanner.api.searched_plan import make_plan, writer_for
    from mpplanner.planning.context import start_search
    from mpplanner.planning.pipeline import score_model
    from mpplanner.planning.sweeping import check_labelled

    with start_search(prepared.source, prepared.candidates, feed, config) as context:
        if drop is not None and evaluate is None:
            check_labelled(context, drop)
        scored, goal = score_model(context, goal_with, evaluate, writer_for(prepared))
        outcome = scored.best(goal.solver)
        if drop is not None:
            floored = drop.binding(outcome.fidelity, scored.float_metric())
            outcome = replace(outcome, fidelity=floored, evaluate=evaluate)
        (outcome,) = scored.explained([outcome])
    return make_plan(prepared, outcome, budget)


def _goal(prepared: PreparedGraph, budget: ResourceUtilization, config: SearchConfig) -> Goal:
    prepared = prepared.within(budget)
    return Goal(prepared.meter, prepared.limits(budget, config.device_limits), config.time_limit)


@cautions.recording()
@heap.reused()
def sweep(
    model: Any,
    data_gen: Any,
    tpc: TargetLike = None,
    target_ru: ResourceUtilization | None = None,
    *,
    metric: RUTarget | str = RUTarget.WEIGHTS,
    points: int | Iterable[Amount] = 10,
    max_drop: float | str | None = None,
    config: SearchConfig | None = None,
    evaluate: Evaluate | None = None,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> Frontier:
    """Plans for many budgets on `metric`, from one calibration and one scoring.

    `points` is how many budgets, or the budgets themselves. `target_ru` binds every plan.
    `max_drop` also finds the smallest plan whose accuracy, or `evaluate`, is within that of the
    float model's: "1%" is a share of the float figure, and a number is in the figure's own units.
    """
    from mpplanner.api.frontier import make_frontier
    from mpplanner.api.searched_plan import make_plan, writer_for
    from mpplanner.planning.context import start_search
    from mpplanner.planning.pipeline import score_model
    from mpplanner.planning.sweeping import Sweep, check_labelled

    budget, config, metric = as_budget(target_ru), as_config(config, evaluate), as_metric(metric)
    drop = None if max_drop is None else Drop.parse(max_drop)
    feed = Feed(data_gen, sample_limit(config))
    setup = Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs)
    prepared = setup.prepare(model, feed, to_search=True).streaming(config.stream_input)
    prepared.check_ops(config.device_limits)
    prepared.meter.model.check_countable([metric])
    budget, field = resolved_budget(prepared.meter, budget), METRICS[metric].field
    limits = prepared.limits(budget, config.device_limits)
    ceiling = min(
        (x.amount for x in limits if (x.meter, x.metric) == (prepared.meter, metric)),
        default=math.inf,
    )

    @cache
    def sweep_with(gated: frozenset[str]) -> Sweep:
        graph = prepared.with_gates(gated)
        swept = Sweep(
            graph.meter, metric, lambda x: _goal(graph, replace(budget, **{field: x}), config)
        )
        budgets = swept.spaced(wanted) if isinstance(wanted, int) else wanted
        swept.add([min(x, ceiling) for x in budgets])
        return swept

    wanted = as_points(points, metric, prepared)
    sweep_with(frozenset())  # what cannot be met fails now
    with start_search(prepared.source, prepared.candidates, feed, config) as context:
        if drop is not None and evaluate is None:
            check_labelled(context, drop)
        scored, swept = score_model(context, sweep_with, evaluate, writer_for(prepared))
        if isinstance(wanted, int):
            swept.make_room(scored, ceiling)
        found = swept.measure(scored, list(swept.goals))
        chosen = None if drop is None else swept.smallest_within(scored, found, drop)
        outcomes = scored.explained(
            [x for _, x in found], len(found) - 1 if chosen is None else chosen
        )
    plans = [
        make_plan(prepared, outcome, replace(budget, **{field: amount}))
        for (amount, _), outcome in zip(found, outcomes, strict=True)
    ]
    return make_frontier(metric, plans, chosen)


def profile(
    model: Any,
    data_gen: Any = None,
    tpc: TargetLike = None,
    *,
    plan: Plan | StrPath | None = None,
    batch_sizes: Iterable[int] | None = None,
    seconds: float = DEFAULT_SECONDS,
    threads: int | None = None,
    compile: bool = False,
    bfloat16: bool | None = None,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> Profile | EmulatedProfile:
    """Time the model on this host's CPU, in float and quantized, whole and layer by layer.

    The quantized model is `plan`, or else a quick one at the target's base widths, made from the
    data. `seconds` is spent on each figure. Left out, bfloat16 is timed if the CPU has it.

    For our own C, the board's core is emulated instead, and its cycles are counted.
    """
    from mpplanner.api import emulating

    setup = Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs)
    inherited = model.batch_size if isinstance(model, PreparedGraph) else 1
    only = setup.given.get("batch_size", inherited if inherited > 1 else None)
    sizes = as_batch_sizes(batch_sizes, only)
    settings = Settings(sizes, seconds, threads, compile, bfloat16)
    config = SearchConfig(effort="fast", max_samples=16, device_limits=False)
    feed = Feed(data_gen, config.max_samples)
    is_exact = isinstance(plan, ExactPlan) or exact_plan_file.is_exact_plan(plan)
    prepared, given = setup.prepare(model, feed, to_search=plan is not None and not is_exact), None
    plan = None if plan is None else _plan_of(prepared, plan, is_exact)

    def search_for_c() -> Plan:
        plain = setup.prepare(prepared, feed, to_search=True)
        plain.check_ops()
        return _search(plain, feed, as_budget(None), config)

    if emulating.is_emulated(prepared, plan):
        emulating.refuse_host_options(settings, batch_sizes)
        return emulating.emulated_profile(
            prepared, plan, None if data_gen is None else search_for_c
        )

    from mpplanner.api.searched_plan import plan_for
    from mpplanner.tools.profiling.run import run

    if plan is not None:
        plan = plan_for(prepared.source, plan)
        prepared, given = (
            replace(plan._prepared, source=prepared.source),
            plan._outcome.quantization,
        )

    def quick_plan() -> Quantization:
        return _search(prepared, feed, as_budget(None), config)._outcome.quantization

    return run(prepared, feed, given, quick_plan, settings)


def _plan_of(prepared: PreparedGraph, given: Plan | StrPath, is_exact: bool) -> Plan:
    """A plan or its file, of either kind, which must have been made for this model."""
    if not is_exact:
        from mpplanner.api.searched_plan import plan_for

        return plan_for(prepared.source, given)
    plan = given if isinstance(given, Plan) else load_plan(given, prepared)
    if plan._prepared.source.fingerprint() != prepared.source.fingerprint():
        raise ModelError(
            f"The plan was made for another model ({plan.model}). Pass the file that it keeps."
        )
    return plan


def diagnose(
    model: Any,
    data_gen: Any = None,
    tpc: TargetLike = None,
    *,
    rules: Iterable[Rule] | None = None,
    accounting: Accounting | None = None,
    input_shapes: InputShapes = None,
    batch_size: int | None = None,
    states: States = None,
    outputs: Outputs = None,
) -> Diagnosis:
    """Try each way of capturing and exporting the model, quietly, and say where and why any fails.

    A model that `prepare` refuses raises nothing here.
    """
    from mpplanner.tools.diagnosis.run import run

    return run(
        model,
        Feed(data_gen),
        Setup(tpc, rules, accounting, input_shapes, batch_size, states, outputs),
    )


def load_plan(path: StrPath, model: Any) -> Plan:
    """A saved plan, for the model that it was made for. Any other model is refused."""
    if exact_plan_file.is_exact_plan(path):

        def read_model(example: Any) -> Source:
            is_read = isinstance(model, PreparedGraph)
            return model.source if is_read else read(model, Request(), example)

        return make_exact_plan(*exact_plan_file.load(path, read_model))

    from mpplanner.api.searched_plan import make_plan
    from mpplanner.export import plan_file

    if isinstance(model, PreparedGraph):
        return make_plan(*plan_file.load(path, lambda example: model.source.in_float()))
    return make_plan(
        *plan_file.load(path, lambda example: read(model, Request(), example).in_float())
    )


def _outline_meter(model: Any, setup: Setup) -> Meter:
    from mpplanner.readers.pytorch.outline import outline

    settings = setup.settings()
    graph = outline(model, floats_count=settings["accounting"] == "deployed")
    rules = [rule for rule in settings["rules"] if rule.weight_bits or rule.group_size]
    candidates = find_candidates(graph, settings["tpc"], rules)
    return Meter(CostModel.public(candidates, settings["accounting"]))
