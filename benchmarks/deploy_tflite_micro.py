"""Plans run in TFLite Micro, inside the arena that they state.

    python benchmarks/deploy_tflite_micro.py --data DATA resnet8 resnet8:64KiB resnet18.a1_in1k

A case is a model of deploy_models.py, with a flash budget after a colon. The file is run by the
tflite-micro package directly, as a user would run it.
"""

import argparse
import tempfile
from pathlib import Path

import deploy_models
import numpy as np
import onnxruntime
import torch
from tflite_micro.python.tflite_micro import runtime

import mpplanner as mp


def run_in_micro(path, arena, samples):
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena)
    given = interpreter.get_input_details(0)
    grid = given["quantization_parameters"]
    codes = np.round(samples / grid["scales"][0]) + grid["zero_points"][0]
    limits = np.iinfo(given["dtype"])
    codes = codes.clip(limits.min, limits.max).astype(given["dtype"])
    if codes.ndim == 4 and tuple(given["shape"][1:]) != codes.shape[1:]:
        codes = codes.transpose(0, 2, 3, 1)
    results = []
    for sample in codes:
        interpreter.set_input(np.ascontiguousarray(sample[None]), 0)
        interpreter.invoke()
        results.append(interpreter.get_output(0).ravel().copy())
    grid = interpreter.get_output_details(0)["quantization_parameters"]
    return (np.stack(results).astype(float) - grid["zero_points"][0]) * grid["scales"][0]


def divergence(exact, found):
    exact, found = (torch.from_numpy(x).double().log_softmax(1) for x in (exact, found))
    return float((exact.exp() * (exact - found)).sum(1).mean())


def run_in_float(model, samples):
    if not isinstance(model, Path):
        return run_module(model, samples)
    session = onnxruntime.InferenceSession(model)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in samples])


def run_module(module, samples):
    with torch.no_grad():
        return torch.cat([module(batch) for batch in torch.from_numpy(samples).split(20)]).numpy()


def measure(name, budget, options):
    case = deploy_models.load(name, options.data, options.samples)
    plan = mp.search(case.model, case.calibration, "tflm-host", mp.ResourceUtilization(budget))
    stated = plan.resource_utilization
    with tempfile.TemporaryDirectory() as folder:
        written = plan.export(Path(folder) / "model.tflite")
        scores = run_in_micro(written.path, stated.activation_memory, case.test)
    found = scores.argmax(1)
    assert written.file_bytes <= stated.weights_memory
    row = [name, budget or "", f"{stated.weights_memory:,}", f"{written.file_bytes:,}"]
    row += [f"{stated.activation_memory:,}", len(found)]
    if case.labels is not None:
        row.append(f"{np.mean(found == run_module(plan.apply(), case.test).argmax(1)):.1%}")
        exact = run_in_float(case.model, case.test)
        for classes in (found, exact.argmax(1)):
            row.append(f"{np.mean(classes == case.labels):.1%}")
        if not isinstance(case.model, Path):  # those end in a softmax
            row.append(f"{divergence(exact, scores):.4f}")
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--samples", type=int, default=1000, help="the most that are tested")
    options = parser.parse_args()
    print("Model | Budget | Flash stated | File | Arena | Samples | Agreement | Top-1 | Float | KL")
    for case in options.cases:
        name, _, budget = case.partition(":")
        print(*measure(name, budget or None, options), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
