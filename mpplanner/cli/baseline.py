"""`--baseline`: an earlier run's JSON, and how far this run may fall behind it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from mpplanner._util import units
from mpplanner._util.documents import read_document
from mpplanner.errors import ArgumentError, DataError
from mpplanner.planning.accuracy import TITLES, Drop, TaskFigure
from mpplanner.planning.sizing import JSON_VERSION
from mpplanner.report.growth import changed_layers
from mpplanner.report.report_input import Record, ReportInput

Allowance = float | units.Percentage
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_FIELDS = {"flash": "weights_memory", "ram": "activation_memory", "latency": "latency"}
_NOUNS = {"weights_memory": "flash", "activation_memory": "RAM", "latency": "latency"}
_MAKE_ONE = "Write one with `mpplanner size MODEL --json > FILE`."
_ROUNDING = 1e-12  # seconds


class _EarlierLayer(BaseModel):
    name: str
    ops: list[str]
    output_shape: list[int]
    weight_bytes: _Count
    cut_bytes: _Count
    macs: _Count
    latency: _Amount | None


class _EarlierTotals(BaseModel):
    weights_memory: _Count
    activation_memory: _Count
    latency: _Amount | None = None


class _EarlierParts(BaseModel):
    parts: dict[str, int]


class _EarlierGrade(BaseModel):
    samples: _Count
    top1: Annotated[float, Field(ge=0, le=1)] | None
    rmse: list[_Amount | None] | None
    metric: Annotated[float, Field(allow_inf_nan=False)] | None
    doubt: str | None
    labels: str | None = None
    metric_name: str | None = None


class _Sized(BaseModel):
    """What is compared, as `size --json` states it."""

    model: str
    target: str
    accounting: Literal["deployed", "nominal"]
    macs: _Count
    resource_utilization: _EarlierTotals
    flash: _EarlierParts | None = None
    ram: _EarlierParts | None = None
    layers: list[_EarlierLayer]
    accuracy: _EarlierGrade | None = None


@dataclass(frozen=True)
class Baseline:
    path: Path
    earlier: _Sized
    allowances: Mapping[str, Allowance]
    named: frozenset[str]  # the metrics whose allowance was given by name
    drop: Drop | None

    @classmethod
    def read(cls, path: Path, growths: Iterable[str], max_drop: str | None) -> Baseline:
        allowances, named = _allowances(growths)
        drop = None if max_drop is None else Drop.parse(max_drop)
        return cls(path, _read(path), allowances, named, drop)

    def judged(self, sized: ReportInput) -> ReportInput:
        """With the comparison, and with a verdict that heeds it."""
        now = _Sized.model_construct(**_plain(sized))
        self._check_alike(now)
        totals = list(self._totals(now))
        layers = (list(map(dict, x.layers)) for x in (self.earlier, now))
        record = {
            "model": self.earlier.model,
            "totals": totals,
            "layers": changed_layers(*layers),
            "accuracy": self.earlier.accuracy and dict(self.earlier.accuracy),
        }
        (verdict, reason), (holds, on_accuracy) = sized.verdict, self._accuracy(sized.accuracy)
        grown = [_grown(total) for total in totals if total["exceeded"]]
        faults = [*([] if holds else [on_accuracy]), *grown]
        if not faults:
            held = [_NOUNS[x["metric"]] for x in totals if x["allowed"] is not None]
            on_growth = f"Within the allowed growth: {', '.join(held)}." if held else ""
            reason = " ".join(filter(None, (reason, on_growth, on_accuracy)))
        elif verdict == "fits":
            verdict, reason = "grew" if holds else "damaged", " ".join(faults)
        else:
            reason = " ".join((reason, *faults))
        return replace(sized, verdict=(verdict, reason), baseline=record)

    def _check_alike(self, now: _Sized) -> None:
        for key in ("target", "accounting"):
            if (theirs := getattr(self.earlier, key)) != (ours := getattr(now, key)):
                raise DataError(
                    f"The baseline {self.path} is for the {key} {theirs}, and this run for {ours}. "
                    f"Size both with the same --{key}."
                )

    def _totals(self, now: _Sized) -> Iterator[Record]:
        for pool, metric in _FIELDS.items():
            before, after = (getattr(x.resource_utilization, metric) for x in (self.earlier, now))
            if before is None or after is None:
                if metric in self.named:
                    whose = "This run" if after is None else f"The baseline {self.path}"
                    raise DataError(f"{whose} states no {pool}, so --max-growth cannot limit it.")
                continue
            allowed = self.allowances.get(metric)
            if isinstance(allowed, units.Percentage):
                allowed = allowed.of(before, _unit(metric))
            old, new = (getattr(x, pool, None) for x in (self.earlier, now))
            yield {
                "metric": metric,
                "before": before,
                "after": after,
                "allowed": allowed,
                "exceeded": allowed is not None and after - before > allowed + _ROUNDING,
                "parts": _parts(old.parts, new.parts) if old and new else [],
            }
        unlimited: Record = {"allowed": None, "exceeded": False, "parts": []}
        yield {"metric": "macs", "before": self.earlier.macs, "after": now.macs, **unlimited}

    def _accuracy(self, grade: Record | None) -> tuple[bool, str]:
        if self.drop is None:
            return True, ""
        assert grade is not None
        earlier, found = self.earlier.accuracy, _figure(grade)
        reference = earlier and _figure(dict(earlier), found.kind if found else None)
        if not (found and earlier and reference) or len(found.values) != len(reference.values):
            raise DataError(
                f"--max-drop cannot be judged: the baseline {self.path} holds no such figure as "
                "this run's. Write it with `mpplanner size`, and the same --data and --metric."
            )
        if found.kind == "evaluate" and earlier.metric_name not in (None, grade["metric_name"]):
            raise DataError(
                f"--max-drop cannot be judged: the baseline {self.path} is by the metric "
                f"{earlier.metric_name!r}, and this run by {grade['metric_name']!r}. Write it with "
                "the same --metric."
            )
        if found.kind != "evaluate" and earlier.samples != grade["samples"]:
            raise DataError(
                f"--max-drop cannot be judged: the baseline {self.path} is of {earlier.samples:,} "
                f"samples, and this run of {grade['samples']:,}. Write it with the same --data."
            )
        if found.kind != "evaluate" and earlier.labels not in (None, grade["labels"]):
            raise DataError(
                f"--max-drop cannot be judged: the baseline {self.path} is of samples with other "
                "labels, or in another order. Write it with the same --data."
            )
        if found.kind != "evaluate" and earlier.doubt:
            raise DataError(
                f"--max-drop cannot be judged by the baseline's {TITLES[found.kind].lower()}. "
                f"{earlier.doubt}"
            )
        if found.kind == "accuracy":
            self.drop.check_for_accuracy()
        return self.drop.judged(found, reference, "the baseline's")


def _plain(sized: ReportInput) -> Record:
    """This run needs no checking."""
    sizing = sized.sizing
    return vars(sizing) | {
        "layers": [
            asdict(x) | {"ops": [*x.ops], "output_shape": [*x.output_shape]} for x in sizing.layers
        ]
    }


def _figure(grade: Record, kind: str | None = None) -> TaskFigure | None:
    """The user's own metric comes first."""
    for own, key in (("evaluate", "metric"), ("accuracy", "top1"), ("rmse", "rmse")):
        values = grade[key] if key == "rmse" else [grade[key]]
        if values and None not in values and kind in (None, own):
            return TaskFigure(own, tuple(values))  # type: ignore[arg-type]
    return None


