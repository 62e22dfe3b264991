"""An nn.Module or an ExportedProgram as a Source."""

from __future__ import annotations

import contextlib
import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram

from mpplanner._util import cautions
from mpplanner.errors import ModelError
from mpplanner.graph.attention import keys_and_values
from mpplanner.graph.model import Graph, Kind, Parameter
from mpplanner.readers.pytorch import exported, snapshot
from mpplanner.readers.pytorch.assembling import assemble
from mpplanner.readers.pytorch.capture import capture, quietly, without_aliased_writes
from mpplanner.readers.pytorch.copying import plain_tensor, private_copy, unwrap
from mpplanner.readers.pytorch.example import (
    Example,
    Given,
    call_form,
    declared_batch,
    given_arguments,
    map_arrays,
    signature_of,
)
from mpplanner.readers.pytorch.interpreter import identity, walk
from mpplanner.readers.pytorch.probing import ModuleProber
from mpplanner.readers.pytorch.remembering import changed_attributes, check_memory
from mpplanner.readers.pytorch.sample_axes import divide
from mpplanner.readers.pytorch.state_arguments import with_recorded_state, with_state_arguments
from mpplanner.readers.source import Request
from mpplanner.simulation.data.binding import Signature, leaves
from mpplanner.simulation.program import Program

_BOUNDED = "at its upper bound."
_UNBOUNDED = "as it is for one sample, and may be larger for others."


