"""Tables and sounds as recordings that suit a model's input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mpplanner._util import cautions
from mpplanner.errors import DataError
from mpplanner.graph.model import Graph
from mpplanner.simulation.data.cells import folded
from mpplanner.simulation.data.files import Files, listed
from mpplanner.simulation.data.windows import Rows, WindowShape

_RATE_INPUT = re.compile(r"sr|(sampl(e|ing)_)?rate")


@dataclass(frozen=True)
class Recording:
    input: str
    window: WindowShape
    blocks: Iterable[Rows]
    unit: str  # what a row is called
    details: str
    others: Mapping[str, np.ndarray] = field(default_factory=dict)  # inputs that never change

    def described(self, hop: int) -> str:
        rows = self.window.rows
        cut = f"in windows of {rows:,} {self.unit}, {hop:,} apart" if rows > 1 else "a row each"
        return f"{cut}. {self.details}"


def open_tables(files: Files, paths: Sequence[Path], graph: Graph) -> Iterator[Recording]:
    """The first table in the alphabet sets the columns' order for all."""
    from mpplanner.simulation.data.tables import NumberTable

    name, columns = _sole_input(graph.inputs), listed(files.columns)
    label_columns = listed(files.label_column) if files.labels is None else None
    settings = columns, label_columns, files.decimal, listed(files.classes)
    first = NumberTable.open(min(paths), *settings)
    window = WindowShape.of(graph, name, len(first.inputs))
    if window is None:
        raise DataError(
            f"{min(paths)} has {len(first.inputs)} column(s) of inputs, which do not fill the "
            f"model's input of shape {graph.tensors[name].shape}. {first.described()} Choose the "
            "inputs with --columns, and the labels with --label-column."
        )
    if window.is_flattened and columns is None:
        cautions.warn(
            f"The model's input is flat, so it is filled with {window.rows:,} rows of "
            f"{window.columns} columns, one row after another. --columns confirms that."
        )
    wanted = [*map(folded, first.names)]
    for path in paths:
        table = NumberTable.open(path, *settings)
        names = [*map(folded, table.names)]
        if columns is None and names != wanted:
            if sorted(names) != sorted(wanted):
                raise DataError(
                    f"{path} has other columns than {min(paths)}. {table.described()} Choose "
                    "those that all tables share with --columns."
                )
            table = replace(table, inputs=tuple(table.inputs[names.index(x)] for x in wanted))
        for column, *units in zip(first.names, first.units, table.units, strict=False):
            if all(units) and len({re.sub(r"[\W_]", "", folded(x)) for x in units}) > 1:
                raise DataError(
                    f"{column!r} is in {units[0]} in {min(paths)}, but in {units[1]} in {path}. "
                    "Save all tables in the model's units."
                )
        if window.rows > 1 or graph.states:
            table.check_time()
        blocks = _scaled(table.blocks(), files)
        yield Recording(name, window, blocks, "rows", first.described())


def open_sounds(files: Files, paths: Sequence[Path], graph: Graph) -> Iterator[Recording]:
    from mpplanner.simulation.data import sounds

    rates = [graph.tensors[name] for name in graph.inputs if _RATE_INPUT.fullmatch(name)]
    name = _sole_input([x for x in graph.inputs if not _RATE_INPUT.fullmatch(x)] or graph.inputs)
    tensor = graph.tensors[name]
    channels = (1, sounds.channels_of(paths[0]))
    window = next(filter(None, (WindowShape.of(graph, name, x) for x in channels)), None)
    if window is None:
        raise DataError(
            f"The model's input has the shape {tensor.shape}, so it takes features of a sound and "
            "not its samples. Give --preprocess file.py:function, to make them as in training."
        )
    rate = files.rate or sounds.likely_rate(window.rows)
    for path in paths:
        sounds.check_rate(path, rate, is_stated=files.rate is not None)
    others = {x.name: np.full(x.shape, rate, x.dtype) for x in rates}
    dtype = "float32" if tensor.is_real else tensor.dtype
    for path in paths:
        blocks = _padded(sounds.sound_blocks(path, window, dtype), window.rows)
        details = f"The rate is {rate:,} Hz."
        yield Recording(name, window, _scaled(blocks, files), "audio samples", details, others)


def _sole_input(names: Sequence[str]) -> str:
    if len(names) > 1:
        raise DataError(
            f"The model has the inputs {', '.join(names)}, and a table or a sound fills "
            "only one. Name any state with --state, or give --preprocess a function that "
            "returns them all by name."
        )
    return names[0]


def _scaled(blocks: Iterable[Rows], files: Files) -> Iterator[Rows]:
    return (replace(block, values=files.normalization(block.values)) for block in blocks)


def _padded(blocks: Iterable[Rows], length: int) -> Iterator[Rows]:
    """A clip that is shorter than a window ends in silence."""
    for block in blocks:
        length -= len(block)
        yield block
    if length > 0:
        yield Rows(np.zeros((length, block.values.shape[1]), np.float32))
