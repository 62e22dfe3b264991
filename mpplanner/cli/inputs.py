"""From a command's options to a prepared graph and its data."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpplanner.arguments import Setup
from mpplanner.cli.models import load_model
from mpplanner.cli.options import DataOptions, ModelOptions
from mpplanner.cli.parsing import parse_numbers, parse_rule, parse_shapes, parse_target
from mpplanner.cli.terminal import warn
from mpplanner.data import text
from mpplanner.data.arrays import load_arrays
from mpplanner.data.feed import Feed
from mpplanner.data.preprocessing import Normalization
from mpplanner.errors import ArgumentError, DataError, ModelError
from mpplanner.prepared import PreparedGraph
from mpplanner.readers.source import ShapesNeededError


def prepare(
    options: ModelOptions, data: DataOptions, needs_weights: bool
) -> tuple[PreparedGraph, Any]:
    """The graph, and the data in a form that `search` takes."""
    settings = _settings(options)
    folder = data.data if data.data is not None and data.data.is_dir() else None
    is_text = data.data is not None and data.data.suffix.lower() in text.SUFFIXES
    arrays = None if folder or is_text else _arrays(data)
    # Whatever the user's own code prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        model = load_model(options, needs_weights)
        arrays = _tokenized(model, options, data) if is_text else arrays
        if folder is None:
            return Setup(**settings).prepare(model, Feed(arrays), to_search=needs_weights), arrays
        return _with_pictures(model, folder, data, settings, needs_weights)


def prepare_to_search(options: ModelOptions, data: DataOptions) -> tuple[PreparedGraph, Any]:
    if data.data is None:
        raise DataError("A search needs typical inputs: give --data FILE or --data FOLDER.")
    return prepare(options, data, needs_weights=True)


def unprepared(options: ModelOptions, data: DataOptions) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its data and the settings of a call, for a model that `prepare` may refuse."""
    settings = _settings(options)
    model = load_model(options, needs_weights=False)
    if data.data is None or not data.data.is_dir():
        return model, _arrays(data), settings
    with contextlib.suppress(ModelError):
        return model, _with_pictures(model, data.data, data, settings)[1], settings
    shapes = settings["input_shapes"] or _picture_shape(data.data)
    shape = next(iter(shapes.values())) if isinstance(shapes, Mapping) else shapes
    return model, _pictures(model, data.data, data, shape), settings


def _settings(options: ModelOptions) -> dict[str, Any]:
    return {
        "tpc": parse_target(options),
        "rules": [parse_rule(text) for text in options.rule or ()],
        "accounting": options.accounting,
        "input_shapes": parse_shapes(options.input_shape),
        "batch_size": options.batch_size,
    }


def _tokenized(model: Any, options: ModelOptions, data: DataOptions) -> Any:
    if (
        data.data is None
        or not options.model.startswith("hf:")
        or not hasattr(model, "example_input_array")
    ):
        raise DataError(
            "Text is for hf: text models, which bring a tokenizer. Pass tokens as .npz."
        )
    from mpplanner.cli import hub

    return hub.tokenized(model, data.data)


def _arrays(data: DataOptions) -> Any:
    if data.data is None:
        return None
    if not data.data.exists():
        raise DataError(f"The data {data.data} does not exist. Check the path.")
    if data.data.suffix.lower() not in (".npy", ".npz"):
        raise DataError(
            f"{data.data} is of no known kind. Pass .npy, .npz or a folder of pictures."
        )
    return load_arrays(data.data, _normalization(data, Normalization()))


def _with_pictures(
    model: Any, folder: Path, data: DataOptions, settings: dict[str, Any], to_search: bool = False
) -> tuple[PreparedGraph, Any]:
    shape = _picture_shape(folder)
    try:
        prepared = Setup(**settings).prepare(model, Feed(None), to_search)
    except ShapesNeededError:
        warn(f"Taking the input shape {shape} from a picture; --input-shape sets another.")
        settings["input_shapes"] = shape
        prepared = Setup(**settings).prepare(model, Feed(None), to_search)
    graph = prepared.graph
    return prepared, _pictures(model, folder, data, graph.tensors[graph.inputs[0]].shape)


def _picture_shape(folder: Path) -> tuple[int, ...]:
    from mpplanner.data import pictures

    first = pictures.open_picture(pictures.list_pictures(folder)[0])
    return (1, 1 if first.mode in ("1", "L") else 3, first.height, first.width)


def _pictures(model: Any, folder: Path, data: DataOptions, shape: tuple[int, ...]) -> Any:
    from mpplanner.data import pictures

    framing = pictures.Framing.for_input(shape)
    declared = getattr(model, "pretrained_cfg", None)
    default = Normalization()
    if isinstance(declared, Mapping) and "mean" in declared:
        default = Normalization(1 / 255, tuple(declared["mean"]), tuple(declared["std"]))
        crop, method = declared.get("crop_pct", 1.0), declared.get("interpolation", "bilinear")
        framing = replace(framing, crop=min(crop, 1.0), interpolation=method)
    elif data.scale is None:
        given = _normalization(data, default)
        if given != default and max(*given.mean, *given.std) <= 1:
            default = Normalization(1 / 255)  # such a mean and deviation are of pixels in 0..1
        elif given == default:
            warn("Pictures go in as 0..255. --scale, --mean and --std change that.")
    return pictures.picture_batches(folder, framing, _normalization(data, default))


def _normalization(data: DataOptions, default: Normalization) -> Normalization:
    scale = (default.scale,) if data.scale is None else parse_numbers(data.scale, "--scale")
    mean = default.mean if data.mean is None else parse_numbers(data.mean, "--mean")
    std = default.std if data.std is None else parse_numbers(data.std, "--std")
    if len(scale) != 1 or 0 in std:
        raise ArgumentError("--scale is one number, and --std may not hold a zero.")
    return Normalization(scale[0], mean, std)
