"""A whole profile: the quantized model, every timing, and the roofline."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from mpplanner import planfile
from mpplanner.data.feed import Feed
from mpplanner.errors import ArgumentError, ModelError
from mpplanner.plan import Plan, make_plan
from mpplanner.prepared import PreparedGraph
from mpplanner.profiling import host, peaks
from mpplanner.profiling.bench import BFLOAT16, COMPILED, FAKE_QUANT, ONNX_QUANTIZED, Bench
from mpplanner.profiling.inputs import inputs_for
from mpplanner.profiling.placing import place_layers
from mpplanner.profiling.pytorch import running_on
from mpplanner.profiling.result import Profile, doubts
from mpplanner.profiling.settings import Settings
from mpplanner.readers.onnx.reader import OnnxSource
from mpplanner.readers.pytorch.capture import quietly
from mpplanner.readers.pytorch.reader import TorchSource

_NO_DATA = "There is no plan, and no data to make one from. Pass data (--data) or a plan (--plan)."
_FAKE_QUANT_NOTE = (
    "pytorch/fake-quant rounds values but computes in float. It shows the cost of simulating the "
    "plan, not the speed of integer arithmetic."
)
_NARROW_NOTE = (
    "ONNX Runtime's integer kernels are 8-bit. It widens narrower tensors, and computes in float "
    "beside wider ones."
)


def run(
    prepared: PreparedGraph, feed: Feed, given: Any, search: Callable[[], Plan], settings: Settings
) -> Profile:
    """`given` is the user's plan, its path, or None. `search` then makes one at the base widths."""
    source = prepared.source
    if not isinstance(source, TorchSource | OnnxSource):
        raise ModelError("Only PyTorch and ONNX models can be profiled. Pass the model in either.")
    if isinstance(source, TorchSource):
        source.program()  # a model without weights fails here
    inputs, has_data = inputs_for(source, feed), feed.first_batch(source.signature) is not None
    plan, why_no_plan = None, _NO_DATA
    if given is not None:
        plan = _checked(given, prepared)
        prepared = replace(plan._prepared, source=source, model=prepared.model)
    elif has_data:
        try:
            plan = search()
        except ModelError as error:  # ONNX Runtime may still run what we cannot
            why_no_plan = str(error)
    quantization = plan._outcome.quantization if plan else None
    bench, threads = Bench(prepared, inputs, settings), settings.threads or torch.get_num_threads()
    with quietly(), running_on(threads):
        detected = host.detect()
        bench.time_module(detected)
        bench.time_graph(quantization)
        bench.time_onnx(quantization, threads)
        if not bench.timings:
            failed = (each for each in bench.missing if each.variant not in (COMPILED, BFLOAT16))
            reasons = " ".join(f"{each.variant}: {each.reason}" for each in failed)
            raise ModelError(f"No runtime here can run the model. {reasons}")
        roofline = peaks.measure(detected, threads, settings.seconds)
    if plan is None:
        bench.skip(why_no_plan, FAKE_QUANT, ONNX_QUANTIZED)
    return Profile(
        model=prepared.graph.name,
        target=prepared.tpc.label,
        plan=None if plan is None else "base widths" if given is None else "given",
        host=detected,
        threads=threads,
        batch_sizes=settings.batch_sizes,
        timings=tuple(bench.timings.values()),
        gains=tuple(bench.gains),
        layers=tuple(place_layers(prepared, settings.batch_sizes[0], bench.layers, roofline)),
        roofline=roofline,
        process_peak_memory=host.process_peak_memory(),
        missing=tuple(bench.missing),
        notes=(*_notes(plan, has_data), *doubts(bench.timings.values()), *prepared.graph.notes),
    )


def _checked(given: Any, prepared: PreparedGraph) -> Plan:
    source = prepared.source
    if isinstance(given, str | os.PathLike):
        return make_plan(*planfile.load(given, lambda example: source))
    if not isinstance(given, Plan):
        raise ArgumentError(f"plan must be a Plan or a plan's file, not a {type(given).__name__}.")
    planned = given._prepared.source
    if planned.graph.tensors != source.graph.tensors or (
        planned.fingerprint() != source.fingerprint()
    ):
        raise ModelError(
            f"The plan was made for another model ({given.model}), or for other input shapes. "
            "Pass the model that it was searched with, or search again."
        )
    return given


def _notes(plan: Plan | None, has_data: bool) -> Iterator[str]:
    if not has_data:
        yield "No data was given, so the model was timed on made-up inputs."
    if plan is not None:
        yield _FAKE_QUANT_NOTE
        if {*plan.weight_bits.values(), *plan.activation_bits.values()} - {8}:
            yield _NARROW_NOTE
