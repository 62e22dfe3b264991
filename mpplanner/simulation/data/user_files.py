"""Samples that the user's own function makes of a file."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpplanner.errors import DataError, MPPlannerError, first_line
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import Batch, Signature, bind, is_array, leaves, to_numpy
from mpplanner.simulation.data.files import Files
from mpplanner.simulation.data.stacking import stack_inputs


def batches(files: Files, path: Path, signature: Signature) -> Iterator[Batch]:
    """The function returns an array, a mapping or a tuple; or lists or yields several of those."""
    assert files.preprocess is not None
    with _calling(path):
        result = files.preprocess(path)
    is_one = is_array(result) or isinstance(result, Mapping | tuple)
    items = iter(result if isinstance(result, Iterator | list) and not is_one else [result])
    while True:
        with _calling(path):
            item = next(items, items)
        if item is items:
            return
        if item is not None:
            yield bind(item, signature, f"What --preprocess made of {path}")


def stacks(
    files: Files, path: Path, signature: Signature, graph: Graph
) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray | None]]:
    """Each with its labels. Axes of length 1 may be left out."""
    where = f"what --preprocess made of {path}"
    for batch in batches(files, path, signature):
        given = {k: to_numpy(x) for k, x in leaves(batch.arguments).items() if is_array(x)}
        for name in set(given).intersection(graph.inputs):
            if given[name].dtype.kind not in "biuf":
                raise DataError(
                    f"Input {name!r} of {where} holds {given[name].dtype}. Return real numbers."
                )
            if (1, *given[name].shape) == graph.tensors[name].shape:
                given[name] = given[name][None]  # --mean finds the channels after the batch
            if name == graph.inputs[0]:
                given[name] = files.normalization(given[name])
            given[name] = _with_unit_axes(given[name], graph, name)
            if given[name].dtype.kind == "f" and np.isnan(given[name]).any():
                raise DataError(f"Input {name!r} of {where} holds NaN. Repair or remove the file.")
        stacked = stack_inputs(graph, given, where)
        yield stacked, _labels(batch.labels, len(next(iter(stacked.values()))), where)


def _with_unit_axes(array: np.ndarray, graph: Graph, name: str) -> np.ndarray:
    """A stack, if the array is one sample or several along its first axis."""
    shape = graph.tensors[name].shape
    own, whole, each = ([n for n in x if n != 1] for x in (shape, array.shape, array.shape[1:]))
    if whole == own:
        return array.reshape(1, *shape)
    has_later_batch = array.ndim == len(shape) and graph.sample_axis(name)
    return array.reshape(len(array), *shape) if each == own and not has_later_batch else array


def _labels(labels: Any, count: int, where: str) -> np.ndarray | None:
    if labels is None:
        return None
    values = to_numpy(labels)
    if values.ndim == 0 or (count == 1 and len(values) > 1):
        return np.stack([values] * count)
    if len(values) != count:
        raise DataError(
            f"There are {len(values)} labels for the {count} samples of {where}. Return one for "
            "each, or one for all."
        )
    return values


@contextlib.contextmanager
def _calling(path: Path) -> Iterator[None]:
    """What the function prints must not end up in a command's JSON."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except MPPlannerError:
        raise
    except (Exception, SystemExit) as error:
        raise DataError(
            f"--preprocess fails on {path} ({first_line(error)}). Repair the function, or have it "
            "return None for that file."
        ) from error
