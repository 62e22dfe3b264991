"""Running whole quantized models beside the float one, on the held-out samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mpplanner.planning.fidelity.objective import Head
from mpplanner.planning.fidelity.result import Fidelity
from mpplanner.planning.fidelity.tallying import HeadResult, HeadTally
from mpplanner.planning.progress import Progress, silent
from mpplanner.planning.scoring.padding import Padding
from mpplanner.simulation.data.binding import Origin
from mpplanner.simulation.data.real_labels import decisions, labelled_output, rms_errors, stacked
from mpplanner.simulation.data.samples import SampleStore
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.reference import FloatOutputs
from mpplanner.simulation.stream_samples import StreamStore, run_streams

Labels = Sequence[int | None]
Chunk = tuple[Padding, Values, Iterator[Values]]  # with the float results, then each model's


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What fidelity is measured with. A plan keeps it, to measure itself again once tuned."""

    exact: FloatOutputs
    heads: tuple[Head, ...]
    store: SampleStore
    is_held_out: bool
    origin: Origin = field(default_factory=Origin)

    @property
    def program(self) -> Program:
        return self.exact.program


def float_outputs(program: Program, heads: Sequence[Head]) -> FloatOutputs:
    return FloatOutputs(program, (name for head in heads for name in (head.tensor, head.shown)))


def measure(
    held_out: HeldOut, models: Sequence[CodedModel], progress: Progress = silent
) -> list[Fidelity]:
    graph, (labels, chunks) = held_out.program.graph, _runs(held_out, models)
    advance = progress("Measuring", len(labels) * len(models))
    tallies = [HeadTally(graph, head, len(models)) for head in held_out.heads]
    errors = _LabelErrors(held_out, len(models))
    for padding, results, runs in chunks:
        errors.add(-1, results)
        exact = _unpadded(results, padding)
        for tally in tallies:
            tally.add_exact(exact)
        for index, whole in enumerate(runs):
            errors.add(index, whole)
            changed = _unpadded(whole, padding)
            for tally in tallies:
                tally.add(index, changed)
            advance(len(next(iter(results.values()))))
    return [
        errors.added_to(_fidelity(held_out, [x.result(index) for x in tallies], labels), index)
        for index in range(len(models))
    ]


def _runs(held_out: HeldOut, models: Sequence[CodedModel]) -> tuple[Labels, Iterator[Chunk]]:
    """A model with state runs through whole streams on its own state, so that any drift shows."""
    store, program = held_out.store, held_out.program

    def of_samples(stacks: Values, results: Values) -> Chunk:
        runs = (model.run(stacks, list(results)) for model in models)
        return Padding.of(program.graph, stacks), results, runs

    if not isinstance(store, StreamStore):
        return store.labels, itertools.starmap(of_samples, held_out.exact.of(store))
    names = held_out.exact.names
    exact, labels = store.exact(program, names)
    streams = [run_streams(program, model.streamer(names), store.streams) for model in models]
    return labels, ((Padding(None), x, (next(each)[1] for each in streams)) for x in exact)


class _LabelErrors:
    """Several models against labels that are real values. Model -1 is the float one."""

    def __init__(self, held_out: HeldOut, models: int) -> None:
        self._labels = labels = stacked(held_out.store.real_labels)
        graph = held_out.program.graph
        self._output = None if labels is None else labelled_output(graph, labels.shape[1])
        self._found: list[list[np.ndarray]] = [[] for _ in range(models + 1)]

    def add(self, model: int, results: Values) -> None:
        if self._output is not None and self._output in results:
            self._found[model].append(results[self._output].detach().double().cpu().numpy())

    def added_to(self, fidelity: Fidelity, model: int) -> Fidelity:
        if self._labels is None or not self._found[model]:
            return fidelity
        found = [np.concatenate(self._found[x]) for x in (model, -1)]
        said = [decisions(x, self._labels, found[1]) for x in found]
        if said[0] is not None:
            metric, float_metric = (float(np.mean(x == self._labels.ravel())) for x in said)
            return replace(fidelity, metric=metric, float_metric=float_metric)
        own, exact = (rms_errors(x, self._labels) for x in found)
        return replace(fidelity, rmse=own, float_rmse=exact)


def _unpadded(stacks: Values, padding: Padding) -> Values:
    return {name: padding.without(stack) for name, stack in stacks.items()}


def _fidelity(held_out: HeldOut, results: Sequence[HeadResult], labels: Labels) -> Fidelity:
    heads = held_out.heads
    uses = {"kl": any(x.class_axis for x in heads), "mse": any(x.spreads for x in heads)}
    first = next((x for x in results if x.head.class_axis), results[0])
    metric, float_metric = _accuracy(first.answers, labels), _accuracy(first.exact_answers, labels)
    # Tuning on labels may rightly lead away from the float model.
    is_as_accurate = metric is not None and metric >= (float_metric or 0) and first.head.is_classes
    damaged = [x for x in results if x.is_damaged and not (x is first and is_as_accurate)]
    loss = sum(result.loss for result in results)
    return Fidelity(
        loss=math.inf if math.isnan(loss) else max(loss, 0.0),
        agreement=min(result.agreement for result in results),
        samples=len(labels),
        metric=metric,
        float_metric=float_metric,
        loss_name="+".join(name for name, is_used in uses.items() if is_used),
        held_out=held_out.is_held_out,
        synthetic=held_out.origin.is_synthetic,
        data=held_out.origin.description,
        outputs={name: result.error for result in results for name in result.head.outputs},
        damaged=[n for x in sorted(damaged, key=lambda x: -x.error) for n in x.head.outputs],
    )


def _accuracy(answers: Sequence[int], labels: Labels) -> float | None:
    if len(answers) != len(labels) or None in labels:
        return None
    return float(np.mean(np.equal(answers, np.array(labels))))
