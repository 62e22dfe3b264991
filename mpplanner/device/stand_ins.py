"""Values like those that a plan will have, made without data, for a compiler to size.

What a compiler makes of a file depends on its ops, its shapes and its weights' codes. So the
weights are rounded much as a search rounds them, and the scales are made up: no two are alike,
since a compiler stores equal ones once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mpplanner.device import compression
from mpplanner.device.binding import integer_type
from mpplanner.device.tensors import BoundTensor
from mpplanner.hardware.choices import Candidates, WeightChoice, Widths


@dataclass(frozen=True)
class StandIns:
    candidates: Candidates
    widths: Widths
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def activation(self, name: str) -> BoundTensor:
        (choice,) = self.candidates.deciding(name)
        bits, span = self.widths[choice], np.random.default_rng([*choice.encode()]).uniform(8, 16)
        zero_point = -32 if bits == 8 else 0
        return BoundTensor((), integer_type(bits), bits, np.array([span / 2**bits]), zero_point)

    def weights(self, name: str) -> BoundTensor:
        choice, values = self.candidates.choice_of[name], self.real(name)
        assert isinstance(choice, WeightChoice)
        codes = compression.likely_codes(values, choice.out_axis, self.widths[choice.name])
        count = 1 if choice.out_axis is None else values.shape[choice.out_axis]
        scales = self.random.uniform(0.001, 0.002, count)
        return BoundTensor(values.shape, "int8", 8, scales, codes=codes)

    def constant(self, name: str) -> None:
        return None

    def real(self, name: str) -> np.ndarray:
        """Where a model has no values yet, ones that do not compress."""
        shape = self.candidates.graph.tensors[name].shape
        values = self.candidates.values(name) if self.candidates.values else None
        if values is None or values.shape != shape:
            return self.random.uniform(-1, 1, shape)
        return np.nan_to_num(values.astype(np.float32))

    def gains(self, node: str) -> np.ndarray:
        shape = self.candidates.graph.tensors[self._nodes_input(node)].shape
        return self.random.uniform(0.5, 2, shape[1] if node in self.candidates.gated else 1)

    def places(self, node: str, sources: Sequence[str], output: str) -> np.ndarray:
        return np.ones(self.candidates.graph.tensors[output].shape, int)

    def _nodes_input(self, name: str) -> str:
        return next(node.inputs[0] for node in self.candidates.graph.nodes if node.name == name)
