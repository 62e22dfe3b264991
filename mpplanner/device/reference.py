"""The integer reference: a bound program, run in NumPy.

It equals TFLite Micro's reference kernels bit for bit, and judges every export on every platform.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mpplanner.device.program import BoundProgram

_ELEMENTS_AT_ONCE = 2**17  # of the largest tensor, which keeps the work within the caches


def run(program: BoundProgram, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A stack of codes for each output, from a stack of samples for each input.

    To a program with state they are calls in a row, the first after a reset.
    """
    largest = max((program.operands[each.output].size for each in program.operators), default=1)
    step = 1 if program.states else max(1, _ELEMENTS_AT_ONCE // largest)
    starts, running = range(0, len(inputs[0]) if inputs else 1, step), ProgramRun(program)
    parts = [running.invoke([stack[at : at + step] for stack in inputs]) for at in starts]
    return list(map(np.concatenate, zip(*parts, strict=True)))


class ProgramRun:
    """So many streams side by side, from a reset. `state` has a stack of codes for each buffer."""

    def __init__(self, program: BoundProgram, streams: int = 1) -> None:
        self.program, self.state = program, dict[str, np.ndarray]()
        for each in program.states:
            held = program.operands[each.buffer]
            first = held.zero_point if each.initial is None else each.initial.values
            self.state[each.buffer] = np.full((streams, *held.shape), first, held.dtype)

    def invoke(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One call of each stream."""
        program, samples = self.program, len(inputs[0]) if inputs else 1
        tensors = program.operands
        known = {name: x.codes[None] for name, x in tensors.items() if x.codes is not None}
        known |= {port.buffer: stack for port, stack in zip(program.inputs, inputs, strict=True)}
        known |= self.state
        for operator in program.operators:
            names = [name for name in operator.inputs if tensors[name].axis is None]
            given = [_computable(known[name]) for name in names]
            result, output = program.kernels[operator.name].run(*given), tensors[operator.output]
            known[operator.output] = result.astype(output.dtype).reshape(-1, *output.shape)
            for name in map(operator.inputs.__getitem__, operator.op.updates):
                known[name] = given[names.index(name)].astype(tensors[name].dtype)
        for each in program.states:
            made = known[each.next].reshape(-1, *tensors[each.buffer].shape)
            self.state[each.buffer] = np.broadcast_to(made, self.state[each.buffer].shape)
        results = (known[port.buffer] for port in program.outputs)
        return [np.broadcast_to(stack, (samples, *stack.shape[1:])) for stack in results]


def _computable(stack: np.ndarray) -> np.ndarray:
    return stack if stack.dtype.kind == "f" else stack.astype(np.int64)
