"""What depends on who takes a .tflite file: the runtime, a compiler, or nobody."""

from __future__ import annotations

from pathlib import Path

from mpplanner.device.tflite.schema import FORMAT
from mpplanner.device.tflite.vela import Compiled
from mpplanner.errors import ExportError
from mpplanner.hardware.schema import TargetPlatformCapabilities

CARRYING = (
    "The compiler takes no state, so that is the file's last inputs and outputs. Fill those inputs "
    "with their zero points at first, and copy each output to its input between calls."
)


def check_takes_file(tpc: TargetPlatformCapabilities) -> None:
    if tpc.runtime.export == "c":
        raise ExportError(
            f"A plan for {tpc.label} is written as C: end the name in .c. For a .tflite file, "
            "search with tflm, or with the board's name without +c."
        )


def check_takes_array(tpc: TargetPlatformCapabilities) -> None:
    if tpc.runtime.format != FORMAT:
        raise ExportError(
            f"The firmware for {tpc.label} takes the output of the vendor's "
            "compiler. Export a .tflite file and compile that."
        )


def compiled_files(output: Compiled, path: Path) -> dict[Path, bytes]:
    """The file for the firmware, and the command that makes it again."""
    if output.command is None:  # the model was compiled already
        return {}
    return {
        path.with_name(f"{path.stem}_vela.tflite"): output.data,
        path.with_name(f"{path.stem}_vela.txt"): f"{output.command.text(path.name)}\n".encode(),
    }
