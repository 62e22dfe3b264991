"""One output's error over the held-out samples, and whether it is damaged."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from mpplanner.graph.model import Graph
from mpplanner.planning.fidelity.objective import Head
from mpplanner.planning.fidelity.spreads import (
    MANY_CHANNELS,
    PROBABILITY,
    RARE_GAIN,
    ChannelMoments,
    Spread,
    by_channel,
    event_groups,
    unmasked,
)
from mpplanner.simulation.program import Values

# Of the spread: in values, and in classes' probabilities. docs/fidelity.md has the evidence.
DAMAGING_ERROR, _DAMAGING_SHARES = 0.4, 0.5
_BLURRING_ERROR = 0.2  # with less in most channels, changed answers are near ties
_FEWEST_FOR_RARE = 1000  # values in each channel
_RESTING_ERROR = 1 / 512  # half a step of 8 bits moves the resting values, and no decision
_STANDING_OUT = 3.0  # times the median channel's error
_SOUND_AGREEMENT = 0.9  # class scores that keep this share of their answers are not damaged


@dataclass(frozen=True)
class HeadResult:
    head: Head
    loss: float
    error: float
    agreement: float
    is_damaged: bool
    answers: list[int]
    exact_answers: list[int]


class _Errors:
    """Each channel's squared error in several models, beside the float values' own variance."""

    def __init__(self, axis: int, models: int) -> None:
        self.moments = ChannelMoments(axis)
        self._sums = [torch.zeros((), dtype=torch.float64)] * models
        self._exact = torch.zeros(())

    def add_exact(self, exact: torch.Tensor) -> None:
        self._exact = exact
        self.moments.add(exact)

    def add(self, model: int, changed: torch.Tensor) -> None:
        rows = by_channel(unmasked(self._exact, changed - self._exact), self.moments.axis)
        self._sums[model] = self._sums[model] + rows.float().square().sum(0).cpu()

    def squared(self, model: int) -> torch.Tensor:
        return (self._sums[model] / max(1, self.moments.count)).nan_to_num(math.inf, math.inf)

    def pooled(self, model: int) -> float:
        """All channels as one."""
        variance = self.moments.floored(are_alike=False) if self.moments.count else torch.ones(1)
        variance = self.moments.variance if self.moments.variance.any() else variance
        return math.sqrt(float(self.squared(model).mean() / variance.mean()))


class HeadTally:
    """Give it each chunk's float values, and then each model's."""

    def __init__(self, graph: Graph, head: Head, models: int) -> None:
        self.head = head
        self._last_op = graph.producers[head.shown].op if head.shown != head.tensor else ""
        self._spreads = [(spread, _Errors(spread.axis, models)) for spread in head.spreads]
        self._scores, self._shares = (_Errors(head.class_axis or -1, models) for _ in range(2))
        self._divergences = np.zeros((models, 2))
        self._same: list[list[float]] = [[] for _ in range(models)]
        self._answers: list[list[int]] = [[] for _ in range(models)]
        self._exact_answers: list[int] = []
        self._exact: Values = {}

    def add_exact(self, exact: Values) -> None:
        self._exact = exact
        for errors, stack in self._views(exact):
            errors.add_exact(stack)
        self._exact_answers += self._top_classes(exact)

    def add(self, model: int, changed: Values) -> None:
        head, exact = self.head, self._exact
        for errors, stack in self._views(changed):
            errors.add(model, stack)
        self._answers[model] += self._top_classes(changed)
        if head.class_axis:
            self._divergences[model] += head.divergence(exact[head.tensor], changed[head.tensor])
            self._same[model] += head.same_answers(exact[head.shown], changed[head.shown]).tolist()

    def result(self, model: int) -> HeadResult:
        summed, count = self._divergences[model]
        readings = [_reading(self.head, spread, errors, model) for spread, errors in self._spreads]
        loss = float(summed / max(count, 1)) + sum(reading.loss for reading in readings)
        if self.head.is_classes:
            error, agreement, is_damaged = self._as_classes(model, readings)
        else:
            error = max(reading.error for reading in readings)
            is_damaged = any(reading.is_damaged for reading in readings)
            agreement = max(0.0, 1 - error**2)
            if self.head.class_axis:
                is_damaged |= readings[0].usual > _BLURRING_ERROR and self._has_lost_answers(model)
                same = float(np.mean(self._same[model]))
                # Equal top classes flatter values whose largest is always the same one.
                is_telling = len(set(self._exact_answers)) > 1
                is_telling &= same < _SOUND_AGREEMENT or not is_damaged
                agreement = same if is_telling else min(same, agreement)
        answers = self._answers[model], self._exact_answers
        return HeadResult(self.head, loss, error, agreement, is_damaged, *answers)

    def _as_classes(self, model: int, readings: list[_Reading]) -> tuple[float, float, bool]:
        agreement, shares = float(np.mean(self._same[model])), self._shares.pooled(model)
        is_damaged = self._has_lost_answers(model)
        if self.head.has_peaks:
            # Against a background, most answers stay the same whatever becomes of the rest.
            is_damaged |= any(reading.is_damaged for reading in readings)
            agreement = min(agreement, max(0.0, 1 - shares**2))
        if self._last_op:
            return shares, agreement, is_damaged
        worst = (self._scores.squared(model) / self._scores.moments.floored(are_alike=True)).max()
        return math.sqrt(float(worst)), agreement, is_damaged

    def _has_lost_answers(self, model: int) -> bool:
        """Classes compete, so their probabilities count together, and rare ones for little.

        Where one class has most answers, always giving it would agree too, so fewer may change.
        """
        others = 1 - np.bincount(self._exact_answers).max() / len(self._exact_answers)
        allowed = (1 - _SOUND_AGREEMENT) * (min(1, 2 * others) or 1)
        has_changed = float(np.mean(self._same[model])) < 1 - allowed
        return has_changed and self._shares.pooled(model) >= _DAMAGING_SHARES

    def _views(self, stacks: Values) -> list[tuple[_Errors, torch.Tensor]]:
        head = self.head
        views = [(errors, spread.seen(stacks[head.tensor])) for spread, errors in self._spreads]
        if head.class_axis is None:
            return views
        shown = stacks[head.shown]
        if not self._last_op:
            shares = shown.softmax(head.class_axis or -1)
            views += [(self._scores, shown)] if head.is_classes else []
            return [*views, (self._shares, shares)]
        return [*views, (self._shares, shown.exp() if self._last_op == "log_softmax" else shown)]

    def _top_classes(self, stacks: Values) -> list[int]:
        if self.head.class_axis is None:
            return []
        return stacks[self.head.shown].argmax(self.head.class_axis).flatten().tolist()


class _Reading(NamedTuple):
    loss: float
    error: float  # of the worst channel
    usual: float  # of the median one
    is_damaged: bool


def _reading(head: Head, spread: Spread, errors: _Errors, model: int) -> _Reading:
    squared, count = errors.squared(model), max(1, errors.moments.count)
    variance = spread.variance.maximum(errors.moments.variance)
    counted = spread.weights > 0
    loss = float((squared / variance)[counted] @ spread.weights[counted])
    # One event more or less in one channel of many proves little; in all together it does.
    ratios = (squared / variance.maximum(spread.events**2 / count))[counted]
    worst, median = float(ratios.max()), math.sqrt(float(ratios.median()))
    limit, mean_limit = DAMAGING_ERROR, DAMAGING_ERROR
    if head.class_axis and len(ratios) > MANY_CHANNELS:
        # Among a sound classifier's many logits, some err twice as much as most.
        limit = max(limit, _STANDING_OUT * median)
        limit, mean_limit = (limit, 1.0) if head.is_like_classes else (min(limit, 1.0), mean_limit)
    is_damaged = worst / _luck(ratios, count) >= limit**2 or float(ratios.mean()) >= mean_limit**2
    for height, like in event_groups(spread.events):
        error, usual = float(squared[like].mean()), float(variance[like].mean())
        worst = max(worst, error / usual)
        is_detection = height == PROBABILITY and count >= _FEWEST_FOR_RARE
        limit = _DAMAGING_SHARES / RARE_GAIN if is_detection else DAMAGING_ERROR
        is_damaged |= error - (_RESTING_ERROR * height) ** 2 >= limit**2 * usual
    return _Reading(loss, math.sqrt(worst), median, is_damaged)


def _luck(ratios: torch.Tensor, count: int) -> float:
    """How far the largest of many equal mean squares, of `count` values each, lies above them.

    This is Laurent and Massart's bound for a chi-square, at the chance of one in their number.
    """
    excess = math.log(len(ratios)) / count
    return 1 + 2 * math.sqrt(excess) + 2 * excess
