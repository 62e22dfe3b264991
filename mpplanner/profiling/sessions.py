"""Timing an ONNX model in ONNX Runtime, whole and by layer."""

from __future__ import annotations

import json
import statistics
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from mpplanner.profiling.clock import Runs, repeat
from mpplanner.profiling.tagging import Tagged

_MOST_EVENTS = 20_000  # each takes a kilobyte of the runtime's trace
_PEAK = "mem_in_use_peak"

Event = Mapping[str, Any]


def open_session(content: bytes, threads: int, trace: Path | None = None) -> Any:
    """`trace` is a folder for the runtime's own profile, and for the graph as it optimized it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    if trace is not None:
        options.enable_profiling = True
        options.profile_file_prefix = str(trace / "trace")
        options.optimized_model_filepath = str(trace / "optimized.onnx")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True, eq=False)
class SessionTimer:
    """Only one session is open at a time: an idle one's threads spin, and would slow the other."""

    model: Tagged
    threads: int
    seconds: float

    def measure(self, inputs: list[np.ndarray], by_layer: bool) -> Runs:
        """`inputs` are batches, in the order of the model's inputs."""
        feeds = {
            each.name: array.astype(_dtype(each), order="C")
            for each, array in zip(self.model.proto.graph.input, inputs, strict=True)
        }
        session = open_session(self._content, self.threads)
        durations = repeat(lambda: session.run(None, feeds), self.seconds)
        session = None
        runs, optimized = self._trace(feeds, by_layer)
        peaks = [int(event["args"][_PEAK]) for event in runs[-1] if _PEAK in event["args"]]
        layers = _by_layer(runs, self.model.owners(optimized)) if by_layer else {}
        return Runs(durations, max(peaks, default=None), layers)

    @cached_property
    def _content(self) -> bytes:
        return self.model.proto.SerializeToString()

    def _trace(
        self, feeds: Mapping[str, np.ndarray], repeated: bool
    ) -> tuple[list[list[Event]], onnx.GraphProto]:
        """The kernels of each run after the warm-up, and the graph that they belong to."""
        with tempfile.TemporaryDirectory() as folder:
            session = open_session(self._content, self.threads, Path(folder))
            most = _MOST_EVENTS // max(1, len(self.model.proto.graph.node))
            try:
                count = 1
                if repeated:
                    count = len(repeat(lambda: session.run(None, feeds), self.seconds, most))
                else:  # the second run is the first to follow the runtime's memory plan
                    session.run(None, feeds)
                    session.run(None, feeds)
            finally:
                trace = Path(session.end_profiling())
            events = json.loads(trace.read_text("utf-8", "replace"), strict=False)
            return _runs(events)[-count:], onnx.load(Path(folder) / "optimized.onnx").graph


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _runs(events: list[Event]) -> list[list[Event]]:
    """Events are listed as they end, so a run's own event follows those of its kernels."""
    runs: list[list[Event]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith("_kernel_time"):
            runs[-1].append(event)
    return runs[:-1]


def _by_layer(runs: list[list[Event]], owners: Mapping[str, str]) -> dict[str, float]:
    """Kernels inside a loop or a branch have no owner: their time is in that of its node."""
    totals: list[Counter[str]] = [Counter() for _ in runs]
    for total, kernels in zip(totals, runs, strict=True):
        for event in _outermost(kernels):
            total[owners.get(event["name"].removesuffix("_kernel_time"), "")] += event["dur"]
    return {name: statistics.median(total[name] for total in totals) / 1e6 for name in totals[0]}


def _outermost(kernels: list[Event]) -> list[Event]:
    outer: list[Event] = []
    for event in reversed(kernels):
        if not outer or event["ts"] < outer[-1]["ts"]:
            outer.append(event)
    return outer
