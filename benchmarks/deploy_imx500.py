"""Plans compiled by Sony's converter: its memory report beside the plan's figures.

    python benchmarks/deploy_imx500.py --data DATA resnet8:75% resnet18.a1_in1k

A case is a model of deploy_models.py, with a weights budget after a colon; the chip's own memory
always binds. The converter needs older packages than we do, and Java: install
imx500-converter[pt] elsewhere and pass --converter. It takes a minute or more for each case.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import deploy_models

import mpplanner as mp


def convert(folder, options):
    """The converter's bytes of model memory, and of runtime and reserved memory."""
    command = [options.converter, "-i", "model.imx500.onnx", "-o", "converted"]
    command += ["--no-input-persistency", "--report-size-unit", "B"]
    command += ["--memory-report"] if options.report_only else []
    path = os.pathsep.join([str(Path(options.converter).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    text = next(folder.glob("converted/*MemoryReport.json")).read_text()
    report = json.loads(text)["Memory Report"]
    assert report["Fit In Chip"]
    keys = ("Model Memory Physical Size", "Runtime Memory Physical Size", "Reserved Memory")
    model, runtime, reserved = (int(report[key].removesuffix("B")) for key in keys)
    return model, runtime + reserved


def measure(name, budget, options):
    case = deploy_models.load(name, options.data, 16)
    config = mp.SearchConfig(max_samples=options.samples)
    budget = mp.ResourceUtilization(budget)
    plan = mp.search(case.model, case.calibration, "imx500", budget, config=config)
    with tempfile.TemporaryDirectory() as folder:
        plan.export(Path(folder) / "model.imx500.onnx")
        model, runtime = convert(Path(folder), options)
    stated = plan.resource_utilization
    figures = (stated.weights_memory, model, stated.activation_memory, runtime)
    excess = stated.total_memory / (model + runtime) - 1
    limit = plan.budget.weights_memory
    return [name, f"{limit:,}" if limit else "", *(f"{x:,}" for x in figures), f"{excess:+.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--converter", default="imxconv-pt")
    parser.add_argument("--samples", type=int, default=32, help="for calibration")
    parser.add_argument("--report-only", action="store_true", help="stop short of compiling")
    options = parser.parse_args()
    print("Model | Budget | Weights stated | Reported | Activations stated | Reported | Total")
    for case in options.cases:
        name, _, budget = case.partition(":")
        print(*measure(name, budget or None, options), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
