"""A bound program as the text of model.c and model.h: constants, and calls of the kernels."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpplanner.device.c import sources
from mpplanner.device.c.calls import Buffer, Call, Fields, FlashArray, InScratch, Routine, packed
from mpplanner.device.c.program_calls import calls_of
from mpplanner.device.c.rows import row_bytes
from mpplanner.device.ops.state import reset
from mpplanner.device.program import BoundProgram, Op, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.export import c_header, placement
from mpplanner.export.c.stretches import BoundStretch
from mpplanner.graph.model import Node
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources.c_costs import COverheads, scratch_name
from mpplanner.resources.meter import finished_usage
from mpplanner.resources.usage import Usage
from mpplanner.resources.utilization import RUTarget

BANNER = "/* Written by mpplanner. */"
_PER_LINE = 8


def array_text(values: np.ndarray) -> str:
    numbers = list(map(hex if values.dtype == np.uint32 else str, values.tolist()))
    lines = (",".join(numbers[at : at + _PER_LINE]) for at in range(0, len(numbers), _PER_LINE))
    return "{\n" + ",\n".join(lines) + "}"


@dataclass(frozen=True)
class Picture:
    buffer: str
    rows: int
    row_bytes: int

    def reader(self, name: str) -> str:
        """A `read_row` for tests, whose `user` is the whole picture."""
        return f"""\
