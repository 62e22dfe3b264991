"""Measure the C kernels for each core, and write tpc/cores/. Run it after changing a kernel.

    PYTHONPATH=. python benchmarks/c_calibration.py [--models 540]
    PYTHONPATH=. python benchmarks/c_calibration.py --models 60 --generator chains --work pool. row

It needs arm-none-eabi-gcc, unicorn, scipy and tflite-micro. Code and stack are the compiler's.
Cycles are fitted to emulated ones on generated models, and then checked on others. With `--work`,
only the costs whose names start so are fitted again. `--models 0` measures code and stack alone.
"""

import argparse
import math
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml
from scipy.optimize import nnls

import mpplanner as mp
from mpplanner.device.c import cores, sources
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.export.c import toolchain
from mpplanner.export.c.source import CModel
from mpplanner.tools.emulation import timing
from tests.device import chains, coarsening, generated, rarer, rewidening, streaming
from tests.export.c_building import with_cycles

FOLDER = Path(__file__).parents[1] / "tpc" / "cores"
FIRST_SEED = 10_000  # the tests take others
ASSEMBLY_STACK = 76  # the most that a function in assembly pushes; it states no frame
LIBRARY_STACK = 48
# The library has each of these in one piece of code.
SAME_CODE = {"__aeabi_idivmod": "__aeabi_idiv", "__aeabi_uidivmod": "__aeabi_uidiv"}


