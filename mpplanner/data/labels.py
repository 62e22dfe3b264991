"""From a batch's labels to one class per sample."""

from __future__ import annotations

import numbers
import warnings

import numpy as np

from mpplanner.data.binding import is_array, to_numpy
from mpplanner.errors import DataError
from mpplanner.graph.model import Graph


def class_labels(labels: object, count: int, graph: Graph, where: str) -> list[int | None]:
    """Class numbers, or rows of class shares such as one-hot ones. Others draw a warning."""
    if labels is None:
        return [None] * count
    classes = _classes(_as_array(labels), count)
    outputs = [graph.tensors[name] for name in graph.outputs]
    if classes is not None and len(classes) != count:
        rows = {x.elements // x.shape[-1] for x in outputs if x.shape and x.elements}
        if len(classes) not in {count * each for each in rows}:  # such as one for each token
            raise DataError(
                f"{where.capitalize()} has {count} sample(s) but {len(classes)} label(s). "
                "Give one label for each sample, or leave the labels out."
            )
        classes = None
    if classes is not None:
        most = max(x.elements if x.is_real else np.inf for x in outputs)
        if np.all((classes == classes.round()) & (classes >= 0) & (classes < most)):
            return [int(value) for value in classes]
    warnings.warn(
        "The labels are not one of the model's classes for each sample, as a number from 0 or "
        "one-hot, so no accuracy is measured. For another metric, pass evaluate=.",
        stacklevel=1,
    )
    return [None] * count


def _as_array(labels: object) -> np.ndarray | None:
    if is_array(labels) or isinstance(labels, numbers.Real | np.generic):
        return to_numpy(labels)
    if not isinstance(labels, list | tuple):
        return None
    items = [_as_array(item) for item in labels]
    alike = [x for x in items if x is not None and x.shape == np.shape(items[0])]  # type: ignore[arg-type]
    return np.array(alike) if len(alike) == len(items) else None


def _classes(values: np.ndarray | None, count: int) -> np.ndarray | None:
    if values is None or values.dtype.kind not in "biuf":
        return None
    values = values.astype(np.float64)
    if values.size == count or all(length == 1 for length in values.shape[1:]):
        return values.reshape(-1)
    is_shares = values.ndim == 2 and (values >= 0).all() and np.allclose(values.sum(1), 1, 1e-2)
    return values.argmax(1) if is_shares and values.size else None
