"""Moving drafts, by gradient descent, until the model's tensors behave as on its own data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mpplanner.simulation.program import Program
from mpplanner.simulation.synthetic.inputs import InputModel
from mpplanner.simulation.synthetic.knowledge import Knowledge, NormStatistics

_RATES = {"pictures": 0.01, "signals": 0.02}  # of the input's range, for each step
_GAIN_RATE = 0.15  # of a channel's log gain
# How fast a signal's single values move beside its offsets. Extremes alone would draw spikes.
_DETAIL_BY_MOMENTS, _DETAIL_BY_RANGES = 0.25, 0.03
_LAST_RATE = 0.15  # of the first
_COARSENESS = (1, 2, 4, 8)
_CLASS_WEIGHT = 0.007  # beside the mean of the other terms
_LEAST_SPREAD = 1e-2
_SUREST = 20.0  # the log-odds that a trained classifier gives a clear sample


def matched(
    program: Program,
    models: Mapping[str, InputModel],
    known: Knowledge,
    drafts: Mapping[str, np.ndarray],
    steps: int,
    classes: tuple[str, np.ndarray] | None,
) -> dict[str, np.ndarray]:
    """`drafts` are one group's stacks. `classes` names the class scores, and one for each draft."""

    def loss(inputs: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
        misfit = _Misfit(known)
        found = program.run(inputs, observe=misfit, wanted=classes[:1] if classes else ())
        if not misfit.terms:
            return None
        of_classes = _class_misfit(found[classes[0]], classes[1]) if classes else 0
        return torch.stack(misfit.terms).mean() + _CLASS_WEIGHT * of_classes

    detail = _DETAIL_BY_MOMENTS if known.moments else _DETAIL_BY_RANGES
    return _descended(models, drafts, steps, detail, loss)


def convincing(
    program: Program,
    models: Mapping[str, InputModel],
    drafts: Mapping[str, np.ndarray],
    steps: int,
    classes: tuple[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Drafts that the model takes for these classes, from barely to as surely as a clear sample.

    A classifier answers mere drafts faintly. Ranges from those alone clip real scores into ties.
    """
    name, wanted = classes[0], torch.as_tensor(classes[1])[:, None]
    leads = torch.linspace(_SUREST, 0, len(wanted))

    def loss(inputs: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
        scores = program.run(inputs, wanted=(name,))[name].flatten(1)
        lead = scores.gather(1, wanted)[:, 0] - scores.scatter(1, wanted, -math.inf).logsumexp(1)
        return (leads - lead).relu().mean() if scores.requires_grad else None

    return _descended(models, drafts, steps, _DETAIL_BY_MOMENTS, loss)


def _descended(
    models: Mapping[str, InputModel],
    drafts: Mapping[str, np.ndarray],
    steps: int,
    detail: float,
    loss_of: Callable[[Mapping[str, torch.Tensor]], torch.Tensor | None],
) -> dict[str, np.ndarray]:
    stacks = {name: torch.from_numpy(stack) for name, stack in drafts.items()}
    moved = {
        n: _Moved(models[n], stack, detail)
        for n, stack in stacks.items()
        if models[n].is_adjustable
    }
    parameters = [change for each in moved.values() for change in each.changes]
    optimizer = torch.optim.Adam(parameters, betas=(0.5, 0.9), eps=1e-12)
    for step in range(steps):
        if (loss := loss_of(stacks | {name: x.stack() for name, x in moved.items()})) is None:
            break
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        for gradient in (x.grad for x in parameters if x.grad is not None):
            gradient.nan_to_num_(0, 0, 0)
        optimizer.param_groups[0]["lr"] = 1 - (1 - _LAST_RATE) * step / steps
        optimizer.step()
    with torch.no_grad():
        return dict(drafts) | {name: x.stack().contiguous().numpy() for name, x in moved.items()}


def _class_misfit(scores: torch.Tensor, classes: np.ndarray) -> torch.Tensor:
    """Up to a point: samples of which the model is sure would show no width's cost."""
    scores = scores.flatten(1)
    errors = functional.cross_entropy(scores, torch.as_tensor(classes), reduction="none")
    return errors.clamp(min=min(1, math.log(scores.shape[1]) / 4)).mean()


class _Moved:
    """A draft plus changes at several resolutions, so that broad shapes move as fast as detail."""

    def __init__(self, model: InputModel, draft: torch.Tensor, detail: float) -> None:
        self._detail = detail
        self._low, self._high = torch.tensor(model.low), torch.tensor(model.high)
        self._draft, self._axis = draft, model.channel_axis if model.kind == "pictures" else None
        self._span = (self._high - self._low) * _RATES[model.kind]
        self.changes = [torch.zeros_like(draft)]
        if self._axis is not None:
            count, channels, *sides = draft[:, 0].movedim(self._axis, 1).shape
            coarse = ([math.ceil(side / factor) for side in sides] for factor in _COARSENESS)
            self.changes = [torch.zeros(count, channels, *sizes) for sizes in coarse]
        else:
            # All samples share an offset and a gain for each channel, which move faster.
            shared = [
                size if at == model.channel_axis else 1 for at, size in enumerate(draft.shape[1:])
            ]
            self.changes += [torch.zeros(shared), torch.zeros(shared)]
        for change in self.changes:
            change.requires_grad_()

    def stack(self) -> torch.Tensor:
        if self._axis is None:
            own, offset, gain = self.changes
            centre = self._draft.mean(0)
            change = (
                own * self._detail
                + offset
                + (self._draft - centre) * torch.expm1(gain * _GAIN_RATE) / self._span
            )
        else:
            change = self.changes[-1]
            for finer in reversed(self.changes[:-1]):
                change = finer + functional.interpolate(change, finer.shape[2:], mode="bilinear")
            change = change * 0.5 + change.mean(1, keepdim=True) * 0.5  # more shade than tint
            change = change.movedim(1, self._axis)[:, None]
        return torch.clamp(self._draft + change * self._span, self._low, self._high)


class _Misfit:
    """Observes a run, and gathers a term for each tensor of which something is known."""

    def __init__(self, known: Knowledge) -> None:
        self._known = known
        self.terms: list[torch.Tensor] = []

    def __call__(self, name: str, value: torch.Tensor) -> torch.Tensor:
        if not value.requires_grad:
            return value
        if name in self._known.moments:
            value, term = _MomentsMisfit.apply(value, self._known.moments[name])
            self.terms.append(term)
        elif name in self._known.ranges:
            low, high = self._known.ranges[name]
            rows = value.flatten(1)  # none is to pass an end, and one is to reach it
            ends = torch.stack((-rows.amin(1) + low, rows.amax(1) - high)) / (high - low)
            self.terms.append(ends.relu().square().mean() + ends.amax(1).square().mean())
        return value


class _MomentsMisfit(torch.autograd.Function):
    """Passes a stack on, with its misfit. Written out, its gradient is two passes over memory."""

    @staticmethod
    def forward(ctx: Any, value: torch.Tensor, target: NormStatistics) -> tuple[torch.Tensor, ...]:
        shape, count = (-1, *[1] * (value.ndim - 3)), value.numel()
        wanted, std = (torch.tensor(x).float().view(shape) for x in (target.mean, target.std))
        found = torch.batch_norm_update_stats(value.flatten(0, 1), None, None, 0.0)
        mean, variance = (x.view(shape) for x in found)
        is_alive = std > 0
        std = torch.where(is_alive, std, 1)
        spread = (variance / std**2 + _LEAST_SPREAD**2).sqrt()
        offset, excess = is_alive * (mean - wanted) / std, is_alive * (spread - 1)
        slope = 2 * excess / (spread * std**2 * count)
        ctx.save_for_backward(value, slope, 2 * offset / (std * count) - slope * mean)
        return value.view_as(value), (offset**2 + excess**2).mean()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor, weight: torch.Tensor) -> tuple[Any, None]:
        value, slope, shift = ctx.saved_tensors
        return torch.addcmul(gradient, value, weight * slope).add_(weight * shift), None
