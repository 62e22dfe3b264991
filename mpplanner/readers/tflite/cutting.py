"""A .tflite file that ends at tensors of the user's choice."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mpplanner.device.tflite import schema
from mpplanner.device.tflite.encoding import encode
from mpplanner.device.tflite.file import ModelFile, Table, tensor_names
from mpplanner.device.tflite.flatbuffer import MalformedError, decode
from mpplanner.errors import ModelError
from mpplanner.graph.cutting import check_names

_INDICES = ("inputs", "outputs", "intermediates")


def cut_file(file: ModelFile, outputs: Sequence[str]) -> bytes:
    """Every input stays, and every tensor keeps its name. A stored arena plan goes."""
    model = _decoded(file)
    main = model.subgraphs[0]
    names = tensor_names(main)
    check_names(outputs, (names[i] for x in main.operators for i in x.outputs), names)
    main.outputs = np.array([names.index(name) for name in outputs], np.int32)
    main.operators = _needed(file, main)
    tables = (main, *main.operators)
    used = {i for table in tables for key in _INDICES for i in getattr(table, key, ())}
    kept = sorted(used.intersection(range(len(names))))
    places = {old: new for new, old in enumerate(kept)}
    for table in tables:
        for key in (key for key in _INDICES if hasattr(table, key)):
            indices = [places.get(i, -1) for i in getattr(table, key)]
            setattr(table, key, np.array(indices, np.int32))
    for tensor, name in zip(main.tensors, names, strict=True):
        tensor.name = name
    main.tensors = [main.tensors[index] for index in kept]
    _drop_unused(file, model)
    return encode(model, schema.TABLES, "Model", schema.IDENTIFIER)


def _decoded(file: ModelFile) -> Table:
    try:
        model = decode(file.data, schema.TABLES, "Model", strict=True)
    except MalformedError as error:
        raise ModelError(f"The file cannot be cut without loss: {error}.") from None
    is_sparse = any(x.sparsity is not None for each in model.subgraphs for x in each.tensors)
    if is_sparse or any(entry.name == schema.COMPRESSION for entry in model.metadata):
        raise ModelError(
            "A file with sparse or compressed tensors cannot be cut. Store it plainly."
        )
    return model


def _needed(file: ModelFile, main: Table) -> list[Table]:
    """With those that write a variable which is read, and those that set it up."""
    wanted = set(main.outputs.tolist())

    def is_needed(operator: Table) -> bool:
        name = file.operator_name(operator)
        written = operator.inputs[:1] if name == "ASSIGN_VARIABLE" else operator.outputs
        return name == "CALL_ONCE" or not wanted.isdisjoint(written.tolist())

    count = None
    while count != len(wanted):
        count = len(wanted)
        for operator in filter(is_needed, reversed(main.operators)):
            wanted.update(operator.inputs.tolist())
    return list(filter(is_needed, main.operators))


def _drop_unused(file: ModelFile, model: Table) -> None:
    """Buffers, and operator codes, each of which the runtime would want a kernel for."""
    buffers, codes = {0: 0}, dict[int, int]()
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
        for operator in subgraph.operators:
            operator.opcode_index = codes.setdefault(operator.opcode_index, len(codes))
    model.buffers = [{"data": file.contents(index)} for index in buffers]
    model.operator_codes, model.metadata = [model.operator_codes[index] for index in codes], []
