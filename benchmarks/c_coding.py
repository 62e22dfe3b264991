"""Entropy-coded weights in our C: their size over the entropy, and the decoder's emulated cycles.

    PYTHONPATH=. python benchmarks/c_coding.py [--data DATA]

It needs arm-none-eabi-gcc and unicorn. With DATA, which holds tflite/, it also codes MLPerf Tiny's
int8 files: without loss, and with all steps of a layer widened until it has about 3 bits a weight.
"""

import argparse
from pathlib import Path

import numpy as np
from c_speed import FILES, run
from scipy.optimize import brentq

from mpplanner.device import rans
from mpplanner.device.c import sources
from mpplanner.device.pruning import pruned
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.export.c import toolchain
from mpplanner.export.c.source import array_text
from mpplanner.tools.emulation.machine import emulate
from mpplanner.tools.emulation.timing import TIMINGS
from tests.device.coarsening import coarse

SHAPE = (64, 576)  # ResNet-8's largest layer
ENTROPIES = (0.4, 1, 2, 3, 4, 5, 7)
DECODING = """
static const uint32_t stream[] = {};
void decode(void *arena) {{
    mp_decoder d;
    mp_start_decoder(&d, stream, arena);
    mp_decode((mp_word *)(void *)&d, 0, {}, (mp_word *)arena + 256);
}}
"""


def entropy(codes):
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return -shares @ np.log2(shares)


def step_for(values, bits):
    def excess(power):
        return entropy(np.round(values / 2**power).clip(-127, 127)) - bits

    finest = np.log2(values.std() / 50)
    return 2 ** brentq(excess, finest, finest + 10) if excess(finest) > 0 else 0


def cycles(codes, stream, core):
    """For each weight, with the making of the table."""
    text = DECODING.format(array_text(np.frombuffer(stream, "<u4")), codes.size // 4)
    source = sources.source(["mp_start_decoder", "mp_decode"]) + text
    arena = np.zeros(1024 + codes.size, np.uint8)
    done = emulate(
        toolchain.cross_compile(source, core), "decode", arena, TIMINGS[core], ["decode"]
    )
    assert done.arena[1024:].tobytes() == codes.tobytes()
    return sum(done.cycles) / codes.size


def by_entropy():
    print("Weights | Entropy | Size over entropy | Outliers | Cycles, M4 | Cycles, M0+")
    chance = np.random.default_rng(0)
    for title, draw in (("Gaussian", chance.normal), ("Laplacian", chance.laplace)):
        values = draw(size=SHAPE) * 2 ** chance.normal(0, 0.4, (SHAPE[0], 1))
        for bits in ENTROPIES:
            codes = (
                np.round(values / step_for(values, bits)).clip(-127, 127).astype(np.int8).ravel()
            )
            table = rans.CodeTable.of(rans.histogram(codes, codes.size))
            stream = table.encoded(codes)
            m4, m0 = (cycles(codes, stream, core) for core in ("cortex-m4", "cortex-m0plus"))
            print(
                f"{title} | {bits} | {8 * len(stream) / codes.size / entropy(codes):.3f} | "
                f"{table.outliers / codes.size:.2%} | {m4:.1f} | {m0:.0f}"
            )


def by_model(data, titles):
    print("Model | Flash, B: plain | lossless | 3 bits | Cycles over plain, M4: lossless | 3 bits")
    for title in titles:
        plain = pruned(
            load(ModelFile((data / "tflite" / f"{FILES[title]}.tflite").read_bytes()))[0]
        )
        programs = (
            plain[0],
            coarse(plain[0], lambda x: 1, is_planned=False),
            coarse(plain[0], lambda x: max(1, step_for(x.codes, 3)), is_planned=True),
        )
        runs = [run(program, "cortex-m4") for program in programs]
        flash = (f"{len(firmware.image):,}" for _, firmware, _ in runs)
        slower = (f"{sum(done.cycles) / sum(runs[0][2].cycles):.2f}" for *_, done in runs[1:])
        print(" | ".join([title, *flash, *slower]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", nargs="+", choices=FILES, default=list(FILES))
    options = parser.parse_args()
    by_entropy()
    if options.data:
        by_model(options.data, options.model)


if __name__ == "__main__":
    main()
