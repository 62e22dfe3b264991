"""Timing every variant of a model, and noting each one that this host cannot run."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mpplanner.errors import MPPlannerError, first_line
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.readers.rewritten import as_read
from mpplanner.simulation.comparing import difference
from mpplanner.simulation.quant.grid import UNQUANTIZED, Quantization
from mpplanner.tools.profiling import pytorch
from mpplanner.tools.profiling.clock import Runs, repeat
from mpplanner.tools.profiling.host import Host
from mpplanner.tools.profiling.inputs import Inputs
from mpplanner.tools.profiling.onnx_models import OnnxModels
from mpplanner.tools.profiling.onnx_runtime import SessionTimer
from mpplanner.tools.profiling.result import Missing, Speedup, Timing
from mpplanner.tools.profiling.settings import Settings
from mpplanner.tools.profiling.tagging import Tagged

EAGER, COMPILED, BFLOAT16 = "pytorch/eager", "pytorch/compiled", "pytorch/bfloat16"
FLOAT, FAKE_QUANT = "pytorch/float", "pytorch/fake-quant"
ONNX_FLOAT, ONNX_QUANTIZED = "onnxruntime/float", "onnxruntime/quantized"


class Bench:
    """Collects timings. Layers, torch.compile and bfloat16 are timed at the smallest batch size."""

    def __init__(self, prepared: PreparedGraph, inputs: Inputs, settings: Settings) -> None:
        self.prepared, self.inputs, self.settings = prepared, inputs, settings
        self.timings: dict[tuple[str, int], Timing] = {}
        self.layers: dict[str, Mapping[str, float]] = {}
        self.gains: list[Speedup] = []
        self.missing: list[Missing] = []

    def skip(self, reason: str, *variants: str) -> None:
        self.missing += [Missing(variant, None, reason) for variant in variants]

    def time_module(self, host: Host) -> None:
        """The user's own module: as it is, compiled, and in bfloat16."""
        source, settings = as_read(self.prepared.source), self.settings
        if not isinstance(source, TorchSource) or source.cut:
            kind = "a part of" if isinstance(source, TorchSource) else "not"
            self.skip(f"The model is {kind} a PyTorch module.", COMPILED, BFLOAT16)
            return

        def measure(size: int, by_layer: bool) -> Runs:
            call = pytorch.bound(pytorch.own_module(source), source, self.inputs.batches(size))
            return Runs(repeat(call, settings.seconds), pytorch.peak_memory(call))

        self._at_each_size(EAGER, measure)
        if settings.compile:
            self._against_eager(COMPILED, source, pytorch.compiled)
        else:
            self.skip("Compiling is slow, so it is left to --compile (compile=True).", COMPILED)
        if settings.bfloat16 or (settings.bfloat16 is None and host.native_bfloat16):
            self._against_eager(BFLOAT16, source, pytorch.in_bfloat16)
        elif settings.bfloat16 is None:
            self.skip(
                "This CPU has no bfloat16 instructions. --bfloat16 (bfloat16=True) times "
                "PyTorch's emulation.",
                BFLOAT16,
            )
        else:
            self.skip("It was turned off.", BFLOAT16)

    def time_graph(self, quantization: Quantization | None) -> None:
        """The prepared graph in PyTorch."""
        self._in_pytorch(FLOAT, UNQUANTIZED)
        if quantization is not None:
            self._in_pytorch(FAKE_QUANT, quantization)

    def time_onnx(self, quantization: Quantization | None, threads: int) -> None:
        models = OnnxModels(self.prepared, quantization, self.settings.batch_sizes != (1,))
        is_quantized = any(tensor.stored for tensor in self.prepared.graph.tensors.values())
        first = "onnxruntime/as-given" if is_quantized else ONNX_FLOAT
        self._in_onnx_runtime(first, models.unquantized, threads)
        if quantization is None:
            return
        self._in_onnx_runtime(ONNX_QUANTIZED, models.quantized, threads)
        for size in self.settings.batch_sizes:
            if {(first, size), (ONNX_QUANTIZED, size)} <= self.timings.keys():
                speedup = self._speedup(ONNX_QUANTIZED, first, size)
                self.gains.append(Speedup(ONNX_QUANTIZED, first, size, speedup))

    def _in_pytorch(self, variant: str, quantization: Quantization) -> None:
        with self._noting_failure(variant):
            self.prepared.source.program()
            timer = pytorch.GraphTimer(self.prepared, quantization, self.settings.seconds)
            self._at_each_size(
                variant, lambda size, by_layer: timer.measure(self.inputs.stacks(size), by_layer)
            )

    def _in_onnx_runtime(self, variant: str, build: Callable[[], Tagged], threads: int) -> None:
        def measure(size: int, by_layer: bool) -> Runs:
            return timer.measure([x.numpy() for x in self.inputs.batches(size).values()], by_layer)

        with self._noting_failure(variant):
            timer = SessionTimer(build(), threads, self.settings.seconds)
            self._at_each_size(variant, measure)

    def _at_each_size(self, variant: str, measure: Callable[[int, bool], Runs]) -> None:
        for size in self.settings.batch_sizes:
            with self._noting_failure(variant, size):
                runs = measure(size, size == self.settings.batch_sizes[0])
                self.timings[variant, size] = Timing.of(variant, size, runs)
                self.layers |= {variant: runs.layers} if runs.layers else {}

    def _against_eager(
        self, variant: str, source: TorchSource, change: Callable[[Any], Any]
    ) -> None:
        size = self.settings.batch_sizes[0]
        with self._noting_failure(variant, size):
            batches = self.inputs.batches(size)
            expected = pytorch.bound(pytorch.own_module(source), source, batches)()
            call = pytorch.bound(change(pytorch.own_module(source)), source, batches)
            start = time.perf_counter()
            found = call()
            setup = time.perf_counter() - start
            change_seen = difference(expected, found).relative
            runs = Runs(repeat(call, self.settings.seconds))
            self.timings[variant, size] = Timing.of(variant, size, runs)
            speedup = self._speedup(variant, EAGER, size)
            self.gains.append(Speedup(variant, EAGER, size, speedup, change_seen, setup))

    def _speedup(self, variant: str, baseline: str, size: int) -> float:
        return self.timings[baseline, size].median / self.timings[variant, size].median

    @contextmanager
    def _noting_failure(self, variant: str, size: int | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # runtimes, compilers and users' code raise what they like
            self.missing.append(Missing(variant, size, _reason(error)))


def _reason(error: Exception) -> str:
    if isinstance(error, MPPlannerError):
        return str(error)
    if "Got invalid dimensions for input" in str(error):
        return "The ONNX model's input has a fixed shape, which is not that of this batch."
    return first_line(getattr(error, "inner_exception", error))  # as torch.compile wraps it
