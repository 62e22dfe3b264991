"""A plan as a .tflite file, held to the plan's figures and run before it is written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mpplanner.device.deployment import obstacle
from mpplanner.device.ports import with_ports_as_state, with_state_as_ports
from mpplanner.device.program import BoundProgram
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.serializing import serialize
from mpplanner.errors import FailedCheckError
from mpplanner.export import NOT_WRITTEN, checking, placement
from mpplanner.export.plan_values import exported_program
from mpplanner.export.request import ExportRequest, Written
from mpplanner.export.tflite import c_source, micro, sizing, targets
from mpplanner.resources.utilization import RUTarget


def write(request: ExportRequest, path: Path) -> Written:
    tpc, usage = request.candidates.tpc, request.usage
    targets.check_takes_file(tpc)
    program = exported_program(request)
    is_loaded = tpc.runtime.format == FORMAT  # a compiler makes its own layout
    layout = (placement.order(usage), placement.offsets(usage)) if is_loaded else ()
    data = serialize(program if is_loaded else with_state_as_ports(program), *layout)
    files = {path: data}
    if compilation := usage.compilation:
        files |= targets.compiled_files(compilation.output, path)
    excesses = () if compilation else tuple(_check_sizes(data, request))
    micro.check_kernels(data, tpc)
    checked = checking.check(_read_back(data, program), request, "The file")
    if is_loaded and micro.is_installed():
        is_host = tpc.name == micro.HOST  # a plan for this very runtime gets its own arena
        arena = sizing.arena_bytes(usage) if is_host else micro.ample_arena(data)
        micro.confirm(data, checked.inputs, checked.outputs, arena)
    carried = (targets.CARRYING,) if program.states and not is_loaded else ()
    return Written(files, checked.comparison, carried, excesses)


def _read_back(data: bytes, written: BoundProgram) -> BoundProgram:
    """What is checked is the bytes. They do not say in which order a port has the model's axes."""
    program, refusals = load(ModelFile(data))
    if refusals:
        raise FailedCheckError(f"{refusals[0]}. {NOT_WRITTEN} Report this as a bug.")
    extra = range(len(program.inputs) - len(written.inputs))  # a compiler's file has state as ports
    pairs = {len(written.outputs) + at: len(written.inputs) + at for at in extra}
    program = with_ports_as_state(program, pairs)
    inputs, outputs = (
        tuple(replace(port, buffer=read.buffer) for port, read in zip(*ends, strict=True))
        for ends in ((written.inputs, program.inputs), (written.outputs, program.outputs))
    )
    return replace(program, inputs=inputs, outputs=outputs)


def write_as_c(request: ExportRequest, path: Path) -> Written:
    if not obstacle(request.candidates):
        targets.check_takes_array(request.candidates.tpc)
    written = write(request, path)
    arena = sizing.arena_bytes(request.usage)
    return replace(written, files=c_source.files(written.files[path], arena, path))


def _check_sizes(data: bytes, request: ExportRequest) -> Iterator[str]:
    """The finished bytes are sized afresh, as any user's file is.

    A plan can only foresee how its values compress, so there an excess is a warning.
    """
    found = sizing.measure(data, request.candidates.tpc)
    for metric, memory in ((RUTarget.WEIGHTS, "flash"), (RUTarget.ACTIVATION, "RAM")):
        needed, stated = int(found.amount(metric)), int(request.usage.amount(metric))
        if needed > stated and request.candidates.tpc.storage.compression != "none":
            yield (
                f"The weights compress less than was foreseen: expect up to {needed:,} B of "
                f"{memory}, where the plan states {stated:,} B. If the vendor's compiler confirms "
                "that and it is too much, lower the budget by the difference."
            )
        elif needed > stated:
            raise FailedCheckError(
                f"The file needs {needed:,} B of {memory}, and the plan states {stated:,} B. "
                f"{NOT_WRITTEN} Report this as a bug."
            )
