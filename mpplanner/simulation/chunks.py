"""Stored samples as tensors, a few at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from mpplanner.graph.model import Kind
from mpplanner.simulation.data.samples import SampleStore
from mpplanner.simulation.program import Program

# Larger tensors are mapped afresh on every allocation, and page faults then dominate.
LARGEST_TENSOR_BYTES = 13 * 2**20
_RETAINED_BYTES = 600 * 2**20
_MOST_SAMPLES = 64


def chunks(program: Program, store: SampleStore) -> Iterator[dict[str, torch.Tensor]]:
    """Input stacks on the program's device."""
    for _, stacks in numbered_chunks(program, store):
        yield stacks


def numbered_chunks(
    program: Program, store: SampleStore, retained: int = 0
) -> Iterator[tuple[range, dict[str, torch.Tensor]]]:
    """The same, each with the numbers of its samples. `retained` copies of every activation fit."""
    names = (*program.graph.entering, *(x for step in program.steps for x in step.outputs))
    tensors = (program.graph.tensors[name] for name in names)
    sizes = [4 * max(1, tensor.elements) for tensor in tensors if tensor.kind is Kind.ACTIVATION]
    size = min(_MOST_SAMPLES, LARGEST_TENSOR_BYTES // max(sizes))
    size = min(size, _RETAINED_BYTES // retained // sum(sizes)) if retained else size
    span = range(0)
    for stacks in store.chunks(max(1, size)):
        span = range(span.stop, span.stop + len(next(iter(stacks.values()))))
        yield span, on_device(program, stacks)


def first_chunks(
    program: Program, store: SampleStore, count: int, retained: int = 0
) -> Iterator[dict[str, torch.Tensor]]:
    """Stacks of the first `count` samples."""
    for span, stacks in numbered_chunks(program, store, retained):
        if span.start >= count:
            return
        yield {name: stack[: count - span.start] for name, stack in stacks.items()}


def on_device(program: Program, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(x).to(program.device) for name, x in arrays.items()}
