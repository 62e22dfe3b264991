"""The document's tables as text, which HTML, Markdown and the terminal then only lay out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mpplanner._util import units
from mpplanner._util.text import one_line
from mpplanner.report.report_input import Record
from mpplanner.resources.utilization import METRICS

Shorten = Callable[[str], str]
BY_FIELD = {metric.field: metric for metric in METRICS.values()}


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    show: Callable[[Any], str]
    is_text: bool = False


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[str]
    full_name: str = ""  # if the first cell holds a short form
    depth: int = 0
    is_group: bool = False


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[TableRow]
    note: str = ""


def count(value: float) -> str:
    return f"{value:,}"


def shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _blank_zero(value: float) -> str:
    return count(value) if value else ""


def _share(value: float) -> str:
    return f"{value:.1%}" if value else ""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.4f}" if seconds < 1e-3 else f"{seconds * 1e3:,.3f}"


def _score(value: float) -> str:
    return f"{value:.2g}"


def figures(values: Sequence[float | None]) -> str:
    return ", ".join("not a number" if x is None else f"{x:.4g}" for x in values)


def is_accuracy(fidelity: Record) -> bool:
    return fidelity["float_metric"] is not None and not fidelity["evaluated"]


def _text_column(key: str, title: str) -> Column:
    return Column(key, title, one_line, is_text=True)


def tabulate(
    key: str,
    title: str,
    columns: Sequence[Column],
    records: Sequence[Record],
    note: str = "",
    shorten: Shorten = str,
) -> Table:
    """The first column names the rows. A column with nothing in it is left out."""
    first, *others = columns
    shown = {
        column: ["" if r.get(column.key) is None else column.show(r[column.key]) for r in records]
        for column in others
    }
    shown = {column: cells for column, cells in shown.items() if any(cells)}
    rows = []
    for record, *cells in zip(records, *shown.values(), strict=True):
        name, short = one_line(record[first.key]), one_line(shorten(record[first.key]))
        place = (record.get("depth", 0), record.get("is_group", False))
        rows.append(TableRow((short, *cells), name if name != short else "", *place))
    return Table(key, title, (first, *shown), rows, note)


_LAYER_COLUMNS = (
    _text_column("name", "Layer"),
    Column("ops", "Ops", "+".join, is_text=True),
    Column("output_shape", "Output", shape, is_text=True),
    Column("weight_bits", "W bits", str),
    Column("activation_bits", "A bits", str),
    Column("weight_bytes", "Weights, B", _blank_zero),
    Column("weight_share", "Of weights", _share),
    Column("cut_bytes", "Alive, B", _blank_zero),
    Column("macs", "MACs", _blank_zero),
    Column("mac_share", "Of MACs", _share),
    Column("latency", "Time, ms", milliseconds),
    _text_column("bound", "Bound"),
    Column("bops", "BOPS", _blank_zero),
    Column("bop_share", "Of BOPS", _share),
    Column("traffic_fused", "Traffic, B", _blank_zero),
    Column("traffic_unfused", "Unfused, B", _blank_zero),
    Column("trainable", "Trainable parameters", _blank_zero),
    Column("frozen", "Frozen parameters", _blank_zero),
    _text_column("weight_reason", "W set by"),
    Column("weight_sensitivity", "W sensitivity", _score),
    _text_column("activation_reason", "A set by"),
    Column("activation_sensitivity", "A sensitivity", _score),
)
_BRIEF = (
    *("name", "ops", "output_shape", "weight_bits", "activation_bits"),
    *("weight_bytes", "cut_bytes", "macs", "latency", "bound"),
)
_LAYER_NOTE = (
    "A layer is one fused op: W is its weights and A its output. Alive is all that is in memory "
    "while it runs. Traffic is what it reads and writes, and Unfused what it would if each of its "
    "ops ran alone."
)


def _weight_bits(layer: Record) -> str | None:
    if layer["stored_bits"]:
        return f"{layer['stored_bits']:.2f} coded"
    return layer["weight_bits"] or ("float" if layer["weights"] else None)


def layer_table(document: Record, shorten: Shorten, brief: bool = False) -> Table:
    """In full, the layers stand under their modules, which carry their sums."""
    layers = [
        layer
        | {
            "weight_bits": _weight_bits(layer),
            "activation_bits": layer["activation_bits"] or "-",
        }
        for layer in document["layers"]
    ]
    if brief:
        columns = [column for column in _LAYER_COLUMNS if column.key in _BRIEF]
        return tabulate("layers", "Layers", columns, layers, shorten=shorten)
    rows = list(_hierarchy(layers, document["modules"]))
    return tabulate("layers", "Layers", _LAYER_COLUMNS, rows, _LAYER_NOTE, shorten)


def _hierarchy(layers: Sequence[Record], modules: Sequence[Record]) -> Iterator[Record]:
    unplaced = {module["name"]: module | {"is_group": True} for module in modules}
    children: dict[str | None, list[Record]] = defaultdict(list)
    for layer in layers:
        row: Record | None = layer
        while row is not None:
            children[row["module"]].append(row)
            row = unplaced.pop(row["module"], None)

    def walk(module: str | None, depth: int) -> Iterator[Record]:
        for child in children[module]:
            yield child | {"depth": depth}
            if child.get("is_group"):
                yield from walk(child["name"], depth + 1)

    return walk(None, 0)


_MODE_TITLES = {"8bit": "8-bit"}


def mode_table(document: Record) -> Table:
    modes = document["modes"] | {"budget": document["budget"]}
    columns = [Column(key, _MODE_TITLES.get(key, key.capitalize()), str) for key in modes]
    records = []
    for field, metric in BY_FIELD.items():
        is_time = metric.unit is units.SECONDS
        show = milliseconds if is_time else count
        cells = {key: show(used[field]) for key, used in modes.items() if used[field] is not None}
        suffix = ", ms" if is_time else ", B" if metric.unit is units.BYTES else ""
        if cells:
            records.append({"metric": metric.title + suffix} | cells)
    note = "Widest, narrowest and base are of the widths that the target and the rules offer."
    if modes["narrowest"]["activation_memory"] > modes["base"]["activation_memory"]:
        note += (
            " The narrowest need not take the least RAM, which scratch and the schedule set too."
        )
    if any(layer["stored_bits"] for layer in document["layers"]):
        note += " Only the plan has coded weights, so it may take less than the narrowest."
    columns.insert(0, _text_column("metric", "Metric"))
    return tabulate("modes", "At other widths", columns, records, note)


def peak_table(document: Record, shorten: Shorten) -> Table:
    columns = (
        _text_column("name", "Tensor"),
        Column("shape", "Shape", shape, is_text=True),
        Column("bits", "Bits", str),
        Column("bytes", "Bytes", count),
    )
    tensors = document["peak"]["tensors"]
    return tabulate("peak", "Alive at the peak", columns, tensors, shorten=shorten)


def dropped_table(document: Record, shorten: Shorten) -> Table:
    columns = (
        _text_column("layer", "Layer"),
        Column("before", "Channels", count),
        Column("after", "Kept", count),
        Column("constant", "Constant", _blank_zero),
        Column("unread", "Unread", _blank_zero),
        Column("weights", "Weights saved", _blank_zero),
        Column("macs", "MACs saved", _blank_zero),
    )
    note = (
        "A constant channel holds one value whatever the input, and is folded into the next bias. "
        "No output depends on an unread one. A layer also saves the weights that read them."
    )
    return tabulate("dropped", "Channels dropped", columns, document["dropped"], note, shorten)


def stretch_table(document: Record, shorten: Shorten) -> Table:
    records = [
        stretch
        | {"first": stretch["layers"][0], "last": shorten(stretch["layers"][-1])}
        | {"count": len(stretch["layers"]), "rows": sum(ring["rows"] for ring in stretch["rings"])}
        | {"overwrites": stretch["overwrites"] and shorten(stretch["overwrites"])}
        for stretch in document["stretches"]
    ]
    columns = (
        _text_column("first", "From"),
        _text_column("last", "To"),
        Column("count", "Layers", count),
        Column("rows", "Rows in rings", _blank_zero),
        _text_column("overwrites", "Overwrites"),
        Column("saved", "Saved, B", count),
        Column("slowdown", "Longer, ms", milliseconds),
    )
    note = (
        "A stretch is one step of the schedule. The tensors inside it lie in ring buffers. "
        "Saved is against the most that is alive when those layers run whole. Time is an estimate."
    )
    return tabulate("stretches", "Run row by row", columns, records, note, shorten)


_HOTSPOTS = {
    "weight_bytes": ("Largest weights", "weight_share"),
    "cut_bytes": ("Most memory alive", None),
    "macs": ("Most arithmetic", "mac_share"),
    "latency": ("Slowest, by estimate", "bound"),
}


def hotspot_tables(document: Record, shorten: Shorten) -> Iterator[Table]:
    layers = {layer["name"]: layer for layer in document["layers"]}
    for key, names in document["hotspots"].items():
        title, beside = _HOTSPOTS[key]
        columns = [column for column in _LAYER_COLUMNS if column.key in ("name", key, beside)]
        if names:
            records = [layers[name] for name in names]
            yield tabulate(f"hotspots-{key}", title, columns, records, shorten=shorten)


def frontier_table(document: Record) -> Table:
    metric, fidelity = BY_FIELD[document["frontier"]["metric"]], document["fidelity"]
    records = [
        point
        | {"size": units.brief(point["used"], metric.unit) + " (this plan)" * point["reported"]}
        | {"worst": max(filter(None, point["outputs"].values()), default=None)}
        | {"verdict": "damaged" if point["damaged"] or not point["within_drop"] else ""}
        for point in document["frontier"]["points"]
    ]
    is_time = metric.unit is units.SECONDS
    columns = (
        _text_column("size", "Plan"),
        Column(
            "used",
            metric.title + (", ms" if is_time else ", B" * (metric.unit is units.BYTES)),
            milliseconds if is_time else count,
        ),
        *([] if is_time else [Column("latency", "Time, ms", milliseconds)]),
        Column("worst", "Worst output", "{:.3g}".format),
        Column("loss", f"{fidelity['loss_name'].upper()} to float", "{:.4g}".format),
        Column("agreement", "Agreement", "{:.1%}".format),
        Column("metric", "Accuracy", "{:.1%}".format)
        if is_accuracy(fidelity)
        else Column("metric", "Your metric", "{:.4g}".format),
        Column("rmse", "RMS error", figures),
        _text_column("verdict", "Verdict"),
    )
    return tabulate("frontier", "Measured plans", columns, records)


def target_table(document: Record) -> Table:
    columns = (
        *[_text_column("model", "Model")] * (len(document["models"]) > 1),
        _text_column("target", "Target"),
        Column("verdict", "Verdict", lambda verdict: verdict.replace("_", " "), is_text=True),
        Column("weights_memory", "Weights, B", count),
        Column("flash", "Flash, B", count),
        Column("activation_memory", "Activations, B", count),
        Column("ram", "RAM, B", count),
        Column("shared", "Shared, B", count),
        Column("latency", "Time, ms", milliseconds),
        *[Column("macs", "MACs", count)] * (len(document["models"]) > 1),
        Column("top1", "Accuracy", "{:.1%}".format),
        Column("rmse", "RMS error", figures),
        Column("metric", "Your metric", "{:.4g}".format),
        Column("exact", "Bytes are", lambda exact: "exact" if exact else "estimated", is_text=True),
    )
    note = (
        "At base widths. Flash, RAM and Shared are what the device offers; Shared holds both "
        "weights and activations. Times are estimates."
    )
    if any(
        x.get(key) is not None for x in document["targets"] for key in ("top1", "rmse", "metric")
    ):
        note += " Accuracy is that of the model as it stands, which for a float one is in float."
    records = [
        entry | {"verdict": "no limit"}
        if entry["verdict"] == "fits" and not entry["limited"]
        else entry
        for entry in document["targets"]
    ]
    return tabulate("targets", "Targets", columns, records, note)
