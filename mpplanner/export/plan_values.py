"""A plan as a bound program, for any back end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.device.binding import integer_type
from mpplanner.device.deployment import bound_program
from mpplanner.device.program import BoundProgram
from mpplanner.device.pruning import pruned
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite.stripes import striped
from mpplanner.errors import ExportError
from mpplanner.export.request import ExportRequest
from mpplanner.hardware.choices import Candidates
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.readers.cutting import unwritable
from mpplanner.readers.source import Source
from mpplanner.simulation.program import Program
from mpplanner.simulation.quant.grid import Grid, Quantization


def bind_plan(candidates: Candidates, source: Source, plan: Quantization) -> BoundProgram:
    candidates = candidates.at({name: grid.bits for name, grid in plan.activations.items()})
    if reason := unwritable(source, candidates):
        raise ExportError(reason)
    return bound_program(candidates, _InNumPy(plan, source.program(), candidates.tpc))


def exported_program(request: ExportRequest) -> BoundProgram:
    """The one that the plan's figures are of."""
    program, usage = (
        bind_plan(request.candidates, request.source, request.quantization),
        request.usage,
    )
    program = pruned(program)[0] if usage.dropped or usage.compilation else program
    return striped(program, usage.striping) if usage.striping else program


@dataclass(frozen=True, eq=False)
class _InNumPy:
    plan: Quantization
    program: Program
    tpc: TargetPlatformCapabilities

    def activation(self, name: str) -> BoundTensor:
        grid = self.plan.activations[name]
        widths = [4, 8, 16] if self.tpc.runtime.export == "c" else [8, 16]
        if grid.bits not in widths or not grid.signed or (grid.bits == 16 and grid.zero_point):
            raise _off_target(name, f"signed activations of {widths} bits, symmetric at 16")
        return _tensor(grid)

    def weights(self, name: str) -> BoundTensor:
        coded = self.plan.weights.get(name)
        if not coded or coded.grid.bits > 8 or coded.grid.group_size or coded.grid.zero_point.any():
            raise _off_target(name, "symmetric weights of at most 8 bits, without groups")
        bits = self.tpc.storage.value_bits.get(coded.grid.bits, coded.grid.bits)
        codes = coded.codes.numpy()
        return BoundTensor(
            codes.shape, "int8", bits, _scales(coded.grid), codes=codes, rate=coded.rate
        )

    def constant(self, name: str) -> BoundTensor | None:
        coded = self.plan.weights.get(name)
        return _tensor(coded.grid) if coded and not coded.grid.scale.ndim else None

    def real(self, name: str) -> np.ndarray:
        coded = self.plan.weights.get(name)
        values = coded.real() if coded else self.plan.biases.get(name, self.program.constants[name])
        return values.detach().cpu().double().numpy()

    def gains(self, node: str) -> np.ndarray:
        return np.asarray(self.plan.gains.get(node, 1), float)

    def places(self, node: str, sources: Sequence[str], output: str) -> np.ndarray:
        return self.program.places(node, sources, output).numpy()


def _scales(grid: Grid) -> np.ndarray:
    return grid.scale.flatten().double().numpy()


def _tensor(grid: Grid) -> BoundTensor:
    return BoundTensor((), integer_type(grid.bits), grid.bits, _scales(grid), int(grid.zero_point))


def _off_target(name: str, rule: str) -> ExportError:
    return ExportError(
        f"The device takes {rule}, and this plan quantizes {name!r} otherwise. "
        "Search with a target that keeps its rules, such as tflm."
    )
