"""A .tflite file with the same outputs, in stripes where its arena would not fit."""

from __future__ import annotations

from functools import cache

from mpplanner.device.program import BoundProgram
from mpplanner.device.tflite.serializing import serialize
from mpplanner.device.tflite.stripe_options import options
from mpplanner.device.tflite.stripes import Striping, striped
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.planning.exact.repacking import file_usage, repacked
from mpplanner.readers.tflite.reader import TFLiteSource, from_bytes
from mpplanner.resources.meter import Meter
from mpplanner.resources.striping import (
    beside_stripes,
    computed_in_order,
    fastest_within,
    takes_stripes,
)
from mpplanner.resources.usage import Ceilings


def within(
    ceilings: Ceilings, source: TFLiteSource, program: BoundProgram, tpc: TargetPlatformCapabilities
) -> tuple[TFLiteSource, tuple[str, ...]]:
    """`source` is the repacked file of `program`. It stays if it fits, or if nothing is smaller.

    With the file come notes on what was changed.
    """
    if not takes_stripes(tpc) or not ceilings:
        return source, ()
    if (whole := file_usage(source, tpc)).excess(ceilings) <= 0:
        return source, ()

    @cache
    def written(striping: Striping) -> TFLiteSource:
        file = from_bytes(serialize(striped(program, striping)), source.graph.name)
        return repacked(file, tpc, keeps_order=True)

    types = {name: x.dtype for name, x in program.operands.items() if x.codes is None}
    offered = options(program, computed_in_order(whole), types)
    ceilings = beside_stripes(ceilings, tpc, Meter(whole.model).operators)
    chosen = fastest_within(ceilings, whole, offered, cache(lambda x: file_usage(written(x), tpc)))
    return (written(chosen), tuple(chosen.notes)) if chosen else (source, ())
