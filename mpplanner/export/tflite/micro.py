"""Running a file in TFLite Micro, where the tflite-micro package is installed."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpplanner.device.candidates import find_candidates
from mpplanner.errors import ExportError, FailedCheckError, first_few
from mpplanner.export import NOT_WRITTEN
from mpplanner.export.tflite import sizing
from mpplanner.hardware.loading import load_tpc, validate, with_kernel_limits
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.readers.tflite.reader import from_bytes
from mpplanner.resources.unsupported_ops import miscomputed_ops

HOST = "tflm-host"  # the target that describes the package
_SAMPLES = 2  # the integer reference has run them all
_SPARE_ARENA = 2**16

# The runtime reports a fault by ending its process.
_RUNNER = """
import sys
import numpy as np
from tflite_micro.python.tflite_micro import runtime

arena, outputs = map(int, sys.argv[1:])
interpreter = runtime.Interpreter.from_file("model.tflite", arena_size=arena)
results = []
for sample in zip(*np.load("inputs.npz").values()):
    for index, array in enumerate(sample):
        interpreter.set_input(np.array(array, order="C"), index)
    interpreter.invoke()
    results.append([interpreter.get_output(index).copy() for index in range(outputs)])
np.savez("outputs.npz", *map(np.stack, zip(*results)))
"""


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def run(data: bytes, inputs: Sequence[np.ndarray], outputs: int, arena: int) -> list[np.ndarray]:
    """A stack of results for each output, from a stack of calls in a row for each input."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(data)
        np.savez(folder / "inputs.npz", *inputs)
        command = [sys.executable, "-c", _RUNNER, str(arena), str(outputs)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            said = done.stderr.partition("Traceback")[0].strip() or done.stderr.strip()[-300:]
            reason = " ".join(said.split())[:400] or "it crashed"
            raise ExportError(f"TFLite Micro cannot run the file ({reason}). {NOT_WRITTEN}")
        with np.load(folder / "outputs.npz") as results:
            return list(results.values())


def has_state(data: bytes) -> bool:
    return from_bytes(data, "model").graph.has_state


def ample_arena(data: bytes) -> int:
    return 2 * sizing.arena_bytes(sizing.measure(data, load_tpc(HOST))) + _SPARE_ARENA


def check_kernels(data: bytes, tpc: TargetPlatformCapabilities) -> None:
    """The package runs reference kernels, so it cannot show what a board's get wrong.

    A saved plan holds its own copy of its target, which may not state the limits of CMSIS-NN.
    """
    advice = "Replace those ops, or allow them other widths."
    if not tpc.kernel_limits:
        advice = "Search again, and export the new plan."
        tpc = validate(with_kernel_limits(tpc.model_dump(mode="json")), tpc.label)
    if not tpc.kernel_limits:
        return
    if gaps := miscomputed_ops(find_candidates(from_bytes(data, "model").graph, tpc), advise=False):
        raise ExportError(
            f"{tpc.label} would get this file wrong. {first_few(list(map(str, gaps)))}. "
            f"{NOT_WRITTEN} {advice}"
        )


def confirm(
    data: bytes, inputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], arena: int
) -> None:
    """The file must load, and give the integer reference's outputs."""
    count = None if has_state(data) else _SAMPLES
    found = run(data, [stack[:count] for stack in inputs], len(expected), arena)
    if not all(np.array_equal(x, y[:count]) for x, y in zip(found, expected, strict=True)):
        raise FailedCheckError(
            f"TFLite Micro does not give the integer reference's outputs. {NOT_WRITTEN} "
            "Report this as a bug."
        )
