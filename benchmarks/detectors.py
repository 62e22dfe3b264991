"""Detectors planned with no budget, and judged by their detections in TFLite Micro.

    python benchmarks/detectors.py --data DATA face fastestdet

DATA holds `published/` and `imagenet-samples/`. The exported file is run by the tflite-micro
package directly, on pictures that calibration never saw.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from tflite_micro.python.tflite_micro import runtime

import mpplanner as mp

WITH_PEOPLE = slice(400, 907)
SCORE, SUPPRESSED, SAME_OBJECT = 0.65, 0.45, 0.5  # the last two are intersections over union


def pictures(data, side):
    """RGB from 0 to 255, channels last, in a fixed random order."""
    paths = sorted((data / "imagenet-samples").glob("*.jpg"))[WITH_PEOPLE]
    for index in np.random.default_rng(0).permutation(len(paths)):
        picture = Image.open(paths[index]).convert("RGB").resize((side, side), Image.BILINEAR)
        yield np.asarray(picture, np.float32)


class Face:
    """BlazeFace. An anchor is positive if its raw score is over 0."""

    file, unit, least_kept, most_invented = "face_detection_short_range.tflite", "anchors", 0.9, 1

    def samples(self, data):
        return (picture / 127.5 - 1 for picture in pictures(data, 128))

    def in_float(self, path, samples):
        """TFLite Micro cannot load float16 weights, so this is mpplanner's reading of the file."""
        program = mp.prepare(path).source.in_float().program()
        for sample in samples:
            found = program.run({program.graph.inputs[0]: torch.from_numpy(sample[None, None])})
            yield [stack[0].numpy() for stack in found.values()]

    def counts(self, exact, found):
        wanted, got = exact[1].ravel() > 0, found[1].ravel() > 0
        return wanted.sum(), (wanted & got).sum(), (got & ~wanted).sum()


class FastestDet:
    """A detection is kept if one of its class overlaps it by half, after suppression."""

    file, unit, least_kept, most_invented = "fastestdet.onnx", "detections", 0.95, 0.05

    def samples(self, data):
        return (picture[..., ::-1].transpose(2, 0, 1) / 255 for picture in pictures(data, 352))

    def in_float(self, path, samples):
        session = onnxruntime.InferenceSession(path)
        return (session.run(None, {session.get_inputs()[0].name: x[None]}) for x in samples)

    def counts(self, exact, found):
        wanted, left = self.detections(exact[0]), self.detections(found[0])
        kept = 0
        for label, box in wanted:
            overlaps = [overlap(box, other) * (label == its) for its, other in left]
            if max(overlaps, default=0) >= SAME_OBJECT:
                kept += 1
                del left[int(np.argmax(overlaps))]
        return len(wanted), kept, len(left)

    def detections(self, output):
        cells = output[0] if output.shape[1] == 85 else output[0].transpose(2, 0, 1)
        scores = cells[0].clip(0) ** 0.6 * cells[5:].max(0).clip(0) ** 0.4
        chosen = []
        for row, column in sorted(np.argwhere(scores > SCORE), key=lambda at: -scores[tuple(at)]):
            cell = cells[:, row, column]
            centre = (np.tanh(cell[1:3]) + np.array([column, row])) / len(scores)
            half = 0.5 / (1 + np.exp(-cell[3:5]))
            label, box = cell[5:].argmax(), np.array([centre - half, centre + half])
            if all(overlap(box, other) <= SUPPRESSED for its, other in chosen if its == label):
                chosen.append((label, box))
        return chosen


def overlap(first, second):
    shared = (np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])).clip(0).prod()
    return shared / ((first[1] - first[0]).prod() + (second[1] - second[0]).prod() - shared)


def in_micro(path, arena, samples, outputs):
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena)
    given = interpreter.get_input_details(0)
    (scale, zero), limits = grid(given), np.iinfo(given["dtype"])
    grids = [grid(interpreter.get_output_details(index)) for index in range(outputs)]
    for sample in samples:
        sample = sample if sample.shape == tuple(given["shape"][1:]) else sample.transpose(1, 2, 0)
        codes = (np.round(sample / scale) + zero).clip(limits.min, limits.max)
        interpreter.set_input(np.ascontiguousarray(codes[None], given["dtype"]), 0)
        interpreter.invoke()
        yield [(interpreter.get_output(i).astype(float) - z) * s for i, (s, z) in enumerate(grids)]


def grid(details):
    parameters = details["quantization_parameters"]
    return parameters["scales"][0], parameters["zero_points"][0]


def measure(detector, options):
    """A row of the table, and whether the goals are met."""
    path, every = options.data / "published" / detector.file, detector.samples(options.data)
    calibration = np.stack([next(every) for _ in range(options.calibration)])
    test = [sample for _, sample in zip(range(options.samples), every, strict=False)]
    plan = mp.search(path, calibration, "tflm-host")
    exact, arena = list(detector.in_float(path, test)), plan.resource_utilization.activation_memory
    with tempfile.TemporaryDirectory() as folder:
        written = plan.export(Path(folder) / "model.tflite")
        found = in_micro(written.path, arena, test, len(exact[0]))
        total, kept, invented = np.sum(list(map(detector.counts, exact, found)), 0)
    wide = sum(bits > 8 for bits in plan.activation_bits.values())
    row = [detector.file, plan.verdict, f"{wide} of {len(plan.activation_bits)}", f"{arena:,}"]
    row += [len(test), f"{total} {detector.unit}"]
    row += [f"{count} ({count / max(total, 1):.1%})" for count in (kept, invented)]
    return row, kept >= detector.least_kept * total and invented <= detector.most_invented * total


DETECTORS = {"face": Face(), "fastestdet": FastestDet()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="+", choices=DETECTORS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--calibration", type=int, default=128, help="pictures to search with")
    parser.add_argument("--samples", type=int, default=200, help="other pictures to test on")
    options = parser.parse_args()
    print("Model | Verdict | At 16 bits | Arena | Pictures | In float | Kept | Invented | Goal")
    missed = False
    for name in options.detectors:
        row, is_met = measure(DETECTORS[name], options)
        print(*row, "met" if is_met else "missed", sep=" | ", flush=True)
        missed |= not is_met
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
