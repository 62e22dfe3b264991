"""A model's C, built for a board's core and run in the emulator, layer by layer."""

from __future__ import annotations

import importlib.util
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpplanner.device import reference
from mpplanner.device.c.calls import Call
from mpplanner.device.c.cores import core_named
from mpplanner.device.deployment import bound_program
from mpplanner.device.program import BoundProgram
from mpplanner.device.stand_ins import StandIns
from mpplanner.device.tensors import BoundTensor
from mpplanner.errors import ExportError, FailedCheckError
from mpplanner.export.c import toolchain
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.export.c.source import CModel
from mpplanner.graph import ops
from mpplanner.hardware.choices import Candidates, Widths
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.tools.emulation import timing
from mpplanner.tools.emulation.profile_result import EmulatedLayer, EmulatedProfile, Origin

_USUAL_CORE = "cortex-m4"


def check_tools() -> None:
    missing = []
    if importlib.util.find_spec("unicorn") is None:
        missing.append('the unicorn emulator (pip install "mpplanner[emulator]")')
    if not toolchain.has_cross_compiler():
        missing.append(
            f"{toolchain.CROSS_COMPILER} on the PATH (Arm's GNU Toolchain, or apt install "
            "gcc-arm-none-eabi libnewlib-arm-none-eabi)"
        )
    if missing:
        raise ExportError(
            f"To emulate a C target, install {' and '.join(missing)}. Without that, "
            "`mpplanner size` gives a board's estimated time by layer."
        )


@dataclass(frozen=True)
class _PackedStandIns(StandIns):
    def activation(self, name: str) -> BoundTensor:
        """As in a plan, the codes end where a ReLU or a clip does, so that no kernel clamps."""
        made = super().activation(name)
        zero_point = made.lowest if made.bits < 16 else 0
        return replace(made, scales=made.scales / 16, zero_point=zero_point)

    def weights(self, name: str) -> BoundTensor:
        bits = self.widths[self.candidates.choice_of[name].name]
        return replace(super().weights(name), bits=bits)


def stand_in(candidates: Candidates, widths: Widths) -> BoundProgram:
    """The program at these widths, with made-up scales."""
    variant = candidates.at(widths)
    return bound_program(variant, _PackedStandIns(variant, widths))


def profile(
    program: BoundProgram, tpc: TargetPlatformCapabilities, title: str, origin: Origin, ram: float
) -> EmulatedProfile:
    """The layers run as they would within `ram`."""
    from mpplanner.tools.emulation.machine import emulate

    speed = tpc.speed if tpc.speed and tpc.speed.core else None
    core = (speed and speed.core) or _USUAL_CORE
    counted_as, factor = timing.CORES[core]
    model = CModel.of(program, tpc, "model", ram)
    calls, inputs = [call for _, call in model.calls], made_up_inputs(model, 1)
    firmware = runnable = toolchain.cross_compile(model.source(), core)
    if model.picture:
        runnable = toolchain.cross_compile(model.source() + toolchain.adapter(model), core)
    arena, kernels = toolchain.arenas_for(model, inputs)[0], {call.kernel for call in calls}
    run = emulate(runnable, "model_invoke", arena, timing.TIMINGS[counted_as], kernels)
    if origin != "stand-in":
        _check_outputs(model, inputs, run.arena)
    layers = tuple(_layers(model, core, [factor * count for count in model.by_call(run.cycles)]))
    cycles = sum(layer.emulated_cycles for layer in layers)
    return EmulatedProfile(
        model=title,
        target=tpc.label,
        plan=origin,
        core=core,
        counted_as=counted_as,
        factor=factor,
        clock_mhz=speed.clock_mhz if speed else None,
        macs=sum(layer.macs for layer in layers),
        emulated_cycles=cycles,
        stated_cycles=sum(layer.stated_cycles for layer in layers),
        emulated_seconds=cycles / (speed.clock_mhz * 1e6) if speed else None,
        flash_bytes=len(firmware.image),
        stack_bytes=run.stack_bytes,
        stated_stack_bytes=model.stack_bytes,
        layers=layers,
        notes=tuple(_notes(tpc, core, origin)),
    )


def _check_outputs(model: CModel, inputs: Sequence[np.ndarray], arena: np.ndarray) -> None:
    pairs = zip(
        toolchain.outputs_in(model, arena[None]), reference.run(model.program, inputs), strict=True
    )
    if not all(np.array_equal(found, expected) for found, expected in pairs):
        raise FailedCheckError(
            "In the emulator, the C source does not give the integer reference's outputs. "
            "Report this as a bug."
        )


def _layers(model: CModel, core: str, cycles: Sequence[float]) -> Iterator[EmulatedLayer]:
    """`cycles` are those of each call. An operator may make several."""
    by_layer: dict[str, list[tuple[Call, float]]] = defaultdict(list)
    for (operator, call), count in zip(model.calls, cycles, strict=True):
        by_layer[operator.name].append((call, count))
    graph, total = model.usage.model.candidates.graph, sum(cycles)
    nodes = {node.name: node for node in graph.nodes}
    operators = {operator.name: operator for operator in model.program.operators}
    for name, own in by_layer.items():
        macs, taken = ops.macs(graph, nodes[name]), sum(count for _, count in own)
        fused = operators[name].fused
        yield EmulatedLayer(
            name=name,
            ops=(nodes[name].op, *([fused.op] if fused else [])),
            kernels=tuple(dict.fromkeys(call.kernel for call, _ in own)),
            macs=macs,
            emulated_cycles=round(taken),
            share=taken / total,
            cycles_per_mac=taken / macs if macs else None,
            stated_cycles=round(sum(core_named(core).cycles_of(call) for call, _ in own)),
        )


def _notes(tpc: TargetPlatformCapabilities, core: str, origin: Origin) -> Iterator[str]:
    counted_as, factor = timing.CORES[core]
    yield (
        f"These cycles are emulated: each instruction is counted as the {counted_as}'s manual "
        "gives it, with no wait states, caches or interrupts. A board usually takes longer."
    )
    if counted_as != core:
        yield f"The {core}'s code is counted as on a {counted_as}, times {factor:g}."
    if not (tpc.speed and tpc.speed.core):
        yield f"{tpc.label} names no core, so this is a {core}. BOARD+c gives a board's."
    if tpc.memory.external_flash or (tpc.speed and tpc.speed.flash_bandwidth):
        yield (
            "External flash is not emulated, and the wait for it is in neither count. "
            "The latency that `size` and `search` state adds an estimate of it."
        )
    if origin == "stand-in":
        yield (
            "No data was given, so the scales are stand-ins, at the base widths. "
            "Cycles hardly depend on values."
        )
