"""Plan and export each ONNX file from the command line, and run the result as a user would.

    python benchmarks/onnx_files.py MODEL.onnx[=SAMPLES.npz[:SCALE]] ...

Without samples, a model is planned on uniform noise. Agreement is with `apply()`, on samples that
the search did not read: equal top classes for a classifier, else the outputs' cosine similarity.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import mpplanner as mp

LEVELS = onnxruntime.GraphOptimizationLevel
SEARCHED, CHECKED = 256, 744


def samples_for(model, recipe):
    """Arrays by input name, each with one entry per sample."""
    graph = mp.prepare(model).graph
    if not recipe:
        random = np.random.default_rng(0)
        shapes = {name: graph.tensors[name].shape for name in graph.inputs}
        return {name: random.random((64, *shape), np.float32) for name, shape in shapes.items()}
    path, _, scale = recipe.partition(":")
    values = np.load(path)["x"][: SEARCHED + CHECKED, None] * float(scale or 1)
    return {graph.inputs[0]: values.astype(np.float32)}


def agreement(path, module, samples, level, is_classifier):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession(path, options)
    scores = []
    for values in zip(*samples.values(), strict=True):
        found = session.run(None, dict(zip(samples, values, strict=True)))
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, values))
        expected = expected if isinstance(expected, tuple) else [expected]
        a, b = (np.concatenate([np.ravel(x) for x in each]) for each in (found, expected))
        cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        scores.append(a.argmax() == b.argmax() if is_classifier else cosine)
    return np.mean(scores)


def measure(model, recipe, options, folder):
    samples = samples_for(model, recipe)
    split = SEARCHED if recipe else 32
    np.savez(folder / "samples.npz", **{name: x[:split] for name, x in samples.items()})
    command = [sys.executable, "-m", "mpplanner", "search", model, "--json", "--out", folder]
    command += ["--data", folder / "samples.npz", "--weights", options.weights]
    command += ["--target", options.target]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    module = mp.load_plan(folder / "model.plan", model).apply()
    unseen = {name: x[split:] for name, x in samples.items()}
    is_classifier = result["fidelity"]["loss_name"] == "kl"
    off, on = (
        agreement(result["export"]["path"], module, unseen, level, is_classifier)
        for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL)
    )
    sizes = (
        Path(model).stat().st_size,
        result["resource_utilization"]["weights_memory"],
        result["export"]["file_bytes"],
    )
    basis = f"{'top-1' if is_classifier else 'cosine'}, {len(next(iter(unseen.values())))}"
    cells = [Path(model).stem, *(f"{size:,}" for size in sizes), f"{off:.2%}", f"{on:.2%}", basis]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--weights", default="50%")
    parser.add_argument("--target", default="generic")
    options = parser.parse_args()
    print("| Model | Float file | Planned weights | File | Optimizer off | On | Measure, samples |")
    print("|---|---|---|---|---|---|---|")
    for entry in options.models:
        model, _, recipe = entry.partition("=")
        with tempfile.TemporaryDirectory() as folder:
            measure(model, recipe, options, Path(folder))


if __name__ == "__main__":
    main()
