"""Timing in PyTorch: the user's own module, and the prepared graph in float or fake-quant."""

from __future__ import annotations

import copy
import itertools
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.pytorch.copying import private_copy
from mpplanner.readers.pytorch.example import call_form, map_arrays
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.simulation.program import Observer, Program, Values
from mpplanner.simulation.quant.grid import Quantization
from mpplanner.simulation.quant.modules import QuantizedModel
from mpplanner.tools.profiling.clock import Runs, TimedCall, in_turns, repeat, typical

Call = Callable[[], Any]
Lap = list[tuple[str, float]]  # each tensor of one run, with the time at which it was ready


@contextmanager
def running_on(threads: int) -> Iterator[None]:
    """Inference on that many threads, leaving the caller's threads and random state as they are."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def own_module(source: TorchSource) -> nn.Module:
    """A copy, since running a model may change its buffers."""
    if source.module is not None:
        return private_copy(source.module)
    return copy.deepcopy(source.exported.module()).to("cpu", torch.float32)


def bound(module: Callable[..., Any], source: TorchSource, batches: Values) -> Call:
    """The module's call on these batches, with the other arguments that it was captured with."""
    arguments = map_arrays(source.sample.arguments, lambda name, _: batches[name].clone())
    positional, named = call_form(source.signature, arguments)
    return lambda: module(*positional.values(), **named)


def compiled(module: nn.Module) -> Callable[..., Any]:
    """Where PyTorch would fall back to running the module as it is, this raises instead."""
    fast = torch.compile(module, dynamic=False, options={"compile_threads": 1})
    return torch._dynamo.config.patch(fail_on_recompile_limit_hit=True, suppress_errors=False)(
        lambda *args, **kwargs: fast(*args, **kwargs)
    )


def in_bfloat16(module: nn.Module) -> Callable[..., Any]:
    return torch.autocast("cpu", torch.bfloat16)(module.__call__)


def peak_memory(call: Call) -> int:
    with _TensorMeter() as meter:
        call()
    return meter.peak


class _TensorMeter(TorchDispatchMode):
    """The most bytes of new tensors alive at once. It cannot see a kernel's own scratch."""

    def __init__(self) -> None:
        super().__init__()
        self.alive = self.peak = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given:
                self._change(storage.nbytes())
                weakref.finalize(storage, self._change, -storage.nbytes())
        return result

    def _change(self, size: int) -> None:
        self.alive += size
        self.peak = max(self.peak, self.alive)


def _storages(nested: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (x for x in tree_leaves(nested) if isinstance(x, torch.Tensor))
    storages = (x.untyped_storage() for x in tensors if x.layout is torch.strided)
    return {storage.data_ptr(): storage for storage in storages}


@dataclass(frozen=True, eq=False)
class _Clocked(Program):
    """A program that notes when each tensor is ready, rounding included."""

    laps: list[Lap] = field(default_factory=list)

    def run(
        self,
        inputs: Values,
        constants: Values | None = None,
        observe: Observer | None = None,
        wanted: Sequence[str] | None = None,
    ) -> dict[str, torch.Tensor]:
        assert observe is not None
        lap = [("", time.perf_counter())]
        self.laps.append(lap)

        def noted(name: str, value: torch.Tensor) -> torch.Tensor:
            value = observe(name, value)
            lap.append((name, time.perf_counter()))
            return value

        return super().run(inputs, constants, noted, wanted)


@dataclass(frozen=True, eq=False)
class GraphTimer:
    """Runs the prepared graph op by op. Weights are rounded once, beforehand."""

    prepared: PreparedGraph
    quantization: Quantization
    seconds: float

    def measure(self, stacks: Values, by_layer: bool) -> Runs:
        program = self.prepared.source.program().to("cpu")
        call = self._call(program, stacks)
        if not by_layer:
            return Runs(repeat(call, self.seconds), peak_memory(call))
        clocked = _Clocked(program.graph, program.steps, program.constants)
        tasks = [TimedCall(call), TimedCall(self._call(clocked, stacks))]
        whole, noted = in_turns(tasks, self.seconds)
        return Runs(whole, peak_memory(call), self._by_layer(clocked.laps[-len(noted) :]))

    def _call(self, program: Program, stacks: Values) -> Call:
        model = QuantizedModel(program, self.prepared.source.signature, self.quantization)
        return lambda: model.run(stacks, program.graph.outputs)

    def _by_layer(self, laps: Sequence[Lap]) -> dict[str, float]:
        owners, totals = self._owners(), []
        for lap in laps:
            total: dict[str, float] = defaultdict(float)
            for (_, start), (name, end) in itertools.pairwise(lap):
                total[owners.get(name, "")] += end - start
            totals.append(total)
        return {name: typical([total[name] for total in totals]) for name in totals[0]}

    def _owners(self) -> Mapping[str, str]:
        """The layer that makes each tensor. Rounding an input counts in the first that reads it."""
        fusions = self.prepared.candidates.fusions
        readers = {name: fusion.name for fusion in reversed(fusions) for name in fusion.inputs}
        return readers | {name: f.name for f in fusions for n in f.nodes for name in n.outputs}
