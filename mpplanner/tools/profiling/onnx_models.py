"""The ONNX models that are timed: the float one, and the plan as `export` writes it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from mpplanner.errors import ExportError
from mpplanner.export.onnx import editable, from_pytorch, model_file, qdq
from mpplanner.export.onnx.editable import Editable
from mpplanner.export.onnx.opset import at_least
from mpplanner.export.request import ExportRequest
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.onnx import loading
from mpplanner.readers.onnx.editing import all_values, name_of
from mpplanner.readers.onnx.reader import OnnxSource
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.readers.rewritten import RewrittenSource
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.simulation.quant.grid import Quantization
from mpplanner.tools.profiling import tagging
from mpplanner.tools.profiling.tagging import Tagged


@dataclass(frozen=True, eq=False)
class OnnxModels:
    """Ask for the float model first: a PyTorch model is exported once, and then quantized."""

    prepared: PreparedGraph
    quantization: Quantization | None
    free_batch: bool

    def unquantized(self) -> Tagged:
        """An ONNX user's own file, or a PyTorch model's export."""
        if isinstance(self.prepared.source, TorchSource | RewrittenSource):
            return self._tagged(self._form.editor.model)
        given = self.prepared.source.original()
        model = loading.load(given.float_model() if isinstance(given, TFLiteSource) else given)
        ir.external_data.load_to_model(model)
        values = {name_of(value): value for value in all_values(model.graph)}
        for tensor in self.prepared.graph.tensors.values():
            known = [values[name] for name in tensor.names if name in values]
            values |= {tensor.name: known[0]} if known else {}
        tagging.claim(values, self.prepared.candidates.fusions)
        return self._tagged(model)

    def quantized(self) -> Tagged:
        assert self.quantization is not None
        qdq.QdqPlacer(
            self._form, ExportRequest(self.prepared.source, self.quantization, None)
        ).place()
        return self._tagged(self._form.editor.model)

    @cached_property
    def _form(self) -> Editable:
        plan, fusions = self.quantization, self.prepared.candidates.fusions
        wanted = {name for fusion in fusions for name in fusion.outputs}
        wanted |= {*plan.weights, *plan.biases, *plan.activations} if plan else set()
        form = self._editable([name for name in self.prepared.graph.tensors if name in wanted])
        form = at_least(form, qdq.lowest_opset(plan)) if plan else form
        tagging.claim(form.values, fusions)
        return form

    def _editable(self, names: list[str]) -> Editable:
        source = self.prepared.source
        if isinstance(source, OnnxSource):
            return editable.editable(source, names, self.free_batch)
        if isinstance(source, RewrittenSource):
            return from_pytorch.of_program(source.program(), set(names))
        assert isinstance(source, TorchSource)
        try:
            return from_pytorch.editable(source, set(names), self.free_batch)
        except ExportError:
            if not self.free_batch:
                raise
            return from_pytorch.editable(source, set(names), free_batch=False)

    def _tagged(self, model: ir.Model) -> Tagged:
        tagging.name_nodes(model)
        proto = model_file.to_proto(model)
        proto.ir_version = max(proto.ir_version, 4)  # initializers need not be inputs
        return tagging.tagged(proto, self.prepared.graph, self.prepared.candidates.fusions)
