"""A PyTorch model's folded program as ONNX, with marker ops to locate the Graph's tensors."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import nn

from mpplanner.errors import ExportError, first_line
from mpplanner.export.onnx import pools
from mpplanner.export.onnx.editable import Editable
from mpplanner.export.onnx.pytorch_pools import exportable
from mpplanner.export.onnx.rebatching import Rebatched, rebatch
from mpplanner.graph.model import Graph, Kind
from mpplanner.readers.onnx.editing import Editor, all_values, array_of, attribute, name_of, operand
from mpplanner.readers.pytorch.capture import quietly
from mpplanner.readers.pytorch.example import arrays, made_up
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.simulation.data.binding import leaves
from mpplanner.simulation.program import Program

_OPSET = 18  # the oldest that PyTorch's exporter writes
_DOMAIN = "mpplanner"


class _Marked(nn.Module):
    """The program's steps in a row. No optimizer can fold or fuse across a mark."""

    def __init__(self, program: Program, names: Collection[str], batch: Rebatched | None) -> None:
        super().__init__()
        self.program, self.names, self.batch = program, names, batch
        for index, value in enumerate(program.constants.values()):
            self.register_buffer(f"c{index}", value.contiguous())

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        graph, steps = self.program.graph, list(self.program.steps)
        given = dict(zip(graph.inputs, inputs, strict=True))
        held = {name: getattr(self, f"c{i}") for i, name in enumerate(self.program.constants)}
        values = {name: self._marked(name, value) for name, value in (given | held).items()}
        if self.batch is not None:
            axes = ((x, graph.sample_axis(name)) for name, x in given.items())
            samples = next(x.shape[axis] for x, axis in axes if axis is not None)
            values |= {name: self.batch.constant(name, values[name], samples) for name in held}
            steps = self.batch.steps(samples)
        recurrent = {node.name for node in graph.nodes if node.op in ("lstm", "gru", "rnn")}
        for step in map(exportable, steps):
            operands = [values[name] for name in step.inputs]
            if step.node in recurrent:  # traced as a loop, whose state must keep its strides
                operands = [x.contiguous() for x in operands]
            found = step.function(*operands)
            values |= {n: self._marked(n, x) for n, x in zip(step.outputs, found, strict=True)}
        return [values[name] for name in graph.outputs]

    def _marked(self, name: str, value: torch.Tensor) -> torch.Tensor:
        if name not in self.names:
            return value
        return torch.onnx.ops.symbolic(
            f"{_DOMAIN}::Mark",
            [value],
            {"name": name},
            dtype=value.dtype,
            shape=value.shape,
            version=1,
        )


def editable(source: TorchSource, names: Collection[str], free_batch: bool) -> Editable:
    """The model in float, with the tensors in `names` located."""
    _refuse_buffers(source.graph)
    with quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        batch = rebatch(source) if free_batch else None
        model = _with_marks(source, names, batch)
    editor, located = _located(model, source.runnable)
    pools.make_plain(editor)
    return Editable(editor, located, batch is not None)


def of_program(program: Program, names: Collection[str]) -> Editable:
    """The same for any program, whatever it was read from, on one sample at a time."""
    _refuse_buffers(program.graph)
    tensors = (program.graph.tensors[name] for name in program.graph.inputs)
    inputs = [made_up(x.shape, getattr(torch, x.dtype)) for x in tensors]
    model = export_module(_Marked(program, names, None), inputs, opset_version=_OPSET)
    editor, located = _located(model, program)
    pools.make_plain(editor)
    return Editable(editor, located, False)


def _refuse_buffers(graph: Graph) -> None:
    if states := [t.name for t in graph.tensors.values() if t.kind is Kind.STATE]:
        raise ExportError(
            f"The model writes to its buffer {states[0]!r}, and an ONNX file keeps no state. "
            "Take that state as an input and return its new value."
        )


def export_module(module: nn.Module, inputs: list[torch.Tensor], **options: Any) -> ir.Model:
    """`module` takes its inputs as one list. `options` are those of `torch.onnx.export`."""
    try:
        with quietly(), torch.no_grad():
            program = torch.onnx.export(module.eval(), (inputs,), verbose=False, **options)
    except Exception as error:  # the exporter passes on whatever an op's translation raises
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise ExportError(
            f"PyTorch cannot write this model as ONNX ({first_line(error)}). "
            "Replace that operation with one that torch.onnx.export supports."
        ) from error
    assert program is not None
    return program.model


def _with_marks(source: TorchSource, names: Collection[str], batch: Rebatched | None) -> ir.Model:
    graph, example = source.graph, arrays(source.sample.arguments)
    inputs = [example[name] for name in graph.inputs]
    dynamic = None
    if batch is not None:
        axes = [graph.sample_axis(name) for name in graph.inputs]
        inputs = [
            x if a is None else torch.cat([x, x], a) for x, a in zip(inputs, axes, strict=True)
        ]
        # The tracer may take it that a size is not 1. The file has no such bound, and is run at 1.
        size = torch.export.Dim("batch", min=2)
        dynamic = ([{} if axis is None else {axis: size} for axis in axes],)
    marked = _Marked(source.runnable, names, batch)
    return export_module(marked, inputs, dynamic_shapes=dynamic, opset_version=_OPSET)


def _located(model: ir.Model, program: Program) -> tuple[Editor, dict[str, ir.Value]]:
    """Take the marks out, and give the inputs, outputs and marked tensors the user's names."""
    graph = model.graph
    common.ClearMetadataAndDocStringPass()(model)
    model.opset_imports.pop(_DOMAIN, None)
    graph.name = program.graph.name
    for index, value in enumerate(list(all_values(graph))):
        value.metadata_props.clear()
        value.name = f"_{index}"
    editor = Editor(model)
    marks = [node for node in graph if node.domain == _DOMAIN]
    located: dict[str, ir.Value] = {}
    for mark in marks:
        value = operand(mark, 0)
        shared = len(value.uses()) > 1 or value.is_graph_output() or value in located.values()
        if shared and value.is_initializer():  # the exporter merges equal constants
            value = editor.constant(name_of(value), array_of(value))
        elif shared:
            value = editor.add("Identity", [value], name_of(value), before=mark)
        value.type, value.shape = mark.outputs[0].type, value.shape or mark.outputs[0].shape
        mark.outputs[0].replace_all_uses_with(value, replace_graph_outputs=True)
        editor.remove(mark)
        located[attribute(mark, "name")] = value
    named = dict(zip(graph.inputs, program.graph.inputs, strict=True))
    for value, name in zip(graph.outputs, output_names(program), strict=True):
        named.setdefault(value, name)
    for name, value in located.items():
        named.setdefault(value, name)
    for value, name in named.items():
        value.name = editor.fresh(name)
    return editor, located


def output_names(program: Program) -> list[str]:
    """`output`, or each tensor's place in what the model returns."""
    tensors = [torch.empty(0) for _ in program.graph.outputs]
    places = {id(item): key for key, item in leaves(program.pack(tensors)).items()}
    keys = [places.get(id(tensor), str(index)) for index, tensor in enumerate(tensors)]
    return [f"output_{key}" if key[:1].isdigit() else key or "output" for key in keys]
