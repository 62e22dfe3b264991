"""What the stages that run the model all work from."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from mpplanner.data.binding import Signature
from mpplanner.data.feed import Feed
from mpplanner.data.samples import Samples, collect
from mpplanner.errors import ArgumentError, first_line
from mpplanner.hardware.choices import Candidates
from mpplanner.readers.source import Source
from mpplanner.runnable.program import Program
from mpplanner.search.config import EFFORTS, Effort, SearchConfig, sample_limit
from mpplanner.search.objective import Head, find_heads
from mpplanner.search.progress import Progress, bars


@dataclass(frozen=True, eq=False)
class Job:
    candidates: Candidates
    program: Program
    signature: Signature
    samples: Samples
    heads: tuple[Head, ...]
    effort: Effort
    seed: int
    progress: Progress

    def generator(self) -> torch.Generator:
        """A private source of randomness: the global one is never touched."""
        return torch.Generator().manual_seed(self.seed)


@contextlib.contextmanager
def start_job(
    source: Source, candidates: Candidates, feed: Feed, config: SearchConfig
) -> Iterator[Job]:
    """Check the model and read the data, so that whatever is wrong shows before the long work."""
    try:
        torch.zeros(1, device=config.device).item()
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ArgumentError(
            f"PyTorch cannot use device {config.device!r} here ({first_line(error)}). Use 'cpu'."
        ) from error
    with torch.inference_mode(False):
        program = source.program().to(config.device)
    heads = find_heads(program.graph, config.loss)
    # A DataLoader or the model may draw from the global generator, which is left as it was found.
    with torch.random.fork_rng(devices=[]), bars(config.progress) as progress:
        batches = feed.batches(source.signature)
        samples = collect(batches, program.graph, sample_limit(config), config.seed)
        effort = EFFORTS[config.effort]
        yield Job(
            candidates, program, source.signature, samples, heads, effort, config.seed, progress
        )
