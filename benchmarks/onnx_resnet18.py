"""Export a plan for ResNet-18 from PyTorch, and compare the file with the plan.

    python benchmarks/onnx_resnet18.py --data DATA

DATA is as for compare.py. The file is run on pictures that the search did not read.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from peers import tasks

import mpplanner as mp

LEVELS = onnxruntime.GraphOptimizationLevel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--weights", default="50%")
    parser.add_argument("--scoring", type=int, default=400)
    options = parser.parse_args()
    task = tasks.ImageNet(options.data, options.model)
    budget = mp.ResourceUtilization(weights_memory=options.weights)
    plan = mp.search(task.module(), list(task.batches("calibration")), "generic", budget)
    with tempfile.TemporaryDirectory() as folder:
        result = plan.export(Path(folder) / "model.onnx")
        content = result.path.read_bytes()
    planned = plan.resource_utilization.weights_memory
    print(f"Planned {planned:,} B, file {len(content):,} B: {len(content) / planned - 1:+.2%}")

    batches = [batch for batch, _ in task.batches("scoring")][: options.scoring // 16]
    module = plan.apply()
    with torch.no_grad():
        expected = np.concatenate([module(batch).argmax(1) for batch in batches])
    for label, level in (("off", LEVELS.ORT_DISABLE_ALL), ("on", LEVELS.ORT_ENABLE_ALL)):
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = level
        session = onnxruntime.InferenceSession(content, settings)
        name = session.get_inputs()[0].name
        found = [session.run(None, {name: batch.numpy()})[0].argmax(1) for batch in batches]
        share = (np.concatenate(found) == expected).mean()
        print(f"Optimizer {label}: the top-1 of apply() on {share:.2%} of {len(expected)} pictures")


if __name__ == "__main__":
    main()
