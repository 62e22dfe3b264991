"""Reading a model from data that may be streams, whose first step shows what one call takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mpplanner.errors import DataError, ModelError
from mpplanner.readers.dispatch import is_instance, read
from mpplanner.readers.rewritten import argument_of
from mpplanner.readers.source import Request, Source
from mpplanner.simulation.data.binding import Batch, Signature, is_array, leaves


def read_with_state(model: Any, request: Request) -> Source:
    """The data's first axis is taken for the steps. If the model refuses that, streams come first.

    Whether a module writes its buffers shows only once it has been read.
    """
    try:
        return read(model, of_first_step(request) if request.states else request)
    except (DataError, ModelError) as error:
        if not (request.states or _has_buffers(model)):
            raise
        unfed = replace(request, first_batch=lambda signature: None)  # it may state its own shapes
        for other in (of_first_step(request, 1), of_first_step(request, 2), unfed):
            try:
                source = read(model, other)
            except (DataError, ModelError):
                continue
            if request.states or source.graph.own_states:
                return source
        raise error from error.__cause__


def of_first_step(request: Request, depth: int = 0) -> Request:
    first = partial(_first_step, request.first_batch, request.states, depth)
    return replace(request, first_batch=first)


def _has_buffers(model: Any) -> bool:
    """Beside those of batch norms. A .pt2 file may have any."""
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".pt2"
    is_module = is_instance(model, "torch.nn", "Module")
    if not is_module and not is_instance(model, "torch.export", "ExportedProgram"):
        return False
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    return any(not name.endswith(statistics) for name, _ in model.named_buffers())


def _first_step(
    first_batch: Callable[[Signature], Batch | None],
    states: Mapping[str, str],
    depth: int,
    signature: Signature,
) -> Batch | None:
    """With `depth` leading axes dropped. The data need not hold the state."""
    fed = [
        name
        for name in signature.names
        if name in {argument_of(x, signature) for x in states.values()}
    ]
    required = tuple(name for name in signature.required if name not in fed)
    batch = first_batch(replace(signature, required=required))
    if batch is None:
        return None
    return Batch(
        {n: _step(x, depth) for n, x in batch.arguments.items() if n not in fed}
        | _one_state(batch, fed)
    )


def _one_state(batch: Batch, fed: Sequence[str]) -> dict[str, Any]:
    """Where the data holds the state after all, its shape is of use."""
    given = {name: batch.arguments[name] for name in fed if name in batch.arguments}
    if len(fed) == 1 and not given and _is_real(batch.labels):  # as in a tuple of all arguments
        given[fed[0]] = batch.labels
    steps = [x.shape[:1] for n, x in batch.arguments.items() if n not in fed and is_array(x)][:1]
    return {n: x[:1] if is_array(x) and [x.shape[:1]] == steps else x for n, x in given.items()}


def _step(value: Any, depth: int) -> Any:
    if not is_array(value) or value.ndim <= depth or not all(value.shape):
        return value
    return value[(0,) * depth] if depth else value[:1]


def _is_real(value: Any) -> bool:
    return all(
        is_array(x) and "float" in str(x.dtype) and x.ndim > 1 for x in leaves(value).values()
    )
