"""How large each channel is on a few samples, and how much the outputs feel an error in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import torch

from mpplanner.planning.context import SearchContext
from mpplanner.planning.equalization.regions import Shape
from mpplanner.planning.scoring.padding import Padding
from mpplanner.planning.scoring.probing import Prober
from mpplanner.simulation.chunks import first_chunks
from mpplanner.simulation.program import Values

Key = tuple[str, Shape]  # a tensor, and the shape to which its figures are reduced
Reduce = Callable[[torch.Tensor, list[int]], torch.Tensor]

# Where a channel is flat, its positions round alike, and their errors add up before they are
# squared. This share of a channel's noise is counted so.
_ALIKE = 0.1


class Survey:
    """Figures of `activations`, and of the inputs and results of layers whose kernels matter.

    Every process of a group takes the same few samples, which costs less than merging figures.
    """

    def __init__(
        self,
        context: SearchContext,
        activations: Iterable[Key],
        inputs: Iterable[Key],
        results: Iterable[Key],
    ) -> None:
        self._job, self._seen, self._generator = context, 0, context.generator()
        self._activations, self._inputs, self._results = map(
            _by_name, (activations, inputs, results)
        )
        self._found: dict[tuple[Key, str], list[np.ndarray]] = defaultdict(list)

    def probe(self, count: int) -> None:
        """Take every figure on further samples, up to `count` in all."""
        context, names = self._job, {*self._activations, *self._inputs, *self._results}
        prober = Prober(context, (), names)
        # The small figures would settle in each freed temporary, and the heap grow by a gigabyte.
        work: dict[torch.Size, torch.Tensor] = {}
        for inputs in self._further(count, retained=1 + context.effort.probes):
            padding = Padding.of(context.program.graph, inputs)
            for block, stacks, gradients in prober.backwards(inputs, self._generator):
                for name in names & block.made:
                    stack = padding.zeroed(stacks[name])
                    self._add_extremes(name, stack)
                    if stack.shape not in work:
                        work[stack.shape] = torch.empty_like(stack, dtype=torch.float32)
                    found = gradients.get(name) or [torch.zeros_like(stack)]
                    self._add_sums(name, stack.float(), found, work[stack.shape])

    def extend(self, count: int, names: Collection[str]) -> None:
        """The same for these activations' extremes alone."""
        program = self._job.program.as_far_as(names)

        def run(inputs: Values) -> None:
            padding = Padding.of(program.graph, inputs)

            def observe(name: str, stack: torch.Tensor) -> torch.Tensor:
                if name in names:
                    self._add_extremes(name, padding.zeroed(stack))
                return stack

            program.run(inputs, observe=observe, wanted=())

        for inputs in self._further(count):
            run(inputs)

    def extremes(self, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """An activation's lows and highs, as (samples, channels). They include zero."""
        return self._figure(key, "low").clip(max=0), self._figure(key, "high").clip(min=0)

    def rounding_felt(self, key: Key) -> np.ndarray:
        """Twice the loss from noise of variance 1 in an activation. Zeros have no noise."""
        apart, together = self._figure(key, "apart"), self._figure(key, "together")
        return (apart + _ALIKE * together**2).mean(0)

    def felt(self, key: Key) -> np.ndarray:
        """The same for noise at every position of a layer's result."""
        return self._figure(key, "felt").mean(0)

    def energy(self, key: Key, is_centred: bool) -> np.ndarray:
        """The mean square of a layer's input, or its variance."""
        mean, square = (self._figure(key, figure).mean(0) for figure in ("mean", "square"))
        return (square - is_centred * mean**2).clip(0)

    def _further(self, count: int, retained: int = 0) -> Iterator[Values]:
        end = 0
        for inputs in first_chunks(
            self._job.program, self._job.samples.calibration, count, retained
        ):
            end += len(next(iter(inputs.values())))
            if end > self._seen:
                yield {name: stack[self._seen - end :] for name, stack in inputs.items()}
        self._seen = end

    def _figure(self, key: Key, figure: str) -> np.ndarray:
        return np.concatenate(self._found[key, figure]).astype(np.float64)

    def _add_extremes(self, name: str, stack: torch.Tensor) -> None:
        for key in self._activations.get(name, ()):
            self._add(key, "low", stack, torch.amin)
            self._add(key, "high", stack, torch.amax)

    def _add_sums(
        self, name: str, stack: torch.Tensor, gradients: Sequence[torch.Tensor], work: torch.Tensor
    ) -> None:
        for key in self._inputs.get(name, ()):
            self._add(key, "mean", stack, torch.mean)
            self._add(key, "square", torch.square(stack, out=work), torch.mean)
        for gradient in gradients:
            for key in self._results.get(name, ()):
                self._add(key, "felt", torch.square(gradient, out=work), torch.sum)
            for key in self._activations.get(name, ()):
                off_zero = torch.sign(stack, out=work).abs_().mul_(gradient)
                self._add(key, "together", off_zero, torch.sum)
                self._add(key, "apart", off_zero.square_(), torch.sum)

    def _add(self, key: Key, figure: str, stack: torch.Tensor, reduce: Reduce) -> None:
        axes = [axis for axis, size in enumerate(key[1], 1) if size == 1]
        reduced = reduce(stack, axes) if axes else stack.clone()
        self._found[key, figure].append(reduced.reshape(len(stack), -1).cpu().numpy())


def _by_name(keys: Iterable[Key]) -> dict[str, set[Key]]:
    found = defaultdict(set)
    for key in keys:
        found[key[0]].add(key)
    return dict(found)
