"""Reading an ONNX model as a Source."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from mpplanner.errors import ModelError, first_line
from mpplanner.graph.cutting import cut_advice
from mpplanner.graph.model import Graph, Kind, Parameter
from mpplanner.readers.onnx import batch, branches, constants, inputs, loading, quantized, rewrites
from mpplanner.readers.onnx.cutting import cut_model
from mpplanner.readers.onnx.editing import array_of, is_op, name_of, static
from mpplanner.readers.onnx.snapshot import ProtoSnapshot
from mpplanner.readers.onnx.translation import Translation, translate
from mpplanner.readers.source import Request, Source
from mpplanner.simulation.data.binding import Signature

if TYPE_CHECKING:
    from mpplanner.simulation.program import Program

# ONNX's inference lets many impossible sizes and settings through, which then fail in these ways.
_DAMAGE = (ArithmeticError, AssertionError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """An ONNX model that has been read. `model` is our own folded copy."""

    graph: Graph
    model: ir.Model
    translation: Translation
    batch_names: Mapping[str, str]  # of the inputs and outputs whose sample axis is free
    stored: Mapping[str, ir.TensorProtocol]  # the file's own tensors
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs, as the file was run
    obstacle: str | None  # why it can only be sized
    origin: Path | ProtoSnapshot | Source  # a Source if this is the float form of a .tflite file
    signature: Signature
    fixed: Mapping[str, int]  # the inputs that chose a branch, and are constants since
    initial: Mapping[str, np.ndarray] = field(default_factory=dict)  # of `graph.own_states`
    cut: tuple[str, ...] = ()  # `origin` ends there already

    def program(self) -> Program:
        return self._program

    def in_float(self) -> OnnxSource:
        """Stored weights already run as their real values, so only the graph has to forget them."""
        stored = [tensor for tensor in self.graph.tensors.values() if tensor.stored]
        if self.obstacle or not stored:
            return self
        plain = {tensor.name: replace(tensor, dtype="float32", stored=None) for tensor in stored}
        return replace(self, graph=replace(self.graph, tensors={**self.graph.tensors, **plain}))

    def original(self) -> Any:
        return self.origin.restored() if isinstance(self.origin, ProtoSnapshot) else self.origin

    def values(self, name: str) -> np.ndarray | None:
        return self.initial.get(name, static(self.translation.values[name]))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.stored.items()):
            digest.update(f"{name}:{tensor.dtype.name}:{tensor.shape}".encode())
            if tensor.dtype is not ir.DataType.STRING:
                digest.update(tensor.tobytes())
        return digest.hexdigest()

    def example(self) -> Any:
        shapes = {name: list(shape) for name, shape in self.shapes.items()}
        optional = {"fixed": dict(self.fixed), "outputs": list(self.cut)}
        return {"shapes": shapes} | {key: item for key, item in optional.items() if item}

    @cached_property
    def _program(self) -> Program:
        from mpplanner.readers.onnx import steps

        opset = self.model.opset_imports.get("", 1)
        steps.check_supported(self.translation, opset)
        if self.obstacle:
            raise ModelError(self.obstacle)
        program = steps.build(replace(self.translation, graph=self.graph), opset)
        return replace(program, fixed_arguments={k: np.array(x) for k, x in self.fixed.items()})


@loading.unlogged()
def read(
    model: Path | onnx.ModelProto,
    request: Request,
    example: Any = None,
    keeps_conversions: bool = False,
) -> OnnxSource:
    """Read `model`. `example` is what `example()` gave earlier, and stands in for the data.

    With `keeps_conversions`, the Q and DQ nodes of activations stay in the graph.
    """
    if request.outputs:
        part, rest = cut_model(model, request.outputs), replace(request, outputs=())
        return replace(read(part, rest, example, keeps_conversions), cut=request.outputs)
    if example is not None:
        if "shapes" not in example:
            raise ModelError("It was a PyTorch model, and this is ONNX: pass the PyTorch one.")
        request = Request(input_shapes={k: tuple(v) for k, v in example["shapes"].items()})
    loaded = loading.load(model)
    selectors = branches.selectors(loaded.graph)
    request = branches.with_optional(request, selectors)
    resolved = inputs.resolve(loaded.graph, request)
    fixed = {} if example is None else example.get("fixed", {})
    optional, signature = branches.defaulted(loaded.graph), inputs.signature_of(loaded.graph)
    if (selectors or optional) and example is None:
        first = request.first_batch(replace(signature, names=(*signature.names, *optional)))
        fixed = branches.given_values(first, [*selectors, *optional])
    name = model.stem if isinstance(model, Path) else model.graph.name or "model"
    try:
        return _settled(model, loaded, resolved, name, keeps_conversions, selectors, fixed)
    except _DAMAGE as error:
        raise ModelError(
            f"The model {name} is damaged, or has a form that cannot be read "
            f"({first_line(error)}). Check the input shapes, or export it again."
        ) from error


def _settled(
    given: Path | onnx.ModelProto,
    loaded: ir.Model,
    resolved: Mapping[str, inputs.Input],
    name: str,
    keeps_conversions: bool,
    selectors: Sequence[str],
    fixed: Mapping[str, int],
) -> OnnxSource:
    stored = loading.stored_tensors(loaded)
    origin = given.absolute() if isinstance(given, Path) else ProtoSnapshot(given, stored)
    statistics = _statistics(loaded.graph)
    signature = inputs.signature_of(loaded.graph)
    branches.fix(loaded.graph, fixed)
    traced = batch.trace(loaded, {name: x for name, x in resolved.items() if name not in fixed})
    editor = traced.one.editor
    ends = (*editor.graph.inputs, *editor.graph.outputs)
    sample_axes = {name_of(value): traced.sample_axis(value) for value in ends}
    constants.settle(traced)
    branches.drop_unread(editor.graph, selectors)
    is_quantized = keeps_conversions or quantized.absorb(editor)
    rewrites.simplify(editor)
    translation = translate(editor.graph, traced.one.trips)
    guesses = list(traced.one.guesses.values())
    unresolved = branches.unresolved_notes(editor.graph)
    graph = replace(
        translation.graph,
        name=name,
        parameters=_parameters(translation, stored, statistics),
        sample_axes=sample_axes,
        notes=(*traced.notes, *traced.one.notes, *unresolved, *_first_few(guesses)),
    )
    shapes = {name: each.shape for name, each in resolved.items()}
    batch_names = _batch_names(traced, sample_axes)
    obstacle = _obstacle(graph, is_quantized, traced.one.guesses)
    required = tuple(name for name in signature.names if name in (*graph.inputs, *fixed))
    signature = replace(signature, required=required)
    return OnnxSource(
        graph,
        editor.model,
        translation,
        batch_names,
        stored,
        shapes,
        obstacle,
        origin,
        signature,
        fixed,
    )


def _batch_names(traced: batch.Traced, axes: Mapping[str, int | None]) -> dict[str, str]:
    names = {name: each.batch for name, each in traced.inputs.items() if each.batch}
    if not names:
        return {}
    first = next(iter(names.values()))
    outputs = (
        name for name, axis in axes.items() if axis is not None and name not in traced.inputs
    )
    return dict.fromkeys(outputs, first) | names


def _statistics(graph: ir.Graph) -> set[str]:
    """The running means and variances, which are stored but not learned."""
    norms = (node for node in graph.all_nodes() if is_op(node, "BatchNormalization"))
    return {name_of(value) for node in norms for value in node.inputs[3:] if value is not None}


def _parameters(
    translation: Translation, stored: Mapping[str, ir.TensorProtocol], statistics: set[str]
) -> tuple[Parameter, ...]:
    """The file's tensors that ended up in a real constant, scalar settings aside."""
    real = (t for t in translation.graph.tensors.values() if t.kind is Kind.CONSTANT and t.is_real)
    used = {name for x in real if not _is_empty_state(translation, x.name) for name in x.names}
    return tuple(
        Parameter(name, tensor.size)
        for name, tensor in stored.items()
        if name in used and len(tensor.shape) and name not in statistics
    )


def _is_empty_state(translation: Translation, name: str) -> bool:
    """The zeros that an exporter writes for a recurrent layer to start from are not learned."""
    value = translation.values[name]
    starts = [is_op(node, "LSTM", "GRU", "RNN") and slot in (5, 6) for node, slot in value.uses()]
    return bool(starts) and all(starts) and not array_of(value).any()


def _first_few(notes: list[str], most: int = 5) -> list[str]:
    if len(notes) <= most:
        return notes
    return [*notes[:most], f"{len(notes) - most} more nodes have estimated shapes."]


def _obstacle(graph: Graph, is_quantized: bool, guesses: Mapping[str, str]) -> str | None:
    if is_quantized:
        return (
            "The activations of this file are already quantized, so a search cannot choose their "
            "widths. Pass the float model, or leave the data out to keep this file's codes."
        )
    if guesses:
        advice = cut_advice(graph, (node for node in graph.nodes if node.name in guesses))
        return f"{next(iter(guesses.values()))} Such a model can be sized but not planned.{advice}"
    return None
