"""A .tflite file as a Source, for sizing."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mpplanner._util import bounds
from mpplanner._util.files import StrPath
from mpplanner.device.tflite.file import (
    ModelFile,
    Table,
    byte_length,
    called_subgraphs,
    tensors_by_name,
)
from mpplanner.device.tflite.flatbuffer import MalformedError
from mpplanner.device.tflite.vela import NPU_OPERATOR
from mpplanner.errors import ModelError
from mpplanner.graph.model import Graph
from mpplanner.graph.packaged import PackagedGraph
from mpplanner.readers.source import Request, Source
from mpplanner.readers.tflite.cutting import cut_file
from mpplanner.readers.tflite.translation import lower
from mpplanner.simulation.data.binding import Signature

if TYPE_CHECKING:
    import onnx

    from mpplanner.readers.tflite.dequantize import Floating
    from mpplanner.simulation.program import Program


@dataclass(frozen=True, eq=False)
class TFLiteSource:
    graph: Graph
    file: ModelFile
    cut: tuple[str, ...] = ()  # `file` ends there already

    @property
    def signature(self) -> Signature:
        return Signature(self.graph.inputs, self.graph.inputs)

    def program(self) -> Program:
        raise ModelError(
            "A .tflite file is run only by a search. "
            "Pass the ONNX or PyTorch model that it was made from."
        )

    def in_float(self) -> Source:
        from mpplanner.readers.onnx import reader as onnx_reader

        form = self._float_form()
        source = onnx_reader.read(form.model(), Request())
        shaped = {n: x.reshape(form.states[n]) for n, x in form.initial.items() if n in form.states}
        graph = replace(source.graph, own_states=form.successors)
        return replace(source, graph=graph, origin=self, initial=shaped, cut=self.cut)

    def original(self) -> TFLiteSource:
        return self

    def checked(self, request: Request) -> TFLiteSource:
        """Cut as is asked. The file's shapes are fixed, so a request for others is refused."""
        _check_shapes(self.graph, request)
        if request.outputs in ((), self.cut):
            return self
        part = from_bytes(cut_file(self.file, request.outputs), self.graph.name)
        return replace(part, cut=request.outputs)

    def float_model(self) -> onnx.ModelProto:
        return self._float_form().model()

    def _float_form(self) -> Floating:
        from mpplanner.readers.tflite import to_onnx

        if any(node.source_op == NPU_OPERATOR for node in self.graph.nodes):
            raise ModelError(
                f"{self.graph.name} is already compiled by Vela, which hides its layers, so it can "
                "only be sized. Pass the file that Vela was given."
            )
        return to_onnx.float_form(self.file, self.graph)

    def values(self, name: str) -> np.ndarray | None:
        """A quantized constant gives its integers."""
        return self.file.values(self._entries[name]) if name in self._entries else None

    def fingerprint(self) -> str:
        return hashlib.sha256(self.file.data).hexdigest()

    def example(self) -> dict[str, list[str]] | None:
        return {"outputs": list(self.cut)} if self.cut else None

    @cached_property
    def _entries(self) -> dict[str, Table]:
        return tensors_by_name(self.file.model.subgraphs[0])


def read(path: StrPath, request: Request) -> TFLiteSource:
    try:
        bounds.FILE_BYTES.check(Path(path).stat().st_size, path, ModelError)
        source = from_bytes(Path(path).read_bytes(), Path(path).stem)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except MalformedError as error:
        raise ModelError(
            f"{path} is not a valid TFLite file: {error}. Convert or download it again."
        ) from None
    return source.checked(request)


def from_bytes(data: bytes, name: str, names: Sequence[str] = ()) -> TFLiteSource:
    """`names` are those of the tensors, for a file that has been stripped of them."""
    file = ModelFile(data)
    for tensor, own in zip(file.model.subgraphs[0].tensors, names, strict=False):
        tensor.name = own
    bounds.NODES.check(sum(len(x.operators) for x in file.model.subgraphs), name, ModelError)
    return TFLiteSource(_package(file, name), file)


def _package(file: ModelFile, name: str) -> PackagedGraph:
    graphs: dict[int, Graph] = {}
    for index in range(len(file.model.subgraphs)):
        _lower_with_callees(file, index, graphs, 0)
    graph, main = graphs.pop(0), file.model.subgraphs[0]
    entries = tensors_by_name(main)
    unused = [entry for name, entry in entries.items() if name not in graph.tensors]
    declared = sum(len(subgraph.tensors) for subgraph in file.model.subgraphs)
    offsets = zip(entries, file.offline_offsets(), strict=True)
    parts = {field.name: getattr(graph, field.name) for field in fields(graph)}
    inner_parameters = (p for inner in graphs.values() for p in inner.parameters)
    parts.update(
        name=name,
        parameters=(*graph.parameters, *inner_parameters),
        notes=_notes(main, graph),
        sample_axes={n: None for n in graph.inputs if graph.tensors[n].shape[:1] != (1,)},
    )
    return PackagedGraph(
        **parts,
        format="tflite",
        file_bytes=len(file.data),
        declared_tensors=declared,
        offsets={name: offset for name, offset in offsets if offset >= 0},
        unused_bytes=tuple(byte_length(t) for t in unused if not file.contents(t.buffer).size),
        inner=tuple(graphs.values()),
    )


def _lower_with_callees(file: ModelFile, index: int, graphs: dict[int, Graph], depth: int) -> None:
    if depth > bounds.NESTING.most:
        raise MalformedError("its subgraphs call one another without end")
    if index not in graphs:
        subgraph = file.model.subgraphs[index]
        for operator in subgraph.operators:
            for callee in called_subgraphs(operator):
                _lower_with_callees(file, callee, graphs, depth + 1)
        graphs[index] = lower(file, subgraph, graphs)


def _notes(main: Table, graph: Graph) -> tuple[str, ...]:
    notes = [
        f"Input {tensor.name!r} can be resized; it is sized as stored, {tensor.shape.tolist()}."
        for tensor in (main.tensors[index] for index in main.inputs)
        if any(tensor.shape_signature[1:] < 0)
    ]
    if any(node.source_op == "WHILE" for node in graph.nodes):
        notes.append("The multiply-accumulates of a WHILE loop are counted for one pass.")
    return tuple(notes)


def _check_shapes(graph: Graph, request: Request) -> None:
    for key, shape in request.input_shapes.items():
        name = graph.inputs[key] if isinstance(key, int) and key < len(graph.inputs) else key
        if name not in graph.inputs:
            raise ModelError(f"The model has no input {key!r}; it has {', '.join(graph.inputs)}.")
        own = graph.tensors[str(name)].shape
        if len(shape) != len(own) or tuple(shape[1:]) != own[1:]:
            raise ModelError(
                f"Input {name!r} has the shape {own} in the file, and a .tflite file's shapes "
                f"cannot be changed to {tuple(shape)}. Convert the model again at that shape."
            )
