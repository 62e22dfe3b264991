"""Plans compiled by Vela: its flash and SRAM beside the plan's.

    python benchmarks/deploy_ethos_u.py --data DATA resnet8 resnet8:50% vww:70%

A case is a model of deploy_models.py, with a flash budget after a colon.
"""

import argparse
import csv
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import deploy_models

import mpplanner as mp


def compile_with_vela(folder, target):
    """Runs the command that the target gives for confirming its figures."""
    command = [sys.executable, "-m", "ethosu.vela", *shlex.split(target.confirm)[1:]]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    with next(folder.glob("output/*summary*.csv")).open() as file:
        (row,) = csv.DictReader(file)
    on_cpu = re.search(r"CPU operators = (\d+)", done.stdout)[1]
    compiled = (folder / "output/model_vela.tflite").stat().st_size
    stored = float(row["off_chip_flash_memory_used"]) + float(row["dram_memory_used"])
    return round(1024 * stored), compiled, round(1024 * float(row["sram_memory_used"])), int(on_cpu)


def measure(name, budget, options):
    case, target = deploy_models.load(name, options.data, 16), mp.load_tpc(options.target)
    plan = mp.search(case.model, case.calibration, target, mp.ResourceUtilization(budget))
    with tempfile.TemporaryDirectory() as folder:
        plan.export(Path(folder) / "model.tflite")
        flash, compiled, sram, on_cpu = compile_with_vela(Path(folder), target)
    stated = plan.resource_utilization
    figures = (stated.weights_memory, flash, compiled, stated.activation_memory, sram, on_cpu)
    return [name, budget or "", *(f"{figure:,}" for figure in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--target", default="ethos-u55")
    options = parser.parse_args()
    print(
        "Model | Budget | Flash stated | Vela's flash | Its file | SRAM stated | Vela's | CPU ops"
    )
    for case in options.cases:
        name, _, budget = case.partition(":")
        print(*measure(name, budget or None, options), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
