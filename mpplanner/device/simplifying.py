"""Changes to a bound program that leave every output as it is. One with nothing to do returns
the program itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mpplanner.device import reference
from mpplanner.device.ops.copies import Reshape
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.gathering import Take
from mpplanner.device.ops.pointwise import Function, Pointwise
from mpplanner.device.ops.rescaling import Lookup, Quantize
from mpplanner.device.program import BoundProgram, Op, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.graph.model import Node


def with_constants_folded(program: BoundProgram) -> BoundProgram:
    """An output still needs an operator that writes it into the arena."""
    operands, operators = dict(program.operands), []
    ends = set(program.leaving)
    for each in program.operators:
        if each.output in ends or any(operands[name].codes is None for name in each.inputs):
            operators.append(each)
            continue
        alone = BoundProgram(operands, (each,), (), (Port(each.output, each.output, ()),))
        (codes,) = reference.run(alone, [])
        operands[each.output] = replace(operands[each.output], codes=codes[0])
    return _with(program, operands, operators)


def with_float_functions_tabulated(program: BoundProgram) -> BoundProgram:
    """Functions that run in float between two tensors of 8 bits become one table. So does a
    GATHER by indices that are made from 8-bit codes."""
    tensors, makers = program.operands, {each.output: each for each in program.operators}
    operators = []
    for each in program.operators:
        chain, first = list[Pointwise](), makers.get(each.inputs[0])
        while first and isinstance(first.op, Pointwise) and tensors[first.output].is_float:
            chain.insert(0, first.op)
            first = makers.get(first.inputs[0])
        is_enclosed = first and isinstance(first.op, Quantize) and isinstance(each.op, Quantize)
        if isinstance(each.op, Take) and (table := _table_of(program, each, makers)):
            operators.append(replace(each, op=table[0], inputs=table[1]))
        elif chain and first and is_enclosed and tensors[first.inputs[0]].bits == 8:
            whole = replace(chain[0].function, real=partial(_in_turn, chain))
            operators.append(replace(each, op=Pointwise(whole), inputs=first.inputs))
        else:
            operators.append(each)
    return _with(program, tensors, operators)


def _table_of(
    program: BoundProgram, take: Operator, makers: Mapping[str, Operator]
) -> tuple[Op, tuple[str, ...]] | None:
    maker, values = makers.get(take.inputs[1]), program.operands[take.inputs[0]]
    if not maker or not isinstance(maker.op, Quantize) or len(values.shape) > 1:
        return None
    data, indices = program.operands[maker.inputs[0]], program.kernels[maker.name]
    if not isinstance(indices, Lookup) or values.codes is None or values.dtype != "int8":
        return None
    table = Lookup(values.codes.take(indices.table, mode="clip").astype(np.int64), data.lowest)
    function = Function("elementwise", np.positive, tflite_kernel=lambda data, output: table)
    return Pointwise(function, as_tflite=True), maker.inputs


def _in_turn(chain: Sequence[Pointwise], values: np.ndarray) -> np.ndarray:
    for op in chain:
        values = op.function.real(values, **op.attributes).astype(np.float32).astype(np.float64)
    return values


def with_flat_dense_outputs(program: BoundProgram) -> BoundProgram:
    """CMSIS-NN aborts on some dense layers with one scale whose output has more than two axes."""
    operands, operators = dict(program.operands), list[Operator]()
    for each in program.operators:
        result = operands[each.output]
        if not isinstance(each.op, Dense) or len(result.shape) <= 2:
            operators.append(each)
            continue
        flat, channels = f"{each.output} (rows)", result.shape[-1]
        operands[flat] = replace(result, shape=(result.size // channels, channels))
        back = Operator(f"{each.name} (reshape)", Reshape(), (flat,), each.output, each.origin)
        operators += [replace(each, output=flat), back]
    return _with(program, operands, operators)


def with_outputs_written(program: BoundProgram) -> BoundProgram:
    """An output that is a constant gets a copy in the arena."""
    operands, operators = dict(program.operands), list(program.operators)
    for name in dict.fromkeys(port.buffer for port in program.outputs):
        if operands[name].codes is not None:
            stored = f"{name} (values)"
            operands[stored], operands[name] = operands[name], replace(operands[name], codes=None)
            origin = Node(f"{name} (copy)", "reshape", (stored,), (name,))
            operators.insert(0, Operator(origin.name, Reshape(), (stored,), name, origin))
    return _with(program, operands, operators)


def _with(
    program: BoundProgram, operands: Mapping[str, BoundTensor], operators: Iterable[Operator]
) -> BoundProgram:
    """Without what no output needs."""
    needed, kept = set(program.leaving), list[Operator]()
    for each in reversed(list(operators)):
        if each.output in needed:
            needed.update(each.inputs)
            kept.insert(0, each)
    if list(map(id, kept)) == list(map(id, program.operators)):
        return program
    needed.update(program.entering)
    used = {name: tensor for name, tensor in operands.items() if name in needed}
    return replace(program, operands=used, operators=tuple(kept))
