"""The files that a plan leaves under --out."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from mpplanner.cli.terminal import warn
from mpplanner.errors import ExportError, first_few
from mpplanner.export.formats import ExportResult, format_named
from mpplanner.export.tflite import c_source
from mpplanner.files import write_atomically
from mpplanner.plan import Plan
from mpplanner.prepared import PreparedGraph
from mpplanner.resources import converted
from mpplanner.resources.utilization import RUTarget
from mpplanner.text import to_json

# What one search or sweep writes and another may not. A model beside these could be the user's own.
_RESULTS = ("model.plan", "plan.json", "frontier.json", "point-[0-9]*", "point-[0-9]*/model.*")


def format_for(prepared: PreparedGraph, asked: str | None) -> str:
    """The format to write, checked before the search. By default, the one that the target takes."""
    name = asked or prepared.tpc.runtime.export or "onnx"
    format_named(name)
    if name in ("tflite", "c") and (reason := converted.obstacle(prepared.candidates)):
        raise ExportError(f"{reason} --format onnx writes an ONNX file instead.")
    return name


def write_plan(plan: Plan, folder: Path) -> list[Path]:
    return [
        plan.save(folder / "model.plan"),
        write_atomically(folder / "plan.json", to_json(plan.to_dict())),
    ]


def warn_of_leftovers(folder: Path, written: Sequence[Path]) -> None:
    """Name an earlier run's results, which could be taken for this run's. None is deleted."""
    folder = Path(os.path.expanduser(folder))
    found = {path for pattern in _RESULTS for path in folder.glob(pattern)}
    stale = found - {*written, *(path.parent for path in written)}
    names = sorted(str(path.relative_to(folder)) for path in stale if path.parent not in stale)
    if names:
        warn(
            f"Warning: {folder} also holds results of an earlier run: {first_few(names)}. "
            "Delete them, or give each run its own --out."
        )


def _size_notes(plan: Plan, result: ExportResult) -> tuple[str, ...]:
    """A vendor's compiler shrinks the other formats before they reach the device."""
    if result.format != "onnx" or plan.flash is None or result.file_bytes <= plan.flash.total:
        return ()
    return (
        f"The file is {result.file_bytes - plan.flash.total:,} B larger than the flash figure, "
        f"which counts what {plan.target} holds, not this format's own graph and names. To budget "
        "for an ONNX file itself, use --target onnxruntime.",
    )


def write_model(plan: Plan, folder: Path, format: str) -> ExportResult:
    with warnings.catch_warnings(action="ignore"):  # the result lists them
        result = plan.export(folder / f"model{format_named(format).suffixes[0]}", format)
    prepared, widths = plan._prepared, plan._outcome.widths
    if format != prepared.tpc.runtime.format:
        return replace(result, warnings=(*result.warnings, *_size_notes(plan, result)))
    arena = int(prepared.deployed.measure(widths).amount(RUTarget.ACTIVATION))
    sources = c_source.files(result.path.read_bytes(), arena, folder / "model.c")
    return replace(result, companions=tuple(starmap(write_atomically, sources.items())))
