"""From a path or a ModelProto to a private model that the other passes may edit."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from mpplanner._util import bounds
from mpplanner.errors import ModelError, first_line
from mpplanner.readers.onnx.facts import SMALL

_OLDEST_OPSET = 7

HAS_DEFAULT = "has_default"  # marks an input that is read as the initializer behind it


def load(source: Path | onnx.ModelProto) -> ir.Model:
    """The model with its functions inlined, its nodes sorted and its unused parts gone."""
    if isinstance(source, onnx.ModelProto):
        label, folder, proto = "The model", None, onnx.ModelProto()
        proto.CopyFrom(source)  # onnx-ir writes through to the tensors that it wraps
    else:
        label, folder, proto = str(source), source.parent, _parse(source)
    _check_header(proto, label)
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    _count_nodes(proto.graph.node, functions, label)
    try:
        model = ir.serde.deserialize_model(proto)
        _check_nodes(model.graph)
        if model.functions:
            common.InlinePass()(model)
        for node in model.graph.all_nodes():
            node.domain = "" if node.domain == "ai.onnx" else node.domain
        for body in model.graph.subgraphs():
            body.opset_imports.update(model.opset_imports)
        model.graph.sort()
        for value in model.graph.inputs:
            value.meta[HAS_DEFAULT] = value.is_initializer()
        common.RemoveInitializersFromInputsPass()(model)
        common.RemoveUnusedNodesPass()(model)
    except (ValueError, TypeError, RuntimeError, KeyError) as error:
        raise ModelError(
            f"{label} is not a valid ONNX model ({first_line(error)}). Export it again."
        ) from error
    file_bytes = source.stat().st_size if isinstance(source, Path) else math.inf
    for name, tensor in stored_tensors(model).items():
        if isinstance(tensor, ir.ExternalTensor):
            _locate(name, tensor, folder)
        elif isinstance(tensor, ir.serde.TensorProtoTensor):
            _check_filled(name, tensor, label, file_bytes)
    return model


def stored_tensors(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Every initializer and every Constant node's tensor, by the name of its value."""
    found = {
        name: value.const_value
        for graph in model.graphs()
        for name, value in graph.initializers.items()
        if value.const_value is not None
    }
    for node in model.graph.all_nodes():
        for attribute in node.attributes.values():
            if attribute.type is ir.AttributeType.TENSOR:
                key = "" if node.op_type == "Constant" else f":{attribute.name}"
                found[f"{node.outputs[0].name}{key}"] = attribute.as_tensor()
    return found


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """onnx-ir logs a damaged file's faults, with its raw names. Our own error reports them."""
    logger = logging.getLogger("onnx_ir.serde")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _parse(path: Path) -> onnx.ModelProto:
    try:
        bounds.ONNX_BYTES.check(path.stat().st_size, path, ModelError)
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError(
            f"{path} is truncated or is not an ONNX file ({len(content):,} bytes). "
            "Copy or export it again."
        ) from error


def _check_header(proto: onnx.ModelProto, label: str) -> None:
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(
            f"{label} is truncated or empty: it has no outputs or no opset. "
            "Copy or export it again."
        )
    for entry in proto.opset_import:
        if not isinstance(entry.domain, str):
            raise ModelError(f"{label} is damaged: an opset's name is not text. Copy it again.")
        if entry.domain not in ("", "ai.onnx"):
            continue
        entry.domain = ""
        if entry.version < _OLDEST_OPSET:
            raise ModelError(
                f"{label} has opset {entry.version}; the oldest that can be read is "
                f"{_OLDEST_OPSET}. Export it again, or upgrade it with onnx.version_converter."
            )
        if entry.version > onnx.defs.onnx_opset_version():
            raise ModelError(
                f"{label} has opset {entry.version}, which is newer than the installed onnx "
                "package. Upgrade onnx, or export with an older opset."
            )


def _count_nodes(
    nodes: Iterable[onnx.NodeProto], functions: Mapping[Any, onnx.FunctionProto], label: str
) -> None:
    """As many as there will be once functions, which may call one another, are written out."""
    waiting, count = [(nodes, 0)], 0
    while waiting:
        nodes, depth = waiting.pop()
        bounds.NESTING.check(depth, label, ModelError)
        for node in nodes:
            count += 1
            bounds.NODES.check(count, label, ModelError)
            waiting += [(each.g.node, depth + 1) for each in node.attribute if each.HasField("g")]
            if called := functions.get((node.domain, node.op_type, node.overload)):
                waiting.append((called.node, depth + 1))


def _check_nodes(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        values = (value for value in (*node.inputs, *node.outputs) if value is not None)
        texts = (node.op_type, node.domain, node.name or "", *node.attributes)
        if not all(isinstance(text, str) for text in (*texts, *(v.name for v in values))):
            raise ValueError("a name is not text")  # protobuf gives bytes for broken UTF-8
        if any(each.is_ref() or each.value is None for each in node.attributes.values()):
            raise ValueError(f"an attribute of {node.op_type} has no value")


def _check_filled(
    name: str, tensor: ir.serde.TensorProtoTensor, label: str, file_bytes: float
) -> None:
    """Only small tensors are decoded: sizing does not read weights."""
    try:
        if tensor.size <= SMALL:
            tensor.numpy()
        elif tensor.size > 8 * file_bytes:
            raise ValueError("too little data")
    except (ValueError, TypeError) as error:
        raise ModelError(
            f"{label} is damaged: the data of {name!r} does not match its shape. Export it again."
        ) from error


def _locate(name: str, tensor: ir.ExternalTensor, folder: Path | None) -> None:
    if folder is None:
        raise ModelError(
            f"The external data of {name!r} ({tensor.location}) is not loaded. Pass the model's "
            "path, or load it with onnx.load(path) first."
        )
    if not isinstance(tensor.location, str | Path) or "\0" in str(tensor.location):
        raise ModelError(f"The external data of {name!r} has a damaged path. Export it again.")
    path = (folder / tensor.location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ModelError(
            f"The external data of {name!r} ({tensor.location}) lies outside the model's folder. "
            "Save the model with its data beside it."
        )
    if not path.is_file():
        raise ModelError(
            f"The external data file {tensor.location} is missing; it holds {name!r}. "
            f"Copy it into {folder.resolve()}, beside the model."
        )
    needed, size = (tensor.offset or 0) + tensor.nbytes, path.stat().st_size
    if size < needed:
        raise ModelError(
            f"The external data file {path} is truncated: {name!r} ends at byte {needed:,}, "
            f"but the file has {size:,}. Copy it again."
        )
    tensor.base_dir = folder.resolve()
