"""Run each operator, alone and many times over, in the arena that `tflm-host` states.

python -m benchmarks.arena_chains [--repeats 1 24]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import mpplanner as mp
from tests.readers.tflite.chains import CHAINS, chain
from tests.readers.tflite.vendors import Micro, smallest_arena


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, nargs="+", default=[1, 24])
    cases = [(name, count) for count in parser.parse_args().repeats for name in CHAINS]
    host, failures = mp.load_tpc("tflm-host"), 0
    with tempfile.TemporaryDirectory() as folder, Micro() as micro:
        for name, count in cases:
            path = chain(name, Path(folder, "model.tflite"), count)
            if not micro.runs(path, arena := mp.analyze(path, tpc=host).arena):
                needed = smallest_arena(micro.runs, path, arena)
                print(f"{count} of {name}: {arena} B stated, {needed} needed", flush=True)
                failures += 1
    print(f"{len(cases) - failures} of {len(cases)} files run in their stated arena.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
