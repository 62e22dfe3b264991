"""A model's flash and SRAM as the target's compiler finds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from mpplanner.device.ports import with_state_as_ports
from mpplanner.device.pruning import pruned
from mpplanner.device.tflite import vela
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.serializing import serialize
from mpplanner.device.tflite.vela import Command, Compiled
from mpplanner.hardware.choices import Candidates, Widths
from mpplanner.resources.modes import file_widths
from mpplanner.resources.pruning import Programs, Pruner
from mpplanner.resources.unsupported_ops import UnsupportedOp
from mpplanner.resources.utilization import RUTarget

Files = Callable[[Widths], bytes | None]  # the file at some widths, if it can be had


def no_files(widths: Widths) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Compilation:
    output: Compiled
    is_final: bool  # made from the model's own codes, and not from stand-ins
    slowdown: float = 0  # seconds that a schedule for less SRAM adds

    def amount(self, metric: RUTarget) -> int:
        flash, ram = len(self.output.data), self.output.arena
        return {RUTarget.WEIGHTS: flash, RUTarget.ACTIVATION: ram}.get(metric, flash + ram)


@dataclass(frozen=True, eq=False)
class Compiler:
    """Vela, with the schedule that is fastest among those that keep the `ceilings`."""

    command: Command
    final: Files = no_files
    stand_in: Files = no_files
    ceilings: Mapping[RUTarget, float] = field(default_factory=dict)
    finished: Compiled | None = None  # the model itself, if it is compiled already

    def compile(self, widths: Widths) -> Compilation | None:
        """None if there is no file, or no Vela. Raises VelaError."""
        if self.finished:
            return Compilation(self.finished, True)
        if not vela.is_installed():
            return None
        final = self.final(widths)
        data = final or self.stand_in(widths)
        if data is None:
            return None
        tried = []
        for each in self._schedules(data, final is not None):
            if max(self._excess(each)) <= 1:
                return each
            tried.append(each)
        return min(tried, key=self._excess)

    def with_programs(self, programs: Programs) -> Compiler:
        def final(widths: Widths) -> bytes | None:
            program = programs(widths)
            return serialize(with_state_as_ports(pruned(program)[0])) if program else None

        return replace(self, final=final)

    def unsupported_ops(self, output: Compiled) -> tuple[UnsupportedOp, ...]:
        wanted, made_for = self.command.accelerator, output.accelerator
        if made_for not in (None, wanted):
            reason = f"it is compiled for {made_for}, and the driver of an {wanted} refuses that"
            return (UnsupportedOp("The NPU's program", vela.NPU_OPERATOR, reason),)
        return tuple(
            UnsupportedOp(*each, "Vela leaves it to the CPU") for each in output.cpu_operators
        )

    def _schedules(self, data: bytes, is_final: bool) -> Iterator[Compilation]:
        first = Compilation(vela.compile_file(data, self.command), is_final)
        yield first
        total = self.ceilings.get(RUTarget.TOTAL, math.inf) - first.amount(RUTarget.WEIGHTS)
        room = min(self.ceilings.get(RUTarget.ACTIVATION, math.inf), total)
        if first.output.arena <= room:
            return  # flash alone is short, and another schedule only lengthens the commands
        bounded = [self.command.within(int(room))] if room > 0 else []
        for command in (*bounded, self.command.for_size()):
            output = vela.compile_file(data, command)
            yield Compilation(output, is_final, max(0, output.seconds - first.output.seconds))

    def _excess(self, compilation: Compilation) -> tuple[float, float]:
        """Shares of the ceilings: SRAM's comes first, since narrower widths can save flash."""
        shares = {m: compilation.amount(m) / max(1, most) for m, most in self.ceilings.items()}
        return max(1, shares.get(RUTarget.ACTIVATION, 0)), max(shares.values(), default=0)


def compiler_for(
    candidates: Candidates, file: bytes | None, pruner: Pruner | None
) -> Compiler | None:
    """`file` is the model's own, if it is a finished one. None if the target has no compiler."""
    command = Command.parse(candidates.tpc.confirm)
    if command is None or candidates.tpc.runtime.export != FORMAT:
        return None
    if any(tensor.samples > 1 for tensor in candidates.graph.tensors.values()):
        return Compiler(command)
    if file is not None:
        if any(node.source_op == vela.NPU_OPERATOR for node in candidates.graph.nodes):
            return Compiler(command, finished=Compiled.read(file))
        return Compiler(command, lambda widths: file if widths == file_widths(candidates) else None)

    def stand_in(widths: Widths) -> bytes | None:
        program = pruner.stand_in(widths) if pruner else None
        return serialize(with_state_as_ports(program)) if program else None

    return Compiler(command, stand_in=stand_in)
