"""The graph of a file which a runtime loads as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mpplanner.graph.model import Graph


@dataclass(frozen=True, eq=False, kw_only=True)
class PackagedGraph(Graph):
    """Its nodes and tensors are the file's own, in the file's order."""

    format: str
    file_bytes: int
    declared_tensors: int  # in all subgraphs, used or not
    offsets: Mapping[str, int] = field(default_factory=dict)  # arena offsets that the file sets
    unused_bytes: tuple[int, ...] = ()  # sizes of the activations that no op reads or writes
    inner: tuple[Graph, ...] = ()  # what control-flow ops call


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvertedGraph(Graph):
    """The nodes and tensors of the file that export will write for a model."""

    declared_tensors: int
    structure_bytes: int = 0  # the most that the file takes beside its constants' values
    compiled: Any = None  # for our own C: the device program's calls
    is_unrolled: bool = False  # whether it has operators for each step of a recurrent layer
