"""Faster matrix products on the CPU, for the stages that only gather statistics."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import torch

from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Node
from mpplanner.simulation.program import Program, Values

_FEWEST_MACS = 10**9  # of a model; a smaller one is quick anyway, and keeps one plan on any CPU
_FEWEST_COLUMNS = 128  # of a layer; with fewer, converting takes what multiplying saves
_MOST_ERROR = 0.04  # of an output's spread; at 0.046, ResNet-50's plan had a seventh more KL


@contextlib.contextmanager
def onednn_products() -> Iterator[None]:
    """Have oneDNN multiply float32 matrices, wherever it then keeps their precision.

    Its products are over twice as fast as MKL's on AMD's processors. PyTorch hands them over only
    with leave to round to bfloat16, which oneDNN takes only where there are matrix units.
    """
    with _precision("bf16") if _keeps_precision() else contextlib.nullcontext():
        yield


def small_products() -> contextlib.AbstractContextManager[None]:
    """Within `onednn_products`, for many small ones: oneDNN takes longer to start each."""
    return _precision("ieee")


def in_bfloat16(program: Program, chunks: Iterable[tuple[Values, Values]]) -> Program:
    """With its large layers in bfloat16, if the CPU has that and the outputs stay near the exact
    ones. `chunks` has the inputs and those outputs of a few samples."""
    graph = program.graph
    large = {node.name: ops.macs(graph, node) for node in graph.nodes if _is_large(graph, node)}
    if sum(large.values()) < _FEWEST_MACS or program.device.type != "cpu" or not _has_bfloat16():
        return program
    steps = tuple(
        replace(step, function=partial(_rounded, step.function)) if step.node in large else step
        for step in program.steps
    )
    fast = replace(program, steps=steps)
    pairs = [(fast.run(inputs, wanted=list(exact)), exact) for inputs, exact in chunks]
    found, exact = zip(*pairs, strict=True)
    joined = ([torch.cat([x[name] for x in side]) for side in (found, exact)] for name in exact[0])
    return fast if all(_is_near(*pair) for pair in joined) else program


@contextlib.contextmanager
def _precision(name: str) -> Iterator[None]:
    products = cast(Any, torch.backends.mkldnn).matmul
    given, products.fp32_precision = products.fp32_precision, name
    try:
        yield
    finally:
        products.fp32_precision = given


@cache
def _keeps_precision() -> bool:
    matrix = torch.full((256, 256), 1 + 2.0**-12)
    with _precision("bf16"), torch.autocast("cpu", enabled=False):
        return bool((matrix @ torch.eye(256)).equal(matrix))


def _has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def _is_large(graph: Graph, node: Node) -> bool:
    if node.op not in ("conv", "linear") or node.attrs.get("groups", 1) > 1:
        return False
    return ops.macs(graph, node) >= _FEWEST_COLUMNS * graph.tensors[node.outputs[0]].elements


def _rounded(function: Callable[..., Any], *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
    results = function(*(x.bfloat16() if x.is_floating_point() else x for x in tensors))
    return [x.float() for x in ([results] if isinstance(results, torch.Tensor) else results)]


def _is_near(found: torch.Tensor, exact: torch.Tensor) -> bool:
    exact = exact.float()
    spread = (len(exact) * exact.var(0, correction=0).sum()).sqrt()
    return bool(torch.dist(found.float(), exact) <= _MOST_ERROR * spread)