def routines(core, folder):
    """Each one's code, its stack, and what it calls."""
    (folder / "all.c").write_text(sources.source(sources.definitions()))
    compiler = [toolchain.CROSS_COMPILER, f"-mcpu={core}", "-mthumb"]
    toolchain.call(
        [
            *compiler,
            "-O2",
            "-ffunction-sections",
            "-fkeep-static-functions",
            "-fstack-usage",
            "-c",
            "all.c",
        ],
        folder,
    )
    listed = toolchain.call(["arm-none-eabi-nm", "-S", "all.o"], folder)
    sizes = {name: int(size, 16) for size, name in re.findall(r" (\w+) t (mp_\w+)", listed)}
    frames = dict(re.findall(r":(mp_\w+)\t(\d+)", (folder / "all.su").read_text()))
    found, listing = {}, toolchain.call(["arm-none-eabi-objdump", "-r", "all.o"], folder)
    for name in sorted(sizes):
        own = listing.partition(f"[.text.{name}]:")[2].partition("\n\n")[0]
        named = re.findall(r"R_ARM_THM_\w+ +(\w+)", own)
        named += sizes.keys() & re.findall(r"R_ARM_ABS32 +(\w+)", own)  # called through a pointer
        called = sorted({SAME_CODE.get(x, x) for x in named})
        stack = int(frames[name]) or ASSEMBLY_STACK * (
            "MP_ASSEMBLY" in sources.definitions()[name].text
        )
        found[name] = [-(-sizes[name] // 4) * 4, stack, *called]
    for name in sorted(found, key=lambda name: len(reached(found, name))):
        found[name] += sorted(imports(name, compiler, folder) - reached(found, name))
    for name in sorted({x for row in found.values() for x in row[2:]} - set(found)):
        (folder / "empty.c").write_text("")
        toolchain.call([*compiler, "-nostartfiles", f"-Wl,-u,{name}", "empty.c"], folder)
        size = toolchain.call(["arm-none-eabi-size", "a.out"], folder).splitlines()[1].split()[0]
        found[name] = [int(size), LIBRARY_STACK]
    return found


def reached(table, name):
    return {name}.union(*(reached(table, x) for x in table.get(name, ())[2:]))


def imports(name, compiler, folder):
    """GCC may name a library's function and never call it. The linker takes it all the same."""
    (folder / "one.c").write_text(f"{sources.source([name])}\nvoid *kept = (void *){name};\n")
    toolchain.call([*compiler, "-O2", "-c", "one.c"], folder)
    listed = toolchain.call(["arm-none-eabi-nm", "-uj", "one.o"], folder)
    return {SAME_CODE.get(x, x) for x in listed.split()}


def loaded(seed):
    return load(ModelFile(generated.file(seed)))[0]


# Each makes a program from a seed. With no RAM, it runs row by row wherever that saves any.
GENERATORS = {
    "chains": (chains.program, 0),
    "rewidening": (rewidening.program, math.inf),
    "generated": (loaded, math.inf),
    "rarer": (rarer.program, math.inf),
    "coded": (coarsening.dense, math.inf),
    "streaming": (streaming.program, math.inf),
}
MIX = [*list(GENERATORS)[:3], *GENERATORS]  # twice as many of the usual ops


def programs(seeds, names):
    """Each with the RAM that it has."""
    for seed in seeds:
        make, ram = GENERATORS[names[seed % len(names)]]
        yield make(seed), ram


def fitted(runs, kept):
    """The least relative error, with somewhat more weight on the calls that take long."""
    pairs = [(cores.work_of(call), cycles) for run in runs for call, cycles in run]
    names = sorted({name for work, _ in pairs for name in work} - set(kept))
    weights = np.array([cycles**-0.8 for _, cycles in pairs])
    counts = np.array([[work.get(name, 0) for name in names] for work, _ in pairs], float)
    left = [n - sum(kept.get(name, 0) * work[name] for name in work) for work, n in pairs]
    costs, _ = nnls(counts * weights[:, None], left * weights)
    return kept | dict(zip(names, costs.round(2).tolist(), strict=True))


def write(core, **tables):
    text = yaml.safe_dump({"cycles": dict(tables["cycles"])})
    text += yaml.safe_dump({"routines": tables["routines"]}, default_flow_style=None, width=100)
    about = (
        "# Written by benchmarks/c_calibration.py. A routine has code, stack, and its callees.\n"
    )
    (FOLDER / f"{core}.yaml").write_text(about + text)
    cores.core_named.cache_clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=540)
    parser.add_argument("--generator", nargs="+", choices=GENERATORS, default=MIX)
    parser.add_argument("--work", nargs="+", default=[""])
    args = parser.parse_args()
    count, checked = args.models, args.models // 3
    with tempfile.TemporaryDirectory() as name:
        compiled = {core: routines(core, Path(name)) for core in timing.CORES}
    for core, table in compiled.items():
        write(core, routines=table, cycles=cores.core_named(core).cycles)
    if not count:
        return
    for core in compiled:  # stretches are chosen by the last costs, and new work has none yet
        known = cores.core_named(core)
        object.__setattr__(known, "cycles", defaultdict(float, known.cycles))
    tpc, seeds = mp.load_tpc("c"), range(FIRST_SEED, FIRST_SEED + count + checked)
    made = programs(seeds, args.generator)
    models = [CModel.of(x, tpc, f"model{at}", ram) for at, (x, ram) in enumerate(made)]
    for emulated_core in timing.TIMINGS:
        runs = list(with_cycles(models, emulated_core))
        known = cores.core_named(emulated_core).cycles
        kept = {name: n for name, n in known.items() if not name.startswith(tuple(args.work))}
        costs = fitted(runs[:count], kept)
        for core, (like, factor) in timing.CORES.items():
            if like == emulated_core:
                scaled = {name: round(factor * cost, 2) for name, cost in costs.items()}
                write(core, routines=compiled[core], cycles=scaled)
        stated = cores.core_named(emulated_core).cycles_of
        ratios = [sum(stated(x) for x, _ in run) / sum(n for _, n in run) for run in runs[count:]]
        kinds = np.array([args.generator[seed % len(args.generator)] for seed in seeds[count:]])
        for kind in sorted(set(kinds)):
            own = np.array(ratios)[kinds == kind]
            print(f"{emulated_core}, {len(own)} other {kind} models: stated over emulated", end=" ")
            print(f"{min(own):.3f} to {max(own):.3f}, median {np.median(own):.3f}")


if __name__ == "__main__":
    main()
