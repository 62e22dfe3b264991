"""The pools that PyTorch's ONNX exporter lacks or gets wrong, as ops that it writes well."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from mpplanner.readers.onnx.operators.windows import pad_last_axes, slides
from mpplanner.readers.pytorch import aten
from mpplanner.readers.pytorch.recording import ByName
from mpplanner.simulation.program import Step

_AVERAGE: dict[int, Callable[..., Any]] = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}
_MAX: dict[int, Callable[..., Any]] = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}


def exportable(step: Step) -> Step:
    """A step with the same result."""
    invocation: Any = step.function
    call = getattr(invocation, "function", None)
    name = aten.name_of(call.target) if isinstance(call, ByName) else ""
    if name not in _STAND_INS or invocation.kept != (0,):  # a max pool's indices may be wanted
        return step
    stand_in = functools.partial(_STAND_INS[name], call, int(name[-2]))
    return replace(step, function=replace(invocation, function=stand_in))


def _per_axis(given: Any, rank: int) -> list[int]:
    sizes = [given] if isinstance(given, int) else list(given)
    return sizes * (rank // len(sizes))


def _with_divisor(call: ByName, rank: int, /, **arguments: Any) -> torch.Tensor:
    """The exporter ignores `divisor_override`."""
    x, divisor = arguments["self"], arguments.get("divisor_override")
    if divisor is None:
        return call(**arguments)
    kernel = _per_axis(arguments["kernel_size"], rank)
    strides = _per_axis(arguments["stride"] or kernel, rank)
    pads, ceil_mode = _per_axis(arguments["padding"], rank) * 2, arguments["ceil_mode"]
    axes = slides(x.shape[-rank:], kernel, strides=strides, pads=pads, ceil_mode=ceil_mode)
    padded = pad_last_axes(x, [(axis.before, max(0, axis.overhang)) for axis in axes])
    return _AVERAGE[rank](padded, kernel, strides) * (math.prod(kernel) / divisor)


def _adaptive(is_max: bool, call: ByName, rank: int, /, **arguments: Any) -> torch.Tensor:
    """A plain pool where the windows are alike, else each window by itself, axis after axis."""
    x, counts = arguments["self"], _per_axis(arguments["output_size"], rank)
    if math.prod(counts) == 1:
        return call(**arguments)
    pairs = list(zip(x.shape[-rank:], counts, strict=True))
    if all(size % count == 0 for size, count in pairs):
        return (_MAX if is_max else _AVERAGE)[rank](x, [size // count for size, count in pairs])
    reduce: Callable[..., torch.Tensor] = torch.amax if is_max else torch.mean
    for axis, (size, count) in enumerate(pairs, start=-rank):
        spans = [(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
        if count != size:
            windows = (x.narrow(axis, start, end - start) for start, end in spans)
            x = torch.cat([reduce(window, axis, keepdim=True) for window in windows], axis)
    return x


_STAND_INS: dict[str, Callable[..., torch.Tensor]] = {
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _with_divisor),
    **{f"adaptive_max_pool{rank}d": functools.partial(_adaptive, True) for rank in _MAX},
    **dict.fromkeys(
        ("adaptive_avg_pool3d", "_adaptive_avg_pool3d"), functools.partial(_adaptive, False)
    ),
}
