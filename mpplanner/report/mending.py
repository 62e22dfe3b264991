"""A plan's worst output, the tensors that cause its error, and the rules that would mend it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from mpplanner.device.candidates import find_candidates
from mpplanner.errors import TargetError
from mpplanner.hardware.choices import WeightChoice, Widths
from mpplanner.hardware.rules import Rule
from mpplanner.planning.accuracy import needs_remedy
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.resources.utilization import METRICS, ResourceUtilization, RUTarget

BUDGET_FLAGS = {
    RUTarget.WEIGHTS: "--weights",
    RUTarget.ACTIVATION: "--activations",
    RUTarget.TOTAL: "--total",
    RUTarget.BOPS: "--bops",
    RUTarget.LATENCY: "--latency",
}
_SPARE = 1.02  # a new search may count a few bytes otherwise, as a compiler does


@dataclass(frozen=True)
class Remedy:
    """The model under further rules, and the budget that it then needs."""

    rules: tuple[Rule, ...]
    prepared: PreparedGraph
    widths: Widths
    raised: dict[RUTarget, float]

    def budget(self, given: ResourceUtilization) -> ResourceUtilization:
        return replace(given, **{METRICS[metric].field: x for metric, x in self.raised.items()})

    @property
    def flags(self) -> list[str]:
        rules = (("--rule", rule_text(rule)) for rule in self.rules)
        budgets = (
            (BUDGET_FLAGS[metric], f"{amount * 1e3:.4f}ms" if amount % 1 else str(amount))
            for metric, amount in self.raised.items()
        )
        return [word for pair in (*rules, *budgets) for word in pair]


def rule_text(rule: Rule) -> str:
    """As --rule takes it."""
    settings = (f"{k}={v}" for k, v in vars(rule).items() if v is not None and k != "match")
    return " ".join((rule.match, *settings))


def carried(subject: ReportInput, prepared: PreparedGraph) -> Widths:
    """What `size` would count there; for a plan, its own widths wherever they are still open."""
    widths = dict(prepared.given_widths)
    for name, choice in prepared.candidates.choices.items():
        if subject.is_plan and choice.allows(subject.widths.get(name, 0)):
            widths[name] = subject.widths[name]
    return widths


def remedy_for(subject: ReportInput) -> Remedy | None:
    """None if the plan needs none, or if the target has none."""
    fidelity, given = subject.fidelity, subject.prepared
    if fidelity is None or not needs_remedy(fidelity) or not (rules := tuple(_rules(subject))):
        return None
    try:
        prepared = replace(given, rules=(*rules, *given.rules))
    except TargetError:  # they contradict the user's other rules
        return None
    prepared = prepared.within(subject.sizing.budget)  # which may run it by rows
    widths = carried(subject, prepared)
    widths = widths if prepared.candidates.is_legal(widths) else prepared.given_widths
    budgets = (x for x in prepared.limits(subject.sizing.budget) if x.memory is None)
    needs = {x.metric: _SPARE * x.used(widths) for x in budgets if not x.holds(widths)}
    raised = {metric: x if metric is RUTarget.LATENCY else int(x) for metric, x in needs.items()}
    return Remedy(rules, prepared, widths, raised)


def _rules(subject: ReportInput) -> Iterator[Rule]:
    for name, bits in subject.explanation.wider.items():
        is_weight = isinstance(subject.prepared.candidates.choices[name], WeightChoice)
        yield Rule(name, weight_bits=bits) if is_weight else Rule(name, activation_bits=bits)


def worst_output(subject: ReportInput) -> Record | None:
    fidelity, explanation = subject.fidelity, subject.explanation
    if fidelity is None or fidelity.worst_output is None:
        return None
    remedy = remedy_for(subject)
    limits = remedy.prepared.limits(ResourceUtilization()) if remedy else ()
    return {
        "name": fidelity.worst_output,
        "error": fidelity.outputs[fidelity.worst_output],
        "damaged": bool(fidelity.damaged),
        "causes": [asdict(cause) for cause in explanation.causes],
        "rules": [vars(rule) for rule in remedy.rules] if remedy else [],
        "budget": remedy and remedy.budget(subject.sizing.budget).to_dict(),
        "flags": remedy.flags if remedy else [],
        "exceeds": [x.memory for x in limits if remedy and not x.holds(remedy.widths)],
        "error_after": explanation.error_after if remedy else None,
        "lacks_16_bits": bool(fidelity.damaged) and _lacks_16_bits(subject),
    }


def _lacks_16_bits(subject: ReportInput) -> bool:
    """Whether the target denies them to an activation among the causes. Rules do not count."""
    given = subject.prepared.candidates
    offered = find_candidates(given.graph, given.tpc, (), given.values).choices
    causes = (x.tensor for x in subject.explanation.causes if x.kind == "activation")
    return any(max(offered[name].bits) < 16 for name in causes if name in offered)
