"""Rounding a layer for an entropy coder: on a step for each channel, and with no clipping.

A coder spends a bit a weight on each halving of the step, and the loss grows with its square. So
the loss is least for the bytes where every weight adds the same amount to it. A channel's step is
then the one `coarseness` of the layer, over the root of that channel's sensitivity.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from mpplanner.hardware.choices import CODED_BITS, WeightChoice
from mpplanner.simulation.quant.compensation import Feedback, compensated_errors
from mpplanner.simulation.quant.covariance import Covariance
from mpplanner.simulation.quant.grid import Coded, Grid, code_range
from mpplanner.simulation.quant.layers import Layer
from mpplanner.simulation.quant.moments import InputStatistics
from mpplanner.simulation.quant.ranges import weight_grid
from mpplanner.simulation.quant.rounding import Rounded, compensated, moved_bias, round_constant

_MOST_STEPS = 124  # to a channel's largest weight; compensation moves it by a few more
_COARSEST = 8  # times a channel's largest weight: all its codes are zero long before
_SAMPLED = 2**13  # weights, for a histogram
_SAMPLED_CHANNELS = 32
_MOST_AT_ONCE = 2**23  # weights


@dataclass(frozen=True, eq=False)
class Stepper:
    """One layer's weights with what is known of its inputs. Channels are (groups, outputs, 1)."""

    layer: Layer
    choice: WeightChoice
    constants: Mapping[str, torch.Tensor]
    inputs: InputStatistics

    def trial(self) -> dict[str, torch.Tensor]:
        """Constants with errors like those of rounding on steps of `trial_steps`."""
        errors = self.layer.kernel(self._unit_errors * self.trial_steps)
        weight = torch.empty_like(self._weight).copy_(self._weight - errors)
        return {self.layer.weight: weight, **self._bias(weight)}

    @cached_property
    def trial_steps(self) -> torch.Tensor:
        sizes = self._matrix.square().mean(2, keepdim=True).sqrt()
        return sizes.clamp(1e-2 * float(sizes.mean()) or 1.0)

    def steps(self, sensitivities: torch.Tensor, coarseness: float) -> torch.Tensor:
        """`sensitivities` are the loss that each channel adds on a step of 1."""
        peaks = self._peaks
        if self.choice.out_axis is None:
            sensitivities, peaks = sensitivities.mean(), peaks.max()
        wanted = coarseness * (self.layer.columns / sensitivities).sqrt()
        return wanted.clamp(peaks / _MOST_STEPS, peaks * _COARSEST).expand_as(self._peaks)

    def likely_codes(self, steps: torch.Tensor) -> np.ndarray:
        """A sample of the codes, with no rounding done."""
        channels, weights, pushes = self._sample
        codes = (weights / steps.flatten()[channels]).add_(pushes).round_().clamp_(-127, 127)
        return codes.to(torch.int8).cpu().numpy()

    def likely_errors(self, steps: torch.Tensor) -> torch.Tensor:
        """As `errors`, with no rounding done. No step does more harm than a row of zeros."""
        return steps.square().minimum(self._signal)

    def likely_errors_at(self, bits: int) -> torch.Tensor:
        """The same at a fixed width, erring low, from a few channels rounded to nearest."""
        axis, stride = self.layer.out_axis, -(-self._peaks.numel() // _SAMPLED_CHANNELS)
        some = self._weight.movedim(axis, 0)[::stride].movedim(0, axis)
        misses = (weight_grid(some, self.choice, bits).snap(some) - some).movedim(axis, 0)
        shares = misses.flatten(1).square().mean(1) / self.trial_steps.flatten()[::stride].square()
        return 12 * shares.mean() * self.trial_steps.square()

    def errors(self, coded: Coded) -> torch.Tensor:
        """Each channel's squared output error, over that of rounding on a step of 1."""
        return self._power(self._matrix - self.layer.matrix(coded.real()))

    def in_steps(self, trials: Sequence[torch.Tensor]) -> list[Rounded]:
        grids, count = list(map(self._grid, trials)), max(1, _MOST_AT_ONCE // self._matrix.numel())
        parts = (grids[start : start + count] for start in range(0, len(grids), count))
        feedback = self.inputs.beam or Feedback.of(self._covariance)
        return [
            Rounded(self._with_fine_zeros(coded), self._bias(coded.real()))
            for part in parts
            for coded in compensated(
                self.layer, self._weight, self.choice, part, feedback, keeps_zeros=True
            )
        ]

    def at_widths(self, widths: Sequence[int]) -> dict[int, Rounded]:
        return round_constant(
            self.constants, self.choice, widths, widths, self.layer, self.inputs, keeps_zeros=True
        )

    @property
    def _weight(self) -> torch.Tensor:
        return self.constants[self.layer.weight]

    @cached_property
    def _matrix(self) -> torch.Tensor:
        return self.layer.matrix(self._weight)

    @cached_property
    def _covariance(self) -> Covariance:
        flat = self.layer.groups, self.layer.columns, self._weight
        return self.inputs.covariance or Covariance.flat(*flat)

    @cached_property
    def _peaks(self) -> torch.Tensor:
        """A channel of zeros takes its neighbours', which keeps its integer bias in range."""
        peaks = self._matrix.abs().amax(2, keepdim=True)
        return torch.where(peaks > 1e-20, peaks, float(peaks.max().clamp(1e-20)))

    @cached_property
    def _misses(self) -> torch.Tensor:
        """As large as those of rounding on a step of 1, and all equally so."""
        generator = torch.Generator().manual_seed(0)
        signs = torch.randint(2, self._matrix.shape, generator=generator, dtype=torch.int8)
        return signs.to(self._matrix).sub_(0.5).div_(3**0.5)

    @cached_property
    def _unit_errors(self) -> torch.Tensor:
        return compensated_errors(self._misses, self._covariance)

    @cached_property
    def _unit_power(self) -> torch.Tensor:
        """Every channel of a group has the same."""
        errors = self._unit_errors[:, :1]
        return (self._covariance.times(errors) * errors).sum(2, keepdim=True)

    @cached_property
    def _signal(self) -> torch.Tensor:
        return self._power(self._matrix)

    @cached_property
    def _sample(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Some weights, each with its channel and the steps by which compensation may move it."""
        count, generator = self._matrix.numel(), torch.Generator().manual_seed(0)
        places = torch.arange(count)
        if count > _SAMPLED:
            places = torch.randint(count, (_SAMPLED,), generator=generator)
        places = places.to(self._matrix.device)
        weights, misses, errors = (
            x.take(places) for x in (self._matrix, self._misses, self._unit_errors)
        )
        return places // self.layer.columns, weights, (misses - errors) * (weights != 0)

    def _power(self, matrix: torch.Tensor) -> torch.Tensor:
        return (self._covariance.times(matrix) * matrix).sum(2, keepdim=True) / self._unit_power

    def _bias(self, weight: torch.Tensor) -> dict[str, torch.Tensor]:
        return moved_bias(self.layer, self.inputs, self.constants, weight)

    def _with_fine_zeros(self, coded: Coded) -> Coded:
        """A channel of zeros is left with its bias, which a device counts in its steps."""
        finest = self._grid(self._peaks / _MOST_STEPS).scale
        is_used = self.layer.matrix(coded.codes).any(2)
        is_used = is_used.view(finest.shape) if finest.ndim else is_used.any()
        scale = coded.grid.scale.where(is_used, finest)
        return Coded(coded.codes, replace(coded.grid, scale=scale))

    def _grid(self, steps: torch.Tensor) -> Grid:
        scale = (
            steps.max() if self.choice.out_axis is None else self.layer.by_channel(steps).clone()
        )
        codes = code_range(CODED_BITS, signed=True, narrow=True)
        return Grid(CODED_BITS, *codes, scale, torch.zeros_like(scale, dtype=torch.int32))
