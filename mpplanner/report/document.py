"""The report's content as plain values. docs/report.md describes the keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from mpplanner._util import version
from mpplanner._util.text import finite
from mpplanner.planning.accuracy import floor_judgement
from mpplanner.report.layers import describe_layers, find_hotspots
from mpplanner.report.mending import worst_output
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.resources import breakdown, dataflow
from mpplanner.resources.modes import widths_of
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import METRICS, BitwidthMode, RUTarget, amounts

VERSION = 1

_MODES = {
    "float": BitwidthMode.Float,
    "8bit": BitwidthMode.Q8Bit,
    "widest": BitwidthMode.QMaxBit,
    "narrowest": BitwidthMode.QMinBit,
    "base": BitwidthMode.QDefaultSP,
}


def heading(kind: str, model: str) -> Record:
    return {
        "format": "mpplanner-report",
        "version": VERSION,
        "generator": f"mpplanner {version.VERSION}",
        "kind": kind,
        "model": model,
    }


def build_document(sized: ReportInput, advice: Sequence[Record] | None = None) -> Record:
    """`advice` is None if none was sought, and empty if none was found."""
    sizing, prepared = sized.sizing, sized.prepared
    graph = prepared.graph
    layers, modules = describe_layers(sized)
    verdict, reason = sized.verdict
    frozen = sum(parameter.elements for parameter in graph.parameters if not parameter.trainable)
    document = heading("plan" if sized.is_plan else "analysis", sizing.model) | {
        "target": sizing.target,
        "target_description": prepared.tpc.description,
        "accounting": sizing.accounting,
        "batch_size": prepared.batch_size,
        "inputs": [{"name": name, "shape": graph.tensors[name].shape} for name in graph.inputs],
        "rules": list(map(str, prepared.rules)),
        "verdict": verdict,
        "reason": reason,
        "worst_output": worst_output(sized),
        "warnings": sizing.warnings,
        "status": sized.status,
        "fidelity": sized.fidelity and asdict(sized.fidelity),
        "accuracy": sized.accuracy,
        "baseline": sized.baseline,
        "parameters": sizing.parameters,
        "trainable": sizing.parameters - frozen,
        "frozen": frozen,
        "macs": sizing.macs,
        "resources": list(_resources(sized)),
        "arena": sizing.arena,
        "reserved": sizing.reserved,
        "compiled": sized.usage.compilation is not None,
        "confirm": _confirm(sized),
        "budget": sizing.budget.to_dict(),
        "modes": _modes(sized),
        "peak": _peak(sized),
        "roofline": _roofline(sized, layers),
        "frontier": _frontier(sized),
        "advice": advice,
        "hotspots": find_hotspots(layers),
        "unsupported": sizing.unsupported,
        "dropped": list(map(asdict, sizing.dropped)),
        "uncosted": sizing.uncosted,
        "notes": sizing.notes,
        "modules": modules,
        "layers": layers,
        "schedule": [{"layer": cut.node, "bytes": cut.size} for cut in sized.usage.cuts],
        "stretches": list(_stretches(sized.usage)),
        "buffers": None if sizing.arena is None else list(_buffers(sized.usage)),
    }
    return finite(document)


def _confirm(sized: ReportInput) -> str | None:
    compilation = sized.prepared.deployed.measure(sized.widths).compilation
    command = compilation and compilation.output.command
    return command.text() if command else sized.prepared.tpc.confirm


def _resources(sized: ReportInput) -> Iterator[Record]:
    """Both memories, latency where it is known, and whatever else is limited."""
    meter = sized.prepared.meter
    always = (RUTarget.WEIGHTS, RUTarget.ACTIVATION, RUTarget.LATENCY)
    for counted in dict.fromkeys((meter, sized.prepared.deployed)):
        for metric in counted.model.metrics:
            limits = [x for x in sized.limits if x.meter is counted and x.metric is metric]
            if not limits and not (counted is meter and metric in always):
                continue
            usage = counted.measure(sized.widths)
            used = usage.amount(metric)
            yield {
                "metric": METRICS[metric].field,
                "accounting": counted.model.accounting,
                "used": used,
                "exact": breakdown.is_exact(usage, metric),
                "parts": _parts(usage, metric),
                "limits": [
                    {
                        "set_by": "device" if limit.memory else "budget",
                        "amount": limit.amount,
                        "headroom": limit.amount - used,
                    }
                    for limit in sorted(limits, key=lambda limit: limit.amount)
                ],
            }


def _parts(usage: Usage, metric: RUTarget) -> dict[str, float]:
    if metric is RUTarget.TOTAL:
        weights, activations = map(usage.amount, (RUTarget.WEIGHTS, RUTarget.ACTIVATION))
        return {"weights": weights, "activations": activations}
    split = {RUTarget.WEIGHTS: breakdown.flash, RUTarget.ACTIVATION: breakdown.ram}.get(metric)
    return dict(split(usage).parts) if split and usage.model.overheads else {}


def _modes(sized: ReportInput) -> Record:
    prepared = sized.prepared
    widths = {key: widths_of(prepared.candidates, mode) for key, mode in _MODES.items()}
    if sized.is_plan:
        widths["planned"] = sized.widths
    return {key: prepared.meter.measure(w).utilization().to_dict() for key, w in widths.items()}


def _peak(sized: ReportInput) -> Record:
    cut, candidates = sized.usage.largest_cut, sized.usage.model.candidates
    live = sorted(cut.tensors.items(), key=lambda item: -item[1])
    live += [("(inside the op)", cut.scratch)] if cut.scratch else []
    tensors = candidates.graph.tensors
    return {
        "layer": cut.node,
        "bytes": cut.size,
        "lower_bound": sized.sizing.peak_lower_bound,
        "tensors": [
            {
                "name": name,
                "shape": tensors[name].shape if name in tensors else None,
                "bits": candidates.bits(name, sized.widths),
                "bytes": size,
            }
            for name, size in live
        ],
    }


def _buffers(usage: Usage) -> Iterator[Record]:
    """Where each block lies in the arena, and its first and last step of the schedule."""
    flow, order, arena = usage.flow, usage.schedule.order, usage.arena
    lives, tensors = dataflow.lifetimes(flow, order), usage.model.candidates.graph.tensors
    keys = ("name", "scratch", "first", "last", "offset", "bytes")
    for index, term in enumerate(usage.model.buffers):
        first, last = lives.first[index], lives.last_counted(index)
        if flow.sizes[index] and first <= last:
            place = (first, last, arena.offsets[index], flow.sizes[index])
            yield dict(zip(keys, (term.name, term.name not in tensors, *place), strict=True))
    for step, index in enumerate(order):
        if size := flow.tasks[index].scratch:
            place = (step, step, arena.scratch_offsets[index], size)
            yield dict(zip(keys, (usage.model.steps[index].name, True, *place), strict=True))


def _stretches(usage: Usage) -> Iterator[Record]:
    for stretch in usage.model.stretches:
        rings = stretch.trace.rings
        yield {
            "layers": [stage.name for stage in stretch.layers],
            "rings": [
                {"name": x.output, "rows": rings[x.output], "height": x.rows}
                for x in stretch.stages[:-1]
            ],
            "streamed": stretch.streamed,
            "overwrites": stretch.overwrites or None,
            "saved": stretch.saved,
            "slowdown": stretch.seconds if RUTarget.LATENCY in usage.model.metrics else None,
        }


def _roofline(sized: ReportInput, layers: Sequence[Record]) -> Record | None:
    """The highest rate that the target offers any layer at its widths, and its bandwidths."""
    speed, model = sized.prepared.tpc.speed, sized.usage.model
    if speed is None or speed.macs_per_cycle is None:
        return None
    multiplying = [layer["name"] for layer in layers if layer["macs"]]
    rates = [site.rate(sized.widths) for name in multiplying for site in model.timed_sites[name]]
    return {
        "macs_per_second": max(rates, default=speed.rate(8, 8)) * speed.clock_mhz * 1e6,
        "ram_bandwidth": speed.ram_bandwidth,
        "flash_bandwidth": speed.flash_bandwidth,
    }


def _frontier(sized: ReportInput) -> Record | None:
    if not sized.frontier:
        return None
    used = [amounts(utilization) for utilization, _ in sized.frontier]
    restricted = sized.sizing.budget.get_restricted_metrics()

    def likelihood(metric: RUTarget) -> tuple[bool, bool, int]:
        values = [each[metric] for each in used]
        return metric in restricted, values == sorted(values), len(set(values))

    metric = sized.swept or max(used[0], key=likelihood)
    own = (sized.sizing.resource_utilization, sized.fidelity)
    points = [
        {"used": amount[metric], "latency": point[0].latency, "reported": point == own}
        | asdict(point[1])
        | {"within_drop": floor_judgement(point[1])[0]}
        for amount, point in zip(used, sized.frontier, strict=True)
    ]
    return {"metric": METRICS[metric].field, "points": points}
