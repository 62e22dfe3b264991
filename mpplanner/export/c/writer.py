"""A plan as standalone C, held to the integer reference and to the plan's figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpplanner.device.c.cores import core_named, cores_of
from mpplanner.errors import ExportError, FailedCheckError
from mpplanner.export import NOT_WRITTEN, c_header
from mpplanner.export.c import toolchain
from mpplanner.export.c.self_test import self_test
from mpplanner.export.c.source import BANNER, CModel
from mpplanner.export.request import ExportRequest, Written
from mpplanner.resources.usage import Ceilings
from mpplanner.resources.utilization import METRICS, RUTarget

_HOST_SAMPLES = 4  # the integer reference has run them all
_USUAL_CORE = "cortex-m4"


def write(request: ExportRequest, path: Path) -> Written:
    from mpplanner.export import checking  # these load torch, which `confirmed` does without
    from mpplanner.export.plan_values import exported_program

    program = exported_program(request)
    checked = checking.check(program, request, "The C source")
    model = CModel(program, request.usage, c_header.prefix_of(path))
    written = confirmed(model, path, checked.inputs, checked.outputs, request.ceilings)
    return replace(written, comparison=checked.comparison)


def confirmed(
    model: CModel,
    path: Path,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    ceilings: Ceilings,
) -> Written:
    """The model's files. `outputs` are what the integer reference makes of `inputs`."""
    source, test = model.source(), path.with_stem(f"{path.stem}_test")
    if test.is_file() and not test.read_bytes().startswith(BANNER.encode()):
        raise ExportError(
            f"The self-test would replace {test}, which mpplanner did not write. {NOT_WRITTEN} "
            "Choose another name, or move that file."
        )
    ran, (built, alerts) = _run(model, source, inputs, outputs), _build(model, source, ceilings)
    files = {
        path: source,
        path.with_suffix(".h"): model.header(),
        test: self_test(model),
    }
    encoded = {name: text.encode() for name, text in files.items()}
    return Written(encoded, None, alerts=alerts, checks=(ran, built))


def _run(
    model: CModel, source: str, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> str:
    """A compiler that is broken, or is for another machine, keeps no one from their files."""
    compiler, count = toolchain.host_compiler(), None if model.program.states else _HOST_SAMPLES
    if compiler is None:
        return "The source was not run here, since there is no C compiler (cc, gcc or clang)."
    try:
        found = toolchain.run_on_host(model, source, [x[:count] for x in inputs], compiler)
    except toolchain.BuildError as error:
        return f"The source was not run here. {error}"
    if not all(np.array_equal(x, y[:count]) for x, y in zip(found, outputs, strict=True)):
        raise FailedCheckError(
            f"The C source does not give the integer reference's outputs. {NOT_WRITTEN} "
            "Report this as a bug."
        )
    return "Built for this machine, the source gives the integer reference's outputs, bit for bit."


def _build(model: CModel, source: str, ceilings: Ceilings) -> tuple[str, tuple[str, ...]]:
    """What the cross compiler says, and an alert if that is more than the plan states.

    Raises if it breaks a ceiling that the plan keeps.
    """
    compiler, cores = toolchain.CROSS_COMPILER, cores_of(model.usage.model.candidates.tpc)
    if not toolchain.has_cross_compiler():
        return f"Code and stack are estimates that err large: there is no {compiler} here.", ()
    core = _USUAL_CORE if _USUAL_CORE in cores else cores[0]
    try:
        firmware = toolchain.cross_compile(source, core)
    except toolchain.BuildError as error:
        return f"Code and stack are estimates that err large. {error}", ()
    known = core_named(core)
    routines = {  # a function in assembly states no frame
        name: replace(routine, stack=firmware.frames.get(name) or routine.stack)
        for name, routine in known.routines.items()
    }
    flash, stated = len(firmware.image), int(model.usage.counted(RUTarget.WEIGHTS))
    stack = replace(known, routines=routines).deepest_stack(call for _, call in model.calls)
    text = (
        f"{compiler} -O2 -mcpu={core} makes it {flash:,} B of flash once linked, and at most "
        f"{stack:,} B of stack, where {stated:,} B and {model.stack_bytes:,} B are stated."
    )
    more = {RUTarget.WEIGHTS: flash - stated, RUTarget.ACTIVATION: stack - model.stack_bytes}
    for metric, growth in (more | {RUTarget.TOTAL: sum(more.values())}).items():
        if 0 <= ceilings.get(metric, math.inf) - model.usage.counted(metric) < growth:
            raise ExportError(
                f"With this compiler, the C breaks the limit on {METRICS[metric].title.lower()}. "
                f"{text} {NOT_WRITTEN} Search again with {growth:,} B less of it."
            )
    if flash > stated or stack > model.stack_bytes:
        return text, (f"This compiler needs more than the plan allows for. {text}",)
    return text, ()
