"""The back end's row. Our kernels take any window, any bounds and any mix of widths."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any, TypeVar

from mpplanner.device import carrying
from mpplanner.device.backend import Backend
from mpplanner.device.c.rows import is_picture
from mpplanner.device.ops import gated_table
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Pad, Reshape, Transpose
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.program import Operator, ProgramOf

FORMAT = "c"  # as targets name it
P = TypeVar("P", bound=ProgramOf[Any])


def without_pad_copies(program: P) -> P:
    """Zeros around a picture that only convolutions read become the padding of their windows."""
    operators, operands = list(program.operators), dict(program.operands)
    ends = set(program.leaving)
    for pad in program.operators:
        if not isinstance(pad.op, Pad) or pad.inputs[1:] or pad.output in ends:
            continue
        readers = [at for at, each in enumerate(operators) if pad.output in each.inputs]
        is_spatial = len(pad.op.pads) == 4 and not any((*pad.op.pads[0], *pad.op.pads[3]))
        if is_spatial and all(
            isinstance(operators[x].op, Convolution | Depthwise) for x in readers
        ):
            for at in readers:
                operators[at] = _with_padding(operators[at], pad.op, pad.inputs[0])
                bias = operands[name := operators[at].inputs[2]]
                operands[name] = (
                    replace(bias, data=pad.inputs[0]) if hasattr(bias, "data") else bias
                )
            operators.remove(pad)
            del operands[pad.output]
    return replace(program, operands=operands, operators=tuple(operators))


def _with_padding(reader: Operator, pad: Pad, data: str) -> Operator:
    assert isinstance(reader.op, Convolution | Depthwise)
    window, ((top, bottom), (left, right)) = reader.op.window, pad.pads[1:3]
    before = (window.before[0] + top, window.before[1] + left)
    window = replace(
        window, before=before, after=(window.after[0] + bottom, window.after[1] + right)
    )
    return replace(reader, op=replace(reader.op, window=window), inputs=(data, *reader.inputs[1:]))


def with_rows_apart(program: P) -> P:
    """A transpose of a picture's pixels one by one, such as a shuffle of its channels, gets the
    picture's axis of rows back. It can then run row by row."""
    operators, operands = list(program.operators), dict(program.operands)
    reshaped = {x.output: x.inputs[0] for x in operators if isinstance(x.op, Reshape)}
    uses = Counter(name for x in operators if x.output not in reshaped for name in x.inputs)
    uses.update(program.leaving)
    for at, each in enumerate(operators):
        if not isinstance(each.op, Transpose) or each.op.perm[0] or uses[each.output]:
            continue
        (data,) = each.inputs
        picture = operands[reshaped.get(data, data)].shape
        if data not in reshaped or uses[data] > 1 or not is_picture(picture):
            continue
        count, rest = divmod(operands[data].shape[0], picture[1])
        if not rest:
            for name in (data, each.output):
                shape = (1, picture[1], count, *operands[name].shape[1:])
                operands[name] = replace(operands[name], shape=shape)
            perm = (0, 1, *(axis + 2 for axis in each.op.perm))
            operators[at] = replace(each, op=Transpose(perm))
    return replace(program, operands=operands, operators=tuple(operators))


C = Backend(
    "C",
    rules=gated_table.RULES,
    passes=(
        lambda program, graph, variant: with_rows_apart(without_pad_copies(program)),
        lambda program, graph, variant: carrying.for_c(program),
    ),
    decodes=True,
    fills_bytes=True,
    gate_axis=gated_table.gate_axis,
)
