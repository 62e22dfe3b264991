"""The integer reference as a torch module."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from mpplanner.device import reference
from mpplanner.device.ops.rescaling import quantized
from mpplanner.device.program import BoundProgram, Port
from mpplanner.errors import DataError
from mpplanner.simulation.data.binding import to_numpy
from mpplanner.simulation.streaming import check_streams


class IntegerModel(torch.nn.Module):
    """Real values in and out, in the program's own layout, for any number of samples.

    With state, each sample is a stream that goes on from call to call, until `reset`.
    """

    def __init__(self, program: BoundProgram) -> None:
        super().__init__()
        self._program = program
        self._running: reference.ProgramRun | None = None
        self.eval()

    def reset(self) -> None:
        """Forget the state, as the device's `model_reset` does."""
        self._running = None

    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        program = self._program
        names = [port.name for port in program.inputs]
        given = dict(zip(names, inputs, strict=False)) | named
        if len(inputs) + len(named) != len(names) or set(given) != set(names):
            raise DataError(f"The model takes {', '.join(map(repr, names))}, each once.")
        stacks = [self._codes(port, to_numpy(given[port.name])) for port in program.inputs]
        if len({len(stack) for stack in stacks}) > 1:
            raise DataError("The inputs have different numbers of samples.")
        outputs = []
        for port, codes in zip(program.outputs, self._run(stacks), strict=True):
            tensor = program.operands[port.buffer]
            real = np.array(tensor.real(codes), np.float32)
            outputs.append(torch.from_numpy(real.reshape(-1, *tensor.shape[1:])))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _run(self, stacks: list[np.ndarray]) -> list[np.ndarray]:
        if not self._program.states:
            return reference.run(self._program, stacks)
        self._running = self._running or reference.ProgramRun(self._program, len(stacks[0]))
        check_streams(len(next(iter(self._running.state.values()))), len(stacks[0]))
        return self._running.invoke(stacks)

    def _codes(self, port: Port, real: np.ndarray) -> np.ndarray:
        """Samples follow one another along the first axis."""
        tensor = self._program.operands[port.buffer]
        is_index = tensor.dtype == "int32" and not len(tensor.scales)
        if is_index and real.dtype.kind not in "iu":
            raise DataError(f"Input {port.name!r} is {real.dtype}, and the module takes indices.")
        if real.dtype.kind != "f" and not is_index:
            raise DataError(
                f"Input {port.name!r} is {real.dtype}, and the module takes real values. "
                "Turn codes into them as (code - zero point) * scale."
            )
        if real.shape[1:] != tensor.shape[1:] or not real.size or real.size % tensor.size:
            raise DataError(
                f"Input {port.name!r} has the shape {real.shape}, and the model takes "
                f"{tensor.shape}, or several of those along the first axis."
            )
        codes = real if is_index else quantized(real.astype(np.float32), tensor)
        return codes.astype(tensor.dtype).reshape(-1, *tensor.shape)
