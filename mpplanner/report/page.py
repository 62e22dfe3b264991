"""The document in words, which HTML, Markdown and the terminal then only lay out."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mpplanner._util import units
from mpplanner._util.text import one_line
from mpplanner.hardware.choices import width_text
from mpplanner.report import tables
from mpplanner.report.growth import growth_tables
from mpplanner.report.names import abridged, shortener
from mpplanner.report.report_input import Record
from mpplanner.report.tables import BY_FIELD, Shorten, Table

_DEPLOYED_TITLES = {"weights_memory": "Flash", "activation_memory": "RAM"}
_NOUNS = {
    "weights_memory": "weights",
    "activation_memory": "activations",
    "bops": "arithmetic",
    "latency": "latency",
}
_ENGINES = {
    "integer_reference": "by the file's own integer arithmetic",
    "onnxruntime": "as ONNX Runtime runs the file",
    "pytorch": "as PyTorch runs the model",
}
_GRADES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "top1": ("Accuracy", "{:.1%}".format),
    "rmse": ("RMS error", tables.figures),
    "metric": ("Your metric", "{:.4g}".format),
}


@dataclass(frozen=True)
class Fact:
    key: str
    label: str
    text: str
    headline: str = ""  # its main figure, for a layout with room to stress one
    command: str = ""


@dataclass(frozen=True)
class Gauge:
    """One resource against its limits. `record` is its entry in the document."""

    record: Record
    title: str
    exactness: str
    headline: str
    used: str
    parts: Sequence[tuple[str, int]]
    limits: Sequence[tuple[str, str]]  # each limit, and the margin to it


@dataclass(frozen=True)
class Tip:
    title: str
    reason: str
    saving: str
    tags: Sequence[str]
    risk: str
    flags: Sequence[str]  # each with its value, quoted for a shell


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: str
    reason: str
    lead: Sequence[Fact] = ()  # the worst output, which comes before all other figures
    gauges: Sequence[Gauge] = ()
    facts: Sequence[Fact] = ()
    cautions: Sequence[Fact] = ()
    tips: Sequence[Tip] | None = None
    tables: Sequence[Table] = ()
    changes: Sequence[Table] = ()  # since a baseline


def make_page(document: Record, brief: bool = False) -> Page:
    """A brief page has fewer tables, and fewer columns in them."""
    if document["kind"] == "comparison":
        return _comparison(document)
    names = [entry["name"] for entry in (*document["layers"], *document["peak"]["tensors"])]
    shorten = shortener(names)
    listed = [tables.layer_table(document, shorten, brief), tables.mode_table(document)]
    if not brief:
        listed += [*tables.hotspot_tables(document, shorten), tables.peak_table(document, shorten)]
        listed += [tables.dropped_table(document, shorten)] if document["dropped"] else []
        listed += [tables.stretch_table(document, shorten)] if document["stretches"] else []
        listed += [tables.frontier_table(document)] if document["frontier"] else []
    advice = document["advice"]
    return Page(
        title=one_line(f"{document['model']} on {document['target']}"),
        subtitle=one_line(", ".join(_setting(document))),
        verdict=document["verdict"].replace("_", " "),
        reason=one_line(abridged(document["reason"], shorten)),
        lead=list(_worst_output(document, shorten)),
        gauges=[_gauge(resource) for resource in document["resources"]],
        facts=[
            *_fidelity(document),
            *_dropped(document["dropped"]),
            *_stretches(document["stretches"]),
            *_memory_facts(document, shorten),
            _exactness(document),
        ],
        cautions=list(_cautions(document, shorten)),
        tips=None
        if advice is None
        else [_tip(item, document["verdict"] in ("fits", "damaged", "grew")) for item in advice],
        tables=listed,
        changes=list(growth_tables(document, shorten)) if document["baseline"] else [],
    )


def _comparison(document: Record) -> Page:
    targets, is_one = document["targets"], len(document["models"]) == 1
    names = ", ".join(dict.fromkeys(entry["target"] for entry in targets))
    counts = f"{document['parameters']:,} parameters, {document['macs']:,} MACs, " if is_one else ""
    return Page(
        title=one_line(
            f"{document['model']} on {'every target' if document['every_target'] else names}"
        ),
        subtitle=f"{counts}{document['accounting']} accounting",
        verdict=document["verdict"].replace("_", " "),
        reason=document["reason"],
        cautions=[
            *_warnings(document),
            *(
                Fact(
                    "target",
                    one_line(
                        entry["target"] if is_one else f"{entry['model']} on {entry['target']}"
                    ),
                    one_line(abridged(entry["reason"], shortener(()))),
                )
                for entry in targets
                if entry["verdict"] != "fits"
            ),
        ],
        tables=[tables.target_table(document)],
    )


def _setting(document: Record) -> Iterator[str]:
    frozen = f" ({document['frozen']:,} frozen)" if document["frozen"] else ""
    yield f"{document['parameters']:,} parameters{frozen}"
    yield f"{document['macs']:,} MACs"
    yield "input " + " and ".join(tables.shape(entry["shape"]) for entry in document["inputs"])
    if document["batch_size"] > 1:
        yield f"{document['batch_size']} samples at once"
    yield f"{document['accounting']} accounting"


def _title(resource: Record) -> str:
    title = BY_FIELD[resource["metric"]].title
    if resource["accounting"] == "deployed":
        return _DEPLOYED_TITLES.get(resource["metric"], title)
    return f"{title} (nominal)" if BY_FIELD[resource["metric"]].unit is units.BYTES else title


def _gauge(resource: Record) -> Gauge:
    unit, used = BY_FIELD[resource["metric"]].unit, resource["used"]
    limits = []
    for limit in resource["limits"]:
        amount, headroom = limit["amount"], limit["headroom"]
        share = f" ({abs(headroom) / amount:.1%})" if amount else ""
        margin = f"{units.brief(abs(headroom), unit)} {'over' if headroom < 0 else 'free'}{share}"
        limits.append((f"{limit['set_by'].capitalize()} {units.brief(amount, unit)}", margin))
    return Gauge(
        record=resource,
        title=_title(resource),
        exactness="exact" if resource["exact"] else "estimated",
        headline=units.brief(used, unit),
        used=units.show(used, unit),
        parts=[(name.replace("_", " "), size) for name, size in resource["parts"].items()],
        limits=limits,
    )


def _worst_output(document: Record, shorten: Shorten) -> Iterator[Fact]:
    if (worst := document["worst_output"]) is None:
        return
    error = "not a number" if worst["error"] is None else f"{worst['error']:.3g}"
    text = f"`{shorten(worst['name'])}`, with an error of {error} of its spread"
    yield Fact("worst", "Worst output", one_line(text), f"error of {error}")
    causes = [
        f"`{shorten(x['tensor'])}` at {width_text(x['bits'])} ({x['share']:.0%})"
        for x in worst["causes"]
    ]
    if causes:
        yield Fact("causes", "Its main causes", one_line(", ".join(causes)))
    if worst["flags"]:
        text = "Search again with these flags"
        text += ", ahead of your own rules" * bool(document["rules"])
        if worst["exceeds"]:
            text += f", on a device with more {' and '.join(worst['exceeds'])}"
        label = "To mend it" if worst["damaged"] else "To lower it"
        yield Fact("mend", label, f"{text}:", command=one_line(shlex.join(worst["flags"])))
    elif worst["damaged"] and causes:
        text = "No wider width on this target was found to help enough. "
        text += "Use a target with 16 bits, bring" if worst["lacks_16_bits"] else "Bring"
        text += " the model's channels to like ranges, or fine-tune the plan."
        yield Fact("mend", "To mend it", text)


def _warnings(document: Record) -> Iterator[Fact]:
    return (Fact("warning", "Warning", one_line(text)) for text in document["warnings"])


def _fidelity(document: Record) -> Iterator[Fact]:
    fidelity = document["fidelity"]
    if document["accuracy"]:
        yield from _as_it_stands(document)
        return
    if fidelity is None:
        yield Fact(
            "fidelity",
            "Accuracy",
            "Not measured. A search measures it, as does `size` with labelled --data.",
        )
        return

    def figure(key: str, form: str) -> str:
        return "not a number" if fidelity[key] is None else format(fidelity[key], form)

    samples = f"{fidelity['samples']:,} {'held-out' if fidelity['held_out'] else 'calibration'}"
    if fidelity["synthetic"]:
        samples = f"{fidelity['samples']:,} made-up"
    agreement = "top-1 agreement" if fidelity["loss_name"] == "kl" else "agreement"
    if tables.is_accuracy(fidelity):
        accuracy = figure("metric", ".1%")
        text = f"{accuracy} on {samples} samples (float: {figure('float_metric', '.1%')})"
        yield Fact("metric", "Accuracy", text, accuracy)
    elif fidelity["evaluated"] or fidelity["metric"] is not None:
        metric = figure("metric", ".4g")
        text = f"{metric}, as your function measured it"
        text += f" (float: {figure('float_metric', '.4g')})" * (
            fidelity["float_metric"] is not None
        )
        yield Fact("metric", "Your metric", text, metric)
    if fidelity["rmse"]:
        own, exact = (tables.figures(fidelity[key]) for key in ("rmse", "float_rmse"))
        text = f"{own} in the labels' units, on {samples} samples (float: {exact})"
        yield Fact("rmse", "RMS error", text, own)
    if fidelity["loss_name"] == "exact":
        text = "exact, with every code and scale of the source. It was not compared with float"
        yield Fact("fidelity", "Fidelity", text, "exact")
        return
    text = (
        f"{agreement} {figure('agreement', '.1%')} and {fidelity['loss_name'].upper()} to float "
        f"{figure('loss', '.4g')}, on {samples} samples"
    )
    yield Fact("fidelity", "Fidelity", text, figure("agreement", ".1%"))
    if fidelity["data"]:
        yield Fact("data", "Samples", one_line(fidelity["data"]))


def _as_it_stands(document: Record) -> Iterator[Fact]:
    grade, earlier = document["accuracy"], (document["baseline"] or {}).get("accuracy") or {}
    how = _ENGINES[grade["engine"]]
    how += "" if grade["quantized"] else ". That is in float: a search measures it quantized"
    for key, (label, show) in _GRADES.items():
        if grade[key] is not None:
            text = show(grade[key]) + " in the labels' units" * (key == "rmse")
            text += "" if earlier.get(key) is None else f" (baseline: {show(earlier[key])})"
            text += "" if key == "metric" else f" on {grade['samples']:,} samples"
            yield Fact(key, label, f"{text}, {how}", show(grade[key]))


def _dropped(layers: Sequence[Record]) -> Iterator[Fact]:
    constant, unread, weights, macs = (
        sum(layer[key] for layer in layers) for key in ("constant", "unread", "weights", "macs")
    )
    if layers:
        text = (
            f"{constant:,} constant and {unread:,} unread, with {weights:,} weights and "
            f"{macs:,} MACs. No output changes"
        )
        yield Fact("dropped", "Channels dropped", text)


def _stretches(stretches: Sequence[Record]) -> Iterator[Fact]:
    if stretches:
        layers = sum(len(stretch["layers"]) for stretch in stretches)
        text = f"{layers} layer{'s' * (layers > 1)}, to save RAM"
        if stretches[0]["slowdown"] is not None:
            longer = sum(stretch["slowdown"] for stretch in stretches)
            text += f", for an estimated {units.show(longer, units.SECONDS)} more"
        text += ". The picture arrives by rows" * bool(stretches[0]["streamed"])
        yield Fact("stretches", "Run row by row", f"{text}. No output changes")


def _memory_facts(document: Record, shorten: Shorten) -> Iterator[Fact]:
    if (arena := document["arena"]) is not None:
        yield Fact("arena", "Arena to reserve", f"{arena:,} B", f"{arena:,} B")
    if reserved := document["reserved"]:
        uses = {"flash": "flash for its code", "ram": "RAM for its stack and data"}
        text = " and ".join(f"{size:,} B of {uses[pool]}" for pool, size in reserved.items())
        text += ". For a whole firmware, give --reserve-flash and --reserve-ram"
        yield Fact("reserved", "Reserved for the runtime", text)
    peak = document["peak"]
    text = f"{units.show(peak['bytes'], units.BYTES)} at {one_line(shorten(peak['layer']))}"
    if peak["lower_bound"] < peak["bytes"]:
        text += f"; no order needs less than {peak['lower_bound']:,} B"
    yield Fact("peak", "Largest cut" + ", estimated" * document["compiled"], text)
    if document["status"] and document["fidelity"]["loss_name"] != "exact":
        meaning = {
            "optimal": "the solver proved the widths best for their scores",
            "feasible": "the widths keep the limits, but are not proved best",
        }
        yield Fact("status", "Status", f"{document['status']}: {meaning[document['status']]}")
    if document["rules"]:
        yield Fact("rules", "Rules", one_line(", ".join(document["rules"])))


def _exactness(document: Record) -> Fact:
    sentences = []
    if document["accounting"] == "nominal":
        sentences.append("Nominal bytes are elements times bits; a device needs more.")
    estimated = {entry["metric"] for entry in document["resources"] if not entry["exact"]}
    if estimated - {"latency", "bops"}:
        sentences.append("Estimated bytes err large.")
    if "latency" in estimated:
        sentences.append("Latency is an estimate, and may err either way.")
    if not document["confirm"]:
        sentences.append("The target names no tool that confirms these figures.")
    else:
        sentences.append("Confirm the exported model's figures with:")
    command = one_line(document["confirm"] or "")
    return Fact("confirm", "Confirming", " ".join(sentences), command=command)


def _cautions(document: Record, shorten: Shorten) -> Iterator[Fact]:
    yield from _warnings(document)
    for gap in document["unsupported"]:
        yield Fact("unsupported", "Unsupported", one_line(abridged(gap, shorten)))
    if document["uncosted"]:
        label = "Not costed, so missing from MACs and BOPS"
        yield Fact("uncosted", label, one_line(", ".join(document["uncosted"])))
    for note in document["notes"]:
        yield Fact("note", "Note", one_line(abridged(note, shorten)))


def _tip(item: Record, fits_now: bool) -> Tip:
    tags = [
        "exact" if item["exact"] else "estimated",
        "supported" if item["supported"] else "not supported by the target",
    ]
    if not fits_now:
        tags.append("then it fits" if item["fits"] else "not enough alone")
    elif not item["fits"]:
        tags.append("not within the limits")
    flags = item["flags"]
    return Tip(
        one_line(item["title"]),
        one_line(item["reason"]),
        _saving(item),
        tags,
        item["risk"],
        [one_line(shlex.join(flags[at : at + 2])) for at in range(0, len(flags), 2)],
    )


def _saving(item: Record) -> str:
    """The saving that the item is for, in full; then what else moves."""
    aim = item["metric"]
    if aim is None:
        after = {field: item["after"][field] for field in _DEPLOYED_TITLES}
        sizes = (f"{units.brief(size, units.BYTES)} of {_NOUNS[f]}" for f, size in after.items())
        return f"There it takes {' and '.join(sizes)}."
    text = f"Saves {units.show(item['saving'][aim], units.BYTES)} of {_NOUNS[aim]}"
    for field, noun in _NOUNS.items():
        if field != aim and (saving := item["saving"].get(field)):
            amount = units.brief(abs(saving), BY_FIELD[field].unit)
            text += f"; {'saves' if saving > 0 else 'adds'} {amount} of {noun}"
    return text + "."
