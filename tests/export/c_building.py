"""Building many models of our C at once, with one copy of the kernels."""

import shutil
import subprocess

import numpy as np
import pytest

from mpplanner.device.c import sources
from mpplanner.export.c import toolchain
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.tools.emulation.timing import TIMINGS

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
needs_arm_gcc = pytest.mark.skipif(
    not toolchain.has_cross_compiler(), reason="arm-none-eabi-gcc is not installed"
)


def joined(models):
    kernels = sources.source(name for model in models for name in model.routines)
    return "\n".join([kernels, *(model.body() + toolchain.adapter(model) for model in models)])


def on_host(models, inputs, folder):
    """Each model's outputs, under the sanitizers, from an arena of exactly the stated size."""
    arenas = list(map(toolchain.arenas_for, models, inputs))
    runs = "".join(
        toolchain.running(x, y, "stdin, stdout") for x, y in zip(models, arenas, strict=True)
    )
    (folder / "all.c").write_text(
        f"{joined(models)}{toolchain.RUNNER}int main(void) {{ {runs} return 0; }}\n"
    )
    subprocess.run(["gcc", "-std=c99", "-O1", *STRICT, *SANITIZED, "all.c"], cwd=folder, check=True)
    given = b"".join(stack.tobytes() for stack in arenas)
    done = subprocess.run([folder / "a.out"], input=given, stdout=subprocess.PIPE, check=True)
    parts = np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum([x.size for x in arenas])[:-1])
    found = zip(models, parts, arenas, strict=True)
    return [toolchain.outputs_in(x, part.reshape(like.shape)) for x, part, like in found]


def emulated(models, inputs, core, *flags):
    """Each model's outputs. None may take more stack than it states."""
    pytest.importorskip("unicorn", reason="the unicorn emulator is not installed")
    from mpplanner.tools.emulation.machine import emulate

    firmware, outputs = toolchain.cross_compile(joined(models), core, *STRICT, *flags), []
    for model, stacks in zip(models, inputs, strict=True):
        arenas = toolchain.arenas_for(model, stacks)
        runs = [emulate(firmware, f"{model.name}_invoke", arena) for arena in arenas]
        assert flags or runs[0].stack_bytes <= model.stack_bytes < runs[0].stack_bytes + 1000
        outputs.append(toolchain.outputs_in(model, np.stack([run.arena for run in runs])))
    return outputs


def with_cycles(models, core):
    """For each model, its calls with their cycles."""
    from mpplanner.tools.emulation.machine import emulate

    firmware = toolchain.cross_compile(joined(models), core)
    for model in models:
        calls = [call for _, call in model.calls]
        arena = toolchain.arenas_for(model, made_up_inputs(model, 1))[0]
        entries = {call.kernel for call in calls}
        run = emulate(firmware, f"{model.name}_invoke", arena, TIMINGS[core], entries)
        yield list(zip(calls, model.by_call(run.cycles), strict=True))
