"""The tables that run a stretch, once the validator has followed its every row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mpplanner.device.c.calls import Call, Fields, FlashArray, Routine
from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.c.rows import Stretch, counter_bytes, row_bytes
from mpplanner.device.program import BoundProgram, Operator
from mpplanner.export import placement
from mpplanner.resources.c_costs import scratch_name

_NO_RING = (0, 0, 1)  # a constant's, which serves every row


class BoundStretch:
    def __init__(self, stretch: Stretch, program: BoundProgram, offsets: Mapping[str, int]) -> None:
        self.stretch, self.calls = stretch, list[tuple[Operator, Call]]()
        self._rings: dict[str, tuple[int, int, int]] = {}
        self._reads: list[list[tuple[int, int, int]]] = []
        tensors, calls = program.operands, ProgramCalls(program)
        self._counters = offsets[scratch_name(stretch.name)]
        self._sums = self.scratch = self._counters + counter_bytes(stretch.stages)
        for stage in stretch.layers:
            each = calls.operators[stage.name]
            by_rows = calls.row_call(
                each.op, [tensors[x] for x in each.inputs], tensors[each.output]
            )
            assert by_rows is not None
            self.scratch += by_rows.accumulated
            for name in (stage.output, *(reach.tensor for reach in stage.reads)):
                if (x := tensors[name]).codes is None:
                    shape = calls.in_rows(name)
                    rows = stretch.trace.rings.get(name, shape[1])
                    offset = offsets[stretch.trace.hosts.get(name, name)]
                    self._rings[name] = (offset, row_bytes(shape, x.bits), rows)
            call = by_rows.as_call(stage.rows)
            # A kernel may swap its operands by their scales, which the cost model does not know.
            held = {x.view or x.tensor: self._rings.get(x.tensor, _NO_RING) for x in stage.reads}
            reads = [held[each.inputs[slot]] for slot in by_rows.reads]
            self._reads.append([*reads, (self._sums, 0, 1) if stage.accumulates else _NO_RING][:2])
            if "rings" in call.fields:
                rings = FlashArray.of(reads, "int32")
                call = replace(call, fields={**call.fields, "rings": rings})
            self.calls.append((each, call))
        placement.check_rows(stretch, self._rings)

    def stages(self, symbols: Sequence[str]) -> Iterator[Fields]:
        """`symbols` are those of the calls' own fields."""
        if self.stretch.streamed:
            yield _stage(None, None, _NO_RING, _NO_RING, self._rings[self.stretch.streamed])
        parts = zip(self.stretch.layers, self.calls, self._reads, symbols, strict=True)
        for stage, (_, call), reads, symbol in parts:
            yield _stage(
                Routine(call.kernel), Routine(f"&{symbol}"), *reads, self._rings[stage.output]
            )

    def fields(self, stages: str) -> Fields:
        order = self.stretch.trace.order
        return {
            "stages": Routine(stages),
            "order": FlashArray.of(order, "uint8"),
            "count": len(self.stretch.stages),
            "steps": len(order),
            "counters": self._counters,
        }


def _stage(run: Routine | None, call: Routine | None, *rings: Sequence[int]) -> Fields:
    fields = (dict(zip(("offset", "row_bytes", "rows"), ring, strict=True)) for ring in rings)
    return {"run": run, "call": call, **dict(zip(("in", "other", "out"), fields, strict=True))}