static void {name}(void *user, int row, void *into)
{{
    memcpy(into, (const uint8_t *)user + row * {self.row_bytes}, {self.row_bytes});
}}
"""


@dataclass(frozen=True, eq=False)
class CModel:
    """`usage` is the program's own, whose order and arena it follows. `name` prefixes symbols."""

    program: BoundProgram
    usage: Usage
    name: str

    @classmethod
    def of(
        cls,
        program: BoundProgram,
        tpc: TargetPlatformCapabilities,
        name: str,
        ram: float = math.inf,
    ) -> CModel:
        """In the fastest way that is found within `ram`, or else in the least."""
        return cls(program, finished_usage(program, tpc, name, ram), name)

    @cached_property
    def stretches(self) -> Mapping[str, BoundStretch]:
        return {
            x.name: BoundStretch(x, self.program, self.offsets) for x in self.usage.model.stretches
        }

    @cached_property
    def calls(self) -> Sequence[tuple[Operator, Call]]:
        """In the order in which they first run. A stage's has the work of all its rows."""
        tensors, by_name = self.program.operands, {x.name: x for x in self.program.operators}
        calls, costed = list[tuple[Operator, Call]](), calls_of(self.usage.model.candidates)
        assert costed is not None
        for each in map(by_name.__getitem__, placement.order(self.usage)):
            if each.name in self.stretches:
                calls += self.stretches[each.name].calls
            else:
                operands = [tensors[name] for name in each.inputs], tensors[each.output]
                own = self.program.kernels[each.name].calls(*operands)
                calls += [(each, x) for x in costed.needed(each.name, own)]
        return calls

    @cached_property
    def resets(self) -> Sequence[tuple[Operator, Call]]:
        """Each state's, with an operator that stands for writing it."""
        origin, tensors = Node("(reset)", "state", (), ()), self.program.operands
        return [
            (Operator(origin.name, Op(), (), x.buffer, origin), reset(tensors[x.buffer], x.initial))
            for x in self.program.states
        ]

    def by_call(self, counts: Sequence[float]) -> list[float]:
        """Sum what was counted from each entry into a kernel. A stage is entered for each row."""
        entries: list[int] = []
        for at, (operator, call) in enumerate(self.calls):
            if operator.name in self.stretches:
                stretch = self.stretches[operator.name].stretch
                first = int(bool(stretch.streamed))
                entries += [at + x - first for x in stretch.trace.order if x >= first]
            elif not call.caller:
                entries.append(at)
        return list(np.bincount(entries, counts, len(self.calls))) if entries else []

    @cached_property
    def offsets(self) -> Mapping[str, int]:
        """A reshape that does not run lies where its input does."""
        offsets = placement.offsets(self.usage)
        for each in self.program.operators:
            offsets.setdefault(each.output, offsets.get(each.inputs[0], 0))
        return offsets

    @cached_property
    def stack_bytes(self) -> int:
        assert isinstance(self.usage.model.overheads, COverheads)
        return self.usage.model.overheads.stack_bytes(self.usage.widths)

    @property
    def arena_bytes(self) -> int:
        return int(self.usage.counted(RUTarget.ACTIVATION)) - self.stack_bytes

    @property
    def routines(self) -> list[str]:
        return [
            name
            for _, call in (*self.calls, *self.resets)
            for name in (call.kernel, *call.routines, call.caller)
            if name
        ]

    @cached_property
    def picture(self) -> Picture | None:
        """The input that arrives row by row."""
        candidates = self.usage.model.candidates
        calls = calls_of(candidates)
        if not candidates.tpc.runtime.stream_input or not calls or not calls.picture:
            return None
        tensor = self.program.operands[calls.picture]
        return Picture(calls.picture, tensor.shape[1], row_bytes(tensor.shape, tensor.bits))

    @property
    def entry_point(self) -> str:
        if self.picture is None:
            return f"void {self.name}_invoke(void *arena)"
        reader = "void (*read_row)(void *user, int row, void *into)"
        return f"void {self.name}_invoke_rows(void *arena, {reader}, void *user)"

    def ports(self) -> Iterator[tuple[str, Port, BoundTensor]]:
        """Each with the prefix of its macros."""
        for role, ports in (("INPUT", self.program.inputs), ("OUTPUT", self.program.outputs)):
            for at, port in enumerate(ports):
                yield f"{self.name.upper()}_{role}{at}", port, self.program.operands[port.buffer]

    def header(self) -> str:
        name, prefix, parts = self.name, self.name.upper(), []
        for macro, port, x in self.ports():
            scale = 1 if x.is_float else float(x.scale)
            text = c_header.port(macro, port.name, x.dtype, x.shape, scale, x.zero_point)
            places = {"OFFSET": self.offsets[port.buffer]}
            if self.picture and port.buffer == self.picture.buffer:
                places = {"ROWS": self.picture.rows, "ROW_BYTES": self.picture.row_bytes}
            parts += [text, *(f"\n#define {macro}_{key} {n}" for key, n in places.items()), "\n\n"]
        rows = "/* It asks for each row of the picture once, from the top. */\n" * bool(
            self.picture
        )
        kept = "/* The arena holds state from call to call: write only the inputs. */\n"
        return f"""\
{BANNER}
#ifndef {prefix}_H
#define {prefix}_H

#include <stdint.h>

#define {prefix}_ARENA_BYTES {self.arena_bytes} /* all RAM but the stack; align it to 16 bytes */
#define {prefix}_STACK_BYTES {self.stack_bytes} /* on a Cortex-M, with optimization */

{c_header.LEGEND}
/* OFFSET is in bytes, from the start of the arena. */
{"".join(parts)}#ifdef __cplusplus
extern "C" {{
#endif

/* Before the first call, and to forget any state. */
void {name}_reset(void *arena);
/* It may overwrite its inputs. Read the outputs before writing the next inputs. */
{rows}{kept * bool(self.program.states)}{self.entry_point};
/* In {name}_test.c, if you build that too: 0 if the test vector gives its outputs. */
int {name}_self_test(void *arena);

#ifdef __cplusplus
}}
#endif

#endif
"""

    def source(self) -> str:
        """It needs no header, so that either file may be renamed."""
        return f"{BANNER}\n{sources.source(self.routines)}\n\n{self.body()}"

    def body(self) -> str:
        """All but the kernels."""
        writer, name, lines = _DataWriter(self), self.name, []
        if (picture := self.picture) and not self.usage.is_streamed:
            into = f"(int8_t *)arena + {self.offsets[picture.buffer]} + row * {picture.row_bytes}"
            lines.append(
                f"    for (int row = 0; row < {picture.rows}; row++) read_row(user, row, {into});\n"
            )
        for at, (operator, call) in enumerate(self.calls):
            writer.define(
                sources.parameter_type(call.kernel), f"{name}_{at}", call.fields, operator
            )
            comment = c_header.comment(operator.name)
            if stretch := self.stretches.get(operator.name):
                reader = "read_row, user" if stretch.stretch.streamed else "NULL, NULL"
                arguments = f"&{name}_rows{at}, (int8_t *)arena, {reader}"
                lines.append(f"    {call.caller}({arguments}); {comment}\n")
            elif not call.caller:
                lines.append(f"    {call.kernel}(&{name}_{at}, (int8_t *)arena); {comment}\n")
        for at, (operator, _) in enumerate(self.calls):
            if stretch := self.stretches.get(operator.name):
                symbols = [f"{name}_{at + x}" for x in range(len(stretch.calls))]
                stages = (
                    writer.structure("mp_stage", x, operator) for x in stretch.stages(symbols)
                )
                table = f"{name}_stages{at}"
                writer.texts.append(
                    f"static const mp_stage {table}[] = {{\n" + ",\n".join(stages) + "};"
                )
                writer.define("mp_stretch", f"{name}_rows{at}", stretch.fields(table), operator)
        resets = []
        for at, (operator, call) in enumerate(self.resets):
            kind, symbol = sources.parameter_type(call.kernel), f"{name}_state{at}"
            writer.define(kind, symbol, call.fields, operator)
            comment = c_header.comment(operator.output)
            resets.append(f"    {call.kernel}(&{symbol}, (int8_t *)arena); {comment}\n")
        resetting = f"\n{{\n{''.join(resets)}}}" if resets else " { (void)arena; }"
        return f"""\
{chr(10).join(writer.texts)}

#ifdef __cplusplus
extern "C" {{
#endif

void {name}_reset(void *arena);
{self.entry_point};

void {name}_reset(void *arena){resetting}

{self.entry_point}
{{
{"".join(lines) or "    (void)arena;"}}}

#ifdef __cplusplus
}}
#endif
"""


