"""The report's charts, drawn from the document."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from markupsafe import Markup

from mpplanner._util import units
from mpplanner._util.text import one_line
from mpplanner.hardware.choices import is_coded, width_text
from mpplanner.report.names import shortener
from mpplanner.report.report_input import Record
from mpplanner.report.svg import Axis, Plot, linear_axis, log_axis, si
from mpplanner.report.tables import BY_FIELD

_FEW = 300  # beyond this many marks, none is wide enough to point at
_INTENSITY = "MACs per byte of traffic"
_KINDS = {"weight": "Weights", "activation": "Outputs"}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    plots: Sequence[Markup]
    legend: Sequence[tuple[str, str]] = ()  # CSS class and meaning


def draw_charts(document: Record) -> dict[str, Chart]:
    """By key; a chart with nothing to show is absent."""
    charts = {
        "schedule": _schedule(document),
        "arena": _arena(document),
        "weight": _widths(document["layers"], "weight"),
        "activation": _widths(document["layers"], "activation"),
        "roofline": _roofline(document),
        "frontier": _frontier(document),
    }
    return {key: chart for key, chart in charts.items() if chart}


def _name(name: str) -> str:
    return one_line(shortener(())(name))


def _byte_axis(high: float, low: float = 0, title: str = "") -> Axis:
    unit = 1024 ** min(3, int(math.log2(max(1, (high - low) / 3)) // 10))
    return linear_axis(high, lambda size: units.brief(size, units.BYTES), title, unit, low)


def _index_axis(count: int, title: str) -> Axis:
    return replace(linear_axis(count - 0.5, "{:,.0f}".format, title), low=-0.5, high=count - 0.5)


def _bars(plot: Plot, bars: Sequence[tuple[float, str]], tips: Sequence[str]) -> None:
    """A height and a style for each index. Many bars touch, and equal neighbours are merged."""
    if len(bars) <= _FEW:
        half = 0.42 if len(bars) <= 80 else 0.5
        for index, ((height, style), tip) in enumerate(zip(bars, tips, strict=True)):
            if height:
                plot.box((index - half, index + half), (0, height), style, tip)
        return
    start = -0.5
    for (height, style), run in groupby(bars):
        end = start + len(list(run))
        if height:
            plot.box((start, end), (0, height), style)
        start = end


def _schedule(document: Record) -> Chart:
    steps, peak = document["schedule"], document["peak"]
    at = next(index for index, step in enumerate(steps) if step["layer"] == peak["layer"])
    plot = Plot(_index_axis(len(steps), "Step"), _byte_axis(peak["bytes"] * 1.14), 200)
    bars = [(step["bytes"], "hot" if index == at else "c0") for index, step in enumerate(steps)]
    _bars(plot, bars, [f"{_name(step['layer'])}: {step['bytes']:,} B" for step in steps])
    plot.line((at, at), (0, peak["bytes"]), "hot")
    plot.label(at, peak["bytes"], f"peak {units.brief(peak['bytes'], units.BYTES)}", "hot")
    caption = f"The most is alive at step {at:,}, while {_name(peak['layer'])} runs."
    return Chart("Memory over the schedule", caption, [plot.render(caption)])


def _arena(document: Record) -> Chart | None:
    buffers = document["buffers"]
    if not buffers or document["compiled"]:  # a compiler places them in its own way
        return None
    steps = [step["layer"] for step in document["schedule"]]
    at = steps.index(document["peak"]["layer"])
    top = max(buffer["offset"] + buffer["bytes"] for buffer in buffers)
    plot = Plot(_index_axis(len(steps), "Step"), _byte_axis(top * 1.14), 200)
    styles = {"c0": "tensor", "hot": "alive at the peak", "c1": "scratch", "c2": "ring buffer"}
    rings = {ring["name"] for stretch in document["stretches"] for ring in stretch["rings"]}
    used = set()
    for buffer in buffers:
        first, last, offset, size = (buffer[key] for key in ("first", "last", "offset", "bytes"))
        style = "c1" if buffer["scratch"] else "hot" if first <= at <= last else "c0"
        style = "c2" if buffer["name"] in rings else style
        used.add(style)
        tip = f"{_name(buffer['name'])}: {size:,} B at {offset:,}" if len(buffers) <= _FEW else ""
        outline = " block" if len(steps) <= 120 else ""
        plot.box((first - 0.5, last + 0.5), (offset, offset + size), style + outline, tip)
    caption = f"Each block's place and lifetime. Together they span {top:,} B."
    if any(stretch["overwrites"] for stretch in document["stretches"]):
        caption += " Where two overlap, an output takes the rows that its input is done with."
    legend = [(style, meaning) for style, meaning in styles.items() if style in used]
    return Chart("Arena map", caption, [plot.render(caption)], legend)


def _widths(layers: Sequence[Record], kind: str) -> Chart | None:
    if kind == "weight":
        layers = [layer for layer in layers if layer["weights"]]
    widths = [
        (kind == "weight" and layer["stored_bits"]) or layer[f"{kind}_bits"] or 0
        for layer in layers
    ]
    has_coded = any(map(is_coded, widths))
    if not any(widths):
        return None
    scores = [layer[f"{kind}_sensitivity"] for layer in layers]
    x = _index_axis(len(layers), "Layers with weights" if kind == "weight" else "Layer")
    marks = range(0, int(max(8, *widths)) + 1, 2) if has_coded else sorted({0, *widths})
    ticks = [(float(bits), str(bits)) for bits in marks]
    is_scored = any(scores)
    upper_x = replace(x, ticks=(), title="") if is_scored else x
    plot = Plot(upper_x, Axis(0, max(8, *widths), ticks, "Bits"), 90 if len(ticks) > 2 else 36)
    names = [_name(layer["name"]) for layer in layers]
    tips = [f"{name}: {width_text(bits)}" for name, bits in zip(names, widths, strict=True)]
    _bars(plot, [(bits, "c0") for bits in widths], tips)
    title, plots = f"{_KINDS[kind]}: widths", [plot.render(f"The width of {_KINDS[kind].lower()}")]
    caption = "A gap is a tensor that is not quantized. " * (not all(widths))
    caption += "A coded weight shows the bits that it takes in flash, with its table. " * has_coded
    if not is_scored:
        return Chart(title, caption + "No search has scored these.", plots)
    y = log_axis([score for score in scores if score], "{:g}".format, "Sensitivity")
    plot = Plot(x, y, 110)
    for index, score in enumerate(scores):
        if score is not None:
            tip = f"{names[index]}: {score:.2g}" if len(layers) <= _FEW else ""
            plot.dot(index, score, "c2", tip, radius=4 if len(layers) <= 80 else 2)
    caption += (
        f"Sensitivity is the score at {'8 bits' if has_coded else 'the narrowest width'}, "
        "over the highest such score. "
        "It ranks layers, and does not predict accuracy."
    )
    return Chart(f"{title} and sensitivity", caption, [*plots, plot.render("Sensitivity by layer")])


def _roofline(document: Record) -> Chart | None:
    layers = [layer for layer in document["layers"] if layer["macs"] and layer["traffic_fused"]]
    if not layers:
        return None
    roof = document["roofline"]
    xs = [layer["macs"] / layer["traffic_fused"] for layer in layers]
    ys = [layer["macs"] / (layer["latency"] or 1) for layer in layers]
    legend: list[tuple[str, str]] = []
    if roof is None and all(layer["latency"] for layer in layers):
        plot = Plot(log_axis(xs, si, _INTENSITY), log_axis(ys, si, "MACs per second"), 220)
        legend = [("c0", "compute-bound"), ("hot", "memory-bound")]
        title = "Rate and traffic"
        caption = "Estimated from the cycles that each layer's kernel takes, not measured."
    elif roof is None:
        plot = Plot(log_axis(xs, si, _INTENSITY), log_axis(ys, si, "MACs"), 220)
        title = "Arithmetic and traffic"
        caption = "The target states no speed, so there is no roofline to set the layers against."
    else:
        plot, slopes = _roof(roof, xs, ys)
        legend = [("c0", "compute-bound"), ("hot", "memory-bound"), *slopes]
        title = "Roofline"
        caption = (
            "Estimated from the target's throughput and bandwidths, not measured. "
            "A layer uses RAM and flash at once, so it may lie above the slope of either."
        )
    for layer, x, y in zip(layers, xs, ys, strict=True):
        tip = f"{_name(layer['name'])}: {x:.3g} MACs per byte" if len(layers) <= _FEW else ""
        plot.dot(x, y, "hot" if layer["bound"] == "memory" else "c0", tip)
    return Chart(title, caption, [plot.render(f"{title}, one point per layer")], legend)


def _roof(
    roof: Record, xs: Sequence[float], ys: Sequence[float]
) -> tuple[Plot, list[tuple[str, str]]]:
    """The plot with its roof drawn, and the legend of its slopes."""
    peak, ram, flash = roof["macs_per_second"], roof["ram_bandwidth"], roof["flash_bandwidth"]
    slopes = {"RAM and flash": ram} if ram == flash else {"RAM": ram, "flash": flash}
    ridges = {name: peak / bandwidth for name, bandwidth in slopes.items() if bandwidth}
    corners = [ridge * factor for ridge in ridges.values() for factor in (0.5, 2)]
    x = log_axis([*xs, *corners], si, _INTENSITY)
    y = log_axis([*ys, peak * 1.3, peak / 4], si, "MACs per second")
    plot, legend = Plot(x, y, 220), []
    plot.line((min(ridges.values(), default=x.low), x.high), (peak, peak), "roof")
    plot.label(x.high, peak, f"{si(peak)} MACs/s")
    for style, (name, ridge) in zip(("c1", "c2"), ridges.items(), strict=False):
        start = max(x.low, y.low / slopes[name])
        plot.line((start, ridge), (start * slopes[name], peak), style)
        legend.append((f"{style} stroke", f"{name}, {si(slopes[name])}B/s"))
    return plot, legend


def _frontier(document: Record) -> Chart | None:
    points = [p for p in (document["frontier"] or {}).get("points", ()) if p["loss"] is not None]
    if not points:
        return None
    metric = BY_FIELD[document["frontier"]["metric"]]
    xs, losses = [point["used"] for point in points], [point["loss"] for point in points]
    margin = (max(xs) - min(xs) or max(xs) or 1) * 0.06
    low, high = max(0, min(xs) - margin), max(xs) + margin
    if metric.unit is units.BYTES:
        x = _byte_axis(high, low, metric.title)
    elif metric.unit is units.SECONDS:
        x = linear_axis(high, lambda t: units.brief(t, metric.unit), metric.title, 1e-9, low)
    else:
        x = linear_axis(high, si, metric.title, low=low)
    loss_name = f"{document['fidelity']['loss_name'].upper()} to float"
    plot = Plot(x, log_axis(losses, "{:g}".format, loss_name), 220)
    for ends in zip(pairwise(xs), pairwise(losses), strict=True):
        plot.line(*ends, "c0")
    for point in sorted(points, key=lambda point: point["reported"]):
        tip = f"{units.show(point['used'], metric.unit)}: {loss_name} {point['loss']:.4g}"
        is_own = point["reported"]
        plot.dot(point["used"], point["loss"], "hot" if is_own else "c0", tip, 6 if is_own else 4)
    caption = "Each point is a plan, run whole on sample data. Lower is closer to float."
    legend = [("hot", "this plan"), ("c0", "other plans")]
    return Chart("The frontier", caption, [plot.render(caption)], legend)


def meter(resource: Record) -> Iterator[tuple[str, float]]:
    """A gauge's segments as CSS classes and percentages, of its tightest limit or of itself."""
    whole = max([resource["used"], *(limit["amount"] for limit in resource["limits"][:1])]) or 1
    for index, size in enumerate(resource["parts"].values() or [resource["used"]]):
        if size:
            yield f"c{index}", 100 * size / whole
