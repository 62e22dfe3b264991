"""The order and the arena that a file is shipped with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mpplanner.device.c.rows import Stretch
from mpplanner.errors import FailedCheckError
from mpplanner.export import NOT_WRITTEN
from mpplanner.resources import validate
from mpplanner.resources.usage import Usage


def order(usage: Usage) -> list[str]:
    """The operators' names."""
    return [usage.model.steps[index].name for index in usage.schedule.order]


def offsets(usage: Usage) -> dict[str, int]:
    """The place of each buffer and block of scratch, once the validator has found no fault."""
    alignment = usage.model.candidates.tpc.storage.activation_alignment
    _refuse(validate.faults(usage.flow, usage.schedule.order, usage.arena, alignment))
    names = (term.name for term in usage.model.buffers)
    places = zip(names, usage.arena.offsets, strict=True)
    return {name: offset for name, offset in places if name not in usage.model.unplaced}


def check_rows(stretch: Stretch, rings: Mapping[str, tuple[int, int, int]]) -> None:
    _refuse(validate.row_faults(stretch, rings))


def _refuse(faults: Iterable[str]) -> None:
    for fault in faults:
        raise FailedCheckError(f"In the arena, {fault}. {NOT_WRITTEN} Report this as a bug.")
