"""Plans from made-up pictures beside plans from 128 real ones, scored on other real pictures.

    python benchmarks/synthetic.py --data DATA [--pictures 872] [MODEL ...]

DATA holds imagenet-samples/. The budget is 60% of the 8-bit weights, nominal, on `generic`.
"""

import argparse
import itertools
import time
from pathlib import Path

import torch
from peers import tasks

import mpplanner as mp

MODELS = ("resnet18.a1_in1k", "mobilenetv2_100.ra_in1k")


def compare(task, pictures):
    model = task.module()
    graph = mp.prepare(model, None, "generic", accounting="nominal")
    pairs = itertools.islice(task.batches("scoring"), -(-pictures // 16))
    batches, labels = zip(*pairs, strict=True)

    def scored(module):
        with torch.no_grad():
            scores = torch.cat([module(x) for x in batches])[:pictures].double().log_softmax(1)
        return scores, 100 * float(
            (scores.argmax(1) == torch.cat(labels)[:pictures]).mean(dtype=float)
        )

    wanted, top1 = scored(model)
    print(f"| {task.name} | float | | | {top1:.1f} | | |")
    first = None
    for title, data in (
        ("real", [x for x, _ in task.batches("calibration")]),
        ("made up", "synthetic"),
    ):
        start = time.perf_counter(), time.process_time()
        budget = mp.ResourceUtilization(weights_memory="60%")
        plan = mp.search(graph, data, target_ru=budget, config=mp.SearchConfig(cache=False))
        seconds, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
        found, top1 = scored(plan.apply())
        kl = float((wanted.exp() * (wanted - found)).sum(1).mean())
        first = first or kl
        row = f"{kl:.4f} | {kl / first:.2f} | {top1:.1f} | {seconds:.0f} | {cpu:.0f}"
        print(f"| {task.name} | {title} | {row} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help="timm's names")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pictures", type=int, default=872, help="To score on.")
    options = parser.parse_args()
    print("| Model | Samples | KL | Over real | Top-1 | Seconds | CPU seconds |")
    print("|---|---|" + "--:|" * 5)
    for name in options.models:
        compare(tasks.ImageNet(options.data, name), options.pictures)


if __name__ == "__main__":
    main()
