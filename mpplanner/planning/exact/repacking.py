"""A .tflite file with the same arithmetic in less memory: reordered, placed and stripped."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.device.candidates import find_candidates
from mpplanner.device.tflite import schema
from mpplanner.device.tflite.encoding import encode
from mpplanner.device.tflite.file import ModelFile, Table, tensor_names
from mpplanner.device.tflite.flatbuffer import MalformedError, decode
from mpplanner.device.tflite.serializing import offline_plan
from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.readers.tflite.reader import TFLiteSource, from_bytes
from mpplanner.resources.costs import CostModel
from mpplanner.resources.modes import file_widths
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget


def file_usage(source: TFLiteSource, tpc: TargetPlatformCapabilities) -> Usage:
    """At the file's own widths. What it keeps in float is counted in float."""
    candidates = find_candidates(source.graph, tpc, (), source.values)
    return Usage(CostModel.public(candidates, "deployed"), file_widths(candidates))


def repacked(
    source: TFLiteSource, tpc: TargetPlatformCapabilities, keeps_order: bool = False
) -> TFLiteSource:
    """The file's own order and placement stay unless ours needs less.

    The result's tensors answer to their old names, though its bytes no longer hold them.
    """
    file, graph = source.file, source.graph
    if unknown := ops.uncosted(graph):
        raise ModelError(
            f"What memory {unknown[0].name} needs is not known, so the file cannot be rewritten."
        )
    trials = [_encoded(file, list(range(len(graph.nodes))), file.offline_offsets())]
    if len(file.model.subgraphs) == 1:
        trials.append(_encoded(file, *_planned(source, file_usage(source, tpc), keeps_order)))
    names = tensor_names(file.model.subgraphs[0])
    return min(
        (from_bytes(trial, graph.name, names) for trial in trials),
        key=lambda trial: file_usage(trial, tpc).amount(RUTarget.ACTIVATION),
    )


def _planned(source: TFLiteSource, given: Usage, keeps_order: bool) -> tuple[list[int], list[int]]:
    """Our order of operators, and an offset for each tensor. Ops on state keep their order."""
    candidates, graph = given.model.candidates, source.graph
    is_listed = graph.has_state or keeps_order
    freedom = {"order": "listed" if is_listed else "planned", "allocator": "planned"}
    runtime = candidates.tpc.runtime.model_copy(update=freedom)
    freed = replace(candidates, tpc=candidates.tpc.model_copy(update={"runtime": runtime}))
    usage = Usage(CostModel.public(freed, "deployed"), given.widths)
    position = {node.name: at for at, node in enumerate(graph.nodes)}
    order = [position[usage.model.steps[index].name] for index in usage.schedule.order]
    offsets = {x.name: at for x, at in zip(usage.model.buffers, usage.arena.offsets, strict=True)}
    offsets |= dict.fromkeys(usage.model.unplaced, -1)
    return order, [offsets.get(name, -1) for name in tensor_names(source.file.model.subgraphs[0])]


def _encoded(file: ModelFile, order: list[int], offsets: list[int]) -> bytes:
    try:
        model = decode(file.data, schema.TABLES, "Model", strict=True)
    except MalformedError as error:
        raise ModelError(f"The file cannot be rewritten without loss: {error}.") from None
    if any(entry.name == schema.COMPRESSION for entry in model.metadata):
        raise ModelError("The file has compressed tensors. Rewrite it before compressing it.")
    stripper = _Stripper(file)
    for subgraph in model.subgraphs:
        ends = {*subgraph.inputs, *subgraph.outputs}
        for index, tensor in enumerate(subgraph.tensors):
            stripper.strip(tensor, keeps_name=index in ends)
    main = model.subgraphs[0]
    main.operators = [main.operators[index] for index in order]
    model.buffers, model.metadata = stripper.buffers, []
    if any(offset >= 0 for offset in offsets):
        inner = sum(len(subgraph.tensors) for subgraph in model.subgraphs[1:])
        model.metadata = [{"name": schema.OFFLINE_PLAN, "buffer": len(model.buffers)}]
        model.buffers.append({"data": offline_plan(offsets + [-1] * inner)})
    return encode(model, schema.TABLES, "Model", schema.IDENTIFIER)


class _Stripper:
    """Collects the buffers that are used, and stores equal vectors once."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.buffers: list[dict[str, Any]] = [{}]
        self._numbers: dict[bytes, int] = {b"": 0}
        self._vectors: dict[tuple[str, bytes], np.ndarray] = {}

    def strip(self, tensor: Table, keeps_name: bool) -> None:
        contents = self.file.contents(tensor.buffer)
        tensor.buffer = self._numbers.setdefault(contents.tobytes(), len(self.buffers))
        if tensor.buffer == len(self.buffers):
            self.buffers.append({"data": contents})
        tensor.name = tensor.name if keeps_name else ""
        tensor.shape, tensor.shape_signature = self._shared(tensor.shape), None
        grid = tensor.quantization
        if grid is not None and (len(grid.scale) or grid.details_type):
            grid.scale, grid.zero_point = self._shared(grid.scale), self._shared(grid.zero_point)
        else:
            tensor.quantization = None

    def _shared(self, vector: np.ndarray) -> np.ndarray:
        return self._vectors.setdefault((vector.dtype.str, vector.tobytes()), vector)
