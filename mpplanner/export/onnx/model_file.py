"""What the ONNX formats share: the float model of either origin, and the finished bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from mpplanner.errors import ExportError
from mpplanner.export.onnx import editable, from_pytorch
from mpplanner.export.onnx.editable import Editable
from mpplanner.export.onnx.opset import at_least
from mpplanner.export.request import ExportRequest, Written
from mpplanner.readers.onnx.reader import OnnxSource
from mpplanner.readers.pytorch.reader import TorchSource
from mpplanner.readers.rewritten import RewrittenSource

_LARGEST_FILE = 2**31 - 1  # protobuf's limit


def float_model(request: ExportRequest, opset: int, free_batch: bool) -> Editable:
    """The model at `opset` or its own newer one, with every tensor of the plan located."""
    plan = request.quantization
    planned = {*plan.weights, *plan.biases, *plan.activations}
    names = dict.fromkeys(name for name in request.graph.tensors if name in planned)
    if isinstance(request.source, RewrittenSource):
        return at_least(from_pytorch.of_program(request.source.program(), names), opset)
    if isinstance(request.source, OnnxSource):
        return at_least(editable.editable(request.source, names, free_batch), opset)
    if isinstance(request.source, TorchSource):
        return at_least(from_pytorch.editable(request.source, names, free_batch), opset)
    raise ExportError("Only PyTorch and ONNX models can be written as ONNX.")


def with_free_batch(
    request: ExportRequest, opset: int, finish: Callable[[Editable], Written]
) -> Written:
    """A file for any batch if the model takes one and the check passes, else for one sample."""
    is_fixed = isinstance(request.source, OnnxSource) and not request.source.batch_names
    if is_fixed:
        return finish(float_model(request, opset, free_batch=False))
    form = None
    try:
        form = float_model(request, opset, free_batch=True)
        written = finish(form)
    except ExportError:
        if form is not None and not form.free_batch:
            raise
        form = float_model(request, opset, free_batch=False)
        written = finish(form)
    if form.free_batch:
        return written
    warning = "The file takes one sample at a time: its batch size could not be left free."
    return replace(written, warnings=(*written.warnings, warning))


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model without what a runtime does not need, at the oldest IR version that serves."""
    size = sum(
        v.const_value.nbytes for v in model.graph.initializers.values() if v.const_value is not None
    )
    if size > _LARGEST_FILE:
        raise ExportError(
            f"The model's tensors take {size:,} bytes, more than one ONNX file holds. "
            "Set a lower weights budget."
        )
    common.RemoveUnusedOpsetsPass()(model)
    for node in model.graph.all_nodes():
        node.doc_string = None
        node.metadata_props.clear()
    proto = ir.serde.serialize_model(model)
    del proto.graph.value_info[:]
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.graph.name = proto.graph.name or "model"
    proto.producer_name = "mpplanner"
    proto.ClearField("producer_version")
    return proto
