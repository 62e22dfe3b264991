"""`mpplanner diagnose`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from typer import Context

from mpplanner._util.files import write_atomically
from mpplanner._util.text import to_json
from mpplanner.cli.options import DataOptions, Json, ModelOptions, Out, grouped
from mpplanner.cli.run_folder import RunFolder
from mpplanner.cli.terminal import print_json, print_table, say, say_written

if TYPE_CHECKING:
    from mpplanner.tools.diagnosis.result import Attempt, Diagnosis, Location


@grouped
def diagnose(
    context: Context,
    model_options: ModelOptions,
    data_options: DataOptions,
    out: Out = None,
    json: Json = False,
) -> None:
    """Try each way of capturing and exporting a model, and say where and why any fails.

    The exit status is 0 once the diagnosis is made, whatever it finds.
    """
    from mpplanner.api import calls
    from mpplanner.cli import inputs

    folder = None if out is None else RunFolder(context, out)
    if folder:
        folder.check(["diagnosis.json"])
    with contextlib.redirect_stdout(sys.stderr):  # whatever the model's factory prints
        model, data, settings = inputs.unprepared(model_options, data_options)
    result = calls.diagnose(model, data, **settings)
    written = []
    if folder:
        with folder.writing() as aside:
            staged = write_atomically(aside / "diagnosis.json", to_json(result.to_dict()))
        written = [folder.final(staged), folder.settings]
    if json:
        verdict = "plannable" if result.plannable else "not_plannable"
        print_json(result.to_dict() | {"verdict": verdict, "files": list(map(str, written))})
        return
    _print(result)
    say_written(written)


def _print(result: Diagnosis) -> None:
    rows = ([each.step, each.status, _gap(each), _remark(each)] for each in result.attempts)
    print_table(["Step", "Result", "Difference", "Where, or why skipped"], rows, text_columns=4)
    _print_findings(result.attempts)
    if result.parts:
        say(f"\nThe largest submodules that pass {result.parts[0].step}:")
        parts = (
            [
                part.name,
                part.type,
                ", ".join(f"{name} {shape}" for name, shape in part.input_shapes.items()),
                part.parameters,
                f"{part.share:.0%}",
            ]
            for part in result.parts
        )
        print_table(["Submodule", "Type", "Inputs", "Parameters", "Share"], parts, text_columns=3)
    say()
    for note in result.notes:
        say(f"Note: {note}")
    verdict = "can be planned as it is" if result.plannable else "cannot be planned as it is"
    if result.plannable and ("onnx", "failed") in ((x.step, x.status) for x in result.attempts):
        verdict += ", but does not export to ONNX"
    say(f"Verdict: {result.model} {verdict}.")


def _print_findings(attempts: Iterable[Attempt]) -> None:
    """Steps that went wrong in one way are told together."""
    steps: dict[tuple[str, Location | None, str | None], list[str]] = {}
    for each in attempts:
        if each.status in ("failed", "differs"):
            message = each.message or "The outputs are not those of the model."
            steps.setdefault((message, each.location, each.advice), []).append(each.step)
    for (message, location, advice), names in steps.items():
        say(f"\n{', '.join(names)}: {message}")
        if location is not None and str(location) not in message:
            say(f"  At {location}: {location.code}")
        if advice is not None:
            say(f"  What to do: {advice}")


def _gap(attempt: Attempt) -> str:
    return "" if attempt.relative_difference is None else f"{attempt.relative_difference:.1e}"


def _remark(attempt: Attempt) -> str:
    return str((attempt.message if attempt.status == "skipped" else attempt.location) or "")
