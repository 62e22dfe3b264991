"""An existing file with the same arithmetic in less memory: reordered, placed and stripped."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpplanner._util.files import StrPath, check_writable, write_atomically
from mpplanner.device import reference, simplifying
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.device.tflite.schema import FORMAT
from mpplanner.errors import ExportError, FailedCheckError, ModelError
from mpplanner.export import NOT_WRITTEN, placement
from mpplanner.export.tflite import c_source, micro, sizing
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.hardware.tflite_names import TYPES
from mpplanner.planning.exact import striping
from mpplanner.planning.exact.repacking import file_usage, repacked
from mpplanner.readers.source import Request
from mpplanner.readers.tflite.reader import read
from mpplanner.resources.limits import budget_limits, device_limits, file_ceilings
from mpplanner.resources.meter import Meter
from mpplanner.resources.utilization import ResourceUtilization

CHECKED_SAMPLES = 2
NOT_RUN = (
    "The file was not run, since it has ops that only TFLite Micro runs: pip install tflite-micro."
)


@dataclass(frozen=True)
class Rewritten:
    """Bytes before and after. `was_run` says that both files were run, with identical outputs."""

    path: Path
    file_bytes: tuple[int, int]
    arena_bytes: tuple[int, int]
    was_run: bool
    companions: tuple[Path, ...] = ()  # the header of C source
    notes: tuple[str, ...] = ()  # on stripes

    def saved_as(self, path: Path) -> Rewritten:
        """A copy of the file, or C source and its header, as the suffix says."""
        check_destination(path)
        data = self.path.read_bytes()
        is_c = path.suffix.lower() in c_source.SUFFIXES
        files = c_source.files(data, self.arena_bytes[1], path) if is_c else {path: data}
        first, *others = (write_atomically(name, content) for name, content in files.items())
        return replace(self, path=first, companions=tuple(others))

    def to_dict(self) -> dict[str, Any]:
        paths = {"path": str(self.path), "companions": list(map(str, self.companions))}
        return asdict(self) | paths

    def __str__(self) -> str:
        sizes = "file {:,} to {:,} B, arena {:,} to {:,} B".format(
            *self.file_bytes, *self.arena_bytes
        )
        runtime = "TFLite Micro" if micro.is_installed() else "the integer reference"
        check = f"Its outputs in {runtime} are identical." if self.was_run else NOT_RUN
        names = " and ".join(map(str, (self.path, *self.companions)))
        return " ".join((f"Wrote {names}: {sizes}.", *self.notes, check))


def check_destination(path: Path) -> None:
    """C source may only replace ours: a firmware's own files have just such names."""
    path = Path(os.path.expanduser(path))
    if path.suffix.lower() not in (".tflite", *c_source.SUFFIXES):
        raise ExportError(
            f"{path} names no format that a rewritten model has. "
            f"End its name with .tflite, or with {', '.join(c_source.SUFFIXES)} for C source."
        )
    check_writable(path.parent)
    for each in (path, path.with_suffix(".h")) if path.suffix.lower() in c_source.SUFFIXES else ():
        if os.path.lexists(each) and not c_source.is_unchanged(each, path):
            raise ExportError(
                f"The C source would replace {each}, which mpplanner did not write as it stands. "
                "Choose another name, or move that file elsewhere."
            )


def rewrite(
    original: Path,
    tpc: TargetPlatformCapabilities,
    path: StrPath,
    budget: ResourceUtilization | None = None,
    outputs: tuple[str, ...] = (),
) -> Rewritten:
    """With stripes if it would otherwise break the budget's RAM or the device's."""
    if original.suffix.lower() != ".tflite":
        raise ModelError("Only a .tflite file can be rewritten. Use search for other models.")
    if tpc.runtime.format != FORMAT:
        raise ModelError(
            f"Target {tpc.label} does not load a .tflite file as it is. "
            "Rewrite it for tflm, or for a board that extends it."
        )
    source = read(original, Request(outputs=outputs))
    file, smaller = source.file, repacked(source, tpc)
    program, refusals = load(file)
    notes: tuple[str, ...] = ()
    if not refusals:
        program = simplifying.with_flat_dense_outputs(simplifying.with_constants_folded(program))
        meter = Meter(file_usage(source, tpc).model)
        limits = budget_limits(meter, budget or ResourceUtilization()) + device_limits(meter)
        smaller, notes = striping.within(file_ceilings(limits), smaller, program, tpc)
    data, before, after = smaller.file.data, file_usage(source, tpc), file_usage(smaller, tpc)
    placement.offsets(after)
    if was_run := micro.is_installed() or not refusals:
        check_outputs(file, data)
    sizes = (len(file.data), len(data)), (sizing.arena_bytes(before), sizing.arena_bytes(after))
    return Rewritten(write_atomically(path, data), *sizes, was_run, notes=notes)


def check_outputs(file: ModelFile, data: bytes) -> None:
    main, random = file.model.subgraphs[0], np.random.default_rng(0)
    inputs = []
    for tensor in (main.tensors[index] for index in main.inputs):
        dtype, shape = TYPES[tensor.type], (CHECKED_SAMPLES, *tensor.shape)
        if "float" in dtype:
            inputs.append(random.normal(size=shape).astype(dtype))
        elif tensor.quantization and len(tensor.quantization.scale):
            inputs.append(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
        else:
            inputs.append(np.zeros(shape, dtype))  # valid as an index
    if micro.is_installed():
        arena = micro.ample_arena(file.data)
        old, new = (micro.run(each, inputs, len(main.outputs), arena) for each in (file.data, data))
    else:
        old, new = (reference.run(load(each)[0], inputs) for each in (file, ModelFile(data)))
    if any(first.tobytes() != second.tobytes() for first, second in zip(old, new, strict=True)):
        raise FailedCheckError(
            f"The rewritten file gives other outputs than the original. {NOT_WRITTEN} "
            "Report this as a bug."
        )
