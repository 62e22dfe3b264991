"""Schedule and place torchvision's networks at 8 bits on the generic target.

Usage: python benchmarks/memory_networks.py
"""

import time

import torchvision

import mpplanner as mp
from mpplanner.resources.arena import place
from mpplanner.resources.schedule import schedule
from mpplanner.resources.validate import faults

NAMES = """resnet18 resnet50 mobilenet_v2 mobilenet_v3_small efficientnet_b0 vit_b_16
    shufflenet_v2_x1_0 densenet121 convnext_tiny""".split()  # noqa: SIM905


def main():
    print("| Model | Ops | Lower bound | Largest cut | Placed | Over | Milliseconds |")
    for name in NAMES:
        model = torchvision.models.get_model(name).eval()
        flow = mp.prepare(model, input_shapes=[(1, 3, 224, 224)]).meter.base.flow
        start = time.perf_counter()
        found = schedule(flow)
        arena = place(flow, found.order)
        milliseconds = 1000 * (time.perf_counter() - start)
        for fault in faults(flow, found.order, arena):
            raise SystemExit(f"{name}: {fault}")
        figures = (len(flow.tasks), found.lower_bound, found.peak, arena.size)
        over = arena.size / found.peak - 1
        print(f"| {name} |", *(f"{n:,} |" for n in figures), f"{over:.1%} | {milliseconds:.0f} |")


if __name__ == "__main__":
    main()
