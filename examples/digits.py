"""Train a small CNN on scikit-learn's digits, and write it as C for an Arduino Nano 33 BLE."""

import shutil
import subprocess
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import mpplanner as mp

BOARD = "nano33ble+c"
FIRMWARE = Path(__file__).parent / "c" / "digits.c"


def make_model():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(
        *block(1, 16),
        *block(16, 32),
        nn.MaxPool2d(2),
        *block(32, 64),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    )


def load_data():
    """1,300 pictures for training and 497 for testing, each with its labels."""
    digits = load_digits()
    pictures = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return [(pictures[part], labels[part]) for part in order.split(1300)]


def train(pictures, labels, epochs=5):
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pictures[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def accuracy(model, pictures, labels):
    with torch.no_grad():
        return (model(pictures).argmax(1) == labels).float().mean().item()


def run_firmware(compiler, folder, pictures):
    """The digits that the generated C reads, once it is built for this machine."""
    program = folder.resolve() / "firmware"
    sources = [FIRMWARE, folder / "digits.c"]
    subprocess.run([compiler, "-O2", "-I", folder, *sources, "-o", program], check=True)
    pixels = (16 * pictures).round().byte().numpy().tobytes()
    answers = subprocess.run([program], input=pixels, capture_output=True, check=True).stdout
    return torch.tensor([int(answer) for answer in answers.split()])


def deploy(model, samples, test, folder):
    plan = mp.search(model, samples, BOARD, mp.ResourceUtilization(weights_memory="20 KiB"))
    written = plan.export(folder / "digits.c")

    for layer in plan.layers:
        if layer.weights:
            bits = f"{layer.weight_bits}-bit weights, {layer.activation_bits:2}-bit output"
            print(f"{layer.name:10} {bits} {layer.weight_bytes:7,} B")
    used = plan.resource_utilization
    print(f"Board      {BOARD}: {plan.verdict}")
    print(
        f"Flash      {used.weights_memory:,} B with its code, of {plan.budget.weights_memory:,} B"
    )
    print(f"RAM        {used.activation_memory:,} B with its stack")
    print(f"Latency    {1000 * used.latency:.1f} ms, estimated")
    print(f"Accuracy   {accuracy(plan.apply(), *test):.1%} (float: {accuracy(model, *test):.1%})")
    print("Wrote     ", written.path, *written.companions)

    if compiler := next(filter(shutil.which, ("cc", "gcc", "clang")), None):
        right = int((run_firmware(compiler, folder, test[0]) == test[1]).sum())
        print(f"Firmware   built with {compiler}, it reads {right} of {len(test[1])} digits right")
    else:
        print("Firmware   not built, since there is no C compiler (cc, gcc or clang)")


def main():
    training, test = load_data()
    deploy(train(*training), training[0][:512], test, Path("out/digits"))


if __name__ == "__main__":
    main()
