"""A model with state as it stands, run through whole streams."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from mpplanner.device.ports import with_ports_as_state
from mpplanner.device.program import BoundProgram
from mpplanner.device.reference import ProgramRun
from mpplanner.errors import ModelError
from mpplanner.planning.exact.model import is_quantized
from mpplanner.readers.adapting import adapted
from mpplanner.readers.source import Source
from mpplanner.readers.states import fed_back
from mpplanner.readers.tflite.reader import TFLiteSource
from mpplanner.simulation.data.binding import Batch, is_array, to_numpy
from mpplanner.simulation.stream_data import Stream, read_streams
from mpplanner.simulation.stream_samples import run_streams
from mpplanner.simulation.streaming import Streamer, check_streams
from mpplanner.tools.grading.module import FileModule, in_float
from mpplanner.tools.grading.runners import Engine, FileRunner, Stacks, in_integers, loaded

Labels = Sequence[int | None]


@dataclass(frozen=True)
class StreamRunner:
    """source: the float form, whose inputs and outputs lack the state.

    program: the integers of a quantized file, which `file` runs over one stream.
    """

    source: Source
    program: BoundProgram | None = None
    file: FileRunner | None = None

    @classmethod
    def of(cls, source: Source, states: Mapping[str, str]) -> StreamRunner:
        if source.graph.states:
            return cls(source)
        plain = adapted(source.in_float(), states, writes_out=False)
        if not is_quantized(source.graph):
            return cls(plain)
        if not isinstance(source, TFLiteSource):
            raise ModelError(
                f"{source.graph.name} is quantized and has state, which is run only in a .tflite "
                "file. Measure the float model."
            )
        fed = {at: source.graph.inputs.index(x) for at, x in fed_back(source, states).items()}
        program = with_ports_as_state(loaded(source), fed) if fed else loaded(source)
        return cls(plain, program, in_integers(source, program))

    @property
    def engine(self) -> Engine:
        return self.file.engine if self.file else "pytorch"

    def streams(self, batches: Iterable[tuple[str, Batch]], most: int) -> list[Stream]:
        decoded = ((where, self._decoded(batch)) for where, batch in batches)
        return read_streams(decoded, self.source.graph, most)

    def run(self, streams: Sequence[Stream], output: str) -> Iterator[tuple[Labels, np.ndarray]]:
        """The labels of some steps, and that output there."""
        if self.file is None:
            program = self.source.program()
            for places, found in run_streams(program, Streamer(program, [output]), streams):
                yield [streams[x].labels[step] for x, step in places], to_numpy(found[output])
            return
        for stream in streams:
            self.file.check_range(stream.inputs)
            yield stream.labels, self.file.run(stream.inputs)[output]

    def module(self) -> torch.nn.Module:
        if self.file is None or self.program is None:
            return in_float(self.source)
        return _CarryingModule(self.file, self.program).eval()

    def _decoded(self, batch: Batch) -> Batch:
        """An array in the input's own integer type holds codes."""
        if self.file is None:
            return batch
        arguments = dict(batch.arguments)
        for name in self.file.graph.inputs:
            if is_array(arguments.get(name)):
                array = to_numpy(arguments[name])
                if array.dtype == self.file.graph.tensors[name].dtype:
                    arguments[name] = self.file.real(name, array)
        return replace(batch, arguments=arguments)


class _CarryingModule(FileModule):
    """Each row of a batch is a stream that goes on from call to call, until `reset`."""

    def __init__(self, runner: FileRunner, program: BoundProgram) -> None:
        super().__init__(replace(runner, compute=self._invoke))
        self._program = program
        self._running: tuple[int, ProgramRun] | None = None

    def reset(self) -> None:
        self._running = None

    def _invoke(self, stacks: Stacks) -> Stacks:
        program = self._program
        given = [stacks[port.name] for port in program.inputs]
        self._running = self._running or (len(given[0]), ProgramRun(program, len(given[0])))
        check_streams(self._running[0], len(given[0]))
        results = self._running[1].invoke(given)
        return {port.name: x for port, x in zip(program.outputs, results, strict=True)}
