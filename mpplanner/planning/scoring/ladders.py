"""The candidates of a layer that can be coded. All are predicted, and a few are then rounded.

One trial of rounding noise is scored like any candidate. It gives each channel's sensitivity, and
so the score of any other error of this layer, with no further run of the model.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mpplanner.device import rates
from mpplanner.hardware.choices import CODED_BITS, Candidates, coded_width, is_coded
from mpplanner.simulation.program import Values
from mpplanner.simulation.quant.moments import InputStatistics
from mpplanner.simulation.quant.rounding import Rounded
from mpplanner.simulation.quant.steps import Stepper

_RUNG = 2**0.25  # between coarsenesses: a quarter of a bit a weight
_MOST_RUNGS, _LEAST_RISE = 64, 0.04  # bits a weight, from one rung to the next
_COARSEST = 3.0  # steps in root mean squares of the weights: about 0.4 bits each
_MOST_TRIES, _NEAR_ENOUGH = 6, 0.012  # bits a weight
_FILLS = (0.5, 0.8, 0.92, 1.0)
_SMALL = 2**15  # weights
_FLOORS = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 4, 16])


@dataclass(frozen=True, eq=False)
class ChannelCosts:
    """What a trial costs each sample through each channel, as (samples, channels)."""

    whole: np.ndarray
    by_position: np.ndarray  # the same as if errors did not add up over positions: far less noisy

    @property
    def by_sample(self) -> np.ndarray:
        """With every channel counting alike."""
        means = self.by_position.mean(0)
        return (self.whole / (means + 0.1 * means.mean() + 1e-300)).sum(1)

    def means(self, weights: np.ndarray) -> np.ndarray:
        """Each channel's cost on other samples, with these weighed as given.

        The channels' shares come from `by_position`. A few samples leave many channels idle that
        others will use, so all get a floor: the one that best foretells each sample from the rest.
        """
        costs, count = self.by_position * weights[:, None], len(weights)
        if not 0 < costs.mean() < np.inf:
            return np.full(costs.shape[1], 1e-30 if np.isfinite(costs.mean()) else 1e30)
        costs /= costs.mean()
        means = costs.mean(0)
        others = (count * means - costs) / max(1, count - 1)
        # At equal bytes, the loss is the mean of true over assumed, times the geometric mean.
        losses = [(costs / (others + x)).mean() * np.exp(np.log(means + x).mean()) for x in _FLOORS]
        floor = _FLOORS[np.argmin(losses)]
        return (means + floor) * (self.whole * weights[:, None] / (others + floor)).mean()


class Ladder:
    """A rung is a coarseness. Before it is rounded, its width and its score are estimates."""

    def __init__(self, candidates: Candidates, stepper: Stepper, trial_costs: np.ndarray) -> None:
        self._candidates, self._stepper, self._name = candidates, stepper, stepper.choice.name
        self._elements = candidates.graph.tensors[self._name].elements
        steps = stepper.trial_steps
        costs = torch.from_numpy(trial_costs).view(steps.shape) / steps.cpu().double().square()
        self._sensitivities = costs.clamp(1e-30, 1e30).to(steps)
        self._rounded: dict[float, tuple[Rounded, float]] = {}  # by likely width, with its score
        self._between: dict[float, torch.Tensor] = {}  # as `_rungs`, for one budget each

    @cached_property
    def likely(self) -> dict[Any, float]:
        """The score of each rung by its likely width, and of each narrow fixed width."""
        stepper = self._stepper
        scores = {x: self._score(stepper.likely_errors(y)) for x, y in self._rungs.items()}
        # Where every width is compressed, a fixed one is only a worse step.
        is_packed = self._candidates.tpc.storage.compression == "none"
        narrow = (x for x in stepper.choice.bits if x < CODED_BITS and is_packed)
        return scores | {bits: self._score(stepper.likely_errors_at(bits)) for bits in narrow}

    def around(self, width: float, reach: int = 1) -> list[float]:
        """The likely widths of the rungs within `reach` of a likely or true width, and its own."""
        if not is_coded(width) and width not in self.likely:
            return list(self._rungs)[-reach:]
        width, rungs = self._likely_width(width), list(self._rungs)
        at = min(range(len(rungs)), key=lambda at: abs(rungs[at] - width))
        near = rungs[max(0, at - reach) : at + reach + 1]
        return near if is_coded(width) else [width, rungs[at]]

    def packed_near(self, width: float, reach: int) -> list[float]:
        """The fixed widths within `reach` bits. A small layer is soon rounded at all of them."""
        most = CODED_BITS if self._elements <= _SMALL else reach * 1.5
        return [
            x for x in self.likely if not is_coded(x) and abs(x - min(width, CODED_BITS)) < most
        ]

    def finer(self, width: float, size: float) -> list[float]:
        """The likely widths of new rungs above a rounded one, that take up to `size` more bytes."""
        low, more = self._likely_width(width), 8 * size / self._elements
        high = min((x for x in self._rungs if x > low), default=low)
        shares = [x * more / (high - low) for x in _FILLS if x * more < high - low]
        steps = self._steps(low), self._steps(high)
        new = {low + x * (high - low): steps[0] * (steps[1] / steps[0]) ** x for x in shares}
        self._between |= new
        return list(new)

    def rounded(self, likely_widths: Iterable[Any]) -> dict[Any, tuple[Rounded, float]]:
        """These candidates by their true widths, each with its score."""
        wanted = sorted(set(likely_widths))
        new = [x for x in wanted if x not in self._rounded]
        coded, fixed = [x for x in new if is_coded(x)], [x for x in new if not is_coded(x)]
        found = self._stepper.at_widths(fixed) if fixed else {}
        stepped = self._stepper.in_steps(list(map(self._steps, coded)))
        found |= zip(coded, map(self._with_rate, stepped), strict=True)
        self._rounded |= {width: (x, self.score(x)) for width, x in found.items()}
        return {self._rounded[x][0].coded.width: self._rounded[x] for x in wanted}

    def again(self, width: float, constants: Values, inputs: InputStatistics) -> Rounded | None:
        """Slightly other weights, on the finest steps near those of a rung that keep its width."""
        stepper = replace(self._stepper, constants=constants, inputs=inputs)
        steps, factor, best = self._steps(self._likely_width(width)), 1.0, None
        for _ in range(_MOST_TRIES):
            found = self._with_rate(*stepper.in_steps([steps * factor]))
            spare = width - found.coded.width
            if spare >= 0 and (best is None or found.coded.width > best.coded.width):
                best = found
            if 0 <= spare < _NEAR_ENOUGH:
                break
            factor *= 2 ** (_NEAR_ENOUGH / 2 - spare)  # halving a step costs a bit
        return best

    def score(self, rounded: Rounded) -> float:
        return self._score(self._stepper.errors(rounded.coded))

    def _steps(self, likely_width: float) -> torch.Tensor:
        return (self._rungs | self._between)[likely_width]

    def _likely_width(self, width: float) -> float:
        return next((x for x, y in self._rounded.items() if y[0].coded.width == width), width)

    def _score(self, errors: torch.Tensor) -> float:
        return float((self._sensitivities.double() * errors).sum())

    def _with_rate(self, rounded: Rounded) -> Rounded:
        codes = rounded.coded.codes.cpu().numpy()
        rate = coded_width(rates.coded_bytes(self._candidates, self._name, codes), self._elements)
        return replace(rounded, coded=replace(rounded.coded, rate=rate))

    @cached_property
    def _rungs(self) -> dict[float, torch.Tensor]:
        """Each one's steps by its likely width, narrowest first."""
        stepper, rungs, last = self._stepper, dict[float, torch.Tensor](), 0.0
        unit = self._score(stepper.trial_steps.square()) / self._elements
        least = rates.least_bytes(self._candidates, self._name)
        for rung in range(_MOST_RUNGS):
            steps = stepper.steps(self._sensitivities, _COARSEST * unit**0.5 / _RUNG**rung)
            rate = rates.likely_rate(self._candidates, stepper.likely_codes(steps))
            size = least + math.ceil(rate * self._elements / 8)
            if (width := coded_width(size, self._elements)) > last + _LEAST_RISE or not rungs:
                rungs[width], last = steps, width
        return rungs
