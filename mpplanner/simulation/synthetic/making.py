"""Made-up samples for a model: drafts, improved with what it holds."""

from __future__ import annotations

import math

import numpy as np
import torch

from mpplanner.errors import DataError
from mpplanner.graph import ops
from mpplanner.graph.model import Graph, Kind
from mpplanner.simulation.data.binding import Batch, Origin
from mpplanner.simulation.program import Program
from mpplanner.simulation.synthetic.inputs import InputModel, input_models
from mpplanner.simulation.synthetic.knowledge import Knowledge
from mpplanner.simulation.synthetic.matching import convincing, matched
from mpplanner.simulation.synthetic.scaling import fitted
from mpplanner.simulation.synthetic.settings import Synthetic

# Work is counted in MACs, so that the samples do not depend on the computer's speed.
_MACS_PER_ELEMENT = 100  # of an activation, for its passes through memory
_WORK = 1.5e11  # up to which a small model gets more than the least samples and steps
_LEAST_SAMPLES, _MOST_SAMPLES = 128, 256
_LEAST_STEPS, _MOST_STEPS = 6, 24
_STREAMS = 16
_CONVINCING = 0.25  # of the samples, where the model holds no statistics
_GROUP_ELEMENTS, _LARGEST_GROUP = 2**27, 64  # whose activations are kept for one backward pass


def made_up(
    program: Program, settings: Synthetic, known: Knowledge, scores: str | None, most: int
) -> Batch:
    """`scores` names the class scores, before any softmax."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        models = _ranged(program, settings, known)
        if program.graph.states:
            return _streams(models, known, most)
        is_adjustable = any(x.is_adjustable for x in models.values())
        is_matched = is_adjustable and (known.moments or known.ranges)
        random, groups = np.random.default_rng(0), []
        count, together, steps = _effort(program.graph, most)
        for start in range(0, count, together):
            size = min(together, count - start)
            group = {n: np.stack([x.draft(random) for _ in range(size)]) for n, x in models.items()}
            if is_matched:
                classes = None
                if scores is not None:
                    drawn = random.integers(program.graph.tensors[scores].elements, size=size)
                    classes = (scores, drawn)
                group = matched(program, models, known, group, steps, classes)
            elif is_adjustable and scores is not None:
                some = random.permutation(size)[: math.ceil(_CONVINCING * size)]
                drawn = random.integers(program.graph.tensors[scores].elements, size=len(some))
                drafts = {name: stack[some] for name, stack in group.items()}
                for name, stack in convincing(
                    program, models, drafts, steps, (scores, drawn)
                ).items():
                    group[name][some] = stack
            groups.append(group)
    stacks = {name: np.concatenate([group[name] for group in groups]) for name in models}
    origin = Origin(_described(models, known, bool(is_matched)), is_synthetic=True)
    return Batch(stacks, order="listed", origin=origin)


def _streams(models: dict[str, InputModel], known: Knowledge, most: int) -> Batch:
    random, steps = np.random.default_rng(0), max(1, min(most, _MOST_SAMPLES) // 2)
    stacks = {
        name: np.stack([model.stream(random, steps) for _ in range(_STREAMS)])
        for name, model in models.items()
    }
    return Batch(stacks, order="listed", origin=Origin(_described(models, known, False), True))


def _effort(graph: Graph, most: int) -> tuple[int, int, int]:
    """How many samples, how many of them at once, and how many steps for each."""
    elements = sum(x.elements for x in graph.tensors.values() if x.kind is Kind.ACTIVATION)
    work = sum(ops.macs(graph, node) for node in graph.nodes) + _MACS_PER_ELEMENT * elements
    count = int(np.clip(_WORK / work / _MOST_STEPS, _LEAST_SAMPLES, _MOST_SAMPLES))
    steps = int(np.clip(_WORK / work / count, _LEAST_STEPS, _MOST_STEPS))
    together = 2 ** int(np.log2(np.clip(_GROUP_ELEMENTS / elements, 1, _LARGEST_GROUP)))
    return min(count, most), together, steps


def _ranged(program: Program, settings: Synthetic, known: Knowledge) -> dict[str, InputModel]:
    models = input_models(program.graph, settings, known)
    models = {
        n: fitted(x, program, known.moments) if x.basis is None else x for n, x in models.items()
    }
    for name, model in models.items():
        if model.basis is None:
            named = f"{name}=" if len(models) > 1 else ""
            ends = f"{{{name!r}: (0, 1)}}" if named else "(0, 1)"
            raise DataError(
                f"Nothing in the model says what values its input {name!r} takes, so no samples "
                f"can be made up. Give the lowest and the highest, as in --input-range {named}0,1 "
                f"or mpplanner.Synthetic({ends})."
                + " For pictures, --scale, --mean and --std as in training do as well."
                * (model.kind == "pictures")
            )
    return models


def _shown(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"


def _described(models: dict[str, InputModel], known: Knowledge, is_matched: bool) -> str:
    inputs = "; ".join(
        f"{x.kind} from {_shown(x.low.min())} to {_shown(x.high.max())}, {x.basis}"
        for x in models.values()
        if x.kind != "constant"
    )
    held = "batch norms' statistics" if known.moments else "quantized file's ranges"
    return f"Made up: {inputs}." + f" They were fitted to the {held}." * is_matched
