"""From --data and the options that go with it to samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mpplanner.cli.options import DataOptions
from mpplanner.cli.parsing import parse_numbers
from mpplanner.errors import ArgumentError, DataError
from mpplanner.graph.model import Graph
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.input_ranges import input_ranges
from mpplanner.readers.source import Source
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.simulation.data.arrays import load_arrays, scaled
from mpplanner.simulation.data.binding import is_array
from mpplanner.simulation.data.codes import InputRange, check_not_codes
from mpplanner.simulation.data.feed import Feed, Shuffled
from mpplanner.simulation.data.file_labels import labelled_files, labels_of
from mpplanner.simulation.data.files import Files
from mpplanner.simulation.data.folders import Folder
from mpplanner.simulation.data.labels import Unusable
from mpplanner.simulation.data.preprocessing import Normalization


def arrays(data: DataOptions) -> Any:
    if data.data is None:
        return None
    if not data.data.exists():
        raise DataError(f"The data {data.data} does not exist. Check the path.")
    if data.data.suffix.lower() not in (".npy", ".npz"):
        raise DataError(
            f"{data.data} is of no known kind. Pass .npy, .npz, a table, a sound or a folder, or "
            "give --preprocess a function that reads it."
        )
    scaling = normalization(data, Normalization())
    is_confirmed = data.scale is not None and scaling == Normalization()
    return scaled(load_arrays(data.data), _as_real if is_confirmed else scaling)


def check_arrays(prepared: PreparedGraph, loaded: Any) -> None:
    """For arrays that go in with no --scale."""
    from mpplanner.cli.trial import SAMPLES, Trial

    source = prepared.source
    if source.graph.states:  # one call on its own says nothing about such a model's data
        return
    batch, name = Feed(loaded, SAMPLES).first_batch(source.signature), source.graph.inputs[0]
    assert batch is not None
    if ranges := _input_ranges(prepared):  # which the search itself does not see
        check_not_codes(batch, source.graph, source.values, ranges)
    given, tensor = batch.arguments.get(name), source.graph.tensors[name]
    if len(source.graph.inputs) > 1 or not tensor.is_real or not is_array(given):
        return
    given = np.asarray(given)
    if given.size and given.dtype.kind in "iuf" and np.isfinite(given).all():
        Trial(source, name, given, ranges.get(name)).check_array(Normalization())


def picture_shape(folder: Folder) -> tuple[int, ...]:
    from mpplanner.simulation.data.pictures import open_picture

    first = open_picture(folder.files[0])
    return (1, 1 if first.mode in ("1", "L", "F") else 3, first.height, first.width)


class Pictures:
    """A folder's pictures, framed for an input of `shape` as the model or the options say."""

    def __init__(
        self, model: Any, folder: Folder, data: DataOptions, shape: tuple[int, ...]
    ) -> None:
        from mpplanner.simulation.data.pictures import Framing

        assert data.data is not None
        self._listing = Files(
            data.data,
            labels=data.labels,
            label_column=data.label_column,
            classes=data.classes,
            decimal=data.decimal,
        )
        folder, self._cells = labelled_files(self._listing, folder)
        self._folder, self._data, self._framing = folder, data, Framing.for_input(shape)
        declared, default = getattr(model, "pretrained_cfg", None), Normalization()
        self._is_declared = False
        if isinstance(declared, Mapping) and "mean" in declared:
            default = Normalization(1 / 255, tuple(declared["mean"]), tuple(declared["std"]))
            crop, method = declared.get("crop_pct", 1.0), declared.get("interpolation", "bilinear")
            self._framing = replace(self._framing, crop=min(crop, 1.0), interpolation=method)
            self._is_declared = True
        elif (given := normalization(data, default)) != default and (
            max(*given.mean, *given.std) <= 1
        ):
            default = Normalization(1 / 255)  # such a mean and deviation are of pixels in 0..1
        self._scaling = normalization(data, default)
        if data.white is not None and not data.white > 0:
            raise ArgumentError("--white is a number over 0, such as 4095 for 12 bits.")

    def unlabelled(self) -> Iterator[np.ndarray]:
        """For calls to which the values do not matter."""
        from mpplanner.simulation.data.pictures import picture_batches

        stored = picture_batches(self._folder.files, self._framing, self._data.white)
        return map(self._scaling, stored)

    def labelled(self, source: Source) -> Iterable[Any] | None:
        """For the model as it stands, which may be quantized. None if there are no labels."""
        from mpplanner.simulation.data.pictures import find_white, picture_batches
        from mpplanner.tools.grading.run import best_labels, class_output

        graph, paths = source.graph, self._folder.files
        decider = class_output(graph)
        labels = self._folder.labellings(graph.tensors[decider].elements) if decider else []
        stated = self._stated_labels(graph)
        if not labels and stated is None:
            return None
        white = self._data.white or find_white(paths)

        def batches() -> Iterator[np.ndarray]:
            return map(self._scaling, picture_batches(paths, self._framing, white))

        if stated is not None:
            return Shuffled(_labelled(batches(), stated))
        best = labels if isinstance(labels, Unusable) else best_labels(source, batches(), labels)
        return Shuffled(_labelled(batches(), best))

    def checked(self, prepared: PreparedGraph) -> Iterable[Any]:
        """With their labels, once the model has borne out their scale."""
        from mpplanner.cli import trial
        from mpplanner.simulation.data.pictures import find_white, picture_batches

        graph, paths = prepared.source.graph, self._folder.files
        if len(graph.inputs) > 1:
            return self.unlabelled()  # the search names the inputs that are missing
        white, head = self._data.white or find_white(paths), trial.class_head(prepared.source)
        found = self._folder.labellings(graph.tensors[head.shown].elements) if head else []
        if (stated := self._stated_labels(graph)) is not None:
            is_classes = head and isinstance(stated, np.ndarray) and stated.dtype.kind == "i"
            found = [np.asarray(stated).tolist()] if is_classes else []
        labellings = [] if isinstance(found, Unusable) else found
        few = paths[: trial.LABELLED_SAMPLES if labellings else trial.SAMPLES]
        name, stored = (
            graph.inputs[0],
            np.concatenate([*picture_batches(few, self._framing, white)]),
        )
        tried = trial.Trial(prepared.source, name, stored, _input_ranges(prepared).get(name))
        if self._data.scale is None:
            tried.check_pictures(self._scaling, labellings, self._is_declared)
        labels: Any = found or None if stated is None else stated
        labels = tried.best_labels(labellings, self._scaling) if labellings else labels
        batches = map(self._scaling, picture_batches(paths, self._framing, white))
        return Shuffled(_labelled(batches, labels))

    def _stated_labels(self, graph: Graph) -> np.ndarray | Unusable | None:
        if self._cells is None and self._data.classes is None:
            return None
        return labels_of(self._folder.files, self._folder, self._cells, self._listing, graph)


def _labelled(batches: Iterator[np.ndarray], labels: Any) -> Iterator[tuple[np.ndarray, Any]]:
    start = 0
    for batch in batches:
        yield (
            batch,
            labels[start : start + len(batch)] if isinstance(labels, list | np.ndarray) else labels,
        )
        start += len(batch)


def _input_ranges(prepared: PreparedGraph) -> dict[str, InputRange]:
    """The prepared graph is in float, so they come from its original."""
    original = prepared.source.original()
    return input_ranges(original) if isinstance(original, TFLiteSource) else {}


def _as_real(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype in (np.int8, np.uint8) else array


def normalization(data: DataOptions, default: Normalization) -> Normalization:
    scale = (default.scale,) if data.scale is None else parse_numbers(data.scale, "--scale")
    mean = default.mean if data.mean is None else parse_numbers(data.mean, "--mean")
    std = default.std if data.std is None else parse_numbers(data.std, "--std")
    if len(scale) != 1 or 0 in std:
        raise ArgumentError("--scale is one number, and --std may not hold a zero.")
    return Normalization(scale[0], mean, std)
