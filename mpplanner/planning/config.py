"""Settings of a search."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Literal

from mpplanner._util import units
from mpplanner.errors import ArgumentError


@dataclass(frozen=True)
class Effort:
    samples: int  # read from the data, unless the user sets another limit
    rows: int  # per covariance, for each of its columns
    probes: int  # backward passes per scoring sample
    finalists: int  # solver plans that are run whole
    tries_ranges: bool = True  # whether scores also choose among activation ranges
    refines: bool = False  # whether the chosen plan is rounded again, layer after layer


EFFORTS = {
    "fast": Effort(samples=256, rows=2, probes=1, finalists=1, tries_ranges=False),
    "default": Effort(samples=1024, rows=8, probes=1, finalists=2),
    "thorough": Effort(samples=4096, rows=8, probes=3, finalists=4, refines=True),
}


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """How `search` works. The same settings, model and data give the same plan.

    effort: trades time for accuracy.
    max_samples: how many samples to use at most; by default 256, 1024 or 4096, by effort.
    time_limit: seconds for the solver, in all. A plan that it cuts short is marked "feasible".
    device: where PyTorch calibrates and scores.
    device_limits: whether the target's own memories bind, beside the budget.
    progress: whether to draw progress bars on standard error.
    loss: what the outputs are: "kl" for class scores, "mse" for other values, or "auto".
    memory_limit: for what calibration and scoring hold beside the weights. Where the whole model
        would need more, they go through it a block at a time.
    cache: whether rounded weights and scores are kept on disk, for later budgets.
    distributed: whether the processes of torchrun or torch.distributed share the work. They must
        then all search together, on the same data.
    stream_input: for standalone C, the picture arrives row by row and is never held whole.
    """

    effort: Literal["fast", "default", "thorough"] = "default"
    seed: int = 0
    max_samples: int | None = None
    time_limit: float | None = 120.0
    device: str = "cpu"
    device_limits: bool = True
    progress: bool = False
    loss: Literal["auto", "kl", "mse"] = "auto"
    memory_limit: int | str = "1 GiB"
    cache: bool = True
    distributed: bool = True
    stream_input: bool = False

    def __post_init__(self) -> None:
        samples, seconds = self.max_samples, self.time_limit
        checks = {
            "effort": (self.effort in tuple(EFFORTS), "'fast', 'default' or 'thorough'"),
            "loss": (self.loss in ("auto", "kl", "mse"), "'auto', 'kl' or 'mse'"),
            "seed": (isinstance(self.seed, int) and 0 <= self.seed < 2**63, "a whole number"),
            "max_samples": (
                samples is None or (isinstance(samples, numbers.Integral) and samples > 0),
                "a positive integer or None",
            ),
            "time_limit": (
                seconds is None or (isinstance(seconds, int | float) and seconds >= 0),
                "a number of seconds or None",
            ),
            "memory_limit": (memory_bytes(self) > 0, "a size such as '2 GiB'"),
        }
        for name, (valid, wanted) in checks.items():
            if not valid:
                raise ArgumentError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")


def memory_bytes(config: SearchConfig) -> float:
    amount = units.parse(config.memory_limit, units.BYTES, "memory_limit", shares=False)
    return 0 if amount is None or isinstance(amount, units.Percentage) else amount


def sample_limit(config: SearchConfig) -> int:
    return config.max_samples or EFFORTS[config.effort].samples
