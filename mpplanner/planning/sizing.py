"""A model's size at one choice of widths, layer by layer: the part that results have in common."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from mpplanner._util import cautions, units
from mpplanner.device.pruning import DroppedChannels
from mpplanner.graph import ops
from mpplanner.hardware.choices import Widths
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.resources import breakdown, roofline
from mpplanner.resources.breakdown import Breakdown
from mpplanner.resources.reserves import device_memories
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import METRICS, ResourceUtilization, RUTarget

JSON_VERSION = 1


@dataclass(frozen=True)
class LayerRow:
    """One fused op. A width of None is float. A shared weight counts in its first row only."""

    name: str
    ops: tuple[str, ...]
    output: str
    output_shape: tuple[int, ...]
    weights: tuple[str, ...]
    weight_bits: int | None
    stored_bits: float | None  # of each weight, where they are entropy-coded
    activation_bits: int | None
    parameters: int  # elements of its constants, after folding
    weight_bytes: int
    cut_bytes: int  # all that is alive while it runs; 0 for a reshape, which does not run
    macs: int
    bops: int
    latency: float | None  # estimated seconds; None if the target states no speed
    bound: str | None  # "compute" or "memory"


@dataclass(frozen=True, eq=False)
class Sizing:
    """What Analysis and Plan both state.

    budget: the user's, with percentages resolved.
    largest_cut, peak_op: the most bytes alive at once, and the op that is then running.
    peak_lower_bound: no order of ops that the runtime may use has a smaller largest cut.
    arena: the working memory to set aside: all RAM but a stack. None under nominal accounting.
    flash, ram: the deployed weights and activations by part; None under nominal accounting.
    device: the bytes that each of the target's memories offers the model.
    reserved: what was taken off them for the runtime's code (flash) and stack (ram).
    exact: False if either memory figure is an estimate. `estimated` names the metrics that are.
    unsupported: ops that the target cannot run, each with the reason.
    dropped: the layers that lose dead channels in the device's file. Deployed figures are
        without those; `parameters` and `macs` are of the whole model.
    uncosted: ops whose arithmetic is unknown. Their tensors are counted; their MACs are not.
    notes: what had to be assumed about the model.
    warnings: each warning of the call, or of the command, that gave this result.
    """

    model: str
    target: str
    accounting: str
    parameters: int
    macs: int
    budget: ResourceUtilization
    resource_utilization: ResourceUtilization
    largest_cut: int
    peak_op: str
    peak_lower_bound: int
    arena: int | None
    flash: Breakdown | None
    ram: Breakdown | None
    device: dict[str, int]
    reserved: dict[str, int]
    exact: bool
    estimated: tuple[str, ...]
    unsupported: tuple[str, ...]
    layers: tuple[LayerRow, ...]
    dropped: tuple[DroppedChannels, ...]
    uncosted: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `--json` prints them."""
        own = {name: _plain(getattr(self, name)) for name in Sizing.__dataclass_fields__}
        return {"version": JSON_VERSION, **own}


def size(prepared: PreparedGraph, widths: Widths, budget: ResourceUtilization) -> Sizing:
    graph, usage = prepared.graph, prepared.meter.measure(widths)
    deployed, on_device = prepared.accounting == "deployed", prepared.deployed.measure(widths)
    ram = breakdown.ram(usage) if deployed else None
    whole = prepared.source.graph if prepared.exact else graph
    return Sizing(
        model=graph.name,
        target=prepared.tpc.label,
        accounting=prepared.accounting,
        parameters=sum(parameter.elements for parameter in graph.parameters),
        macs=sum(ops.macs(whole, node) for node in whole.nodes),
        budget=budget,
        resource_utilization=usage.utilization(),
        largest_cut=usage.largest_cut.size,
        peak_op=usage.largest_cut.node,
        peak_lower_bound=usage.schedule.lower_bound,
        arena=ram.total - ram.parts.get("stack", 0) if ram else None,
        flash=breakdown.flash(usage) if deployed else None,
        ram=ram,
        device=device_memories(prepared.tpc, prepared.reserves),
        reserved=prepared.reserves,
        exact=breakdown.is_exact(usage, RUTarget.TOTAL),
        estimated=tuple(
            METRICS[metric].field
            for metric in usage.model.metrics
            if not breakdown.is_exact(usage, metric)
        ),
        unsupported=tuple(map(str, prepared.unsupported_ops(widths))),
        layers=tuple(_rows(usage)),
        dropped=prepared.exact.dropped if prepared.exact else on_device.dropped,
        uncosted=tuple(f"{node.name} ({node.source_op})" for node in ops.uncosted(graph)),
        notes=(*graph.notes, *_notes(on_device)),
        warnings=cautions.recorded(),
    )


def _notes(usage: Usage) -> Iterator[str]:
    if usage.model.candidates.tpc.runtime.stream_input and not usage.is_streamed:
        yield "At these widths the picture's rows cannot be read in turn, so it is held whole."
    yield from usage.striping.notes if usage.striping else ()
    compilation = usage.compilation
    if compilation is None or compilation.output.command is None:
        return
    file = "this model" if compilation.is_final else "this model, rounded without data"
    yield f"Flash and RAM are what Vela makes of {file}. The figures by layer are estimates."
    if usage.compiler and compilation.output.command != usage.compiler.command:
        yield (
            "Vela's fastest schedule takes too much RAM, so it is compiled with other options, "
            f"which add {units.show(compilation.slowdown, units.SECONDS)} by Vela's estimate."
        )


def _rows(usage: Usage) -> Iterator[LayerRow]:
    candidates, widths = usage.model.candidates, usage.widths
    graph = candidates.graph
    stored, bops = usage.parts(RUTarget.WEIGHTS), usage.parts(RUTarget.BOPS)
    cuts = {cut.node: cut.size for cut in usage.cuts}
    cuts |= {y.name: cuts[x.name] for x in usage.model.stretches for y in x.layers}
    counted: set[str] = set()
    for fusion in candidates.fusions:
        own = [name for name in fusion.inputs if graph.is_constant(name) and name not in counted]
        counted.update(own)
        weights = [each.name for node in fusion.nodes for each in ops.weights(graph, node)]
        sites = (
            usage.model.timed_sites.get(fusion.name)
            if RUTarget.LATENCY in usage.model.metrics
            else None
        )
        times = [roofline.time_of(site, widths) for site in sites or ()]
        latency, bound = roofline.summed(times) if times else (None, None)
        yield LayerRow(
            name=fusion.name,
            ops=tuple(node.op for node in fusion.nodes),
            output=fusion.outputs[0],
            output_shape=graph.tensors[fusion.outputs[0]].shape,
            weights=tuple(weights),
            weight_bits=candidates.device_bits(weights[0], widths) if weights else None,
            stored_bits=candidates.rate(weights[0], widths) if weights else None,
            activation_bits=candidates.bits(fusion.outputs[0], widths),
            parameters=sum(graph.tensors[name].elements for name in own),
            weight_bytes=int(sum(stored.get(name, 0) for name in own)),
            cut_bytes=cuts.get(fusion.name, 0),
            macs=sum(ops.macs(graph, node) for node in fusion.nodes),
            bops=int(sum(bops.get(node.name, 0) for node in fusion.nodes)),
            latency=latency,
            bound=bound,
        )


def _plain(value: Any) -> Any:
    if isinstance(value, ResourceUtilization):
        return value.to_dict()
    if hasattr(value, "__dataclass_fields__"):
        return _plain(asdict(value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
