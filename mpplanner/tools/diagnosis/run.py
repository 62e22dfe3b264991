"""A whole diagnosis: the steps for each kind of model, ending with our own capture."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from torch.export import ExportedProgram

from mpplanner.errors import ModelError
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.preparing import Setup
from mpplanner.readers import dispatch
from mpplanner.readers.first_step import of_first_step
from mpplanner.readers.onnx.cutting import cut_model
from mpplanner.readers.pytorch import exported
from mpplanner.readers.pytorch.copying import plain_tensor, private_copy, unwrap
from mpplanner.readers.pytorch.example import (
    arrays,
    declared_batch,
    given_arguments,
    map_arrays,
    signature_of,
)
from mpplanner.readers.pytorch.probing import ModuleProber
from mpplanner.readers.pytorch.reader import held_tensors
from mpplanner.readers.pytorch.sample_axes import divide
from mpplanner.readers.pytorch.state_arguments import with_recorded_state, with_state_arguments
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Request, Source
from mpplanner.simulation.comparing import Difference, difference, tensors_in
from mpplanner.simulation.data.binding import Batch
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.stacking import stack_inputs, unstack
from mpplanner.tools.diagnosis.attempts import Skipped, attempt, failure, silence
from mpplanner.tools.diagnosis.onnx_files import OnnxSubject, is_a_model
from mpplanner.tools.diagnosis.parts import largest_parts
from mpplanner.tools.diagnosis.pytorch import TorchSubject
from mpplanner.tools.diagnosis.resizing import Tensors, resized
from mpplanner.tools.diagnosis.result import PREPARE, Attempt, Diagnosis, Part

_REWRITE = "Rewrite that step so that torch.export can trace it."
_OPTIONAL = "Planning does not need this. "

# Each step, and the advice for an error that shows no known sign.
_PYTORCH_STEPS: dict[str, tuple[Callable[[TorchSubject], Difference | None], str]] = {
    "non-strict": (TorchSubject.non_strict, _REWRITE),
    "strict": (TorchSubject.strict, _OPTIONAL + "Export with strict=False."),
    "decomposed": (TorchSubject.decomposed, _OPTIONAL + "Replace that operation for ExecuTorch."),
    "dynamic batch": (TorchSubject.dynamic_batch, _OPTIONAL + "Export at a fixed batch size."),
    "dynamic size": (TorchSubject.dynamic_size, _OPTIONAL + "Export at a fixed picture size."),
    "onnx": (TorchSubject.onnx, "Replace that operation with one that ONNX Runtime has."),
}
_ONNX_DIFFERS = {
    "dynamic batch": "The file mixes the samples of a batch, or draws random numbers. Run it on "
    "one sample at a time.",
    PREPARE: "Unless the model draws random numbers, mpplanner computes one of its operators "
    "wrongly. Report this as a bug.",
}
_STEPS_AFTER_RUN = (*_PYTORCH_STEPS, PREPARE)
_STEPS_AFTER_READ = ("check", "run", "dynamic batch", "dynamic size", PREPARE)


def run(model: Any, feed: Feed, setup: Setup) -> Diagnosis:
    """Bad arguments and data raise. What is wrong with the model is the result."""
    if isinstance(model, PreparedGraph):
        setup, model = _inherited(setup, model), model.source.original()
    setup.settings()
    request = setup.request(feed)
    request = of_first_step(request) if request.states else request
    if isinstance(model, str | os.PathLike):
        model = Path(model).expanduser()
    suffix = model.suffix.lower() if isinstance(model, Path) and model.is_file() else None

    def read() -> Source:
        return as_read(setup.prepare(model, feed).source)

    with silence():
        if suffix == ".onnx" or isinstance(model, onnx.ModelProto):
            part = cut_model(model, request.outputs) if request.outputs else model
            return _of_onnx(part, request, read)
        model = exported.load(model) if suffix == ".pt2" else model
        if isinstance(model, nn.Module | ExportedProgram):
            return _of_pytorch(model, request, read)
        return _of_tflite(read())


def _of_tflite(source: Source) -> Diagnosis:
    def build_float_form() -> None:
        source.in_float().program()

    attempts = (Attempt("read", "ok"), attempt(PREPARE, build_float_form, None))
    note = "A .tflite file is not run here, so no outputs were compared."
    return Diagnosis(source.graph.name, attempts, notes=(note,))


def _inherited(setup: Setup, prepared: PreparedGraph) -> Setup:
    graph = as_read(prepared.source).graph
    inherited = {name: getattr(prepared, name) for name in setup.settings()} | dict(setup.given)
    shapes = setup.input_shapes or {name: graph.tensors[name].shape for name in graph.inputs}
    outputs = setup.outputs or prepared.source.cut or None
    return replace(setup, **inherited, input_shapes=shapes, outputs=outputs)


def _of_pytorch(
    model: nn.Module | ExportedProgram, request: Request, read: Callable[[], Source]
) -> Diagnosis:
    name = type(model).__name__
    try:
        subject, notes = _subject(model, request)
    except ModelError as error:
        return Diagnosis(name, _ending_at(failure("run", error, None), _STEPS_AFTER_RUN))
    first = attempt("run", subject.run, "The model must run on the CPU in evaluation mode.")
    if first.status == "failed":
        return Diagnosis(name, _ending_at(first, _STEPS_AFTER_RUN))
    attempts = [first, *(_pytorch_step(step, subject) for step in _PYTORCH_STEPS)]
    cases = [] if request.outputs else subject.cases  # the module itself cannot be cut
    attempts.append(attempt(PREPARE, lambda: _compare_graph(read(), cases), _REWRITE))
    parts = _parts(subject, attempts) if isinstance(model, nn.Module) else ()
    return Diagnosis(name, tuple(attempts), parts, notes if attempts[-1].status == "ok" else ())


def _subject(
    model: nn.Module | ExportedProgram, request: Request
) -> tuple[TorchSubject, tuple[str, ...]]:
    if isinstance(model, ExportedProgram):
        return _exported_subject(model, request), ()
    module = unwrap(model)
    if any(parameter.is_meta for parameter in module.parameters()):
        raise ModelError("The model is on the meta device, so it cannot run. Load its weights.")
    signature = signature_of(module)
    copy = private_copy(module)
    given = with_state_arguments(copy, signature, request, declared_batch(module))
    prober = ModuleProber(copy, signature, given.origin)
    example = prober.example(given.arguments, given.guessed)
    return TorchSubject(module, signature, example.arguments, example.input_axes), example.notes


def _exported_subject(program: ExportedProgram, request: Request) -> TorchSubject:
    """The first sample, repeated to the batch size that the program was traced with."""
    recorded = exported.recorded_arguments(program)
    signature, traced = exported.signature_of(recorded), exported.traced_batch(recorded)
    given = given_arguments(signature, with_recorded_state(request, traced), traced)
    held = {name: plain_tensor(tensor) for name, tensor in held_tensors(program).items()}
    axes = divide(program, held, recorded).input_axes
    one = exported.one_sample(recorded, given.arguments, axes, given.origin)
    sizes = {n: {a: arrays(traced)[n].shape[a]} for n, a in axes.items() if a is not None}
    filled = resized(arrays(one), sizes)
    return TorchSubject(program, signature, map_arrays(one, lambda name, _: filled[name]), axes)


def _ending_at(first: Attempt, rest: Sequence[str]) -> tuple[Attempt, ...]:
    reason = f"The step {first.step!r} failed."
    return first, *(Attempt(step, "skipped", message=reason) for step in rest)


def _pytorch_step(step: str, subject: TorchSubject) -> Attempt:
    if step == PREPARE:
        request = Request(lambda signature: Batch(subject.arguments))
        return attempt(
            step, lambda: _compare_graph(dispatch.read(subject.model, request), subject.cases), None
        )
    action, advice = _PYTORCH_STEPS[step]
    return attempt(step, functools.partial(action, subject), advice)


def _parts(subject: TorchSubject, attempts: Sequence[Attempt]) -> tuple[Part, ...]:
    """For the first step that stands in the way of a plan or of its file."""
    failed = {each.step for each in attempts if each.status in ("failed", "differs")}
    step = next((step for step in ("non-strict", PREPARE, "onnx") if step in failed), None)
    if step is None:
        return ()
    return tuple(largest_parts(subject, step, lambda x: _pytorch_step(step, x).status == "ok"))


def _compare_graph(source: Source, cases: Sequence[tuple[Tensors, Any]]) -> Difference | None:
    """Our graph's outputs against the model's. They are flat, since ours come as stacks."""
    program, graph, found = source.program(), source.graph, []
    for inputs, expected in cases:
        given = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
        stacks = stack_inputs(graph, given, "batch 0")
        torch.default_generator.manual_seed(0)
        results = program.run(stacks)
        outputs = (unstack(results[name], graph.sample_axis(name)) for name in graph.outputs)
        flat = ([x.flatten() for x in tensors] for tensors in (tensors_in(expected), outputs))
        found.append(difference(*flat))
    return max(found, key=lambda each: each.relative, default=None)


def _of_onnx(
    model: Path | onnx.ModelProto, request: Request, read: Callable[[], Source]
) -> Diagnosis:
    name = model.stem if isinstance(model, Path) else model.graph.name or "model"
    try:
        subject = OnnxSubject.of(model, request)
    except ModelError as error:
        if not is_a_model(model):
            raise
        return Diagnosis(name, _ending_at(failure("read", error, None), _STEPS_AFTER_READ))
    valid = attempt("check", subject.check, "Export the model again. It may run all the same.")
    runs = attempt("run", subject.run, "Upgrade onnxruntime, or export without that operator.")

    def after_run(action: Callable[[], Difference | None]) -> Difference | None:
        if runs.status != "ok":
            raise Skipped("ONNX Runtime does not run the model.")
        return action()

    cases = subject.cases if runs.status == "ok" else []
    attempts = (
        Attempt("read", "ok"),
        valid,
        runs,
        attempt("dynamic batch", lambda: after_run(subject.dynamic_batch), None, subject.tolerance),
        attempt("dynamic size", lambda: after_run(subject.dynamic_size), None),
        attempt(PREPARE, lambda: _compare_graph(read(), cases), None, subject.tolerance),
    )
    return Diagnosis(name, tuple(map(_with_onnx_advice, attempts)))


def _with_onnx_advice(found: Attempt) -> Attempt:
    return replace(found, advice=_ONNX_DIFFERS[found.step]) if found.status == "differs" else found
