"""Running whole quantized models beside the float one, on the held-out samples."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from mpplanner.quant.modules import QuantizedModel
from mpplanner.runnable.chunks import chunks
from mpplanner.runnable.program import Values
from mpplanner.search.fidelity import Fidelity
from mpplanner.search.job import Job


def measure(job: Job, models: Sequence[QuantizedModel]) -> list[Fidelity]:
    store = job.samples.held_out
    wanted = list({name: None for head in job.heads for name in (head.tensor, head.shown)})
    advance = job.progress("Measuring", len(store) * len(models))
    exact_tally, tallies = _Tally(job), [_Tally(job) for _ in models]
    for stacks in chunks(job.program, store):
        exact = job.program.run(stacks, wanted=wanted)
        exact_tally.add(exact, exact)
        for model, tally in zip(models, tallies, strict=True):
            tally.add(exact, model.run(stacks, wanted))
            advance(len(exact[wanted[0]]))
    names = {"kl" if head.class_axis else "mse": None for head in job.heads}
    return [
        Fidelity(
            loss=tally.loss,
            agreement=float(np.mean(tally.agreements)),
            samples=len(store),
            metric=tally.accuracy(store.labels),
            float_metric=exact_tally.accuracy(store.labels),
            loss_name="+".join(names),
            held_out=job.samples.is_held_out,
        )
        for tally in tallies
    ]


class _Tally:
    def __init__(self, job: Job) -> None:
        self.heads = job.heads
        # Class scores, where the model has any, say whether it gives the same answers.
        self.deciding = [head for head in job.heads if head.class_axis] or list(job.heads)
        self.parts = np.zeros((len(job.heads), 2))
        self.agreements: list[float] = []
        self.answers: list[int] = []

    def add(self, exact: Values, changed: Values) -> None:
        self.parts += [
            head.loss_parts(exact[head.tensor], changed[head.tensor]) for head in self.heads
        ]
        each = [head.agreement(exact[head.shown], changed[head.shown]) for head in self.deciding]
        self.agreements += torch.stack(each).mean(0).tolist()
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
