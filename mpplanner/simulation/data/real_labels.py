"""Labels that are the values which an output should take, as in a regression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mpplanner.graph.model import Graph
from mpplanner.simulation.data.labels import Unusable, as_array, mismatch

_MOST_VALUES = 2**12  # for each sample, since they stay in memory
_MOST_COLUMNS = 16  # more are one signal or picture, in one unit
# Of the labels' spread: the model's error in its best column, and in its worst.
_LEARNED, _OTHER_UNITS = 0.95, 2.0


def labelled_output(graph: Graph, values: int) -> str | None:
    """The first output with this many values for each sample."""
    outputs = (graph.tensors[name] for name in graph.outputs if not graph.is_constant(name))
    return next((x.name for x in outputs if x.is_real and x.elements == values), None)


def real_labels(labels: object, count: int, graph: Graph) -> Sequence[np.ndarray | None]:
    """A row for each sample, if the labels are shaped like an output."""
    array = as_array(labels)
    if array is not None and array.dtype.kind in "biuf" and array.shape[:1] in ((count,), ()):
        values = array.size // count
        if 0 < values <= _MOST_VALUES and labelled_output(graph, values):
            rows = array.astype(np.float64).reshape(count, values)
            if np.isfinite(rows).all():
                return [row.copy() for row in rows]
    return [None] * count


def stacked(rows: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """None unless every sample has such a label."""
    known = [row for row in rows if row is not None]
    is_whole = len(known) == len(rows) and len({row.shape for row in known}) == 1
    return np.stack(known) if is_whole else None


def are_binary(labels: np.ndarray) -> bool:
    return labels.shape[1] == 1 and set(np.unique(labels)) == {0, 1}


def decisions(found: np.ndarray, labels: np.ndarray, exact: np.ndarray) -> np.ndarray | None:
    """0 or 1 from a single score, if those are the labels. The `exact` scores tell a probability,
    which decides at a half, from a logit."""
    if not are_binary(labels):
        return None
    is_probability = np.mean(abs(exact - 0.5) <= 1) >= 0.95
    return (found.ravel() > 0.5 * is_probability).astype(int)


def rms_errors(found: np.ndarray, labels: np.ndarray) -> list[float]:
    """One for each column, since each may have a unit of its own."""
    squared = ((found.reshape(labels.shape) - labels) ** 2).mean(0)
    return np.sqrt(squared if len(squared) <= _MOST_COLUMNS else [squared.mean()]).tolist()


def unlike(found: np.ndarray, labels: np.ndarray) -> Unusable | None:
    """Why the model's outputs show that an error against these labels would mean nothing."""
    if (said := decisions(found, labels, found)) is not None:
        return mismatch(labels.ravel().astype(int), said, "The model")
    errors = np.array(rms_errors(found, labels))
    spreads = np.array(rms_errors(np.broadcast_to(labels.mean(0), labels.shape), labels))
    ratios = np.divide(errors, spreads, out=np.full_like(errors, np.nan), where=spreads > 0)
    varying = ratios[spreads > 0]
    if varying.size and varying.min() < _LEARNED and varying.max() < _OTHER_UNITS:
        return None
    worst = int(np.nan_to_num(ratios).argmax())
    return Unusable(
        f"Taken as the values of an output, they are {errors[worst]:.3g} from the model's by root "
        f"mean square, and spread by only {spreads[worst]:.3g}. Check that they are in the "
        "output's units, and that the samples are preprocessed as in training. For another metric, "
        "pass evaluate= (--metric)."
    )
