"""The files that a plan leaves under --out."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from mpplanner._util import cautions
from mpplanner._util.files import write_atomically
from mpplanner._util.text import to_json
from mpplanner.api.plan import Plan
from mpplanner.errors import ExportError
from mpplanner.export import exact
from mpplanner.export.formats import ExportResult, format_named
from mpplanner.export.tflite import c_source
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.cutting import unwritable
from mpplanner.resources.utilization import RUTarget

PLAN_NAMES = ("model.plan", "plan.json")
# What follows the model's name.
_COMPANIONS = {"c": (".h",), "encodings": (".float.onnx",)}
_C_SOURCE, _SELF_TEST = (".c", ".h"), "_test.c"
_COMPILED = ("_vela.tflite", "_vela.txt")


def format_for(prepared: PreparedGraph, asked: str | None) -> str:
    """The format to write, checked before the search. By default, the one that the target takes."""
    tpc, runtime = prepared.tpc, prepared.tpc.runtime
    name = asked or runtime.export or "onnx"
    format_named(name)
    if runtime.export == "c":  # the search names any op that cannot be written
        if name == "tflite":
            raise ExportError(
                f"A plan for {tpc.label} is written as C, so leave --format out. For a .tflite "
                "file, use --target tflm, or the board's name without +c."
            )
    elif name in ("tflite", "c") and (reason := unwritable(prepared.source, prepared.candidates)):
        raise ExportError(f"{reason} --format onnx writes an ONNX file instead.")
    elif name == "c" and runtime.format != "tflite":
        raise ExportError(
            f"The firmware for {tpc.label} takes the output of the vendor's compiler, so leave "
            "--format out. For standalone C, use --target c or BOARD+c."
        )
    if prepared.keeps_codes:
        exact.check_format(name, prepared)
    return name


def named(prepared: PreparedGraph, name: str) -> PreparedGraph:
    """With the command that confirms the figures naming this run's files."""
    stated = prepared.tpc.confirm or ""
    own = re.sub(r"\bmodel(?=\.\w)", name, stated)
    if own == stated or prepared.tpc.runtime.export != "c":  # Vela is run by that command
        return prepared
    return replace(prepared, tpc=prepared.tpc.model_copy(update={"confirm": own}))


def write_plan(plan: Plan, folder: Path) -> list[Path]:
    return [
        plan.save(folder / "model.plan"),
        write_atomically(folder / "plan.json", to_json(plan.to_dict())),
    ]


def model_names(prepared: PreparedGraph, format: str, name: str) -> list[str]:
    """The files that `write_model` may write."""
    runtime = prepared.tpc.runtime
    ends = [format_named(format).suffixes[0], *_COMPANIONS.get(format, ())]
    if format == runtime.format:
        ends += _C_SOURCE
    elif format == runtime.export:
        ends += {"tflite": _COMPILED, "c": (_SELF_TEST,)}.get(format, ())
    return [name + end for end in ends]


def described(result: ExportResult) -> list[str]:
    """What was checked. The size of C source says nothing of the flash that it takes."""
    name, lines = result.path.name, []
    if result.format != "c":
        lines.append(f"{name} has {result.file_bytes:,} bytes.")
    if result.agreement is not None:
        whose = "its" if lines else f"{name}'s"
        lines.append(
            f"Run on {result.samples} samples, {whose} agreement with the plan is "
            f"{result.agreement:.1%}."
        )
    return [*filter(None, [" ".join(lines)]), *result.checks]


def _size_notes(plan: Plan, result: ExportResult) -> tuple[str, ...]:
    """A vendor's compiler shrinks the other formats before they reach the device."""
    if result.format != "onnx" or plan.flash is None or result.file_bytes <= plan.flash.total:
        return ()
    return (
        f"The file is {result.file_bytes - plan.flash.total:,} B larger than the flash figure, "
        f"which counts what {plan.target} holds, not this format's own graph and names. To budget "
        "for an ONNX file itself, use --target onnxruntime.",
    )


def write_model(plan: Plan, folder: Path, format: str, name: str) -> ExportResult:
    # The result lists the warnings, whose paths `relocated` mends.
    with warnings.catch_warnings(action="ignore"), cautions.recording(apart=True):
        result = plan.export(folder / (name + format_named(format).suffixes[0]), format)
    prepared, widths = plan._prepared, plan._widths
    if format != prepared.tpc.runtime.format:
        return replace(result, warnings=(*result.warnings, *_size_notes(plan, result)))
    arena = int(prepared.deployed.measure(widths).amount(RUTarget.ACTIVATION))
    sources = c_source.files(result.path.read_bytes(), arena, folder / f"{name}.c")
    written = starmap(write_atomically, sources.items())
    return replace(result, companions=(*result.companions, *written))


def exported(
    plan: Plan, folder: Path, format: str, name: str, final: Callable[[Path], Path]
) -> tuple[Plan, ExportResult]:
    """The plan gains its export's warnings. If the export fails, the plan is still saved."""
    try:
        result = relocated(write_model(plan, folder, format, name), final)
    except Exception:
        plan.save(folder / "model.plan")
        raise
    return plan._warned(result.warnings), result


def relocated(result: ExportResult, final: Callable[[Path], Path]) -> ExportResult:
    """The result as it reads once its files have moved."""
    old, new = result.path.parent, final(result.path.parent)
    return replace(
        result,
        path=final(result.path),
        companions=tuple(map(final, result.companions)),
        warnings=tuple(text.replace(str(old), str(new)) for text in result.warnings),
    )
