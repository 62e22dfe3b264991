"""A model's own accuracy, on every sample of some labelled data."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import ArgumentError, DataError
from mpplanner.graph.model import Graph
from mpplanner.planning.config import SearchConfig, sample_limit
from mpplanner.planning.exact.model import is_quantized
from mpplanner.planning.sampling import attach
from mpplanner.readers.source import Source
from mpplanner.simulation.data.binding import Batch, is_array, leaves, to_numpy
from mpplanner.simulation.data.codes import are_bytes
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.labels import Unusable, class_labels, mismatch
from mpplanner.simulation.data.plausibility import first_layers, reads_unchanged, span
from mpplanner.simulation.data.real_labels import (
    decisions,
    labelled_output,
    real_labels,
    rms_errors,
    stacked,
    unlike,
)
from mpplanner.simulation.data.stacking import stack_inputs
from mpplanner.simulation.synthetic.settings import Synthetic
from mpplanner.tools.grading.runners import Engine, FileRunner, runner_for

if TYPE_CHECKING:
    from mpplanner.tools.grading.streams import StreamRunner

_AT_ONCE, _TO_NUMBER_CLASSES = 32, 64  # samples


class NoAccuracyError(DataError):
    """The data is sound, but its labels do not suit the model's outputs."""


@dataclass(frozen=True)
class Grade:
    """doubt: why `top1` or `rmse` may say more about the data than about the model.
    labels: their checksum, by which a gate tells other data from its baseline's.
    """

    engine: Engine
    quantized: bool
    samples: int = 0
    top1: float | None = None
    rmse: list[float] | None = None
    metric: float | None = None
    doubt: str | None = None
    labels: str | None = None
    metric_name: str | None = None


def graded(
    source: Source,
    states: Mapping[str, str],
    data: Any,
    evaluate: Callable[[Any], float] | None,
    most: int | None,
) -> Grade | None:
    """None if there are no labels and no metric."""
    is_coded, streamer = is_quantized(source.graph), None
    if states or source.graph.has_state:
        from mpplanner.tools.grading.streams import StreamRunner

        streamer = StreamRunner.of(source, states)
        source = streamer.source
    attach(feed := Feed(data, most), source, splits=False)
    feed = feed.unthinned() if streamer else feed
    is_given = data is not None and not isinstance(feed.recipe, Synthetic)
    batches = feed.batches(source.signature) if is_given else iter(())
    first = next(batches, None)
    is_labelled = first is not None and first[1].labels is not None
    if not is_labelled and evaluate is None:
        return None
    runner = streamer or runner_for(source)
    grade = Grade(runner.engine, is_coded)
    if first is not None and is_labelled:
        try:
            batches, names = itertools.chain([first], batches), feed.origin.classes
            if isinstance(runner, FileRunner):
                grade = _on_labels(grade, source, runner, batches, most, names)
            else:
                grade = _on_streams(grade, runner, batches, most, names)
        except DataError as error:
            if evaluate is None:
                raise
            cautions.warn(f"The labels are not used, so no accuracy is measured. {error}")
    if evaluate is not None:
        from mpplanner.tools.grading.module import as_module

        module = as_module(source, runner) if isinstance(runner, FileRunner) else runner.module()
        grade = replace(grade, metric=evaluate(module), metric_name=evaluate.__name__)
        if grade.metric == np.inf:
            raise ArgumentError("--metric gives infinity, which passes any gate. Make it finite.")
    if grade.doubt:
        cautions.warn(f"Either the model is ruined or the data does not suit it. {grade.doubt}")
    return grade


