"""Building the source with the compilers that this machine has."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpplanner._util.units import whole_bytes
from mpplanner.device import reference
from mpplanner.device.c.calls import packed
from mpplanner.errors import ExportError
from mpplanner.export.c.source import CModel

CROSS_COMPILER = "arm-none-eabi-gcc"
FLASH_START = 0x10000

# Whole arenas go in and come out, so that one function serves every model. Of the call before,
# only the bytes that are `kept` stay: pairs of a size and an offset, up to a size of zero.
RUNNER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void run(void (*reset)(void *), void (*invoke)(void *), size_t size, int count,
                const size_t *kept, FILE *in, FILE *out) {
    char *arena = (char *)malloc(size), *next = (char *)malloc(size);
    memset(arena, 0xA5, size);
    reset(arena);
    while (count-- && fread(next, size, 1, in)) {
        for (const size_t *x = kept; x[0]; x += 2) memcpy(next + x[1], arena + x[1], x[0]);
        memcpy(arena, next, size);
        invoke(arena);
        fwrite(arena, size, 1, out);
    }
    free(arena), free(next);
}
"""


class BuildError(ExportError):
    """A tool has failed, or what it built does not start."""


def host_compiler() -> list[str] | None:
    named = shlex.split(os.environ.get("CC", ""))
    found = next(filter(None, map(shutil.which, [*named[:1], "cc", "gcc", "clang"])), None)
    return [found, *named[1:]] if found else None


def has_cross_compiler() -> bool:
    return shutil.which(CROSS_COMPILER) is not None


def call(
    command: Sequence[str | Path], folder: Path, failure: type[ExportError] = BuildError
) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be run: {error.strerror}.") from None
    if done.returncode:
        said = " ".join(done.stderr.split())[:600] or f"exit status {done.returncode}"
        raise failure(f"{Path(command[0]).name} failed: {said}")
    return done.stdout


def adapter(model: CModel) -> str:
    """To follow the source: an `_invoke` for a picture by rows, which lies behind the arena."""
    if model.picture is None:
        return ""
    name, picture = model.name, f"(uint8_t *)arena + {model.arena_bytes}"
    return f"""
{model.picture.reader(f"{name}_read_row")}
void {name}_invoke(void *arena) {{ {name}_invoke_rows(arena, {name}_read_row, {picture}); }}
"""


def running(model: CModel, arenas: np.ndarray, files: str) -> str:
    """The statement that has RUNNER take these arenas as calls in a row."""
    held = ((model.program.operands[x.buffer], x.buffer) for x in model.program.states)
    kept = "".join(f"{whole_bytes(x.size * x.bits)}, {model.offsets[name]}, " for x, name in held)
    arguments = f"{model.name}_reset, {model.name}_invoke, {arenas.shape[1]}, {len(arenas)}"
    return f"run({arguments}, (const size_t[]){{{kept}0}}, {files});\n"


def arenas_for(model: CModel, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """One for each sample, with its inputs and fresh state, and else what must not matter."""
    offsets, size = dict(model.offsets), model.arena_bytes
    if picture := model.picture:
        offsets[picture.buffer], size = size, size + picture.rows * picture.row_bytes
    arenas = np.full((len(inputs[0]), size), 0xA5, np.uint8)
    fresh = reference.ProgramRun(model.program, len(arenas)).state.values()
    for name, stack in zip(model.program.entering, (*inputs, *fresh), strict=True):
        start, tensor = offsets[name], model.program.operands[name]
        for arena, codes in zip(arenas, stack, strict=True):
            data = np.frombuffer(packed(codes, tensor), np.uint8)
            arena[start : start + len(data)] = data
    return arenas


def outputs_in(model: CModel, arenas: np.ndarray) -> list[np.ndarray]:
    outputs = []
    for port in model.program.outputs:
        start, tensor = model.offsets[port.buffer], model.program.operands[port.buffer]
        data = arenas[:, start : start + tensor.size * tensor.bits // 8]
        outputs.append(data.copy().view(tensor.dtype).reshape(-1, *tensor.shape))
    return outputs


def run_on_host(
    model: CModel, source: str, inputs: Sequence[np.ndarray], compiler: Sequence[str]
) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        folder, arenas = Path(name), arenas_for(model, inputs)
        (folder / "model.c").write_text(source + adapter(model), encoding="ascii")
        main = f"""{RUNNER}
void {model.name}_reset(void *arena), {model.name}_invoke(void *arena);
int main(void) {{
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    {running(model, arenas, "in, out")}    return fclose(out);
}}
"""
        (folder / "main.c").write_text(main, encoding="ascii")
        call([*compiler, "-std=c99", "-O1", "model.c", "main.c", "-o", "run.exe"], folder)
        arenas.tofile(folder / "in")
        call([folder / "run.exe"], folder, ExportError)
        return outputs_in(model, np.fromfile(folder / "out", np.uint8).reshape(arenas.shape))


@dataclass(frozen=True)
class Firmware:
    """The source, linked with what it takes from the C library and with nothing else."""

    image: bytes  # all of its flash, from FLASH_START
    addresses: Mapping[str, int]
    frames: Mapping[str, int]  # each function's own stack


def cross_compile(
    source: str, core: str, *flags: str, compiled_by: Sequence[str] = (CROSS_COMPILER,)
) -> Firmware:
    with tempfile.TemporaryDirectory() as name:
        folder, tool = Path(name), CROSS_COMPILER.removesuffix("gcc")
        (folder / "model.c").write_text(source, encoding="ascii")
        (folder / "link.ld").write_text(
            f"SECTIONS {{ .text {FLASH_START} : {{ *(.text*) *(.rodata*) }}"
            " /DISCARD/ : { *(.ARM.ex*) } }"
        )
        compiler = [CROSS_COMPILER, f"-mcpu={core}", "-mthumb"]
        call([*compiled_by, *compiler[1:], "-O2", *flags, "-fstack-usage", "-c", "model.c"], folder)
        call([*compiler, "-nostartfiles", "-Tlink.ld", "model.o", "-o", "model.elf"], folder)
        call([f"{tool}objcopy", "-Obinary", "-j.text", "model.elf", "model.bin"], folder)
        symbols = map(
            str.split, call([f"{tool}nm", "--defined-only", "model.elf"], folder).splitlines()
        )
        usage = (line.split("\t") for line in (folder / "model.su").read_text().splitlines())
        return Firmware(
            (folder / "model.bin").read_bytes(),
            {symbol: int(address, 16) for address, _, symbol in symbols},
            {place.rpartition(":")[2]: int(size) for place, size, _ in usage},
        )
