"""An ONNX model that ends at tensors of the user's choice."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from mpplanner.graph.cutting import check_names
from mpplanner.readers.onnx import loading
from mpplanner.readers.onnx.editing import name_of, results


def computed_values(graph: ir.Graph) -> dict[str, ir.Value]:
    return {name_of(x): x for node in graph if node.op_type != "Constant" for x in results(node)}


@loading.unlogged()
def cut_model(given: Path | onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """Every input stays, so that the same data serves."""
    model = loading.load(given)
    graph, values = model.graph, computed_values(model.graph)
    check_names(names, values, {*map(name_of, graph.inputs), *loading.stored_tensors(model)})
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in names)
    graph.name = given.stem if isinstance(given, Path) else graph.name
    common.RemoveUnusedNodesPass()(model)
    return ir.serde.serialize_model(ir.external_data.load_to_model(model))
