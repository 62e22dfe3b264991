"""What a reader is asked for, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.binding import Batch, Signature

if TYPE_CHECKING:
    from mpplanner.simulation.program import Program


UNPLANNED = "Some weights are not planned."  # begins a note that a search also warns of


class ShapesNeededError(DataError):
    """Neither the model nor the caller says what shape an input has."""


@dataclass(frozen=True)
class Request:
    """What the caller knows about the model's inputs and outputs."""

    # The first batch of the user's data bound to a signature, or None when there is no data.
    first_batch: Callable[[Signature], Batch | None] = lambda signature: None
    # Shapes by input name, or by position. Their sample axis may have any length.
    input_shapes: Mapping[str | int, tuple[int, ...]] = field(default_factory=dict)
    # Outputs that the caller feeds back, each with its input, whose shape may go without saying.
    states: Mapping[str, str] = field(default_factory=dict)
    # The tensors at which the model is cut. If there are none, it is whole.
    outputs: tuple[str, ...] = ()


class Source(Protocol):
    """A model that has been read."""

    @property
    def graph(self) -> Graph: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def cut(self) -> tuple[str, ...]:
        """The `outputs` of the request that it was read with."""

    def program(self) -> Program:
        """The runnable form. Raises ModelError, naming the node, if an op cannot be run."""

    def in_float(self) -> Source:
        """What a search starts from: the model without the widths that its file stores."""

    def original(self) -> Any:
        """The model as it was given, to be read again: its file, or the reader's own copy."""

    def values(self, name: str) -> np.ndarray | None:
        """A constant's values as the model holds them, or None if it has only shapes."""

    def fingerprint(self) -> str:
        """A digest of the weights before any folding, the same on every machine."""

    def example(self) -> Any:
        """JSON-ready facts that let this reader read the model the same way without data."""
