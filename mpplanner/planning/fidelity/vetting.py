"""What the float model shows about the samples and their labels, before any work on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from mpplanner._util import cautions
from mpplanner.graph.feedback import descendants
from mpplanner.graph.model import Graph
from mpplanner.planning.fidelity.objective import Head
from mpplanner.simulation.chunks import first_chunks
from mpplanner.simulation.data.codes import are_bytes
from mpplanner.simulation.data.labels import mismatch
from mpplanner.simulation.data.plausibility import Values, first_layers, span
from mpplanner.simulation.data.real_labels import labelled_output, stacked, unlike
from mpplanner.simulation.data.samples import Samples
from mpplanner.simulation.program import Program
from mpplanner.simulation.reference import FloatOutputs

_SAMPLES_FOR_SCALE = 16
_SAMPLES_FOR_LABELS = 256
_ADVISED_SAMPLES = 128


def vetted(
    samples: Samples, exact: FloatOutputs, weights: Values, heads: Sequence[Head]
) -> Samples:
    """The samples, without labels that the model does not bear out. Doubts become warnings."""
    program = exact.program
    with torch.no_grad():
        _warn_of_scale(samples, program, weights)
        _warn_of_unnamed_state(samples, program.graph)
        samples = _with_real_labels_vetted(samples, program)
        is_labelled = all(None not in store.labels for store in samples.stores)
        head = next((head for head in heads if head.class_axis), None)
        found = None
        if head is not None and (is_labelled or samples.is_prefix):
            found = _answers(samples, exact, head)
    if not samples.is_held_out:
        count = sum(map(len, samples.stores))
        cautions.warn(
            f"The data has {samples.different} different sample(s) among {count}, so the fidelity "
            "is not measured on held-out samples, and new inputs may fare far worse. Give about "
            f"{_ADVISED_SAMPLES} or more, each once."
        )
    if head is None or found is None:
        return samples
    answers, labels = found
    if samples.is_prefix and len(set(labels)) == 1:
        _warn_if_sorted(answers, program.graph.tensors[head.shown].shape[head.class_axis or 0])
    names = samples.origin.classes
    unusable = mismatch(np.array(labels), answers, names=names) if is_labelled else None
    return samples if unusable is None else samples.without_labels(unusable)


def _warn_of_scale(samples: Samples, program: Program, weights: Values) -> None:
    graph = program.graph
    layers = [(name, x) for name in graph.inputs for x in first_layers(graph, name, weights)]
    if not layers:
        return
    stacks = next(first_chunks(program, samples.calibration, _SAMPLES_FOR_SCALE))
    wanted = [x for _, layer in layers for x in layer.tensors]
    found = program.as_far_as(wanted).run(stacks, wanted=wanted)
    for name, layer in layers:
        given, read, made = (
            x.cpu().numpy() for x in (stacks[name], *(found[x] for x in layer.tensors))
        )
        if np.isfinite(read).all() and (misfit := layer.misfit(read, made, are_bytes(given))):
            cautions.warn(
                f"Input {name!r} spans {span(given)}, which is {misfit}. Check that the data is "
                "real values, not codes, and is preprocessed as in training "
                "(on the command line: --scale, --mean and --std)."
            )
            return


def _warn_of_unnamed_state(samples: Samples, graph: Graph) -> None:
    """Zeros are right for a sequence that stands alone, so only the user can tell."""
    for name in graph.inputs if len(graph.inputs) > 1 else ():
        tensor, later = graph.tensors[name], descendants(graph, [name])
        is_returned = any(graph.tensors[x].shape == tensor.shape for x in later & {*graph.outputs})
        chunks = (chunk for store in samples.stores for chunk in store.chunks(_SAMPLES_FOR_SCALE))
        if tensor.is_real and is_returned and not any(x[name].any() for x in chunks):
            cautions.warn(
                f"Input {name!r} is zero in every sample, and an output has its shape. The plan "
                "holds for zeros alone, and not if that output is fed back. If it is, search "
                f"again with --state OUTPUT={name} (states= in Python)."
            )


def _with_real_labels_vetted(samples: Samples, program: Program) -> Samples:
    store = samples.calibration
    labels = stacked(store.real_labels[:_SAMPLES_FOR_LABELS])
    if labels is None or (name := labelled_output(program.graph, labels.shape[1])) is None:
        return samples
    found = [program.run(x, wanted=[name])[name] for x in first_chunks(program, store, len(labels))]
    unusable = unlike(torch.cat(found).double().cpu().numpy(), labels)
    return samples if unusable is None else samples.without_labels(unusable)


def _answers(
    samples: Samples, exact: FloatOutputs, head: Head
) -> tuple[np.ndarray, list[int | None]] | None:
    """Some samples' top classes and their labels, if the model gives one class for each sample."""
    shown = exact.program.graph.tensors[head.shown]
    if shown.elements != shown.shape[head.class_axis or 0]:
        return None
    answers: list[int] = []
    labels: list[int | None] = []
    for store in samples.stores:
        if len(labels) < _SAMPLES_FOR_LABELS:
            labels += store.labels
            for _, results in exact.of(store):
                answers += results[head.shown].flatten(1).argmax(1).tolist()
    return np.array(answers), labels


def _warn_if_sorted(answers: np.ndarray, classes: int) -> None:
    """Without labels, only the model can tell that a stream began with a few of its classes."""
    commonest = np.sort(np.bincount(answers))[::-1][: max(1, min(classes, len(answers)) // 4)]
    if len(answers) >= 32 and commonest.sum() > 0.9 * len(answers):
        cautions.warn(
            "Only the first samples were read, and the model puts nearly all of them in at most "
            f"{len(commonest)} of its {classes} classes. If the data is sorted by class, shuffle "
            "it, or pass it as a list."
        )
