"""What a search must know of entropy-coded weights in our C: which can be, and what they take."""

from __future__ import annotations

import numpy as np

from mpplanner.device.c.backend import FORMAT
from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.deployment import program_of
from mpplanner.device.tensors import WeightOperand
from mpplanner.hardware.choices import Candidates


def can_code(candidates: Candidates, weight_name: str) -> bool:
    """Those of one convolution or fully connected layer can be, which no other op reads."""
    calls, choice = _calls(candidates), candidates.choice_of.get(weight_name)
    return bool(calls and choice and len(choice.tensors) == 1 and weight_name in calls.codable)


def coded_bytes(candidates: Candidates, weight_name: str, codes: np.ndarray) -> int:
    """The bytes that export writes for these int8 codes, which are in the graph's layout.

    Only their histogram counts, or for a transposed convolution that of each set of taps.
    """
    calls = _calls(candidates)
    assert calls is not None
    operand = calls.program.operands[weight_name]
    assert isinstance(operand, WeightOperand)
    codes = np.asarray(codes, np.int8)
    return calls.stream_bytes(weight_name, operand.arrange(codes).reshape(operand.shape))


def least_coded_bytes(candidates: Candidates, weight_name: str) -> int:
    """What zeros take: a header, and 0.006 bits for each."""
    shape = candidates.graph.tensors[weight_name].shape
    return coded_bytes(candidates, weight_name, np.zeros(shape, np.int8))


def _calls(candidates: Candidates) -> ProgramCalls | None:
    program = program_of(candidates) if candidates.tpc.runtime.export == FORMAT else None
    if program is None or program.refusals:
        return None
    if (key := (program, ProgramCalls)) not in candidates.programs:
        candidates.programs[key] = ProgramCalls(program)
    calls: ProgramCalls = candidates.programs[key]
    return calls
