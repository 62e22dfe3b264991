"""Reading a model of any kind. Each reader is imported when needed, since torch loads slowly."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpplanner._util import bounds
from mpplanner.errors import ModelError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Request, Source

_ACCEPTED = "an nn.Module, an ExportedProgram, an ONNX ModelProto, or a .pt2, .onnx or .tflite file"
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
_KERAS = (".keras", ".h5", ".hdf5")


def read(model: Any, request: Request, example: Any = None) -> Source:
    """`example` is an earlier source's `example()`, which then stands in for the request."""
    if example is not None:
        request = replace(request, outputs=tuple(example.get("outputs", ())))
    source = _read(model, request, example)
    _check(source.graph)
    return source


def reshaped(source: Source, request: Request) -> Source:
    """The same model at the request's input shapes and outputs. What it leaves out stays."""
    graph = as_read(source).graph
    names: dict[str | int, str] = dict(enumerate(graph.inputs))
    shapes: dict[str | int, tuple[int, ...]] = {x: graph.tensors[x].shape for x in graph.inputs}
    shapes |= {names.get(key, str(key)): shape for key, shape in request.input_shapes.items()}
    outputs = request.outputs or source.cut
    return read(source.original(), replace(request, input_shapes=shapes, outputs=outputs))


def _read(model: Any, request: Request, example: Any) -> Source:
    if is_instance(model, "mpplanner.readers.tflite.reader", "TFLiteSource"):
        return model.checked(request)
    if isinstance(model, str | os.PathLike):
        return _read_file(Path(os.path.expanduser(model)), request, example)
    if is_instance(model, "onnx", "ModelProto"):
        from mpplanner.readers.onnx import reader as onnx_reader

        return onnx_reader.read(model, request, example)
    if is_instance(model, "torch.nn", "Module") or is_instance(
        model, "torch.export", "ExportedProgram"
    ):
        from mpplanner.readers.pytorch import reader as torch_reader

        return torch_reader.read(model, request, example)
    raise ModelError(f"The model is a {type(model).__name__}. Pass {_ACCEPTED}.")


def may_be_quantized(model: Any) -> bool:
    """Whether the model is of a kind that can state its activations' scales."""
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() in (".onnx", ".tflite")
    return is_instance(model, "onnx", "ModelProto")


def is_instance(value: object, module: str, name: str) -> bool:
    """Nothing can be an instance of a class whose module was never imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _read_file(path: Path, request: Request, example: Any) -> Source:
    suffix = path.suffix.lower()
    if (suffix in _KERAS and path.exists()) or os.path.isfile(path / "saved_model.pb"):
        raise ModelError(_keras_advice(path))
    if os.path.isdir(path):
        raise ModelError(
            f"{path} is a folder. Pass {_ACCEPTED} (on the command line, also hf:FOLDER)."
        )
    if not os.path.isfile(path):
        raise ModelError(f"The model file {path} does not exist. Check the path.")
    if suffix == ".pt2":
        from mpplanner.readers.pytorch import exported

        return _read(exported.load(path), request, example)
    if suffix == ".onnx":
        from mpplanner.readers.onnx import reader as onnx_reader

        return onnx_reader.read(path, request, example)
    if suffix == ".tflite":
        from mpplanner.readers.tflite import reader as tflite_reader

        return tflite_reader.read(path, request)
    if suffix == ".py":
        raise ModelError(
            f"{path} is Python source. Name the function or class that builds the model "
            f"(on the command line: {path}:factory)."
        )
    if suffix in _CHECKPOINTS:
        raise ModelError(
            f"{path} is a checkpoint, which holds weights but no graph. Build the model and load "
            f"it (on the command line: package.module:factory --checkpoint {path.name})."
        )
    raise ModelError(f"{path} is of no known kind. Pass {_ACCEPTED}.")


def _keras_advice(path: Path) -> str:
    load = f"from_saved_model({str(path)!r})"
    if path.suffix.lower() in _KERAS:
        load = f"from_keras_model(tf.keras.models.load_model({str(path)!r}, compile=False))"
    converted = str(path.absolute().with_suffix(".tflite").name)
    return (
        f"{path} is a Keras or TensorFlow model. Convert it where you trained it, and pass "
        f"{converted}:\n"
        "import tensorflow as tf\n"
        f"converter = tf.lite.TFLiteConverter.{load}\n"
        f"open({converted!r}, 'wb').write(converter.convert())"
    )


def _check(graph: Graph) -> None:
    """Refuse a graph that is too large to count, or that only a damaged file could give."""
    bounds.NODES.check(len(graph.nodes), graph.name, ModelError)
    for name, tensor in graph.tensors.items():
        subject = f"Tensor {name!r}"
        bounds.AXES.check(len(tensor.shape), subject, ModelError)
        bounds.ELEMENTS.check(math.prod(filter(None, tensor.shape)), subject, ModelError)
        if min(tensor.shape, default=0) < 0:
            raise ModelError(f"{subject} has the shape {tensor.shape}. Export the model again.")
    for node in graph.nodes:
        if not _is_countable(graph, node):
            shapes = ", ".join(str(graph.tensors[name].shape) for name in node.inputs if name)
            raise ModelError(
                f"Node {node.name!r} ({node.source_op or node.op}) cannot take operands of the "
                f"shapes {shapes}. Check the input shapes, or export the model again."
            )


def _is_countable(graph: Graph, node: Node) -> bool:
    try:
        ops.macs(graph, node)
        weights = ops.weights(graph, node)
    except (LookupError, ZeroDivisionError):
        return False
    return all(each.out_axis < len(graph.tensors[each.name].shape) for each in weights)
