"""Files with state in our C: their outputs over a stream, their RAM, and their cycles.

    PYTHONPATH=. python benchmarks/c_streams.py FILE.tflite... [--calls 1000] [--generated 400]

It needs gcc, arm-none-eabi-gcc, unicorn and tflite-micro. The tflite-micro package, the integer
reference and the C built for this machine each take the same calls in a row. The inputs are noise
whose level wanders. RAM is for a Cortex-M4, and that of TFLite Micro is its arena alone, for the
file as it stands.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import mpplanner as mp
from mpplanner.device import carrying, reference
from mpplanner.device.c.cores import core_named
from mpplanner.device.pruning import pruned
from mpplanner.export.c import toolchain
from mpplanner.export.c.source import CModel
from mpplanner.export.tflite import sizing
from mpplanner.planning.exact.model import exact_model
from mpplanner.readers.source import Request
from mpplanner.readers.tflite.reader import read
from tests.device import micro, streaming
from tests.export import c_building

BOARD, CORE = "nano33ble", "cortex-m4"


def wandering(tensor, calls, random):
    levels = np.sin(random.normal(0, 0.3, (calls, tensor.shape[-1])).cumsum(0)) ** 2
    shares = levels.reshape(calls, *[1] * (len(tensor.shape) - 1), -1)
    shares = shares * random.uniform(0.5, 1, (calls, *tensor.shape))
    return (tensor.lowest + shares * (tensor.highest - tensor.lowest)).astype(tensor.dtype)


def are_equal(found, expected):
    return all(map(np.array_equal, found, expected))


def published(path, calls):
    tpc, data, random = mp.load_tpc(f"{BOARD}+c"), path.read_bytes(), np.random.default_rng(0)
    exact = exact_model(read(path, Request()), tpc, (), 1, {})
    given, model = exact.given, CModel.of(exact.program, tpc, "model")
    inputs = [wandering(given.operands[port.buffer], calls, random) for port in given.inputs]
    expected = micro.outputs_of(data, inputs, len(given.outputs))
    in_c = toolchain.run_on_host(model, model.source(), inputs, ["gcc"])
    (counted,) = c_building.with_cycles([model], CORE)
    stated = sum(core_named(CORE).cycles_of(call) for call, _ in counted)
    print(
        f"{path.stem} | {len(np.unique(expected[0]))} | "
        f"{are_equal(reference.run(given, inputs), expected)} | {are_equal(in_c, expected)} | "
        f"{sizing.arena_bytes(sizing.measure(data, mp.load_tpc(BOARD))):,} | "
        f"{model.arena_bytes:,} | {model.stack_bytes:,} | "
        f"{sum(n for _, n in counted):,.0f} | {stated:,.0f}",
        flush=True,
    )


def generated(count):
    """Every other one runs in the least RAM."""
    tpc, cases = mp.load_tpc("c"), [micro.loaded(streaming.file(100 + n), 30) for n in range(count)]
    models = [
        CModel.of(carrying.for_c(pruned(program)[0]), tpc, f"model{at}", 10**9 * (at % 2))
        for at, (program, _, _) in enumerate(cases)
    ]
    with tempfile.TemporaryDirectory() as name:
        found = c_building.on_host(models, [inputs for _, inputs, _ in cases], Path(name))
    right = sum(
        are_equal(in_c, expected) and are_equal(reference.run(program, inputs), expected)
        for in_c, (program, inputs, expected) in zip(found, cases, strict=True)
    )
    print(f"{right} of {count} generated files give the package's outputs over 30 calls.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--generated", type=int, default=0)
    options = parser.parse_args()
    print("File | Distinct outputs | Reference equal | C equal | TFLite Micro, B | ", end="")
    print("Arena | Stack | Emulated cycles | Stated")
    for path in options.files:
        published(path, options.calls)
    if options.generated:
        generated(options.generated)


if __name__ == "__main__":
    main()
