"""An exact plan's files, held to its source before they are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpplanner._util.files import StrPath
from mpplanner.device import reference
from mpplanner.device.ops.gathering import rows_named
from mpplanner.device.ports import with_ports_as_state
from mpplanner.device.program import BoundProgram
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.loading_moves import pads_blocks
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.serializing import serialize
from mpplanner.errors import ExportError, FailedCheckError
from mpplanner.export import NOT_WRITTEN, c_header, formats, placement
from mpplanner.export.c.source import CModel
from mpplanner.export.c.writer import confirmed
from mpplanner.export.request import Comparison, Written
from mpplanner.export.tflite import c_source, micro, rewriting, sizing, targets
from mpplanner.planning.exact.model import ExactModel
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.source import Source
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.resources.usage import Usage

_SAMPLES = 4
_CALLS = 32  # in a row, of a model with state
_EQUAL = "In TFLite Micro's reference kernels, the source gives the same outputs, bit for bit."


def check_format(format: str, prepared: PreparedGraph) -> None:
    formats.format_named(format)
    if format == FORMAT:
        targets.check_takes_file(prepared.tpc)
    elif format != "c":
        raise ExportError(
            f"An exact plan is written as C or as .tflite, not as {format}. "
            "For that format, search with data (--data)."
        )
    elif prepared.tpc.runtime.export != "c":
        targets.check_takes_array(prepared.tpc)


def export(prepared: PreparedGraph, path: StrPath, format: str | None) -> formats.ExportResult:
    path, exact = Path(path), prepared.exact
    format = formats.format_of(path) if format is None else format
    check_format(format, prepared)
    assert exact is not None
    usage = prepared.deployed.measure(prepared.given_widths)
    if exact.file is None:
        written = _as_c(exact, prepared, usage, path)
    else:
        written = _as_file(exact, prepared.source, usage, path)
        if format == "c":
            files = c_source.files(exact.file, sizing.arena_bytes(usage), path)
            written = replace(written, files=files)
    return formats.deliver(written, path, format)


def _as_c(exact: ExactModel, prepared: PreparedGraph, usage: Usage, path: Path) -> Written:
    assert exact.program is not None
    inputs, outputs, judged = _judged_run(exact, prepared.source)
    _check_equal(reference.run(exact.program, inputs), outputs)
    model = CModel(exact.program, usage, c_header.prefix_of(path))
    written = confirmed(model, path, inputs, outputs, prepared.deployed.ceilings)
    return replace(written, comparison=_same(inputs), checks=(judged, *written.checks))


def _as_file(exact: ExactModel, source: Source, usage: Usage, path: Path) -> Written:
    data, tpc = exact.file, usage.model.candidates.tpc
    assert data is not None
    files, is_loaded = {path: data}, tpc.runtime.format == FORMAT
    if compilation := usage.compilation:
        files |= targets.compiled_files(compilation.output, path)
    if is_loaded:
        placement.offsets(usage)
    micro.check_kernels(data, tpc)
    if exact.given is None:
        assert isinstance(source, TFLiteSource)
        if data == source.file.data:
            return Written(files, None, checks=("The file is the source, byte for byte.",))
        if not micro.is_installed():
            return Written(files, None, warnings=(rewriting.NOT_RUN,))
        rewriting.check_outputs(source.file, data)
        return Written(files, Comparison(1.0, 0.0, rewriting.CHECKED_SAMPLES), checks=(_EQUAL,))
    (inputs, outputs, judged), (program, refusals) = (
        _judged_run(exact, source),
        load(ModelFile(data)),
    )
    if refusals:
        raise FailedCheckError(f"{refusals[0]}. {NOT_WRITTEN} Report this as a bug.")
    _check_equal(reference.run(program, inputs), outputs)
    if is_loaded and micro.is_installed():
        is_host = tpc.name == micro.HOST
        arena = sizing.arena_bytes(usage) if is_host else micro.ample_arena(data)
        micro.confirm(data, inputs, outputs, arena)
    return Written(files, _same(inputs), checks=(judged,))


def _judged_run(
    exact: ExactModel, source: Source
) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    """Inputs for the device, the outputs that it must give, and what the source makes of them.

    In each call, the source's inputs that become state get what the device holds by then.
    """
    given = exact.given
    assert given is not None
    if not exact.fed:
        outputs = reference.run(given, inputs := _made_up_inputs(given))
        return inputs, outputs, _against_source(source, given, inputs, outputs)
    carried = with_ports_as_state(given, exact.fed)
    inputs, running, calls, results = (
        _made_up_inputs(carried),
        reference.ProgramRun(carried),
        [],
        [],
    )
    for call in zip(*(stack[:, None] for stack in inputs), strict=True):
        known = running.state | dict(zip(carried.entering, call, strict=False))
        calls.append([known[port.buffer] for port in given.inputs])
        results.append(running.invoke(call))
    opened, outputs = (list(map(np.concatenate, zip(*x, strict=True))) for x in (calls, results))
    return inputs, outputs, _against_source(source, given, opened, reference.run(given, opened))


def _same(inputs: Sequence[np.ndarray]) -> Comparison:
    return Comparison(1.0, 0.0, len(inputs[0]) if inputs else 1)


def _made_up_inputs(program: BoundProgram) -> list[np.ndarray]:
    """Codes of every size. A float input spans the codes that it is next turned into."""
    random, stacks = np.random.default_rng(0), []
    tensors, count = program.operands, _CALLS if program.states else _SAMPLES
    for port in program.inputs:
        given = coded = tensors[name := port.buffer]
        if rows := rows_named(program, name):
            stacks.append(random.integers(0, rows, (count, *given.shape)).astype(given.dtype))
            continue
        for each in program.operators:
            if coded.is_float and name in each.inputs:
                coded = tensors[name := each.output]
        if coded.is_float:
            stacks.append(random.normal(size=(count, *given.shape)).astype(given.dtype))
            continue
        codes = random.integers(coded.lowest, coded.highest + 1, (count, *given.shape))
        stacks.append((coded.real(codes) if given.is_float else codes).astype(given.dtype))
    return stacks


def _against_source(
    source: Source,
    program: BoundProgram,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
) -> str:
    """What the source's own runtime makes of the inputs."""
    if not isinstance(source, TFLiteSource):
        from mpplanner.export.exact_onnx import compared  # ONNX Runtime loads slowly

        return compared(source.original(), program, inputs, outputs)
    if not micro.is_installed():
        return "The source was run by the integer reference only: pip install tflite-micro."
    if (is_mended := pads_blocks(program)) and program.states:
        return (
            "TFLite Micro pads the source's blocks wrongly, so only the integer reference ran it."
        )
    data = serialize(program) if is_mended else source.file.data
    try:
        found = micro.run(data, inputs, len(outputs), micro.ample_arena(data))
    except ExportError:
        return "TFLite Micro cannot run the source, so only the integer reference has."
    _check_equal(found, outputs)
    return _EQUAL + " Its SPACE_TO_BATCH_ND was given a PAD of its own first." * is_mended


def _check_equal(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    if any(x.tobytes() != y.tobytes() for x, y in zip(found, expected, strict=True)):
        raise FailedCheckError(
            f"The outputs are not those of the source. {NOT_WRITTEN} Report this as a bug."
        )
