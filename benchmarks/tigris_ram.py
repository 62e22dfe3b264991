"""The least RAM that TiGrIS states for the files of c_ram.py.

    PYTHONPATH=. python benchmarks/tigris_ram.py --data DATA --tigris peers/bin/tigris

Install `tigris-ml` apart. Its tiles spill to a second memory, which a chip with one RAM must hold
too, so the figure is the least sum of both, over budgets that halve. It counts tensors only.
"""

import argparse
import json
import subprocess
from pathlib import Path

from c_ram import PATHS


def analysis(command, path, budget):
    arguments = [command, "analyze", path, "-m", str(budget), "--json"]
    return json.loads(subprocess.run(arguments, capture_output=True, text=True).stdout or "null")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tigris", default="tigris")
    options = parser.parse_args()
    for name in PATHS.values():
        first = analysis(options.tigris, options.data / name, 2**24)
        if first is None or first["model"]["unsupported_operators"]:
            print(f"{name}: not taken")
            continue
        whole = first["model"]["unscheduled_peak_bytes"]
        runs = (analysis(options.tigris, options.data / name, whole >> x) for x in range(1, 7))
        sums = (
            run["fast"]["scheduled_peak_bytes"] + run["slow"]["peak_bytes"]
            for run in runs
            if run and not run["fast"]["infeasible"]
        )
        print(f"{name}: {min([whole, *sums]) / 1024:,.1f} KiB", flush=True)


if __name__ == "__main__":
    main()
