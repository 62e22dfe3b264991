"""What the fused recurrent kernels share: their products are those of a dense layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from mpplanner.device.c.calls import Call, Fields, InScratch
from mpplanner.device.tensors import BoundTensor


def in_scratch(offset: int = 0) -> Fields:
    """Codes of 16 bits, as an `mp_tensor`."""
    return {"constant": None, "offset": InScratch(offset), "bits": 16}


def wide_row(count: int, scale: float) -> BoundTensor:
    return BoundTensor((1, count), "int16", 16, np.array([scale], np.float32))


def repeated_work(calls: Iterable[Call], times: int) -> Mapping[str, float]:
    """That of calls which another kernel makes."""
    work = Counter[str]()
    for call in calls:
        work.update({name: times * count for name, count in {"call": 1, **call.work}.items()})
    return work
