"""A test vector, and a function that runs it on the board."""

from __future__ import annotations

import textwrap

import numpy as np

from mpplanner.device import reference
from mpplanner.device.c.calls import packed
from mpplanner.device.tensors import BoundTensor
from mpplanner.export.c.source import BANNER, CModel, array_text

_CALLS = 4  # of a model with state


def made_up_inputs(model: CModel, count: int) -> list[np.ndarray]:
    """Noise, so that no sample of the user's ends up in a firmware."""
    random = np.random.default_rng(0)

    def noise(tensor: BoundTensor) -> np.ndarray:
        steps = random.normal(size=(count, *tensor.shape))
        if tensor.is_float:
            return steps.astype(np.float32)
        codes = (tensor.lowest + tensor.highest) / 2 + steps * 2**tensor.bits / 6
        return codes.round().clip(tensor.lowest, tensor.highest).astype(tensor.dtype)

    return [noise(model.program.operands[port.buffer]) for port in model.program.inputs]


def self_test(model: CModel) -> str:
    count = _CALLS if model.program.states else 1
    name, prefix, inputs = model.name, model.name.upper(), made_up_inputs(model, count)
    arrays, writing, comparing = [], [], []
    running = f"{name}_invoke(arena)"
    stacks = (*inputs, *reference.run(model.program, inputs))
    for at, ((macro, port, tensor), codes) in enumerate(zip(model.ports(), stacks, strict=True)):
        array, data = f"{macro.lower()}_test", np.frombuffer(packed(codes, tensor), np.uint8)
        arrays.append(f"static const uint8_t {array}[] = {array_text(data)};\n")
        size = len(data) // count
        part, length = (
            (f"({array} + call * {size})", size) if count > 1 else (array, f"sizeof {array}")
        )
        place = f"(uint8_t *)arena + {model.offsets[port.buffer]}, {part}, {length}"
        if model.picture and port.buffer == model.picture.buffer:
            arrays.append(model.picture.reader(f"{name}_test_row"))
            running = f"{name}_invoke_rows(arena, {name}_test_row, (void *)(uintptr_t){part})"
        elif at < len(inputs):
            writing.append(f"    memcpy({place});\n")
        else:
            comparing.append(f"    wrong += memcmp({place}) != 0;\n")
    calls = f"{''.join(writing)}    {running};\n{''.join(comparing)}"
    if count > 1:
        loop = f"    for (int call = 0; call < {count}; call++) {{\n"
        calls = f"{loop}{textwrap.indent(calls, '    ')}    }}\n"
    return f"""\
{BANNER}
/* Build this beside the model, and call {name}_self_test.
 * On a PC, -D{prefix}_TEST_MAIN adds a main. */
#include <stdint.h>
#include <string.h>

{"".join(arrays)}
#ifdef __cplusplus
extern "C" {{
#endif

void {name}_reset(void *arena);
{model.entry_point};
int {name}_self_test(void *arena);

/* The number of outputs that differ from those of mpplanner's integer reference. */
int {name}_self_test(void *arena)
{{
    int wrong = 0;
    {name}_reset(arena);
{calls}    {name}_reset(arena);
    return wrong;
}}

#ifdef __cplusplus
}}
#endif

#ifdef {prefix}_TEST_MAIN
#include <stdio.h>
#include <stdlib.h>

int main(void)
{{
    void *arena = malloc({model.arena_bytes});
    int wrong = !arena || {name}_self_test(arena);
    puts(wrong ? "The self-test FAILED." : "The self-test passed.");
    free(arena);
    return wrong;
}}
#endif
"""
