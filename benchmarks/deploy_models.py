"""The models and samples that the deployment benchmarks share.

DATA is a folder with onnx/ (MLPerf Tiny's models), samples/ and imagenet-samples/. Any other
name than those of MLPERF is a model of timm's: pretrained if the name has a tag, as in
resnet18.a1_in1k, and otherwise with random weights, which serve to show sizes.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from peers import tasks
from PIL import Image

MLPERF = {
    "resnet8": "mlperf_resnet8",
    "dscnn": "mlperf_kws_dscnn",
    "vww": "mlperf_vww_mobilenet",
    "autoencoder": "mlperf_anomaly_autoencoder",
}
CALIBRATION = 256


@dataclass
class Case:
    """`test` shares no sample with `calibration`. `labels` is None if they are not known."""

    model: object
    calibration: np.ndarray
    test: np.ndarray
    labels: np.ndarray | None = None


def load(name, data, most_tested=1000):
    data = Path(data)
    if name not in MLPERF:
        torch.manual_seed(0)
        model = timm.create_model(name, pretrained="." in name).eval()
        task = tasks.ImageNet(data, name)
        calibration, test = (
            [torch.cat(column).numpy()[:most] for column in zip(*task.batches(part), strict=True)]
            for part, most in (("calibration", None), ("scoring", most_tested))
        )
        if "." in name:
            return Case(model, calibration[0], *test)
        torch.optim.swa_utils.update_bn([torch.from_numpy(calibration[0][:8])], model)
        return Case(model, calibration[0], test[0])
    samples, labels = _samples(name, data)
    tested = slice(CALIBRATION, CALIBRATION + most_tested)
    path, samples = data / "onnx" / f"{MLPERF[name]}.onnx", samples.astype(np.float32)
    labels = None if labels is None else labels[tested]
    return Case(path, samples[:CALIBRATION], samples[tested], labels)


def _samples(name, data):
    """The last two models get stand-ins for their data, which serve to show sizes."""
    if name == "resnet8":
        files = [np.load(path) for path in sorted((data / "samples").glob("cifar10_*.npz"))]
        files.sort(key=lambda file: -len(file["y"]))
        return (np.concatenate([file[key] for file in files]) for key in "xy")
    if name == "dscnn":
        file = np.load(data / "samples" / "kws_mlperf_1000.npz")
        return file["x"], file["y"]
    if name == "vww":
        paths = sorted((data / "imagenet-samples").glob("*.jpg"))[: CALIBRATION + 64]
        return np.stack([Image.open(x).convert("RGB").resize((96, 96)) for x in paths]) / 255, None
    return np.random.default_rng(0).normal(-30, 10, (CALIBRATION + 64, 640)), None
