"""What the stages that run the model all work from."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from mpplanner.errors import ArgumentError, DataError, first_line
from mpplanner.hardware.choices import Candidates
from mpplanner.planning.config import EFFORTS, Effort, SearchConfig, memory_bytes, sample_limit
from mpplanner.planning.distributed import ProcessGroup, join_group
from mpplanner.planning.fidelity.measuring import HeldOut, float_outputs
from mpplanner.planning.fidelity.objective import Head, find_heads
from mpplanner.planning.fidelity.surveying import surveyed
from mpplanner.planning.fidelity.vetting import vetted
from mpplanner.planning.progress import Progress, bars
from mpplanner.planning.scoring.extremes import share_extremes
from mpplanner.planning.scoring.faults import add_faults
from mpplanner.planning.scoring.futures import state_gradients
from mpplanner.planning.scoring.state_ranges import bound_runaways
from mpplanner.readers.source import Source
from mpplanner.simulation.chunks import numbered_chunks
from mpplanner.simulation.data.binding import Signature
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.samples import Samples, SampleStore
from mpplanner.simulation.fast_products import onednn_products
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.reference import FloatOutputs
from mpplanner.simulation.stream_samples import gather_samples


@dataclass(frozen=True, eq=False)
class SearchContext:
    candidates: Candidates
    program: Program
    signature: Signature
    samples: Samples
    heads: tuple[Head, ...]
    exact: FloatOutputs  # of the model as it was given, before any equalization
    effort: Effort
    seed: int
    progress: Progress
    memory: float  # bytes for statistics and for retained activations
    cached: bool
    group: ProcessGroup
    # Whether the limits leave room for these nodes to carry gains.
    affords: Callable[[frozenset[str]], bool] = frozenset[str]().issuperset
    gains: Values = field(default_factory=dict)  # that `program` carries, once it is equalized
    futures: Values = field(default_factory=dict)  # see `state_gradients`

    @property
    def held_out(self) -> HeldOut:
        samples = self.samples
        return HeldOut(
            self.exact, self.heads, samples.held_out, samples.is_held_out, samples.origin
        )

    def generator(self, stream: int = 0, name: str = "") -> torch.Generator:
        """A private source of randomness: the global one is never touched."""
        return torch.Generator().manual_seed(zlib.crc32(f"{self.seed} {stream}{name}".encode()))

    def share(self, store: SampleStore, retained: int = 0) -> Iterator[tuple[range, Values]]:
        """The chunks that fall to this process, each with the numbers of its samples."""
        every = enumerate(numbered_chunks(self.program, store, retained))
        return (chunk for index, chunk in every if self.group.takes(index))


@contextlib.contextmanager
def start_search(
    source: Source, candidates: Candidates, feed: Feed, config: SearchConfig
) -> Iterator[SearchContext]:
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
    with (
        torch.random.fork_rng(devices=[]),
        onednn_products(),
        join_group(config.distributed) as group,
        bars(config.progress and not group.rank) as progress,
    ):
        samples = gather_samples(feed, source.signature, program, sample_limit(config), config.seed)
        if len(set(group.gather(samples.digest))) > 1:
            raise DataError(
                "The processes were given different samples. Give each the same data, in the "
                "same order, and they will share it out; or set distributed=False."
            )
        exact = float_outputs(program, heads)
        samples = vetted(samples, exact, source.values, heads)
        found = surveyed(heads, source, exact, samples, config.loss)
        if share_extremes(samples, exact, found):
            found = surveyed(heads, source, exact, samples, config.loss)
        add_faults(program.graph, samples.calibration)
        bound_runaways(program, candidates, found, samples)
        yield SearchContext(
            candidates=candidates,
            program=program,
            signature=source.signature,
            samples=samples,
            heads=found,
            exact=exact,
            effort=EFFORTS[config.effort],
            seed=config.seed,
            progress=progress,
            memory=memory_bytes(config),
            cached=config.cache,
            group=group,
            futures=state_gradients(program, found, samples, memory_bytes(config), config.seed),
        )
