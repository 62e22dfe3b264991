"""State of which a few elements run away, as some cells of a trained LSTM do.

They count up into the hundreds, far beyond where the model can tell the difference. A range that
holds them has steps too coarse for all the others, even at 16 bits. Scores cannot choose a range,
since what clipping costs shows only many calls later. So each is tried on a stream.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from mpplanner._util import cautions
from mpplanner.hardware.choices import ActivationChoice, Candidates
from mpplanner.planning.fidelity.objective import Head
from mpplanner.simulation.chunks import on_device
from mpplanner.simulation.data.samples import Samples, SampleStore
from mpplanner.simulation.program import Program
from mpplanner.simulation.stream_data import Stream
from mpplanner.simulation.stream_samples import StreamStore, run_streams
from mpplanner.simulation.streaming import Streamer

_RUNAWAY = 16  # times the furthest that the median element goes
_MOST_TRIED, _RATIO = 12, 2.0  # bounds, each so many times the next
_CLEARLY_BETTER, _HARMLESS = 0.7, 0.015**2
_SPARE = 2  # that a 16-bit range leaves beyond what calibration saw
_TERM_STEP = 0.9  # a device first rounds the part that is kept, on a grid of its own
_STEPS_AT_ONCE = 32
_FEWEST_STEPS, _GROWTH, _HARMFUL = 16, 1.3, 0.05**2


def bound_runaways(
    program: Program, candidates: Candidates, heads: Sequence[Head], samples: Samples
) -> None:
    """Clip such state in the samples. All ranges that follow from it are then as narrow."""
    if not isinstance(samples.held_out, StreamStore):
        return
    for name in program.graph.states.values():
        choice = candidates.choice_of.get(name)
        if not isinstance(choice, ActivationChoice) or not choice.accumulates:
            continue
        reach = np.max([np.abs(x[name]).max(0) for x in samples.calibration.chunks(64)], 0)
        top, usual = float(reach.max()), float(np.median(reach))
        if top > _RUNAWAY * usual > 0:
            bounds = [x for n in range(_MOST_TRIED) if (x := top / _RATIO**n) > usual]
            stream = max(samples.held_out.seen, key=len)
            losses = _losses(program, heads, stream, name, bounds)
            # The widest that does about as well as any, since other streams will go further.
            enough = max(min(losses) / _CLEARLY_BETTER, _HARMLESS)
            best = next(x for x, loss in zip(bounds, losses, strict=True) if loss <= enough)
            for store in samples.stores:
                _clip(store, name, best)
        if (late := samples.held_out.late_peaks.get(name)) and len(late) >= _FEWEST_STEPS:
            _warn_if_growing(program, heads, late, name)


def _warn_if_growing(program: Program, heads: Sequence[Head], stream: Stream, state: str) -> None:
    """No range holds a count. If that of half a stream harms the rest, longer runs fail too."""
    found = run_streams(program, Streamer(program, [state]), [stream])
    reach = torch.cat([x[state].reshape(len(at), -1).abs().amax(1) for at, x in found])
    half, top = float(reach[: len(reach) // 2].max()), float(reach.max())
    if (
        top > _GROWTH * half > 0
        and _losses(program, heads, stream, state, [half / _SPARE])[0] > _HARMFUL
    ):
        cautions.warn(
            f"The state {state!r} still grows where the streams end: to {half:.3g} in half of "
            f"{len(stream):,} calls, and to {top:.3g} in all. Its range holds little more, and "
            "longer runs go wrong. Reset the device that often, or give streams as long as a run."
        )


@torch.no_grad()
def _losses(
    program: Program, heads: Sequence[Head], stream: Stream, state: str, bounds: Sequence[float]
) -> list[float]:
    """The outputs' relative squared error with each bound. They run side by side, after the float
    model."""
    count, rank = 1 + len(bounds), len(program.graph.tensors[state].shape)
    steps = torch.tensor(bounds, device=program.device).reshape(-1, *[1] * rank) * _SPARE / 2**15
    (successor,) = (name for name, fed in program.graph.states.items() if fed == state)

    def rounded(name: str, stack: torch.Tensor) -> torch.Tensor:
        if name != successor:
            return stack
        exact, others = stack.unflatten(0, (-1, count)).split([1, len(bounds)], 1)
        for step in (_TERM_STEP * steps, steps):
            others = (others / step).round() * step
        others = others.clamp(-(2**15) * steps, 2**15 * steps)
        return torch.cat([exact, others], 1).flatten(0, 1)

    streamer = Streamer(program, (head.shown for head in heads), observe=rounded)
    carried, sums = streamer.start(count), torch.zeros(len(heads), count)
    for start in range(0, len(stream), _STEPS_AT_ONCE):
        taken = stream.cut(start, start + _STEPS_AT_ONCE).inputs.items()
        inputs = on_device(program, {name: x.repeat(count, 0) for name, x in taken})
        results, carried = streamer.run(inputs, carried)
        for row, head in zip(sums, heads, strict=True):
            found = results[head.shown].reshape(-1, count, results[head.shown][0].numel()).cpu()
            row[0] += (found[:, 0] - found[:, 0].mean()).square().sum()
            row[1:] += (found[:, 1:] - found[:, :1]).square().sum((0, 2))
    return (sums[:, 1:] / sums[:, :1].clamp(min=1e-30)).sum(0).nan_to_num(np.inf).tolist()


def _clip(store: SampleStore, name: str, bound: float) -> None:
    for row, stacks in enumerate(store.chunks(1)):
        sample = {key: stack[0] for key, stack in stacks.items()}
        store.put(row, sample | {name: sample[name].clip(-bound, bound)}, store.labels[row])
