"""Train a small CNN on scikit-learn's digits, then fit it into 40% of its 8-bit weights."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import mpplanner as mp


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


def main():
    training, test = load_data()
    model = train(*training)

    budget = mp.ResourceUtilization(weights_memory="40%", activation_memory="75%")
    plan = mp.search(model, training[0][:512], "generic", budget)

    for layer in plan.layers:
        if layer.weights:
            bits = f"{layer.weight_bits}-bit weights, {layer.activation_bits:2}-bit output"
            print(f"{layer.name:10} {bits} {layer.weight_bytes:7,} B")
    used, allowed = plan.resource_utilization, plan.budget
    print(f"Weights      {used.weights_memory:,} B of {allowed.weights_memory:,} B")
    print(f"Activations  {used.activation_memory:,} B of {allowed.activation_memory:,} B")
    print(f"Accuracy     {accuracy(plan.apply(), *test):.1%} (float: {accuracy(model, *test):.1%})")


if __name__ == "__main__":
    main()
