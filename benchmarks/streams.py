"""Models with state, run in our generated C and in TFLite Micro against their float originals.

    PYTHONPATH=. python benchmarks/streams.py --data DATA [silero] [dtln] [gru]

DATA holds published/. The two audio models are calibrated on the first half of speech_16k.wav and
run on the second, with ONNX Runtime as the float model. It needs gcc and tflite-micro.
"""

import argparse
import ctypes
import re
import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import mpplanner as mp


def in_c(plan, steps):
    """The first output at each step, by the header's macros alone, as firmware would have it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan.export(folder / "model.c")
        command = ["gcc", "-std=c99", "-O1", "-shared", "-fPIC", "model.c", "-o", "model.so"]
        subprocess.run(command, cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / "model.so"))
        macros = dict(
            re.findall(r"#define MODEL_(\w+) \(?([^\s)]+)", (folder / "model.h").read_text())
        )
    room = np.zeros(int(macros["ARENA_BYTES"]) + 16, np.uint8)
    arena = room[-room.ctypes.data % 16 :]

    def port(name):
        dtype = macros[f"{name}_TYPE"].removesuffix("_t")
        offset, count, zero = (
            int(macros[f"{name}_{x}"]) for x in ("OFFSET", "ELEMENTS", "ZERO_POINT")
        )
        return (
            np.frombuffer(arena, dtype, count, offset),
            float(macros[f"{name}_SCALE"].rstrip("f")),
            zero,
        )

    (given, *grid), (result, scale, zero), found = port("INPUT0"), port("OUTPUT0"), []
    library.model_reset(ctypes.c_void_p(arena.ctypes.data))
    for step in steps:
        given[:] = codes(step.ravel(), *grid, given.dtype)
        library.model_invoke(ctypes.c_void_p(arena.ctypes.data))
        found.append((result.astype(float) - zero) * scale)
    return np.array(found)


def in_tflite_micro(plan, steps):
    from tflite_micro.python.tflite_micro import runtime

    with tempfile.TemporaryDirectory() as folder:
        path = plan.export(Path(folder) / "model.tflite").path
        arena = int(plan.resource_utilization.activation_memory)
        interpreter = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=arena)
    given, result, found = interpreter.get_input_details(0), interpreter.get_output_details(0), []
    grid, (scale, zero) = (
        [x["quantization_parameters"][key][0] for key in ("scales", "zero_points")]
        for x in (given, result)
    )
    for step in steps:
        interpreter.set_input(codes(step, *grid, given["dtype"]).reshape(given["shape"]), 0)
        interpreter.invoke()
        found.append((interpreter.get_output(0).ravel().astype(float) - zero) * scale)
    return np.array(found)


def codes(real, scale, zero, dtype):
    limits = np.iinfo(dtype)
    return (np.round(real / scale) + zero).clip(limits.min, limits.max).astype(dtype)


def in_float(path, steps, state, **others):
    session, found = onnxruntime.InferenceSession(path), []
    given, fed = (x.name for x in session.get_inputs()[:2])
    for step in steps:
        result, state = session.run(None, {given: step, fed: state, **others})
        found.append(result.ravel())
    return np.array(found)


def errors(found, exact, spread):
    """Root mean square, over the spread: of all channels together, and of the worst."""
    squared = ((found - exact) ** 2).mean(0)
    pooled, worst = np.sqrt(squared.mean()) / spread.std(), np.max(np.sqrt(squared) / spread.std(0))
    return f"{pooled:.3f} ({worst:.3f} in the worst channel)"


def described(plan):
    used = plan.resource_utilization
    flash, ram = used.weights_memory, used.activation_memory
    return f"{plan.verdict}, {flash:,.0f} B of flash, {ram:,.0f} B of RAM"


def halves(data):
    with wave.open(str(data / "published/speech_16k.wav")) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
    return np.array_split(sound, 2)


def silero(data):
    """Each call takes 512 new samples, after the 64 before them."""
    path, rate = data / "published/silero_vad.onnx", np.array(16000)
    seen, unseen = (sliding_window_view(np.pad(x, (64, 0)), 576)[::512, None] for x in halves(data))
    plan = mp.search(path, {"input": seen, "sr": rate}, "c", states={"stateN": "state"})
    exact = in_float(path, unseen, np.zeros((2, 1, 128), np.float32), sr=rate)
    same = np.mean((in_c(plan, unseen) > 0.5) == (exact > 0.5))
    print(f"Silero VAD in C: {same:.2%} of {len(exact)} decisions agree; {described(plan)}")


def dtln(data):
    path = data / "published/dtln_1.onnx"
    frames = (sliding_window_view(x, 512)[::128, None, None] for x in halves(data))
    seen, unseen = (np.abs(np.fft.rfft(x)).astype(np.float32) for x in frames)
    plan = mp.search(path, seen, "c", states={"tf_op_layer_stack_2": "input_3"})
    found, exact = in_c(plan, unseen), in_float(path, unseen, np.zeros((1, 2, 128, 2), np.float32))
    print(f"DTLN in C: the mask's error is {errors(found, exact, exact)}; {described(plan)}")
    for index, pair in enumerate(
        zip(np.array_split(found, 4), np.array_split(exact, 4), strict=True)
    ):
        print(f"  quarter {index + 1}: {errors(*pair, exact)}")
    # The error also follows the sound. Only what a reset takes away is drift.
    last = np.array_split(unseen, 4)[-1]
    afresh = in_c(plan, last), in_float(path, last, np.zeros((1, 2, 128, 2), np.float32))
    print(f"  quarter 4 after a reset: {errors(*afresh, exact)}")


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(16, 32, 2, batch_first=True), nn.Linear(32, 4)

    def forward(self, x, hidden=None):
        sequence, hidden = self.gru(x, hidden)
        return self.head(sequence[:, -1]), hidden


class Whole(TwoLayers):
    def forward(self, x):
        return super().forward(x)[0]


def gru(data):
    """Untrained, on noise: a frame in each call, and a whole sequence in each."""
    torch.manual_seed(0)
    streamed, whole = TwoLayers().eval(), Whole().eval()
    with torch.no_grad():
        stream, sequences = torch.randn(1000, 16), torch.randn(200, 16, 16)
        of_stream, of_sequences = streamed.head(streamed.gru(stream)[0]), whole(sequences)
    options = {"states": {"output_1": "hidden"}, "input_shapes": (1, 1, 16)}
    cases = {
        "streamed": (streamed, torch.randn(8, 100, 16), options, stream, of_stream),
        "16 steps in a call": (whole, torch.randn(256, 16, 16), {}, sequences, of_sequences),
    }
    for title, (model, seen, options, unseen, exact) in cases.items():
        for target, run in (("c", in_c), ("tflm-host", in_tflite_micro)):
            plan = mp.search(model, seen, target, **options)
            error = errors(run(plan, unseen.numpy()), exact.numpy(), exact.numpy())
            print(f"GRU, {title}, for {target}: error {error}; {described(plan)}")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (silero, dtln, gru)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("cases", nargs="*", default=list(cases))
    arguments = parser.parse_args()
    for name in arguments.cases:
        cases[name](arguments.data)
