"""Fit a pretrained MobileNetV2, at 224 x 224, into an STM32H743 with 256 KiB of RAM.

    python examples/mobilenet.py PICTURES

PICTURES is a folder of JPEG files, such as ImageNet's. 128 of them calibrate. The generated C is
then built for this machine, and classifies the others. If each file's name begins with its class
in three digits, accuracy is printed too. It needs the `models` extra and a C compiler.
"""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

import mpplanner as mp

BOARD, RAM, FOLDER = "stm32h743+c", "256 KiB", Path("out/mobilenet").resolve()
MEAN, STD = (torch.tensor(x) for x in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def batches(paths):
    for start in range(0, len(paths), 16):
        pictures = (Image.open(path).convert("RGB") for path in paths[start : start + 16])
        pixels = torch.tensor(np.stack([ImageOps.fit(x, (224, 224)) for x in pictures]))
        yield ((pixels / 255 - MEAN) / STD).permute(0, 3, 1, 2).contiguous()


def classes_in_c(batch):
    given = batch.permute(0, 2, 3, 1).numpy().tobytes()
    done = subprocess.run([FOLDER / "classify"], input=given, capture_output=True, check=True)
    return torch.tensor(list(map(int, done.stdout.split())))


def main(folder):
    paths = sorted(Path(folder).glob("*.jpg"))
    random.Random(0).shuffle(paths)
    calibration, others = paths[:128], paths[128:]
    model = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval()

    budget = mp.ResourceUtilization(activation_memory=RAM)  # the board's 2 MiB of flash bind too
    plan = mp.search(model, list(batches(calibration)), BOARD, budget)
    source = plan.export(FOLDER / "model.c").path
    used = plan.resource_utilization
    print(f"Board      {BOARD}: {plan.verdict}")
    print(f"Flash      {used.weights_memory:,} B with its code")
    print(f"RAM        {used.activation_memory:,} B with its input and stack")
    print(f"Latency    {1000 * used.latency:.0f} ms, estimated")

    program = Path(__file__).parent / "c" / "classify.c"
    build = ["cc", "-O3", "-I", FOLDER, program, source, "-o", FOLDER / "classify"]
    subprocess.run(build, check=True)
    with torch.no_grad():
        answers = [(model(x).argmax(1), classes_in_c(x)) for x in batches(others)]
    if answers:
        in_float, in_c = map(torch.cat, zip(*answers, strict=True))
        print(f"Agreement  {(in_float == in_c).float().mean():.1%} of {len(others)} pictures")
    if answers and all(path.name[:3].isdigit() for path in others):
        labels = torch.tensor([int(path.name[:3]) for path in others])
        right = [(x == labels).float().mean() for x in (in_c, in_float)]
        print(f"Top-1      {right[0]:.1%} in C (float: {right[1]:.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:2] or sys.exit(__doc__))