def _on_labels(
    grade: Grade,
    source: Source,
    runner: FileRunner,
    batches: Iterable[tuple[str, Batch]],
    most: int | None,
    names: Mapping[int, str],
) -> Grade:
    graph, decider = runner.graph, class_output(runner.graph)
    labels: list[int | None] = []
    reals: list[np.ndarray | None] = []
    answers, found, unusable = [], [], None
    for where, batch in batches:
        given = {k: to_numpy(x) for k, x in leaves(batch.arguments).items() if is_array(x)}
        stacks = stack_inputs(graph, given, where)
        if not (count := len(next(iter(stacks.values())))):
            raise DataError(f"{where.capitalize()} is empty. Give it at least one sample.")
        if not reals:
            runner.check_range(stacks)
            if not grade.quantized:
                _warn_of_scale(source, stacks)
        classes = class_labels(batch.labels, count, graph, where)
        if isinstance(classes, Unusable):
            unusable, classes = classes, [None] * count
        wanted = count if most is None else min(count, most - len(labels))
        labels += classes[:wanted]
        reals += real_labels(batch.labels, count, graph)[:wanted]
        stacks = {name: stack[:wanted] for name, stack in stacks.items()}
        valued = None if reals[-1] is None else labelled_output(graph, reals[-1].size)
        if valued is None and (decider is None or None in classes):
            break
        for start in range(0, wanted, _AT_ONCE):
            results = runner.run({k: x[start : start + _AT_ONCE] for k, x in stacks.items()})
            answers += [] if decider is None else [_answers(results[decider])]
            found += [results[valued]] if valued else []
        if len(labels) == most:
            break
    grade = replace(grade, samples=len(labels))
    if decider is not None and None not in labels:
        return _with_top1(grade, np.array(labels), np.concatenate(answers), names)
    if (values := stacked(reals)) is not None:
        outputs = np.concatenate(found)
        if (said := decisions(outputs, values, outputs)) is not None:
            return _with_top1(grade, values.ravel().astype(int), said, names)
        grade, doubt = replace(grade, labels=_checksum(values)), unlike(outputs, values)
        return replace(
            grade, rmse=rms_errors(outputs, values), doubt=doubt.cause if doubt else None
        )
    raise NoAccuracyError(
        unusable.cause if unusable else "No output gives one class for each sample. Pass --metric."
    )


def _on_streams(
    grade: Grade,
    runner: StreamRunner,
    batches: Iterable[tuple[str, Batch]],
    most: int | None,
    names: Mapping[int, str],
) -> Grade:
    streams = runner.streams(batches, most or sample_limit(SearchConfig()))
    decider = class_output(runner.source.graph)
    if decider is None or any(None in stream.labels for stream in streams):
        raise NoAccuracyError(
            "A model with state needs a class label and a score for each class at each step. "
            "For another metric, pass --metric."
        )
    labels, outputs = zip(*runner.run(streams, decider), strict=True)
    right, said = np.concatenate(labels), _answers(np.concatenate(outputs))
    return _with_top1(replace(grade, samples=len(right)), right, said, names)


def _answers(stack: np.ndarray) -> np.ndarray:
    rows = stack.reshape(len(stack), -1)
    return rows.argmax(1) if rows.shape[1] > 1 else rows[:, 0]


def _with_top1(
    grade: Grade, right: np.ndarray, said: np.ndarray, names: Mapping[int, str]
) -> Grade:
    grade, doubt = (
        replace(grade, labels=_checksum(right)),
        mismatch(right, said, "The model", names),
    )
    return replace(grade, top1=float(np.mean(right == said)), doubt=doubt.cause if doubt else None)


def _checksum(labels: np.ndarray) -> str:
    return hashlib.sha256(labels.astype("<f4").tobytes()).hexdigest()[:16]


def class_output(graph: Graph) -> str | None:
    """The first that holds a score for each class, or the number of one."""
    for tensor in (graph.tensors[name] for name in graph.outputs):
        is_scores = tensor.is_real and 1 < tensor.elements == max(tensor.shape, default=0)
        if is_scores or (not tensor.is_real and tensor.elements == 1):
            return tensor.name
    return None


def best_labels(
    source: Source, batches: Iterable[np.ndarray], labellings: list[list[int]]
) -> list[int]:
    """The numbering of the classes that the model bears out on the first samples."""
    if len(labellings) == 1:
        return labellings[0]
    runner, graph = runner_for(source), source.graph
    answers: list[int] = []
    for batch in batches:
        results = runner.run(stack_inputs(graph, {graph.inputs[0]: batch}, "batch 0"))
        answers += results[str(class_output(graph))].reshape(len(batch), -1).argmax(1).tolist()
        if len(answers) >= _TO_NUMBER_CLASSES:
            break
    return max(labellings, key=lambda labels: np.equal(labels[: len(answers)], answers).sum())


def _warn_of_scale(source: Source, stacks: Mapping[str, np.ndarray]) -> None:
    """Pixels that were not scaled may cost accuracy and still beat chance."""
    graph = source.graph
    for name, stack in stacks.items():
        values = stack[:_AT_ONCE].reshape(-1)
        if (
            not graph.tensors[name].is_real
            or not np.isfinite(values).all()
            or not are_bytes(values)
        ):
            continue
        for layer in first_layers(graph, name, source.values):
            if reads_unchanged(graph, layer) and (misfit := layer.misfit(values, least=0)):
                cautions.warn(
                    f"Input {name!r} spans {span(values)}, which is {misfit}. The accuracy holds "
                    "only with --scale, --mean and --std as in training."
                )
                return
