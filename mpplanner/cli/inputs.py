"""From a command's options to a prepared graph and its data."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from mpplanner._util import cautions
from mpplanner.cli import recipes, samples
from mpplanner.cli.models import load_model
from mpplanner.cli.options import DataOptions, ModelOptions
from mpplanner.cli.parsing import parse_rule, parse_shapes, parse_states, parse_target
from mpplanner.errors import DataError, ModelError
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.preparing import Setup
from mpplanner.readers.dispatch import may_be_quantized
from mpplanner.readers.source import ShapesNeededError
from mpplanner.simulation.data import text
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.files import Files
from mpplanner.simulation.data.folders import Folder
from mpplanner.simulation.synthetic.settings import Synthetic


def prepare(
    options: ModelOptions, data: DataOptions, needs_weights: bool
) -> tuple[PreparedGraph, Any]:
    """The graph, and the data in a form that `search` takes."""
    prepared, found = _prepare(options, data, needs_weights)
    return prepared, found.unlabelled() if isinstance(found, samples.Pictures) else found


def prepare_to_size(
    options: ModelOptions, data: DataOptions
) -> tuple[PreparedGraph, Callable[[], Any]]:
    """The graph, and what gives the data with its labels."""
    prepared, found = _prepare(options, data, needs_weights=False)
    is_folder = isinstance(found, samples.Pictures)
    return prepared, lambda: found.labelled(prepared.source) if is_folder else found


def prepare_to_search(
    options: ModelOptions, data: DataOptions, writes: bool = False, exact: bool = False
) -> tuple[PreparedGraph, Any]:
    """The same, checked against each other. `writes` says that the plan is to be written out.

    If `exact`, a model that is already quantized needs no data.
    """
    if data.data is None:
        if exact and may_be_quantized(options.model):
            setup = Setup(**_settings(options))
            if kept := setup.prepare_exact(load_model(options, needs_weights=True)):
                return kept, None
        raise DataError(
            "A search needs typical inputs: give --data FILE or --data FOLDER. With none at hand, "
            "--data synthetic makes some up."
        )
    prepared, found = _prepare(options, data, needs_weights=True, writes=writes)
    with contextlib.redirect_stdout(sys.stderr):
        if isinstance(found, samples.Pictures):
            return prepared, found.checked(prepared)
        if data.scale is None and not isinstance(found, Files | Synthetic):
            samples.check_arrays(prepared, found)
    return prepared, found


def unprepared(options: ModelOptions, data: DataOptions) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its data and the settings of a call, for a model that `prepare` may refuse."""
    settings = _settings(options)
    model = load_model(options, needs_weights=False)
    if recipe := recipes.recipe(data, takes_text=False):
        return model, recipe, settings
    if data.data is None or not data.data.is_dir():
        return model, samples.arrays(data), settings
    folder = Folder.read(data.data)
    with contextlib.suppress(ModelError):
        return model, _with_pictures(model, folder, data, settings)[1].unlabelled(), settings
    shapes = settings["input_shapes"] or samples.picture_shape(folder)
    shape = next(iter(shapes.values())) if isinstance(shapes, Mapping) else shapes
    return model, samples.Pictures(model, folder, data, shape).unlabelled(), settings


def _prepare(
    options: ModelOptions, data: DataOptions, needs_weights: bool, writes: bool = False
) -> tuple[PreparedGraph, Any]:
    settings = _settings(options)
    if recipe := recipes.recipe(data, takes_text=options.model.startswith("hf:")):
        with contextlib.redirect_stdout(sys.stderr):
            model = load_model(options, needs_weights, writes)
            return Setup(**settings).prepare(model, Feed(recipe), to_search=needs_weights), recipe
    folder = Folder.read(data.data) if data.data is not None and data.data.is_dir() else None
    is_text = data.data is not None and data.data.suffix.lower() in text.SUFFIXES
    arrays = None if folder or is_text else samples.arrays(data)
    # Whatever the user's own code prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        model = load_model(options, needs_weights, writes)
        if folder is not None:
            return _with_pictures(model, folder, data, settings, needs_weights)
        arrays = _tokenized(model, options, data) if is_text else arrays
        return Setup(**settings).prepare(model, Feed(arrays), to_search=needs_weights), arrays


def _settings(options: ModelOptions) -> dict[str, Any]:
    return {
        "tpc": parse_target(options),
        "rules": [parse_rule(text) for text in options.rule or ()],
        "accounting": options.accounting,
        "input_shapes": parse_shapes(options.input_shape),
        "batch_size": options.batch_size,
        "states": parse_states(options.state),
        "outputs": options.outputs or None,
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


def _with_pictures(
    model: Any, folder: Folder, data: DataOptions, settings: dict[str, Any], to_search: bool = False
) -> tuple[PreparedGraph, samples.Pictures]:
    try:
        prepared = Setup(**settings).prepare(model, Feed(None), to_search)
    except ShapesNeededError:
        settings["input_shapes"] = shape = samples.picture_shape(folder)
        cautions.warn(f"Taking the input shape {shape} from a picture; --input-shape sets another.")
        prepared = Setup(**settings).prepare(model, Feed(None), to_search)
    graph = prepared.graph
    return prepared, samples.Pictures(model, folder, data, graph.tensors[graph.inputs[0]].shape)
