"""Export published files and many architectures to our C and to TFLite Micro, and count what works.

    PYTHONPATH=. python benchmarks/coverage_devices.py --data DATA [--targets c] [NAME ...]

DATA holds the folders published, onnx and tflite. The architectures are those of the coverage run
whose weights fit 2 MiB at 8 bits, the flash of the largest built-in board.

A model works if export writes it. Export holds the integer reference to the plan, and the built C
or the tflite-micro package to that reference, bit for bit. A quantized file is tried in exact mode
first. A detector whose decoding is refused counts if it works when cut where the refusal says.
"""

import argparse
import multiprocessing
import re
import shlex
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from coverage_models import MODELS
from coverage_run import enliven, without_cache

import mpplanner as mp
from mpplanner.export.c import toolchain
from mpplanner.graph.model import Kind

SAMPLES, STEPS, MOST_WEIGHTS = 8, 32, 2**21
CONFIG = mp.SearchConfig(effort="fast", cache=False)
FILES = {"c": "model.c", "tflm-host": "model.tflite"}
# What a user must say of a file.
SETTINGS = {
    "silero_vad.onnx": {"states": {"stateN": "state"}},
    "silero_vad_lstm.onnx": {"states": {"stateN": "state"}},
    "dtln_1.onnx": {"states": {"tf_op_layer_stack_2": "input_3"}},
}


def from_file(path):
    """The model, how to read it, and noise of its inputs' shapes."""
    settings = SETTINGS.get(path.name, {})
    if path.name == "silero_vad.onnx":  # its rate chooses a branch
        return path, settings, {"input": torch.rand(STEPS, 1, 576), "sr": np.array(16000)}
    graph = mp.prepare(path, **settings).graph
    shapes = {name: graph.tensors[name].shape for name in graph.inputs}
    if any(x.kind is Kind.STATE for x in graph.tensors.values()):
        return path, settings, {name: torch.rand(STEPS, *x) for name, x in shapes.items()}
    batches = [{name: torch.rand(x) for name, x in shapes.items()} for _ in range(SAMPLES)]
    return path, settings, batches


def from_library(case):
    model = without_cache(case.build())
    if sum(parameter.numel() for parameter in model.parameters()) > MOST_WEIGHTS:
        return None
    return enliven(model, case.batch(SAMPLES)), {}, [case.batch(SAMPLES)]


def exported(prepared, data, target, folder):
    plan = mp.search(prepared, data, target, config=CONFIG)
    return plan.export(folder / FILES[target])


def attempt(name, prepared, model, settings, data, target, folder):
    """The outcome, and a detail."""
    if any(
        x.stored and not prepared.graph.is_constant(n) for n, x in prepared.graph.tensors.items()
    ):
        try:
            exported(prepared, None, target, folder)
            return "works", "exact mode"
        except mp.MPPlannerError:
            pass
    try:
        return "works", f"{exported(prepared, data, target, folder).error:.0e} from the plan"
    except mp.MPPlannerError as error:
        named = re.search(r"--outputs (.*?) \(", str(error))
        if not named or name not in MODELS or MODELS[name].task != "detection":
            raise
    cut = mp.prepare(model, data, outputs=shlex.split(named[1]), **settings)
    exported(cut, data, target, folder)
    return "works", f"cut at {len(cut.graph.outputs)} tensors"


def guarded(action, *arguments):
    try:
        return action(*arguments)
    except mp.MPPlannerError as error:
        return "refused", str(error)[:400]
    except Exception as error:
        traceback.print_exc()
        return "FAILS", repr(error)[:400]


def outcomes(name, path, targets):
    """By target. None for a model that no microcontroller holds."""
    torch.manual_seed(0)

    def tried():
        given = from_file(path) if path else from_library(MODELS[name])
        if given is None:
            return None
        model, settings, data = given
        prepared = mp.prepare(model, data, **settings)
        with tempfile.TemporaryDirectory() as folder:
            arguments = (name, prepared, model, settings, data)
            return [guarded(attempt, *arguments, target, Path(folder)) for target in targets]

    found = guarded(tried)
    return [found] * len(targets) if isinstance(found, tuple) else found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every model")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--targets", nargs="+", choices=FILES, default=list(FILES))
    args = parser.parse_args()
    folders = (args.data / name for name in ("published", "onnx", "tflite"))
    paths = (x for folder in folders for x in sorted(folder.iterdir()))
    cases = {x.name: x for x in paths if x.suffix in (".onnx", ".tflite")} | dict.fromkeys(MODELS)
    if unknown := [name for name in args.names if name not in cases]:
        parser.error(f"no model {unknown[0]!r}; there are {', '.join(cases)}")
    warnings.simplefilter("ignore")
    toolchain.has_cross_compiler = lambda: False  # it checks sizes only, and takes long
    print(f"| Model | {' | '.join(args.targets)} |\n|---|{'---|' * len(args.targets)}", flush=True)
    counts = Counter()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=20) as pool:
        for name in args.names or cases:
            if found := pool.apply(outcomes, (name, cases[name], args.targets)):
                print(f"| {name} | {' | '.join(map(': '.join, found))} |", flush=True)
                working = (x for x, y in zip(args.targets, found, strict=True) if y[0] == "works")
                counts.update(["all", *working])
    for target in args.targets:
        print(f"{target}: {counts[target]} of {counts['all']} work.")


if __name__ == "__main__":
    main()
