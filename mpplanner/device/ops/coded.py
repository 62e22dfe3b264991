"""A layer's call where its weights are entropy-coded. They are decoded into scratch as it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mpplanner._util.units import round_up
from mpplanner.device import rans
from mpplanner.device.c.calls import WORD, Call, FlashArray, InScratch, Routine
from mpplanner.device.ops.layers import Requantization
from mpplanner.device.tensors import BoundTensor


def coded_call(
    plain: Call,
    weights: BoundTensor,
    finish: Requantization,
    *,
    words: int,
    ordered: Callable[[], np.ndarray],
    chunk: int,
    runs: int = 1,
) -> Call:
    """`plain` is the call for 8 bits, with the scratch for the weights that it uses at once.

    `ordered` gives the codes of so many `words`, in the kernel's order. The rows of `chunk`
    channels are held at a time, and all is decoded in each of the `runs`.
    """
    table = rans.CodeTable.of(rans.histogram(weights.values, WORD * words))

    def encoded() -> np.ndarray:
        codes = ordered().ravel()
        return np.frombuffer(table.encoded(np.pad(codes, (0, WORD * words - codes.size))), np.uint8)

    given, chunk, channels = plain.fields["requantization"], round_up(chunk, 4), len(finish.bias)
    kind, records = finish.records(given["channels"].make, given["shifts"].make)
    layer = {
        **plain.fields,
        "weights": FlashArray("uint8", table.size, encoded, is_weights=True),
        "requantization": {**given, "channels": records, "shifts": None},
    }
    coding = {
        "expand": Routine(f"mp_expand_{kind}"),
        "scratch": InScratch(plain.scratch),
        "chunk": chunk,
    }
    work = {
        "decode.start": 1,
        "decode.code": WORD * words,
        "decode.outlier": table.outliers,
        "decode.symbol": table.highest - table.lowest + 1,
        f"expand.{kind}": channels,
    }
    return Call(
        f"{plain.kernel}_coded",
        {"layer": layer, "coding": coding},
        {**plain.work, **{name: runs * count for name, count in work.items()}},
        plain.scratch + WORD * rans.SLOTS + chunk * (WORD * given["words"] + 1),
        runs,
    )


def numbers(values: Sequence[tuple[int, int]]) -> FlashArray:
    """For `mp_read_numbers`. Each comes with the largest size that it might have had."""
    lengths = [(abs(int(largest)).bit_length() + 7) // 7 for _, largest in values]
    data = [
        int(value) >> 7 * left & 127 | 128 * (left > 0)
        for (value, _), length in zip(values, lengths, strict=True)
        for left in reversed(range(length))
    ]
    return FlashArray.of(data, "uint8")


def stream_bytes(calls: Sequence[Call]) -> int:
    return sum(array.size for call in calls for array in call.arrays if array.is_weights)


def with_stream_bytes(calls: Sequence[Call], size: int, rate: float) -> list[Call]:
    """One operator's, to be costed as if its codes took `size` bytes. The first has them all."""
    return [_resized(call, size * (at == 0), rate) for at, call in enumerate(calls)]


def _resized(call: Call, size: int, rate: float) -> Call:
    layer = call.fields.get("layer", call.fields)
    own = {**layer, "weights": replace(layer["weights"], count=size)}
    spread = 2 ** min(rate, 7)  # the rest is as in benchmarks/c_coding.py, roughly
    work = {
        **call.work,
        "decode.outlier": call.work["decode.code"] * 0.0006 * spread,
        "decode.symbol": call.work["decode.start"] * min(2 * spread, 128),
    }
    fields = own if layer is call.fields else {**call.fields, "layer": own}
    return replace(call, fields=fields, work=work)
