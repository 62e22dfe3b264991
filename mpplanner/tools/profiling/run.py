"""A whole profile: the quantized model, every timing, and the roofline."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch

from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph
from mpplanner.hardware.fusing import Fusion
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.onnx.reader import OnnxSource
from mpplanner.readers.pytorch.capture import quietly
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.readers.rewritten import as_read, with_state_outside
from mpplanner.resources.roofline import Time
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.quant.grid import Quantization
from mpplanner.tools.profiling import host, peaks
from mpplanner.tools.profiling.bench import BFLOAT16, COMPILED, FAKE_QUANT, ONNX_QUANTIZED, Bench
from mpplanner.tools.profiling.inputs import inputs_for
from mpplanner.tools.profiling.peaks import Roofline
from mpplanner.tools.profiling.pytorch import running_on
from mpplanner.tools.profiling.result import LayerTiming, Profile, doubts
from mpplanner.tools.profiling.settings import Settings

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
    prepared: PreparedGraph,
    feed: Feed,
    given: Quantization | None,
    search: Callable[[], Quantization],
    settings: Settings,
) -> Profile:
    """`given` is the user's plan, if any. Otherwise `search` makes one at the base widths."""
    source = as_read(prepared.source)
    if not isinstance(source, TorchSource | OnnxSource):
        raise ModelError("Only PyTorch and ONNX models can be profiled. Pass the model in either.")
    if isinstance(source, TorchSource):
        source.program()  # a model without weights fails here
    has_data = feed.first_batch(prepared.source.signature) is not None
    inputs = inputs_for(prepared.source, feed)
    plan, why_no_plan = given, _NO_DATA
    if given is None and has_data:
        try:
            plan = search()
        except ModelError as error:  # ONNX Runtime may still run what we cannot
            why_no_plan = str(error)
    if source is not prepared.source:  # one call is timed, which is handed its state
        prepared = replace(prepared, source=with_state_outside(prepared.source), is_saved=True)
    bench, threads = Bench(prepared, inputs, settings), settings.threads or torch.get_num_threads()
    with quietly(), running_on(threads):
        detected = host.detect()
        bench.time_module(detected)
        bench.time_graph(plan)
        bench.time_onnx(plan, threads)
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
        layers=tuple(_layers(prepared, settings.batch_sizes[0], bench.layers, roofline)),
        roofline=roofline,
        process_peak_memory=host.process_peak_memory(),
        missing=tuple(bench.missing),
        notes=(*_notes(plan, has_data), *doubts(bench.timings.values()), *prepared.graph.notes),
    )


def _notes(plan: Quantization | None, has_data: bool) -> Iterator[str]:
    if not has_data:
        yield "No data was given, so the model was timed on made-up inputs."
    if plan is not None:
        yield _FAKE_QUANT_NOTE
        grids = (*(coded.grid for coded in plan.weights.values()), *plan.activations.values())
        if any(grid.bits != 8 for grid in grids):
            yield _NARROW_NOTE


def _layers(
    prepared: PreparedGraph,
    batch_size: int,
    measured: Mapping[str, Mapping[str, float]],
    roofline: Roofline,
) -> Iterator[LayerTiming]:
    """Each layer's times and its place on the roofline. `measured` is by variant, then layer."""
    graph = prepared.source.graph.batched(batch_size)
    for fusion in prepared.candidates.fusions:
        macs, traffic = sum(ops.macs(graph, node) for node in fusion.nodes), _traffic(graph, fusion)
        allowed = Time(macs / roofline.float_macs, traffic / roofline.bandwidth)
        seconds = {variant: times.get(fusion.name) for variant, times in measured.items()}
        in_float = [x for variant, x in seconds.items() if x and variant.endswith("/float")]
        yield LayerTiming(
            name=fusion.name,
            ops=tuple(node.op for node in fusion.nodes),
            macs=macs,
            traffic=traffic,
            intensity=macs / traffic if traffic else 0.0,
            seconds=seconds,
            roof=allowed.seconds,
            bound=allowed.bound if macs else "memory",
            share_of_roof=allowed.seconds / min(in_float) if in_float and traffic else None,
        )


def _traffic(graph: Graph, fusion: Fusion) -> int:
    def size(names: tuple[str, ...]) -> int:
        tensors = (graph.tensors[name] for name in names)
        return sum(t.elements * (32 if t.is_real else t.dtype_bits) // 8 for t in tensors)

    if all(ops.OPS[node.op].view for node in fusion.nodes):
        return 0
    read = fusion.outputs if fusion.nodes[0].op in ops.LOOKUPS else fusion.inputs
    return size(read) + size(fusion.outputs)
