"""The float model's outputs, which several stages ask for on the same samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch

from mpplanner.simulation.chunks import numbered_chunks
from mpplanner.simulation.data.samples import SampleStore
from mpplanner.simulation.program import Program, Values

_MOST_BYTES = 2**25


class FloatOutputs:
    """Runs a sample once, unless its results are too large to keep."""

    def __init__(self, program: Program, names: Iterable[str]) -> None:
        self.program, self.names = program, list(dict.fromkeys(names))
        self._kept: dict[bytes, tuple[Values, int]] = {}  # by digest: some results, and its row
        self._room = _MOST_BYTES

    def of(self, store: SampleStore, count: int | None = None) -> Iterator[tuple[Values, Values]]:
        """Stacks of the inputs and of the results, for the first `count` samples or for all."""
        count = len(store) if count is None else count
        for span, stacks in numbered_chunks(self.program, store):
            if span.start >= count:
                return
            digests = store.digests[span.start : min(span.stop, count)]
            inputs = {name: stack[: len(digests)] for name, stack in stacks.items()}
            yield inputs, self._results(inputs, digests)

    @torch.no_grad()
    def _results(self, inputs: Values, digests: list[bytes]) -> Values:
        if all(digest in self._kept for digest in digests):
            rows = [self._kept[digest] for digest in digests]
            return {name: torch.stack([x[name][row] for x, row in rows]) for name in self.names}
        results = self.program.run(inputs, wanted=self.names)
        if (size := sum(stack.nbytes for stack in results.values())) <= self._room:
            self._room -= size
            # A slice would hold on to the whole tensor that it was cut from.
            copies = {name: stack.clone() for name, stack in results.items()}
            self._kept |= {digest: (copies, row) for row, digest in enumerate(digests)}
        return results
