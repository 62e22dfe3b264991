"""The files that a plan leaves under --out."""

from __future__ import annotations

import warnings
from pathlib import Path

from mpplanner.export.formats import ExportResult, format_named
from mpplanner.files import write_atomically
from mpplanner.plan import Plan
from mpplanner.prepared import PreparedGraph
from mpplanner.text import to_json


def format_for(prepared: PreparedGraph, asked: str | None) -> str:
    """The format to write, checked before the search."""
    name = asked or "onnx"
    format_named(name)
    return name


def write_plan(plan: Plan, folder: Path) -> list[Path]:
    return [
        plan.save(folder / "model.plan"),
        write_atomically(folder / "plan.json", to_json(plan.to_dict())),
    ]


def write_model(plan: Plan, folder: Path, format: str) -> ExportResult:
    with warnings.catch_warnings(action="ignore"):  # the result lists them
        return plan.export(folder / f"model{format_named(format).suffixes[0]}", format)
