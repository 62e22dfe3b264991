"""Accuracy, time and memory of mpplanner beside its peers, each in a process of its own.

    python benchmarks/compare.py --data PICTURES --model resnet18.a1_in1k --weights 50%

PICTURES is a folder of ImageNet pictures whose names start with their three-digit label. The first
128 of a fixed shuffle calibrate, and the rest score. For `--model resnet8`, --data is
the folder that holds onnx/ and samples/. Accounting is nominal and device limits are
off. MCT needs older packages than we do: install it elsewhere and pass --mct-python.
"""

import argparse
import importlib
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import resnet8
import torch
from PIL import Image

import mpplanner as mp

CALIBRATION = 128
IMPORTS = {"mct": ["model_compression_toolkit"], "float": []}
OUR_IMPORTS = ["mpplanner.api", "mpplanner.plan", "mpplanner.search.ilp"]


def load_model(options):
    import timm

    return timm.create_model(options.model, pretrained=True).eval()


def pictures(options, model, part):
    """Batches of (pictures, labels)."""
    paths = sorted(Path(options.data).glob("*.jpg"))
    random.Random(0).shuffle(paths)
    paths = paths[:CALIBRATION] if part == "calibration" else paths[CALIBRATION:][: options.scoring]
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    for start in range(0, len(paths), 16):
        names = paths[start : start + 16]
        pixels = torch.tensor(np.stack([np.array(Image.open(x).convert("RGB")) for x in names]))
        batch = (pixels.permute(0, 3, 1, 2).contiguous() / 255 - mean) / std
        yield batch, torch.tensor([int(name.name[:3]) for name in names])


def is_resnet8(options):
    return options.model == "resnet8"


def planned_model(options):
    return resnet8.load_file(options) if is_resnet8(options) else load_model(options)


def budget(options):
    return mp.ResourceUtilization(options.weights, options.activations, bops=options.bops)


def run_mpplanner(options, model, batches, rules=()):
    config = mp.SearchConfig(device_limits=False, effort=options.effort, seed=options.seed)
    plan = mp.search(
        model,
        batches,
        options.target,
        budget(options),
        config=config,
        accounting="nominal",
        rules=rules,
    )
    assert plan.budget.is_satisfied_by(plan.resource_utilization)
    return plan.apply(), plan.resource_utilization.to_dict()


def run_uniform(options, model, batches, weight_bits, activation_bits):
    rule = mp.Rule("*", weight_bits=weight_bits, activation_bits=activation_bits)
    return run_mpplanner(options, model, batches, [rule])


def run_mct(options, model, batches, weights_memory):
    import model_compression_toolkit as mct

    quantized, info = mct.ptq.pytorch_post_training_quantization(
        model,
        lambda: ([batch] for batch in batches),
        target_resource_utilization=mct.core.ResourceUtilization(weights_memory=weights_memory),
        core_config=mct.core.CoreConfig(
            mixed_precision_config=mct.core.MixedPrecisionQuantizationConfig()
        ),
        target_platform_capabilities=mct.get_target_platform_capabilities("1.0", "imx500"),
    )
    return quantized, {"weights_memory": int(info.final_resource_utilization.weights_memory)}


RUNS = {
    "float": lambda options, model, batches: (model, {}),
    "mpplanner": run_mpplanner,
    "uniform": run_uniform,
    "mct": run_mct,
}


def work(options):
    """One contender: time it from float module to quantized module, then save its logits."""
    name, arguments, folder = json.loads(options.worker)
    load, read = (
        (resnet8.load_model, resnet8.pictures) if is_resnet8(options) else (load_model, pictures)
    )
    model = load(options) if name in ("float", "mct") else planned_model(options)
    batches = [batch for batch, _ in read(options, model, "calibration")]
    for module in IMPORTS.get(name, OUR_IMPORTS):  # importing is not timed
        importlib.import_module(module)
    start = time.perf_counter()
    quantized, usage = RUNS[name](options, model, batches, *arguments)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with torch.no_grad():
        pairs = [(quantized(x), y) for x, y in read(options, model, "scoring")]
    logits, labels = (torch.cat(column) for column in zip(*pairs, strict=True))
    result = {"logits": logits, "labels": labels, "seconds": seconds, "peak": peak, "usage": usage}
    torch.save(result, Path(folder) / "result.pt")


def launch(options, name, *arguments):
    python = options.mct_python if name == "mct" else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        command = [
            python,
            __file__,
            *sys.argv[1:],
            "--worker",
            json.dumps([name, arguments, folder]),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
        return torch.load(Path(folder) / "result.pt", weights_only=True)


def uniform_widths(graph, limits):
    """The (weight, activation) widths that fit, less those that another beats in both."""
    fitting = []
    for pair in ((weight, activation) for weight in (8, 4, 2) for activation in (16, 8, 4)):
        try:
            rules = [mp.Rule("*", weight_bits=pair[0], activation_bits=pair[1])]
            if not mp.requires_mixed_precision(graph, limits, rules=rules):
                fitting.append(pair)
        except mp.TargetError:
            continue
    return [
        p for p in fitting if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in fitting)
    ]


def contenders(options):
    graph = mp.prepare(planned_model(options), tpc=options.target, accounting="nominal")
    limits = mp.analyze(graph, target_ru=budget(options)).budget
    print(f"{options.model} on {options.target}, budget {limits.to_dict()}")
    yield "mpplanner", "mpplanner", ()
    for pair in uniform_widths(graph, limits) if "uniform" in options.beside else ():
        yield f"uniform W{pair[0]}A{pair[1]}", "uniform", pair
    if "mct" in options.beside:
        yield "MCT", "mct", (limits.weights_memory,)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--target", default="imx500@1.0")
    parser.add_argument("--weights", default="50%")
    parser.add_argument("--activations")
    parser.add_argument("--bops")
    parser.add_argument("--effort", default="default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scoring", type=int, help="Score on only this many pictures.")
    parser.add_argument(
        "--beside", nargs="*", choices=["mct", "uniform"], default=["mct", "uniform"]
    )
    parser.add_argument("--mct-python", default=sys.executable)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options)
    if "mct" in options.beside and (
        options.target != "imx500@1.0" or options.activations or options.bops
    ):
        parser.error("MCT is compared on imx500@1.0, under a budget for weights alone.")

    exact = launch(options, "float")
    wanted = exact["logits"].double().log_softmax(1)
    top_1 = (exact["logits"].argmax(1) == exact["labels"]).float().mean()
    print(f"Float top-1 {top_1:.1%} on {len(wanted)} pictures")
    for title, name, arguments in contenders(options):
        result = launch(options, name, *arguments)
        kl = (wanted.exp() * (wanted - result["logits"].double().log_softmax(1))).sum(1).mean()
        top_1 = (result["logits"].argmax(1) == result["labels"]).float().mean()
        print(
            f"{title:14} KL {kl:.4f}  top-1 {top_1:.1%}  {result['seconds']:6.1f} s  "
            f"{result['peak'] / 1e9:.2f} GB  {result['usage']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
