"""Getting an ExportedProgram whose in-place ops can be read as out-of-place ones."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import fx, nn
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from mpplanner.errors import ModelError, first_line
from mpplanner.readers.pytorch import source_location
from mpplanner.readers.pytorch.copying import owner_of
from mpplanner.readers.pytorch.dependence import known_values, reads_only_constants
from mpplanner.readers.pytorch.example import Arguments, Example, call_form
from mpplanner.simulation.data.binding import Signature

_ADVICE = {
    "data-dependent": "It branches on, or takes a size from, a tensor's values. Use torch.where "
    "or torch.cond there, or plan the part of the model before it, such as a detector without its "
    "post-processing. `mpplanner diagnose` lists the largest parts that can be captured.",
    "numpy": "It leaves PyTorch for NumPy. Write that step with torch functions.",
    "fake tensor in": "It may change a tensor's .data. Constrain weights outside forward, and call "
    "copy_ on a buffer itself.",
    "not a known type": "It returns an object that PyTorch cannot flatten. Return tensors, in "
    "tuples, lists or dicts.",
}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """torch.export warns, logs and prints whole graphs; we report its failures ourselves."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def capture(model: nn.Module, signature: Signature, sample: Example) -> ExportedProgram:
    with contextlib.nullcontext() if sample.assigned is None else _in_place(model, sample.assigned):
        return _exported(model, signature, sample.arguments)


@contextlib.contextmanager
def _in_place(model: nn.Module, assigned: Collection[str]) -> Iterator[None]:
    """Meanwhile, what a call assigns to these buffers is written into them at its end.

    torch.export's own hook for that is set aside: it misses submodules, and fails on caches.
    """
    places = {name: owner_of(model, name) for name in assigned}
    before: dict[str, torch.Tensor] = {}
    hooks = nn.modules.module._global_buffer_registration_hooks
    users = set(hooks)

    def note(*_: Any) -> None:
        before.update((name, getattr(*place)) for name, place in places.items())
        for key in hooks.keys() - users:
            del hooks[key]

    def write(module: nn.Module, arguments: Any, result: Any) -> Any:
        # The result, or another buffer's new value, may be a view of an old one.
        result = tree_map_only(torch.Tensor, torch.clone, result) if places else result
        new = {name: getattr(*x).reshape(before[name].shape).clone() for name, x in places.items()}
        for name, place in places.items():
            setattr(*place, before[name].copy_(new[name]))
        return result

    with model.register_forward_pre_hook(note), model.register_forward_hook(write):
        yield


def _exported(model: nn.Module, signature: Signature, arguments: Arguments) -> ExportedProgram:
    positional, named = call_form(signature, arguments)
    args = tuple(positional.values())
    try:
        return torch.export.export(model, args, named, strict=False)
    except Exception as error:
        with contextlib.suppress(Exception):  # the first error is the one to report
            if "data-dependent" in str(error).lower() and reads_only_constants(model, args, named):
                # The example's own branches and sizes are then those of every call.
                with known_values():
                    return torch.export.export(model, args, named, strict=False)
        advice = (text for sign, text in _ADVICE.items() if sign in str(error).lower())
        raise ModelError(
            f"The model cannot be captured{source_location.where(error)}. "
            + next(advice, "Rewrite that step so that torch.export can trace it.")
            + f" torch.export says: {first_line(error)}"
        ) from error


def without_aliased_writes(program: ExportedProgram) -> ExportedProgram:
    """Functionalize only where it is needed, since it takes as long as the capture itself."""
    inputs = {spec.arg.name for spec in program.graph_signature.input_specs if not spec.target}
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule))
    if all(_writes_are_private(graph, inputs) for graph in graphs):
        return program
    try:
        return program.run_decompositions({})
    except Exception as error:
        raise ModelError(
            f"The model's in-place operations cannot be traced ({first_line(error)}). "
            "Replace them with out-of-place ones, and give a submodule with state only one name."
        ) from error


def out_of_place(target: Any) -> Any:
    """`add` for `add_`; any other target as it is; None if there is no such twin."""
    if not isinstance(target, OpOverload) or not target._schema.is_mutable:
        return target
    name = target.overloadpacket.__name__
    packet = getattr(torch.ops.aten, name[:-1], None) if name.endswith("_") else None
    return getattr(packet, target._overloadname, None)


def _writes_are_private(graph: fx.Graph, own: set[str]) -> bool:
    """True if nothing sees an in-place write except through the writing node's own result."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    sharing: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        base = node.all_input_nodes[0] if _may_alias(node) else None
        group = sharing[node] = sharing[base] if base is not None else []
        if isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
            seen_later = any(position[u] > position[node] for old in group for u in old.users)
            outer = bool(group) and group[0].op == "placeholder" and group[0].name not in own
            if seen_later or outer or out_of_place(node.target) is None:
                return False
        group.append(node)
    return True


def _may_alias(node: fx.Node) -> bool:
    if node.op != "call_function" or not node.all_input_nodes:
        return False
    if not isinstance(node.target, OpOverload):
        return True  # getitem, or a wrapped region
    results = node.target._schema.returns
    return "dropout" in node.target.name() or any(item.alias_info for item in results)
