"""What our own C takes beside the tensors, from the very calls that export writes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from mpplanner._util.units import round_up, whole_bytes
from mpplanner.device.c import rows
from mpplanner.device.c.calls import WORD, Buffer, Call, RowCall
from mpplanner.device.c.cores import CoreCosts, core_named, cores_of
from mpplanner.device.c.program_calls import ProgramCalls, calls_of
from mpplanner.device.c.rows import RowStage
from mpplanner.device.program import DeviceProgram
from mpplanner.device.tensors import Activation, Bias
from mpplanner.graph import ops
from mpplanner.hardware.choices import Widths
from mpplanner.hardware.fusing import Fusion
from mpplanner.resources.overheads import Overheads, Scratch
from mpplanner.resources.terms import Term, fixed

_STAGE_BYTES, _STRETCH_BYTES = 11 * WORD, 5 * WORD  # of mp_stage and mp_stretch
_WITH_ARRAYS = ("linear", "sigmoid", "tanh")  # among the ops of a recurrent layer


def scratch_name(operator: str) -> str:
    return f"{operator} (scratch)"


@dataclass(frozen=True, eq=False)
class COverheads(Overheads):
    """Code and stack depend on every width, a little. So the solver takes them as they are at one
    choice of widths, and the recount of its answer as they are."""

    @cached_property
    def parameters(self) -> tuple[Term, ...]:
        """All of a step's data in flash, but for the values that its constants are counted for."""
        tables = (
            fixed(
                x.name,
                _STRETCH_BYTES + _STAGE_BYTES * len(x.stages) + round_up(len(x.trace.order), WORD),
            )
            for x in self._program.stretches
        )
        calls = (Term(x.name, self._choices(x), partial(self._data_bytes, x)) for x in self._layers)
        return (*calls, *tables)

    @cached_property
    def container(self) -> tuple[Term, ...]:
        resets = (Term("(state)", (), self._reset_bytes),) if self._program.program.states else ()
        return Term("(code)", (), self.code_bytes), *resets

    @cached_property
    def scratch(self) -> tuple[Scratch, ...]:
        steps = enumerate(self.steps)
        return tuple(Scratch(size, at, at) for at, step in steps for size in self._blocks(step))

    def ring_bytes(self, tensors: Sequence[str], count: int, widths: Widths) -> int:
        """The room in which those tensors take turns."""
        return self._aligned(count * max((self._row_bytes(x, widths) for x in tensors), default=0))

    def stretch_scratch(self, stages: Sequence[RowStage], widths: Widths) -> int:
        found = (
            self._program.by_rows(x.name, self.storage.candidates, widths) for x in stages if x.name
        )
        return self.scratch_of(stages, [x for x in found if x])

    def scratch_of(self, stages: Sequence[RowStage], calls: Sequence[RowCall]) -> int:
        """Each stage's next row, then the last one's sums, then what the kernels use in turn."""
        own = rows.counter_bytes(stages) + sum(x.accumulated for x in calls)
        return self._aligned(own + max((x.call.scratch for x in calls), default=0))

    def gap(
        self, stages: Sequence[RowStage], trace: rows.RowTrace, tensor: str, widths: Widths
    ) -> int:
        sizes = (self._row_bytes(name, widths) for name in (tensor, stages[-1].output))
        return self._aligned(rows.gap(stages, trace, tensor, *sizes))

    @cached_property
    def bookkeeping(self) -> tuple[Term, ...]:
        margin = self.storage.candidates.tpc.storage.arena_bytes
        return fixed("(margin)", margin), Term("(stack)", (), self.stack_bytes)

    def code_bytes(self, widths: Widths) -> int:
        calls = self.all_calls(widths)
        tables = {y.make().tobytes(): y.size for x in calls for y in x.arrays if y.is_common}
        return sum(tables.values()) + max(core.code_bytes(calls) for core in self._cores)

    def stack_bytes(self, widths: Widths) -> int:
        calls = self.all_calls(widths)
        return max(core.stack_bytes(calls) for core in self._cores)

    def all_calls(self, widths: Widths) -> list[Call]:
        resets = self._program.resets(self.storage.candidates, widths)
        return [call for step in self._layers for call in self._calls(step, widths)] + resets

    def _reset_bytes(self, widths: Widths) -> int:
        calls = self._program.resets(self.storage.candidates, widths)
        return sum(x.field_bytes + sum(array.size for array in x.arrays) for x in calls)

    @property
    def _cores(self) -> list[CoreCosts]:
        return list(map(core_named, cores_of(self.storage.candidates.tpc)))

    @property
    def _program(self) -> ProgramCalls:
        program = calls_of(self.storage.candidates)
        assert program is not None
        return program

    @cached_property
    def _first_readers(self) -> Mapping[str, Fusion]:
        return {name: step for step in reversed(self._layers) for name in step.inputs}

    @cached_property
    def _layers(self) -> list[Fusion]:
        fusions = {fusion.name: fusion for fusion in self.storage.candidates.fusions}
        return [fusions[x.name] for step in self.steps for x in step.nodes if x.name in fusions]

    def _blocks(self, step: Fusion) -> Iterator[Term]:
        candidates, name = self.storage.candidates, scratch_name(step.name)
        if stretch := self._program.stretch_named(step.name):
            size = partial(self.stretch_scratch, stretch.stages)
            yield Term(name, (), size, tuple(self._stage_scratch(stretch)))
            for ring, count in stretch.trace.rings.items():
                # The solver's table is for the largest alone. The recount finds any other's growth.
                guests = stretch.trace.guests(ring)
                largest = sorted(guests, key=lambda x: -self._row_bytes(x, {}))[:1]
                size = partial(self.ring_bytes, guests, count)
                yield Term(ring, candidates.deciding(*largest), size)
        elif self._scratch_bytes(step, candidates.base_widths) or step.nodes[0].op == "linear":
            yield Term(name, self._choices(step), partial(self._scratch_bytes, step))

    def _stage_scratch(self, stretch: rows.Stretch) -> Iterator[Term]:
        """The stretch's scratch as each layer with weights needs it, whose width moves that."""
        candidates, last = self.storage.candidates, stretch.layers[-1].name
        weighted = {choice.name for choice in candidates.weights if choice.in_axis is not None}

        def size(name: str, widths: Widths) -> int:
            calls = (self._program.by_rows(x, candidates, widths) for x in {name, last})
            return self.scratch_of(stretch.stages, [x for x in calls if x])

        for stage in stretch.layers:
            operator = self._program.operators[stage.name]
            choices = candidates.deciding(*operator.inputs, operator.output)
            if weighted.intersection(choices):
                yield Term(scratch_name(stage.name), choices, partial(size, stage.name))

    def _row_bytes(self, tensor: str, widths: Widths) -> int:
        return self._program.row_bytes(tensor, self.storage.candidates, widths)

    def _calls(self, step: Fusion, widths: Widths) -> list[Call]:
        return self._program.of(step.name, self.storage.candidates, widths)

    def _choices(self, step: Fusion) -> tuple[str, ...]:
        return self.storage.candidates.deciding(*step.inputs, *step.outputs)

    def _scratch_bytes(self, step: Fusion, widths: Widths) -> int:
        return self._aligned(max((call.scratch for call in self._calls(step, widths)), default=0))

    def _data_bytes(self, step: Fusion, widths: Widths) -> int:
        """Weights that several steps lay out alike are stored once."""
        graph, calls = self.storage.candidates.graph, self._calls(step, widths)
        if not widths:
            return 0
        inputs, bits = step.nodes[0].inputs, self._program.bits(self.storage.candidates, widths)
        arrays = [array for call in calls for array in call.arrays if not array.is_common]
        if step.name in self._later_steps:
            arrays = []
        if any(array.is_weights for array in arrays) and self._repeats(step, widths):
            arrays = [array for array in arrays if not array.is_weights]
        slots = {x.slot for call in calls for x in call.leaves if isinstance(x, Buffer)}
        plain = (x for slot, x in enumerate(inputs) if slot in slots and graph.is_constant(x))
        sizes = (whole_bytes(math.prod(graph.tensors[x].shape) * bits(x)) for x in plain)
        own = (x for x in step.inputs if graph.is_constant(x) and self._first_readers[x] is step)
        return (
            sum(call.field_bytes for call in calls)
            + sum(array.size for array in arrays)
            + sum(round_up(size, WORD) for size in sizes)
            - sum(self.storage.constant(name, widths) for name in own)
        )

    @cached_property
    def _later_steps(self) -> set[str]:
        """The operators of a recurrent layer that have all their arrays in common with one at an
        earlier step: the same op, on the same constants, between the same scales."""
        program, candidates = self._program, self.storage.candidates

        def identity(name: str) -> object:
            operand = program.program.operands[name]
            if type(operand) is Activation:
                return replace(operand, like=candidates.choice_of[name].name)
            return operand.source if isinstance(operand, Bias) else name

        firsts: dict[object, str] = {}
        return {
            name
            for name, x in program.operators.items()
            if x.origin.source_op in ops.RECURRENT and name not in program.stages
            if isinstance(program.program, DeviceProgram) and x.origin.op in _WITH_ARRAYS
            if name != firsts.setdefault((repr(x.op), *map(identity, (*x.inputs, x.output))), name)
        }

    def _repeats(self, step: Fusion, widths: Widths) -> bool:
        first = self._first_readers[step.nodes[0].inputs[1]]
        if first is step or step.nodes[0].op == "conv_transpose":  # its padding deals out the taps
            return False
        return self._calls(first, widths)[0].layout == self._calls(step, widths)[0].layout
