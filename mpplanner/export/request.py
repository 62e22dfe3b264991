"""What a format's writer is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.hardware.choices import Candidates, Widths
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.source import Source
from mpplanner.resources.usage import Ceilings, Usage

if TYPE_CHECKING:  # exact mode writes its files without torch
    import torch

    from mpplanner.simulation.quant.grid import Grid, Quantization

_LARGEST_INT32 = 2**31 - 1


@dataclass(frozen=True, eq=False)
class ExportRequest:
    """`samples` are held-out stacks by input name, or None when the plan came from a file."""

    source: Source
    quantization: Quantization
    samples: Mapping[str, torch.Tensor] | None
    # For a format whose file the target's figures describe: the model on that target, and the plan.
    deployment: tuple[PreparedGraph, Widths] | None = None

    @property
    def candidates(self) -> Candidates:
        assert self.deployment is not None
        return self.deployment[0].candidates

    @property
    def usage(self) -> Usage:
        """What the plan takes on the device, however its budget was counted."""
        assert self.deployment is not None
        prepared, widths = self.deployment
        return prepared.deployed.measure(widths)

    @property
    def ceilings(self) -> Ceilings:
        assert self.deployment is not None
        return self.deployment[0].deployed.ceilings

    @property
    def graph(self) -> Graph:
        return self.source.graph

    @cached_property
    def bias_grids(self) -> Mapping[str, Grid]:
        """The int32 grid of each bias that is a multiple of its input's and kernel's scales."""
        from mpplanner.simulation.quant.grid import Grid

        plan, grids = self.quantization, {}
        for node in self.graph.nodes:
            biases, kernels = ops.biases(self.graph, node), ops.weights(self.graph, node)
            if len(biases) != 1 or len(kernels) != 1 or biases[0] not in plan.biases:
                continue
            data, kernel = plan.activations.get(node.inputs[0]), plan.weights.get(kernels[0].name)
            if data is None or kernel is None or kernel.grid.group_size is not None:
                continue
            bias, scale = plan.biases[biases[0]], (data.scale * kernel.grid.scale).flatten()
            if bias.ndim == 1 and len(scale) in (1, len(bias)) and _are_multiples(bias, scale):
                scale = scale.squeeze(0)
                zeros = scale.new_zeros(scale.shape).int()
                grids[biases[0]] = Grid(32, -_LARGEST_INT32 - 1, _LARGEST_INT32, scale, zeros)
        return grids


def _are_multiples(values: torch.Tensor, scale: torch.Tensor) -> bool:
    steps = values.double() / scale.double()
    whole = steps.allclose(steps.round(), rtol=1e-6, atol=1e-3)
    return whole and bool(steps.abs().max() <= _LARGEST_INT32)


@dataclass(frozen=True)
class Comparison:
    """How a runtime's outputs compare with those of `apply()`."""

    agreement: float
    error: float
    samples: int


@dataclass(frozen=True)
class Written:
    """Files that passed their check and are not yet on disk. The first is the one asked for."""

    files: Mapping[Path, bytes]
    comparison: Comparison | None  # None if the runtime is not installed
    warnings: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()  # warnings that are also raised, since they may spoil the file
    checks: tuple[str, ...] = ()
