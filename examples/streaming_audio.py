"""Train a small GRU to hear a rising whistle in noise, and write it as C that takes a frame a call.

python examples/streaming_audio.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import mpplanner as mp

RATE, FRAME, BANDS = 8000, 128, 16
WHISTLE = 10  # frames


class Listener(nn.Module):
    """It trains on whole recordings, and runs on one frame at a time."""

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(BANDS, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, frames, state=None):
        heard, state = self.gru(frames, state)
        return self.head(heard).sigmoid(), state


def recordings(count, steps, seed):
    """Band levels, and for each frame whether a rising whistle has just ended.

    Half of the whistles fall. No single frame tells them apart.
    """
    rng = np.random.default_rng(seed)
    sound, wanted = rng.normal(0, 0.1, (count, steps, FRAME)), np.zeros((count, steps, 1))
    for row in range(count):
        for start in range(rng.integers(10), steps - WHISTLE, 25):
            rises, end = rng.random() < 0.5, start + WHISTLE
            pitch = np.linspace(*(800, 3000)[:: 1 if rises else -1], WHISTLE * FRAME)
            whistle = rng.uniform(0.1, 1) * np.sin(2 * np.pi * pitch.cumsum() / RATE)
            sound[row, start:end] += whistle.reshape(WHISTLE, FRAME)
            wanted[row, end : end + 8] = rises
    power = np.abs(np.fft.rfft(sound * np.hanning(FRAME))[..., 1:]) ** 2
    levels = np.log10(power.reshape(count, steps, BANDS, -1).mean(-1))
    return torch.tensor(levels, dtype=torch.float32), torch.tensor(wanted, dtype=torch.float32)


def train(frames, wanted):
    torch.manual_seed(0)
    model = Listener()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(model(frames)[0], wanted).backward()
        optimizer.step()
    return model.eval()


def main(folder):
    frames, wanted = recordings(32, 60, seed=0)
    model = train(frames, wanted)

    # `frames` is (streams, steps, bands). One call takes one frame of one stream.
    plan = mp.search(
        model, frames, "nano33ble+c", input_shapes=(1, 1, BANDS), states={"output_1": "state"}
    )
    plan.export(folder / "listener.c")

    unheard, wanted = recordings(1, 1000, seed=1)
    quantized = plan.apply()
    with torch.no_grad():
        exact = model(unheard)[0] > 0.5
        found = torch.cat([quantized(frame) for frame in unheard.split(1, 1)], 1) > 0.5
    used = plan.resource_utilization
    print(f"Verdict   {plan.verdict}")
    print(f"Flash     {used.weights_memory:,.0f} B")
    print(f"RAM       {used.activation_memory:,.0f} B, state included")
    print(f"Accuracy  {(found == wanted).float().mean():.1%} of frames", end=", ")
    print(f"and {(exact == wanted).float().mean():.1%} in float")
    print(f"Call listener_reset once, then listener_invoke for each frame: {folder / 'listener.h'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out"))