def _parts(before: Mapping[str, int], after: Mapping[str, int]) -> list[Record]:
    names = dict.fromkeys((*after, *before))
    return [{"name": x, "before": before.get(x, 0), "after": after.get(x, 0)} for x in names]


def _unit(metric: str) -> units.Unit:
    return units.SECONDS if metric == "latency" else units.BYTES


def _grown(total: Record) -> str:
    noun, unit = _NOUNS[total["metric"]], _unit(total["metric"])
    growth, allowed = (
        units.show(x, unit) for x in (total["after"] - total["before"], total["allowed"])
    )
    return f"Its {noun} grew by {growth}, where {allowed} is allowed."


def _allowances(texts: Iterable[str]) -> tuple[dict[str, Allowance], frozenset[str]]:
    """A share, or 0, is for all three figures; a size is for both memories."""
    general: dict[str, Any] = {}
    named: dict[str, Any] = {}
    for text in texts:
        name, _, amount = (part.strip() for part in text.rpartition("="))
        if name and name.lower() not in _FIELDS:
            raise ArgumentError(
                f"--max-growth {text!r} is not understood. Write 2%, 1KiB, or one of flash=, ram= "
                "and latency= with an amount. Repeat the flag for more."
            )
        if name:
            metric = _FIELDS[name.lower()]
            named[metric] = units.parse(amount, _unit(metric), f"--max-growth {name}")
            continue
        allowed = units.parse(amount, units.BYTES, "--max-growth")
        is_size = bool(allowed) and not isinstance(allowed, units.Percentage)
        general |= {x: allowed for x in _FIELDS.values() if not (is_size and x == "latency")}
    return {k: x for k, x in (general | named).items() if x is not None}, frozenset(named)


def _read(given: Path) -> _Sized:
    path = Path(os.path.expanduser(given))
    if path.is_file() and not path.stat().st_size:
        raise DataError(f"The baseline {given} is empty. {_MAKE_ONE}")
    try:
        data = read_document(path, DataError, language="JSON")
    except DataError as error:
        raise DataError(f"The baseline {str(error).removesuffix('.')}. {_MAKE_ONE}") from None
    if fault := _other_kind(data):
        raise DataError(f"The baseline {given} {fault}. {_MAKE_ONE}")
    try:
        return _Sized.model_validate(_from_report(data) if "resources" in data else data)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (LookupError, TypeError):
        fault = "its resources are not whole"
    raise DataError(f"The baseline {given} is damaged ({fault}). {_MAKE_ONE}")


def _other_kind(data: Any) -> str | None:
    if not isinstance(data, dict) or not {"version", "verdict", "status"} & data.keys():
        return "is not mpplanner's sizing of a model"
    if "version" not in data and "reason" in data:
        return f"is from a run that gave no sizes ({str(data['reason']).removesuffix('.')})"
    if "targets" in data or "points" in data:
        return "holds several models, targets or plans, and must hold one"
    if not {"resources", "resource_utilization"} & data.keys():
        return "is not mpplanner's sizing of a model"
    if data.get("version") != JSON_VERSION:
        return f"has the version {data.get('version')!r}, and this release reads {JSON_VERSION}"
    return None


def _from_report(document: Record) -> Record:
    own = {
        x["metric"]: x for x in document["resources"] if x["accounting"] == document["accounting"]
    }
    pools = {pool: own[_FIELDS[pool]] for pool in ("flash", "ram")}
    used = {metric: resource["used"] for metric, resource in own.items()}
    return (
        document | {"resource_utilization": used} | {k: x for k, x in pools.items() if x["parts"]}
    )
