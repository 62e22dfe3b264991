"""Accuracy for the flash with coded weights, on pictures that calibration never saw.

    python benchmarks/coded_weights.py --data DATA [--effort EFFORT] [--fixed] [ROW ...]

Bytes are those of the object that arm-none-eabi-gcc makes for a Cortex-M4, or of Vela's file.
KL and top-1 are of `plan.apply()`, which export has checked the file against.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from peers import tasks

import mpplanner as mp

ROWS = {
    "resnet18-3.2": ("ResNet-18", "c", 4_750_000),
    "resnet18-2.0": ("ResNet-18", "c", 3_000_000),
    "mobilenetv2": ("MobileNetV2", "c", 1_650_000),
    "resnet8": ("ResNet-8", "c", 44 * 1024),
    "resnet8-ethos": ("ResNet-8", "ethos-u55", 36 * 1024),
}


def compiled_bytes(plan, target, folder):
    def run(command):
        return subprocess.run(command, cwd=folder, shell=True, check=True, capture_output=True)

    if target == "c":
        plan.export(folder / "model.c")
        text, data, *_ = run(mp.load_tpc("c").confirm).stdout.splitlines()[1].split()
        return int(text) + int(data)
    plan.export(folder / "model.tflite")
    run(f"{shlex.quote(str(Path(sys.executable).parent))}/{mp.load_tpc(target).confirm}")
    return (folder / "output" / "model_vela.tflite").stat().st_size


def line(name, options):
    title, target, flash = ROWS[name]
    task = tasks.load(title, options.data)
    model, batches = task.planned(), [batch for batch, _ in task.batches("calibration")]
    rules = [mp.Rule("*", weight_bits=[8, 6, 5, 4, 3, 2])] if options.fixed else []
    config = mp.SearchConfig(effort=options.effort, cache=False)
    start = time.perf_counter()
    plan = mp.search(
        model, batches, target, mp.ResourceUtilization(flash), config=config, rules=rules
    )
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        size = compiled_bytes(plan, target, Path(folder))
    (exact, float_top), (found, top) = task.score(task.module()), task.score(plan.apply())
    kl = torch.kl_div(found.log_softmax(1), exact.log_softmax(1), log_target=True).sum(1).mean()
    stated = plan.resource_utilization.weights_memory
    figures = f"{flash:,} | {stated:,} | {size:,} | {kl:.4f} | {top:.1f} | {float_top:.1f}"
    return f"| {title}, `{target}` | {figures} | {seconds:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--effort", default="default")
    parser.add_argument("--fixed", action="store_true", help="Fixed widths alone, to compare.")
    options = parser.parse_args()
    print(
        "| Model, target | Budget, B | Stated, B | Compiled, B | KL | Top-1 | In float | Seconds |"
    )
    print("|---|" + "--:|" * 7)
    for name in options.rows or ROWS:
        print(line(name, options), flush=True)


if __name__ == "__main__":
    main()
