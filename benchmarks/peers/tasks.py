"""The models that are compared, each with its calibration samples and its score on others."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from peers import resnet8
from PIL import Image
from torch import nn

from mpplanner.simulation.data import text


@dataclass
class Task:
    data: Path
    name: str
    metric = "top-1"

    def planned(self):
        """What mpplanner is given."""
        return self.module()

    def score(self, module):
        """The class scores on the scoring samples, and the task's own figure."""
        pairs = [(_logits(module, x), y) for x, y in self.batches("scoring")]
        logits, labels = (torch.cat(column) for column in zip(*pairs, strict=True))
        return logits, 100 * float((logits.argmax(1) == labels).float().mean())


class ImageNet(Task):
    """The first 128 pictures of a fixed shuffle calibrate, and the other 872 score."""

    calibration = 128

    def module(self):
        if "/" in self.name:
            import transformers

            return transformers.AutoModelForImageClassification.from_pretrained(self.name).eval()
        import timm

        return timm.create_model(self.name, pretrained=True).eval()

    def batches(self, part):
        paths = sorted((self.data / "imagenet-samples").glob("*.jpg"))
        random.Random(0).shuffle(paths)
        paths = paths[: self.calibration] if part == "calibration" else paths[self.calibration :]
        usual = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        mean, std = (0.5, 0.5) if "vit" in self.name else torch.tensor(usual)[..., None, None]
        for start in range(0, len(paths), 16):
            names = paths[start : start + 16]
            pixels = torch.tensor(np.stack([np.array(Image.open(x).convert("RGB")) for x in names]))
            batch = (pixels.permute(0, 3, 1, 2).contiguous() / 255 - mean) / std
            yield batch, torch.tensor([int(name.name[:3]) for name in names])


class Cifar(Task):
    """256 pictures calibrate, and 944 score."""

    def planned(self):
        return resnet8.load_file(self.data)

    def module(self):
        return resnet8.Rebuilt(self.planned().graph).eval()

    def batches(self, part):
        files = [np.load(path) for path in (self.data / "samples").glob("cifar10_*.npz")]
        files.sort(key=lambda file: -len(file["y"]))
        rows = slice(256) if part == "calibration" else slice(256, None)
        x, y = (torch.tensor(np.concatenate([file[key] for file in files])[rows]) for key in "xy")
        return zip(x.float().split(32), y.split(32), strict=True)


class Sentences(Task):
    """256 training sentences of SST-2 calibrate, and the 872 development sentences score."""

    def module(self):
        import transformers

        return transformers.AutoModelForSequenceClassification.from_pretrained(self.name).eval()

    def batches(self, part):
        file = "sst2_train_2000.tsv" if part == "calibration" else "sst2_dev.tsv"
        arrays = text.sentences(self.data / "text" / file, _tokenizer(self.name), 64)
        for start in range(0, 256 if part == "calibration" else len(arrays["labels"]), 16):
            batch = {key: torch.tensor(x[start : start + 16]) for key, x in arrays.items()}
            labels = batch.pop("labels")
            yield batch, labels


class Language(Task):
    """64 windows of 256 tokens from the first half of WikiText-2's validation text calibrate, and
    48 from the second half score. KL is taken on every sixteenth token."""

    metric = "perplexity"

    def module(self):
        import transformers

        model = transformers.AutoModelForCausalLM.from_pretrained(self.name, dtype=torch.float32)
        model.config.use_cache = False
        return model.eval()

    def batches(self, part):
        path = self.data / "text/wikitext2_valid.txt"
        halves = np.array_split(text.windows(path, _tokenizer(self.name), 256)["input_ids"], 2)
        rows, count = (halves[0], 64) if part == "calibration" else (halves[1], 48)
        for index in random.Random(0).sample(range(len(rows)), count):
            tokens = torch.tensor(rows[index])
            yield tokens[None], tokens[1:]

    def score(self, module):
        some, losses = [], []
        for tokens, following in self.batches("scoring"):
            logits = _logits(module, tokens)[0]
            some.append(logits[15::16].clone())
            losses.append(nn.functional.cross_entropy(logits[:-1], following))
        return torch.cat(some), float(torch.stack(losses).mean().exp())


def _tokenizer(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name)


def _logits(module, batch):
    with torch.no_grad():
        output = module(**batch) if isinstance(batch, dict) else module(batch)
    return getattr(output, "logits", output)


TASKS = {
    "ResNet-8": (Cifar, "resnet8"),
    "ResNet-18": (ImageNet, "resnet18.a1_in1k"),
    "MobileNetV2": (ImageNet, "mobilenetv2_100.ra_in1k"),
    "ResNet-50": (ImageNet, "resnet50.a1_in1k"),
    "ViT-B/16": (ImageNet, "google/vit-base-patch16-224"),
    "DistilBERT": (Sentences, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    "DistilGPT2": (Language, "distilbert/distilgpt2"),
    "SmolLM2": (Language, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def load(title, data):
    kind, name = TASKS[title]
    return kind(Path(data), name)
