"""How much an error in the state costs the calls that follow.

Scores look at one call. Probes of the outputs of many calls, taken back through time, say how large
a gradient the state's successor must be given to stand for all those calls.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from mpplanner.graph.model import Kind
from mpplanner.planning.fidelity.objective import Head
from mpplanner.simulation.chunks import on_device
from mpplanner.simulation.data.samples import Samples
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.stream_samples import StreamStore
from mpplanner.simulation.streaming import Streamer

_MOST_WINDOWS, _MOST_STEPS = 16, 96
_MOST_NODES = 8192  # that are run in a row


def state_gradients(
    program: Program, heads: Sequence[Head], samples: Samples, memory: float, seed: int
) -> Values:
    """For each successor of a state, the root mean square of that gradient at each element."""
    graph = program.graph
    if not isinstance(samples.held_out, StreamStore):
        return {}
    size = 8 * sum(x.elements for x in graph.tensors.values() if x.kind is not Kind.CONSTANT)
    longest = max(map(len, samples.held_out.seen))
    steps = max(2, min(_MOST_STEPS, longest, int(memory / size), _MOST_NODES // len(graph.nodes)))
    count = max(1, min(_MOST_WINDOWS, int(memory / size / steps)))
    windows = _windows(samples.held_out, count, steps)
    streamer = Streamer(program, (head.tensor for head in heads))
    generator = torch.Generator().manual_seed(seed)
    real = [name for name in graph.states.values() if graph.tensors[name].is_real]
    state, entered, loss = streamer.start(count), [], torch.zeros((), device=program.device)
    with torch.inference_mode(False), torch.enable_grad():
        for step in range(steps):
            # A tensor of its own has no gradient but that of the later calls.
            own = {x: state[x].clone() for x in real}
            entered.append([x if x.requires_grad else x.requires_grad_() for x in own.values()])
            inputs = on_device(program, {name: x[step] for name, x in windows.items()})
            results, state = streamer.run(inputs, {**state, **own})
            for head in heads:
                stack = results[head.tensor]
                loss = loss + (stack * head.probe(stack.detach(), generator)).sum()
        if not loss.requires_grad:
            return {}
        early = entered[1 : max(2, steps // 2)]  # which have calls enough after them
        tensors = [x for each in early for x in each]
        found = torch.autograd.grad(loss, tensors, allow_unused=True, materialize_grads=True)
    sizes = {
        name: torch.cat(found[index :: len(real)]).nan_to_num(0, 0, 0).square().mean(0).sqrt()
        for index, name in enumerate(real)
    }
    return {computed: sizes[name] for computed, name in graph.states.items() if name in sizes}


def _windows(store: StreamStore, count: int, steps: int) -> dict[str, np.ndarray]:
    """(steps, count, *shape), from places all over the streams. A short one goes round again."""
    taken = []
    for place in (np.arange(count) + 0.5) / count * len(store.seen):
        stream = store.seen[int(place)]
        start = int(place % 1 * max(0, len(stream) - steps))
        taken.append((stream, (start + np.arange(steps)) % len(stream)))
    return {
        name: np.stack([stream.inputs[name][rows] for stream, rows in taken], 1)
        for name in store.seen[0].inputs
    }
