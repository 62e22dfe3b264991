"""A quantized model that holds only its codes, so that many can be measured side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch

from mpplanner.simulation.gains import with_gains
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.quant.grid import Quantization
from mpplanner.simulation.streaming import Streamer


class CodedModel:
    """It gives what `QuantizedModel` gives. Each step's weights are made as it runs."""

    def __init__(self, program: Program, quantization: Quantization) -> None:
        self._program, self._quantization = with_gains(program, quantization.gains), quantization
        self._constants = _Dequantized(program.constants, quantization)

    def run(self, stacks: Values, wanted: Sequence[str]) -> dict[str, torch.Tensor]:
        return self._program.run(stacks, self._constants, self._rounded, wanted)

    def streamer(self, wanted: Sequence[str]) -> Streamer:
        return Streamer(self._program, wanted, dict(self._constants), self._rounded)

    def _rounded(self, name: str, stack: torch.Tensor) -> torch.Tensor:
        plan = self._quantization
        return plan.activations[name].snap(stack) if name in plan.rounded else stack


class _Dequantized(Mapping[str, torch.Tensor]):
    def __init__(self, exact: Values, quantization: Quantization) -> None:
        self._exact, self._quantization = exact, quantization

    def __getitem__(self, name: str) -> torch.Tensor:
        exact = self._exact[name]
        if coded := self._quantization.weights.get(name):
            return coded.real(exact)
        return self._quantization.biases.get(name, exact).to(exact).expand_as(exact)

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)

    def __len__(self) -> int:
        return len(self._exact)
