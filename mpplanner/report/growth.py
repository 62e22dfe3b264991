"""What has changed since an earlier sizing, in all and by layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from mpplanner._util.text import one_line
from mpplanner.report.report_input import Record
from mpplanner.report.tables import Column, Shorten, Table, count, milliseconds, tabulate

_FIGURES = ("weight_bytes", "cut_bytes", "macs", "latency")
_FORM = ("ops", "output_shape")
_CONTENT = (*_FORM, "weight_bytes", "macs")
# Exporters number their layers, so that one more renames all that follow it.
_PAIRED_BY = (("name", *_CONTENT), _CONTENT, ("name", *_FORM), _FORM, ("name", "ops"))
_TITLES = {"weights_memory": "Flash, B", "activation_memory": "RAM, B", "macs": "MACs"}
_NOMINAL_TITLES = {"weights_memory": "Weights, B", "activation_memory": "Activations, B"}
_MOST_ROWS = 30  # keeps a pull request's comment short


def changed_layers(before: Sequence[Record], after: Sequence[Record]) -> list[Record]:
    """Each with the change in its figures, the largest growth first."""
    changes = []
    for old, new in _paired(before, after):
        change: Record = {key: (new.get(key) or 0) - (old.get(key) or 0) for key in _FIGURES}
        if any(layer and layer["latency"] is None for layer in (old, new)):
            change["latency"] = None
        elif abs(change["latency"]) < 1e-12:
            change["latency"] = 0.0
        if not (old and new) or any(change.values()):
            kind = "changed" if old and new else "added" if new else "removed"
            changes.append({"name": (new or old)["name"], "was": old.get("name"), "kind": kind})
            changes[-1] |= change
    return sorted(changes, key=lambda change: [-(change[key] or 0) for key in _FIGURES])


def _paired(before: Sequence[Record], after: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """An empty record stands beside a layer that was added or removed."""
    olds, news = list(before), list(after)
    for keys in _PAIRED_BY:
        waiting: dict[str, list[Record]] = defaultdict(list)
        for old in olds:
            waiting[repr([old[key] for key in keys])].append(old)
        unpaired = []
        for new in news:
            if alike := waiting[repr([new[key] for key in keys])]:
                yield alike.pop(0), new
            else:
                unpaired.append(new)
        olds, news = [old for alike in waiting.values() for old in alike], unpaired
    yield from (({}, new) for new in news)
    yield from ((old, {}) for old in olds)


def growth_tables(document: Record, shorten: Shorten) -> Iterator[Table]:
    baseline = document["baseline"]
    titles = _TITLES | (_NOMINAL_TITLES if document["accounting"] == "nominal" else {})
    records = []
    for total in baseline["totals"]:
        records.append(_row(titles.get(total["metric"], "Latency, estimated, ms"), total))
        parts = (part for part in total["parts"] if part["before"] != part["after"])
        records += [_row(part["name"].replace("_", " "), part) | {"depth": 1} for part in parts]
    columns = [
        Column(key, key.capitalize(), str) for key in ("baseline", "now", "change", "allowed")
    ]
    note = ""
    yield tabulate("growth", "Against the baseline", [_NAME, *columns], records, note)
    if layers := baseline["layers"]:
        if len(layers) > _MOST_ROWS:
            note = f"The {_MOST_ROWS} that grew most, of {len(layers):,}. The JSON has them all."
        shown = layers[:_MOST_ROWS]
        yield tabulate("grown", "Layers that changed", _LAYER_COLUMNS, shown, note, shorten)


def _row(name: str, total: Record) -> Record:
    show = milliseconds if total.get("metric") == "latency" else count
    before, after = total["before"], total["after"]
    change = f"{'+' if after > before else '-'}{show(abs(after - before))}"
    change += f" ({after / before - 1:+.1%})" if before else ""
    allowed = total.get("allowed")
    return {
        "name": name,
        "baseline": show(before),
        "now": show(after),
        "change": "none" if show(before) == show(after) else change,
        "allowed": None if allowed is None else f"+{show(allowed)}",
    }


def _signed(value: Any) -> str:
    return f"{value:+,}" if value else ""


_NAME = Column("name", "Figure", one_line, is_text=True)
_LAYER_COLUMNS = (
    Column("name", "Layer", one_line, is_text=True),
    Column("kind", "Change", str, is_text=True),
    Column("weight_bytes", "Weights, B", _signed),
    Column("cut_bytes", "Alive, B", _signed),
    Column("macs", "MACs", _signed),
    Column("latency", "Time, ms", lambda seconds: f"{seconds * 1e3:+,.4f}" if seconds else ""),
)
