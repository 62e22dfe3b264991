"""What a model's file or module holds about its data, which folding and dequantizing hide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mpplanner.device.tflite.file import tensors_by_name
from mpplanner.graph.model import Graph, Kind
from mpplanner.hardware.tflite_names import TYPES
from mpplanner.readers.dispatch import is_instance
from mpplanner.readers.input_ranges import input_ranges
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Source
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.simulation.data.codes import InputRange
from mpplanner.simulation.data.preprocessing import Normalization
from mpplanner.simulation.synthetic.knowledge import Knowledge, NormStatistics

_LEAST_SHARE = 1e-3  # of a layer's widest channel, below which one is dead
# Their results' ranges are set by rule, or copied from their inputs', and were never measured.
_FIXED_RANGE = ("softmax", "sigmoid", "tanh", "avg_pool", "max_pool", "reshape", "pad", "quantize")
# A result's name, then gain, offset, running mean, running variance and epsilon.
Norm = tuple[str, Any, Any, np.ndarray, np.ndarray, float]


def knowledge(source: Source) -> Knowledge:
    """`source` is in float."""
    graph, original, source = source.graph, source.original(), as_read(source)
    if isinstance(original, TFLiteSource):
        return Knowledge(ranges=dict(_ranges(original, graph)))
    if is_instance(source, "mpplanner.readers.pytorch.reader", "TorchSource"):
        return Knowledge(dict(_moments(_torch_norms(source), graph)), pixels=_declared(original))
    return Knowledge(dict(_moments(_onnx_norms(source), graph)))


def _moments(norms: Iterator[Norm], graph: Graph) -> Iterator[tuple[str, NormStatistics]]:
    """A batch norm's result has its offset for a mean, and about its gain for a spread."""
    for name, gain, offset, mean, variance, epsilon in norms:
        is_trained = mean.any() or (variance != 1).any()
        tensor = graph.tensors.get(name)  # it loses that name if more is folded in after it
        if is_trained and tensor is not None and tensor.shape[1:2] == mean.shape:
            std = abs(gain) * np.sqrt(variance / (variance + epsilon))
            std = np.where(std > _LEAST_SHARE * std.max(), std, 0)
            if std.any():
                yield tensor.name, NormStatistics(offset + np.zeros_like(std), std)


def _torch_norms(source: Any) -> Iterator[Norm]:
    signature = source.exported.graph_signature
    held = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    graph = source.graph
    for node in source.exported.graph.nodes:
        if node.op != "call_function" or "batch_norm" not in str(node.target):
            continue
        names = (argument.name for argument in node.target._schema.arguments)
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        keys = ("weight", "bias", "running_mean", "running_var")
        stored = [held.get(getattr(given.get(key), "name", "")) for key in keys]
        if given.get("training") or not (stored[2] and stored[3]):
            continue
        gain, offset, mean, variance = (
            source.held[name].detach().double().numpy() if name else default
            for name, default in zip(stored, (1.0, 0.0, None, None), strict=True)
        )
        # The shift answers to the running mean's name, in whichever node has taken it in.
        for reader in graph.consumers.get(graph.canonical_names.get(stored[2], ""), ()):
            yield reader.outputs[0], gain, offset, mean, variance, given["eps"]  # type: ignore[misc]


def _onnx_norms(source: Any) -> Iterator[Norm]:
    import onnx

    original = source.original()
    if not isinstance(original, onnx.ModelProto):
        original = onnx.load(original, load_external_data=False)
    for node in original.graph.node:
        if node.op_type == "BatchNormalization" and set(node.input[1:]) <= set(source.stored):
            gain, offset, mean, variance = (
                source.stored[name].numpy().astype(float) for name in node.input[1:]
            )
            epsilon = next((x.f for x in node.attribute if x.name == "epsilon"), 1e-5)
            yield node.output[0], gain, offset, mean, variance, epsilon


def _declared(model: Any) -> Normalization | None:
    config = getattr(model, "pretrained_cfg", None)
    if not isinstance(config, Mapping) or "mean" not in config:
        return None
    return Normalization.of(1 / 255, config["mean"], config["std"])


def _ranges(source: TFLiteSource, graph: Graph) -> Iterator[tuple[str, tuple[float, float]]]:
    fixed = {x for n in source.graph.nodes if n.op in _FIXED_RANGE for x in n.outputs}
    coded = input_ranges(source)
    for name, entry in tensors_by_name(source.file.model.subgraphs[0]).items():
        tensor, grid = source.graph.tensors.get(name), entry.quantization
        if tensor and tensor.stored and tensor.kind is Kind.ACTIVATION and name not in fixed:
            dtype = np.dtype(TYPES[entry.type])
            if grid and len(grid.scale) == len(grid.zero_point) == 1 and dtype.kind in "iu":
                coded[name] = InputRange(float(grid.scale[0]), int(grid.zero_point[0]), dtype.name)
    for name, each in coded.items():
        if name in graph.canonical_names:
            yield graph.canonical_names[name], (float(each.ends[0]), float(each.ends[1]))