@dataclass(frozen=True, eq=False)
class TorchSource:
    signature: Signature
    runnable: Program
    sample: Example
    exported: ExportedProgram
    held: Mapping[str, torch.Tensor]  # our copies of the model's tensors, before any folding
    module: nn.Module | None  # our copy of the user's module, if they gave one
    kept: nn.Module | ExportedProgram  # as it was given, with the weights of `held`
    baked_batch: int = 1  # the batch size that the shapes in `exported` state

    @property
    def graph(self) -> Graph:
        return self.runnable.graph

    @property
    def cut(self) -> tuple[str, ...]:
        return self.sample.outputs

    def program(self) -> Program:
        if any(tensor.is_meta for tensor in self.runnable.constants.values()):
            raise ModelError(
                "The model is on the meta device: it can be sized, but not run. Load its weights."
            )
        return self.runnable

    def in_float(self) -> TorchSource:
        return self

    def original(self) -> nn.Module | ExportedProgram:
        return self.kept

    def values(self, name: str) -> np.ndarray | None:
        tensor = self.runnable.constants[name]
        return None if tensor.is_meta else tensor.numpy()

    def fingerprint(self) -> str:
        """Of what a checkpoint holds, but for state and counters, which change as a model runs."""
        parameters = [parameter.name for parameter in self.graph.parameters]
        states = {name for name, tensor in self.graph.tensors.items() if tensor.kind is Kind.STATE}
        buffers = sorted(
            name
            for name in self.exported.graph_signature.buffers
            if name in self.exported.state_dict and name not in states
            if not name.endswith("num_batches_tracked")
        )
        digest = hashlib.sha256()
        for name in (*parameters, *buffers):
            digest.update(self.held[name].detach().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def example(self) -> Any:
        return self.sample.to_json()


def read(model: nn.Module | ExportedProgram, request: Request, example: Any = None) -> TorchSource:
    """`example` is an earlier source's `example()`, which then stands in for the request."""
    earlier = len(cautions.recorded())
    with quietly(), torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        if isinstance(model, ExportedProgram):
            source = _read_exported(model, request, example)
        else:
            source = _read_module(unwrap(model), request, example)
    for text in cautions.recorded()[earlier:]:  # ours were silenced with PyTorch's
        cautions.warn(text)
    return source


def _read_module(original: nn.Module, request: Request, example: Any) -> TorchSource:
    signature = signature_of(original)
    on_meta = any(parameter.is_meta for parameter in original.parameters())
    device = torch.device("meta" if on_meta else "cpu")
    module, fresh, changed = private_copy(original), None, list[str]()
    kept = snapshot.of_module(original, module)
    if example is None:
        sample, fresh, changed = _probed(original, module, kept, request, device)
    else:
        sample = Example.from_json(example, device)
        if not sample.binds_closures:
            module = copy.deepcopy(module)  # they act on the first copy, and never on the user's
        if sample.assigned is not None:  # its caches are filled, as they were by the prober
            ModuleProber(module, signature, "").result(sample.arguments)
            fresh = private_copy(original)
    if fresh is not None and not all(map(torch.equal, kept.parameters(), fresh.parameters())):
        kept = snapshot.of_module(original, fresh)  # it shared the weights that a call has changed
    positional, named = call_form(signature, sample.arguments)
    sample = replace(sample, arguments=positional | named, outputs=request.outputs)
    try:
        program = without_aliased_writes(capture(module, signature, sample))
    except ModelError:
        if fresh is None:
            raise
        module = private_copy(fresh)  # without what it remembers of the prober's two samples
        program = without_aliased_writes(capture(module, signature, sample))
    held = held_tensors(program)
    runnable = _runnable(program, held, sample, original)
    if fresh is not None and example is None:
        uncut = replace(sample, outputs=())
        whole = _runnable(program, held, uncut, original) if sample.outputs else runnable
        check_memory(fresh, signature, sample.arguments, whole.graph, changed)
    if _generates_text(original):
        runnable = replace(runnable, graph=_with_cache(runnable.graph))
    return TorchSource(signature, runnable, sample, program, held, module, kept)


def _probed(
    original: nn.Module, module: nn.Module, kept: nn.Module, request: Request, device: torch.device
) -> tuple[Example, nn.Module | None, list[str]]:
    """One sample. If calls change `module`, also a copy that has not run, and what they change."""
    signature = signature_of(original)
    given = with_state_arguments(module, signature, request, declared_batch(original))
    moved = map_arrays(given.arguments, lambda _, x: x.to(device))
    prober = ModuleProber(module, signature, given.origin)
    sample = prober.example(moved, given.guessed)
    if device.type == "meta":
        return sample, None, []
    if not prober.written and not changed_attributes(kept, module) and prober.repeats():
        return sample, None, []
    fresh = private_copy(original)
    changed = dict.fromkeys([*prober.written, *changed_attributes(fresh, module)])
    assigned = tuple(name for name, _ in fresh.named_buffers() if prober.written.get(name))
    return replace(sample, assigned=assigned), fresh, list(changed)


def _runnable(
    program: ExportedProgram,
    held: Mapping[str, torch.Tensor],
    sample: Example,
    original: nn.Module | ExportedProgram,
    baked_batch: int = 1,
) -> Program:
    """Steps for the sample's own sizes, under a graph that has the largest ones."""

    def walked(largest: bool) -> tuple[Program, Mapping[str, bool]]:
        found = walk(program, held, leaves(sample.arguments), baked_batch, largest)
        name, parameters = type(original).__name__, _parameters(original)
        return assemble(program, found, sample, name, parameters), found.ragged

    runnable, ragged = walked(largest=False)
    graph, is_bounded = runnable.graph, False
    with contextlib.suppress(ModelError):  # later ops may take only the sample's own size
        widest = walked(largest=True)[0].graph if any(ragged.values()) else None
        if widest is not None and widest.tensors.keys() == graph.tensors.keys():
            graph, is_bounded = widest, True
    notes = (
        f"The size of the result{where} depends on the data. It is counted "
        + (_BOUNDED if is_bounded and has_bound else _UNBOUNDED)
        for where, has_bound in ragged.items()
    )
    return replace(runnable, graph=replace(graph, notes=(*graph.notes, *notes)))


def _generates_text(model: nn.Module) -> bool:
    """Whether it is a transformers model that would keep a key-value cache."""
    uses_cache = getattr(getattr(model, "config", None), "use_cache", False)
    return bool(uses_cache and hasattr(model, "generate"))


def _with_cache(graph: Graph) -> Graph:
    caches = keys_and_values(graph)
    note = "Activations are those of reading the whole context at once, plus its key-value cache."
    return replace(graph, caches=caches, notes=(*graph.notes, note)) if caches else graph


def _read_exported(original: ExportedProgram, request: Request, example: Any) -> TorchSource:
    exported.refuse_training_mode(original)
    recorded = exported.recorded_arguments(original)
    signature = exported.signature_of(recorded)
    if example is None:
        traced = exported.traced_batch(recorded)
        given = given_arguments(signature, with_recorded_state(request, traced), traced)
    else:
        saved = Example.from_json(example, torch.device("cpu")).arguments
        given = Given(saved, frozenset(), "the plan")
    program = without_aliased_writes(original)
    copies = {identity(tensor): plain_tensor(tensor) for tensor in held_tensors(program).values()}
    held = {name: copies[identity(tensor)] for name, tensor in held_tensors(program).items()}
    division = divide(program, held, recorded)
    arguments = exported.one_sample(recorded, given.arguments, division.input_axes, given.origin)
    axes = division.input_axes, division.output_axes
    sample = Example(arguments, *axes, division.notes, request.outputs)
    runnable = _runnable(program, held, sample, original, division.baked_batch)
    kept = snapshot.of_program(original, held)
    return TorchSource(signature, runnable, sample, program, held, None, kept, division.baked_batch)


def held_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    every = {**program.state_dict, **program.constants}
    return {name: tensor for name, tensor in every.items() if isinstance(tensor, torch.Tensor)}


def _parameters(model: nn.Module | ExportedProgram) -> tuple[Parameter, ...]:
    distinct: dict[Any, Parameter] = {}
    for name, tensor in model.named_parameters():
        distinct.setdefault(identity(tensor), Parameter(name, tensor.numel(), tensor.requires_grad))
    return tuple(distinct.values())
