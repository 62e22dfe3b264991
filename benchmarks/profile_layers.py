"""Do the per-layer timings add up to the whole? Run it on an idle machine.

    python benchmarks/profile_layers.py timm:resnet18 model.onnx

Weights and data are random: neither changes the time. Exits with 1 if any sum is off by over 20%.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

import mpplanner as mp

ALLOWED = 0.2


def prepared_with_data(name):
    model = name
    if name.startswith("timm:"):
        import timm

        model = timm.create_model(name.removeprefix("timm:"))
    prepared = mp.prepare(model)
    graph = prepared.graph
    return prepared, {name: torch.randn(4, *graph.tensors[name].shape) for name in graph.inputs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", help="timm:NAME, or an .onnx or .pt2 file")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3)
    options = parser.parse_args()
    torch.manual_seed(0)
    worst = 0.0
    print(f"{'Model':28} {'Variant':22} {'Whole ms':>9} {'Layers ms':>9} {'Gap':>6}")
    for name in options.models:
        prepared, data = prepared_with_data(name)
        result = mp.profile(
            prepared,
            data,
            batch_sizes=[1],
            threads=options.threads,
            seconds=options.seconds,
        )
        for timing in result.timings:
            if timing.layer_sum is not None:
                gap = timing.layer_sum / timing.median - 1
                worst = max(worst, abs(gap))
                times = f"{timing.median * 1e3:9.3f} {timing.layer_sum * 1e3:9.3f}"
                print(f"{Path(name).name:28} {timing.variant:22} {times} {gap:+6.0%}")
        with tempfile.TemporaryDirectory() as folder:
            host = mp.load_tpc(result.save_target(Path(folder) / "host.yaml"))
        estimate = mp.analyze(prepared, tpc=host).resource_utilization.latency
        print(f"{Path(name).name:28} {'(roofline at 8 bits)':22} {estimate * 1e3:9.3f}")
        for missing in result.missing:
            if missing.variant not in ("pytorch/compiled", "pytorch/bfloat16"):
                print(f"{name}: {missing.variant} was not measured. {missing.reason}")
    sys.exit(worst > ALLOWED)


if __name__ == "__main__":
    main()
