"""Taking a module that the user has fine-tuned back into its plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from mpplanner._util import cautions
from mpplanner.errors import DataError, ModelError
from mpplanner.hardware.choices import Candidates
from mpplanner.planning.accuracy import Drop, figures, users_metric
from mpplanner.planning.config import SearchConfig, sample_limit
from mpplanner.planning.fidelity.measuring import HeldOut, float_outputs, measure
from mpplanner.planning.fidelity.objective import find_heads
from mpplanner.planning.fidelity.result import Explanation, Fidelity
from mpplanner.planning.fidelity.surveying import surveyed
from mpplanner.planning.outcome import Outcome
from mpplanner.planning.sampling import attach
from mpplanner.readers.source import Source
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.quant.biases import with_integer_biases
from mpplanner.simulation.quant.coded_model import CodedModel
from mpplanner.simulation.quant.grid import UNQUANTIZED
from mpplanner.simulation.quant.modules import QuantizedModel
from mpplanner.simulation.quant.recoding import requantized
from mpplanner.simulation.stream_samples import gather_samples

_SPARE = (0, 0.005, 0.02)  # of each layer's bytes; a compiler may pack the new codes less well


def tuned_outcome(
    source: Source,
    candidates: Candidates,
    outcome: Outcome,
    module: torch.nn.Module,
    data_gen: Any,
    fits: Callable[[Outcome], bool],
) -> Outcome:
    """Coded weights are made to take no more than they took, or less until the plan `fits`."""
    is_ours = isinstance(module, QuantizedModel) and module.is_from(outcome.quantization)
    if not is_ours:
        raise ModelError("This module is not from this plan. Tune its `apply(trainable=True)`.")
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise ModelError("The tuned module holds NaN or infinity. Tune with a lower learning rate.")
    for spare in _SPARE:
        values = cast(QuantizedModel, module).tuned(partial(requantized, candidates, spare=spare))
        rates = {name: coded.rate for name, coded in values.weights.items() if coded.rate}
        widths = {**outcome.widths, **rates}
        if not rates or fits(replace(outcome, widths=widths, quantization=values)):
            break
    held_out = outcome.held_out if data_gen is None else _new_bench(source, outcome, data_gen)
    if held_out is None:
        raise DataError("A loaded plan has no samples to measure the tuned one on. Pass data_gen.")
    if candidates.tpc.storage.integer_bias:
        values = with_integer_biases(held_out.program, values)
    both = (outcome.quantization, values)
    with torch.no_grad():
        old, new = measure(held_out, [CodedModel(held_out.program, x) for x in both])
    _warn_if_worse(old, new)
    if outcome.fidelity.max_drop is not None:
        models = (
            QuantizedModel(held_out.program, source.signature, x) for x in (values, UNQUANTIZED)
        )
        new = _with_floor(new, outcome, models)
    is_alike = new.worst_output == outcome.fidelity.worst_output
    why = replace(outcome.explanation, error_after=None) if is_alike else Explanation()
    outcome = replace(outcome, widths=widths, quantization=values)
    return replace(outcome, fidelity=new, held_out=held_out, explanation=why)


def _with_floor(new: Fidelity, outcome: Outcome, models: Iterable[QuantizedModel]) -> Fidelity:
    """`models` are the tuned one and the float one."""
    old = outcome.fidelity
    if outcome.evaluate is not None:
        own, exact = (users_metric(outcome.evaluate, model) for model in models)
        new = replace(new, metric=own, float_metric=exact, evaluated=True)
    elif old.evaluated or None in figures(new):
        raise DataError(
            f"The plan has a floor of max_drop={old.max_drop!r}, which the tuned one must keep. "
            + ("Pass its evaluate=." if old.evaluated else "Give labels with data_gen.")
        )
    return Drop.parse(str(old.max_drop)).binding(new, None)


def _warn_if_worse(old: Fidelity, new: Fidelity) -> None:
    """Tuning on labels may rightly lead away from the float model, but then accuracy rises."""
    if new.loss > 2 * old.loss and (new.metric or 0) <= (old.metric or 0):
        cautions.warn(
            f"Tuning raised the held-out loss from {old.loss:.3g} to {new.loss:.3g}. Unless you "
            "meant to change the model's answers, lower the learning rate or keep the first plan."
        )


def _new_bench(source: Source, outcome: Outcome, data_gen: Any) -> HeldOut:
    program, most = source.program().to("cpu"), sample_limit(SearchConfig())
    attach(feed := Feed(data_gen, most), source)
    samples = gather_samples(feed, source.signature, program, most, 0)
    loss = outcome.fidelity.loss_name
    loss = loss if loss in ("kl", "mse") else "auto"
    exact = float_outputs(program, heads := find_heads(program.graph, loss))
    heads = surveyed(heads, source, exact, samples, loss)
    return HeldOut(exact, heads, samples.held_out, samples.is_held_out, samples.origin)
