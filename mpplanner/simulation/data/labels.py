"""From a batch's labels to one class per sample, and whether they are the model's classes."""

from __future__ import annotations

import numbers
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import is_array, to_numpy

# Cohen's kappa: the share of the way from chance to all answers right.
_SURE_KAPPA, _LEAST_KAPPA = 0.5, 0.1
_DEVIATIONS = 3  # by which a kappa between those must exceed chance
_SAMPLES_PER_CLASS = 4  # to see which answer goes with each label
_RENUMBERING_GAIN = 0.15


@dataclass(frozen=True)
class Unusable:
    """Stands for labels that give no accuracy. `cause` says why, and what to do."""

    cause: str


def class_labels(
    labels: object, count: int, graph: Graph, where: str
) -> Sequence[int | None] | Unusable:
    """Class numbers, from those or from rows of class shares such as one-hot ones."""
    if labels is None:
        return [None] * count
    if isinstance(labels, Unusable):
        return labels
    classes = _classes(as_array(labels), count)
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
    return Unusable(
        "They are not one of the model's classes for each sample, as a number from 0 or one-hot. "
        "For another metric, pass evaluate= (--metric)."
    )


def mismatch(
    labels: np.ndarray,
    answers: np.ndarray,
    model: str = "The float model",
    names: Mapping[int, str] | None = None,
) -> Unusable | None:
    """Why the float model's answers show that accuracy on these labels would mean nothing."""
    count, accuracy = len(labels), float(np.mean(labels == answers))
    if renumbered := _renumbered(labels, answers, accuracy, model, names or {}):
        return renumbered
    classes = int(max(labels.max(), answers.max())) + 1
    given, found = (np.bincount(x, minlength=classes) / count for x in (labels, answers))
    chance = float(given @ found)
    if given.max() == 1:  # where every accuracy equals that of chance
        if accuracy > 1 / 2:
            return None
    else:
        kappa = (accuracy - chance) / (1 - chance)
        variance = (chance + chance**2 - float((given * found) @ (given + found))) / count
        is_significant = accuracy - chance > _DEVIATIONS * max(variance, 0) ** 0.5
        if kappa >= _SURE_KAPPA or (kappa >= _LEAST_KAPPA and is_significant):
            return None
    return Unusable(
        f"{model} gets {accuracy:.0%} of {count} right, which cannot be told from chance. "
        "Check that the classes are numbered as in training, that the samples are real values "
        "preprocessed as in training, and that the model has its trained weights."
    )


def _renumbered(
    labels: np.ndarray, answers: np.ndarray, accuracy: float, model: str, names: Mapping[int, str]
) -> Unusable | None:
    """Classes in another order leave a few in their places, and so can be well above chance."""
    usual = {int(x): int(np.bincount(answers[labels == x]).argmax()) for x in np.unique(labels)}
    if not 1 < len(set(usual.values())) == len(usual) <= len(labels) / _SAMPLES_PER_CLASS:
        return None
    better = float(np.mean([usual[x] for x in labels] == answers))
    if better < max(accuracy + _RENUMBERING_GAIN, 3 / 4):
        return None
    label, answer = next(pair for pair in usual.items() if pair[0] != pair[1])
    advice = "Number the classes as in training, or name them in that order with --classes."
    if sorted(names) == sorted(usual) == sorted(usual.values()) == [*range(len(usual))]:
        order = ",".join(names[x] for x in sorted(usual, key=usual.__getitem__))
        advice = f"If that is the order of its training, give --classes {shlex.quote(order)}."
    return Unusable(
        f"{model} numbers its classes in another way: it answers {answer} for the label "
        f"{label}, and gets {accuracy:.0%} right where another order would give {better:.0%}. "
        + advice
    )


def as_array(labels: object) -> np.ndarray | None:
    if is_array(labels) or isinstance(labels, numbers.Real | np.generic):
        return to_numpy(labels)
    if not isinstance(labels, list | tuple):
        return None
    items = [as_array(item) for item in labels]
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
