"""`mpplanner size`."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mpplanner._util.files import check_writable
from mpplanner.cli import config_file, input_files
from mpplanner.cli.options import (
    BudgetOptions,
    DataOptions,
    Json,
    MetricFunction,
    ModelOptions,
    Out,
    grouped,
)
from mpplanner.cli.run_folder import RunFolder
from mpplanner.cli.terminal import DoesNotFit, print_json, say, say_written
from mpplanner.errors import ArgumentError

if TYPE_CHECKING:
    from mpplanner.cli.baseline import Baseline
    from mpplanner.export.tflite.rewriting import Rewritten
    from mpplanner.report.report_input import Record, ReportInput
    from mpplanner.resources.utilization import ResourceUtilization


@dataclass(frozen=True)
class SeveralModels(ModelOptions):
    model: Annotated[  # type: ignore[assignment]
        list[str],
        Argument(
            help="A .pt2, .onnx or .tflite file, package.module:factory, timm:NAME, hf:NAME. "
            "Several stand side by side."
        ),
    ]
    target: Annotated[
        str,
        Option(
            metavar="NAME|FILE,...",
            help="Built-in targets or YAML or JSON files, with commas between them; or all. "
            "BOARD+c is standalone C.",
        ),
    ] = "generic"

    def each(self) -> list[ModelOptions]:
        shared = ModelOptions(**vars(self))
        return [replace(shared, model=model) for model in dict.fromkeys(self.model)]


@dataclass(frozen=True)
class GateOptions:
    baseline: Annotated[
        Path | None,
        Option(metavar="FILE", help="An earlier run's JSON. Show what has changed since."),
    ] = None
    max_growth: Annotated[
        list[str] | None,
        Option(
            metavar="[flash=|ram=|latency=]AMOUNT",
            help="Exit with 1 on more growth since the baseline: 0, 2%, ram=1KiB. Repeatable.",
        ),
    ] = None
    max_drop: Annotated[
        str | None,
        Option(metavar="1%", help="Exit with 1 on losing more of the baseline's accuracy."),
    ] = None
    metric: MetricFunction = None
    max_samples: Annotated[
        int | None, Option(min=1, help="Measure accuracy on at most this many samples.")
    ] = None


@grouped
def size(
    context: typer.Context,
    model_options: SeveralModels,
    budget_options: BudgetOptions,
    data_options: DataOptions,
    gate: GateOptions,
    report: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Write the report: .html, .md, .json or .csv. Repeatable."),
    ] = None,
    full: Annotated[bool, Option("--full", help="Print the whole report, with advice.")] = False,
    out: Out = None,
    rewrite: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Reorder, place and strip a .tflite model, write it as .tflite or C, and size it.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Size a model, and say whether it fits the budget and the device as it is.

    Labelled --data also gives its accuracy as it stands.
    """
    from mpplanner.cli import metrics, other_back_end, parsing, tables
    from mpplanner.cli.sizing import Sizer
    from mpplanner.report import writing
    from mpplanner.report.document import build_document
    from mpplanner.tools.advice.run import advise

    budget, models = parsing.parse_budget(budget_options), model_options.each()
    targets = _targets(model_options.target)
    is_one = len(models) == 1 and targets is not None and len(targets) == 1
    if (rewrite and (models[1:] or (targets or [])[1:])) or (gate.baseline and not is_one):
        flag = "--baseline" if gate.baseline else "--rewrite"
        raise ArgumentError(f"{flag} is for one model on one target. Run the command for each.")
    baseline, paths = _baseline(context, gate), report or []
    for path in paths:
        writing.renderer_for(path)
        check_writable(path.parent)
        input_files.protect(context, "--report", path)
    folder = None if out is None else RunFolder(context, out)
    if folder:
        folder.check(writing.FILE_NAMES)
    needs_accuracy = bool(gate.metric or (baseline and baseline.drop))
    evaluate = metrics.load(gate.metric)
    sizer = Sizer(data_options, budget, evaluate, gate.max_samples, needs_accuracy)
    models = [replace(x, target=targets[0]) for x in models] if targets else models
    rewritten = sized = None
    if rewrite is not None:
        models[0], rewritten = _rewritten(context, models[0], rewrite, budget)
    if is_one:
        prepared, analysis, unjudged = sizer.one(models[0])
        sized = baseline.judged(unjudged) if baseline else unjudged
        document = build_document(sized, advise(unjudged)) if paths or folder or full else {}
        result = document if full else analysis.to_dict() | _findings(sized)
    else:
        document = result = sizer.side_by_side(models, targets)
    written = []
    if folder:
        with folder.writing() as aside:
            staged = writing.write_every_format(document, aside)
        written = [*map(folder.final, staged), folder.settings]
    written[:0] = [writing.write_document(document, path) for path in paths]
    if rewritten and rewrite:
        rewritten = rewritten.saved_as(rewrite)
    if json:
        print_json(result | ({"rewrite": rewritten.to_dict()} if rewritten else {}))
    else:
        if full or sized is None:
            tables.print_document(document)
        else:
            tables.print_brief(sized)
        if sized and analysis.verdict != "fits":
            if hint := other_back_end.hint(prepared, budget, analysis.verdict):
                say(hint)
            if not document:
                say("--full adds advice, and --report FILE.html adds charts.")
        say_written(written)
        if rewritten:
            say(str(rewritten))
    if result["verdict"] != "fits":
        raise DoesNotFit


def _targets(text: str) -> list[str] | None:
    """None stands for all."""
    names = config_file.listed_targets(text, Path())
    if names[1:] and "all" in map(str.lower, names):
        raise ArgumentError("--target all stands alone. Leave out either it or the other targets.")
    return None if names[0].lower() == "all" else names


def _baseline(context: typer.Context, gate: GateOptions) -> Baseline | None:
    """A config file's max_drop may be meant for a search."""
    if gate.baseline is not None:
        from mpplanner.cli.baseline import Baseline

        return Baseline.read(gate.baseline, gate.max_growth or (), gate.max_drop)
    if gate.max_growth or config_file.is_typed(context, "max_drop"):
        raise ArgumentError(
            f"{'--max-growth' if gate.max_growth else '--max-drop'} needs an earlier run to "
            "compare with. Give --baseline a file that `mpplanner size --json` wrote."
        )
    return None


def _findings(sized: ReportInput) -> Record:
    found = {"accuracy": sized.accuracy, "baseline": sized.baseline}
    judged = dict(zip(("verdict", "reason"), sized.verdict, strict=True))
    return judged | {key: record for key, record in found.items() if record}


def _rewritten(
    context: typer.Context, options: ModelOptions, path: Path, budget: ResourceUtilization
) -> tuple[ModelOptions, Rewritten]:
    """The options that size the new file, which is for TFLite Micro unless a target is named.

    It lies in a temporary folder, so that nothing is written if sizing fails.
    """
    from mpplanner.cli import parsing
    from mpplanner.export.tflite import rewriting
    from mpplanner.readers.cutting import checked_outputs

    input_files.protect(context, "--rewrite", path)
    rewriting.check_destination(path)
    options = replace(options, target="tflm") if options.target == "generic" else options
    trial = Path(context.with_resource(tempfile.TemporaryDirectory()), f"{path.stem}.tflite")
    target, outputs = parsing.parse_target(options), checked_outputs(options.outputs or None)
    result = rewriting.rewrite(Path(options.model), target, trial, budget, outputs)
    return replace(options, model=str(trial), outputs=None), result
