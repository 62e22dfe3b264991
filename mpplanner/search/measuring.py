"""Running whole quantized models beside the float one, on the held-out samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.data.samples import SampleStore
from mpplanner.quant.modules import QuantizedModel
from mpplanner.runnable.chunks import chunks
from mpplanner.runnable.program import Program, Values
from mpplanner.search.fidelity import Fidelity
from mpplanner.search.objective import Head
from mpplanner.search.padding import Padding
from mpplanner.search.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class Bench:
    """What fidelity is measured with. A plan keeps it, to measure itself again once tuned."""

    program: Program
    heads: tuple[Head, ...]
    store: SampleStore
    is_held_out: bool


def measure(
    bench: Bench, models: Sequence[QuantizedModel], progress: Progress = silent
) -> list[Fidelity]:
    store = bench.store
    wanted = list({name: None for head in bench.heads for name in (head.tensor, head.shown)})
    advance = progress("Measuring", len(store) * len(models))
    exact_tally, tallies = _Tally(bench.heads), [_Tally(bench.heads) for _ in models]
    for stacks in chunks(bench.program, store):
        padding = Padding.of(bench.program.graph, stacks)
        exact = _unpadded(bench.program.run(stacks, wanted=wanted), padding)
        exact_tally.add(exact, exact)
        for model, tally in zip(models, tallies, strict=True):
            tally.add(exact, _unpadded(model.run(stacks, wanted), padding))
            advance(len(next(iter(stacks.values()))))
    names = {"kl" if head.class_axis else "mse": None for head in bench.heads}
    return [
        Fidelity(
            loss=tally.loss,
            agreement=float(np.mean([np.mean(each) for each in tally.agreements])),
            samples=len(store),
            metric=tally.accuracy(store.labels),
            float_metric=exact_tally.accuracy(store.labels),
            loss_name="+".join(names),
            held_out=bench.is_held_out,
        )
        for tally in tallies
    ]


def _unpadded(stacks: Values, padding: Padding) -> Values:
    return {name: padding.without(stack) for name, stack in stacks.items()}


class _Tally:
    def __init__(self, heads: Sequence[Head]) -> None:
        self.heads = heads
        # Class scores, where the model has any, say whether it gives the same answers.
        self.deciding = [head for head in heads if head.class_axis] or list(heads)
        self.parts = np.zeros((len(heads), 2))
        self.agreements: list[list[float]] = [[] for _ in self.deciding]
        self.answers: list[int] = []

    def add(self, exact: Values, changed: Values) -> None:
        self.parts += [
            head.loss_parts(exact[head.tensor], changed[head.tensor]) for head in self.heads
        ]
        for head, agreements in zip(self.deciding, self.agreements, strict=True):
            agreements += head.agreement(exact[head.shown], changed[head.shown]).tolist()
        first = self.deciding[0]
        if first.class_axis:
            self.answers += changed[first.shown].argmax(first.class_axis).flatten().tolist()

    @property
    def loss(self) -> float:
        loss = float((self.parts[:, 0] / self.parts[:, 1].clip(min=1e-30)).sum())
        return math.inf if math.isnan(loss) else max(loss, 0.0)

    def accuracy(self, labels: Sequence[int | None]) -> float | None:
        if len(self.answers) != len(labels) or None in labels:
            return None
        return float(np.mean(np.equal(self.answers, np.array(labels))))