class _DataWriter:
    """Equal arrays are written once."""

    def __init__(self, model: CModel) -> None:
        self.model, self.texts = model, list[str]()
        self._names: dict[tuple[str, bytes], str] = {}
        self._scratch = {x.name: model.offsets.get(scratch_name(x.name), 0) for x, _ in model.calls}
        for stretch in model.stretches.values():
            self._scratch |= {x.name: stretch.scratch for x, _ in stretch.calls}

    def define(self, kind: str, name: str, fields: Fields, operator: Operator) -> None:
        lines = textwrap.wrap(self.structure(kind, fields, operator), 96, break_on_hyphens=False)
        self.texts.append("\n".join([f"static const {kind} {name} =", *lines]) + ";")

    def structure(self, kind: str, fields: Fields, operator: Operator) -> str:
        members = dict(sources.members(kind))
        assert members.keys() == fields.keys(), f"{kind} has other members than {list(fields)}"
        values = (self._value(fields[name], own, operator) for name, own in members.items())
        return f"{{{', '.join(values)}}}"

    def _value(self, value: Any, kind: str, operator: Operator) -> str:
        match value:
            case Mapping():
                return self.structure(kind, value, operator)
            case Buffer(slot):
                return self._buffer(operator.output if slot is None else operator.inputs[slot])
            case InScratch(offset):
                return str(self._scratch[operator.name] + offset)
            case Routine(name):
                return name
            case FlashArray():
                made = np.asarray(value.make()).astype(value.dtype).ravel()
                made = np.pad(made, (0, value.count - made.size))
                return self._words(made.tobytes()) if value.is_weights else self._array(made)
            case float():
                return f"{value:.8e}f"
        return "NULL" if value is None else str(int(value))

    def _buffer(self, name: str) -> str:
        tensor = self.model.program.operands[name]
        if tensor.codes is None:
            return f"{{NULL, {self.model.offsets[name]}, {tensor.bits}}}"
        return f"{{{self._words(packed(tensor.codes, tensor))}, 0, {tensor.bits}}}"

    def _words(self, data: bytes) -> str:
        return self._array(np.frombuffer(data + bytes(-len(data) % 4), "<u4"))

    def _array(self, values: np.ndarray) -> str:
        key = (values.dtype.name, values.tobytes())
        if key not in self._names:
            self._names[key] = name = f"{self.model.name}_data{len(self._names)}"
            self.texts.append(f"static const {key[0]}_t {name}[] = {array_text(values)};")
        return self._names[key]
