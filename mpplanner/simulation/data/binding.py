"""Matching one batch to a model's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from mpplanner.errors import DataError

INPUT_KEYS = ("x", "X", "images", "inputs", "features", "data")  # for a model's sole input
NAME_STATE = "If an input is state, name it with --state OUTPUT=INPUT (states= in Python)."
LABEL_KEYS = ("y", "Y", "labels", "label", "targets", "target")
# Of the batches that one comes among. "listed" ones are few or in memory, so all can be read.
Order = Literal["listed", "shuffled", "unknown"]
Part = Literal["calibration", "held_out", "scoring"]


@dataclass(frozen=True)
class Signature:
    """The arguments that a model takes, in order."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    any_keyword: bool = False  # it takes **kwargs
    any_positional: bool = False  # it takes *args, which are called args_0, args_1, ...
    defaults: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Where samples come from, if mpplanner has cut them from files or made them up."""

    description: str = ""
    is_synthetic: bool = False
    classes: Mapping[int, str] = field(default_factory=dict, hash=False)  # as the files name them


@dataclass(frozen=True)
class Batch:
    """Arguments by name, which may be nested and may include plain values, and any labels."""

    arguments: Mapping[str, Any]
    labels: Any = None
    order: Order = "unknown"
    parts: Sequence[Part] = ()  # for each sample, if they may not be dealt out at random
    origin: Origin = field(default_factory=Origin)


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic)


def to_numpy(value: Any) -> np.ndarray:
    """An array's or a torch tensor's values, without importing torch."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    value = value.detach().cpu()
    return np.asarray((value.float() if "bfloat" in str(value.dtype) else value).numpy())


def leaves(value: Any, prefix: str = "") -> dict[str, Any]:
    """Everything inside nested lists, tuples and mappings, under dotted names."""
    if not isinstance(value, Mapping | list | tuple):
        return {prefix: value}
    found: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        found |= leaves(item, f"{prefix}.{key}" if prefix else str(key))
    return found


def bind(batch: Any, signature: Signature, where: str) -> Batch:
    """Name the parts of `batch`. `where` says which batch it is, for errors."""
    if isinstance(batch, Mapping):
        return _bind_named(batch, signature, where)
    items = [batch] if is_array(batch) else batch
    if not isinstance(items, list | tuple):
        raise DataError(
            f"{where} is a {type(batch).__name__}. A batch is a tensor or array, a tuple or list "
            "of positional inputs, or a mapping of named inputs."
        )
    wanted = signature.required or signature.names[:1]
    if len(items) == 2 and isinstance(items[0], Mapping) and set(wanted) <= set(items[0]):
        return Batch(_bind_named(items[0], signature, where).arguments, items[1])
    if signature.any_positional:
        wanted = (*signature.required, *(f"args_{i}" for i in range(len(items))))[: len(items)]
    if len(items) < len(wanted):
        raise DataError(
            f"{where} has {len(items)} item(s), but the model needs {len(wanted)}: "
            f"{', '.join(wanted)}. Give each batch as a tuple in that order, or as a mapping. "
            + NAME_STATE
        )
    labels = items[len(wanted)] if len(items) > len(wanted) else None
    return Batch(dict(zip(wanted, items, strict=False)), labels)


def _bind_named(batch: Mapping[str, Any], signature: Signature, where: str) -> Batch:
    label_keys = [key for key in LABEL_KEYS if key in batch and key not in signature.required]
    labels = batch[label_keys[0]] if label_keys else None
    keys = [key for key in batch if key not in label_keys]
    wanted = signature.required or signature.names[:1]
    sole = next((key for key in INPUT_KEYS if key in keys), None)
    if len(wanted) == 1 and sole and not set(keys) & set(signature.names):
        return Batch({wanted[0]: batch[sole]}, labels)
    arguments = {key: batch[key] for key in keys if key in signature.names or signature.any_keyword}
    missing = [name for name in signature.required if name not in arguments]
    if missing or not arguments:
        raise DataError(
            f"{where} has the keys {', '.join(map(repr, batch)) or '(none)'}, but the model needs "
            f"{', '.join(map(repr, missing or wanted))}. Name the arrays after the model's inputs"
            + (
                ", or call the input 'x' and the labels 'y'."
                if len(wanted) == 1
                else f". {NAME_STATE}"
            )
        )
    return Batch(arguments, labels)
