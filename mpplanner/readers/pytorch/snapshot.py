"""A model as it was when it was read, on the memory of the reader's copy of its weights."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from mpplanner.readers.pytorch.closures import deep_copy


def of_module(original: nn.Module, private: nn.Module) -> nn.Module:
    """Take it before `private` runs, since a module may keep what it works out for one size."""
    trainable = {name for name, x in original.named_parameters() if x.requires_grad}
    shared: dict[int, Any] = {
        id(x): nn.Parameter(x.data, name in trainable) for name, x in private.named_parameters()
    }
    kept: Any = deep_copy(private, shared)
    # Reading it again must find these as the user set them, not as `private_copy` left them.
    if getattr(getattr(original, "config", None), "use_cache", False):
        kept.config.use_cache = True
    if isinstance(original, nn.RNNBase):
        kept.__class__ = type(original)
    if isinstance(original, fx.GraphModule):  # each copy has a class of its own, and loses the name
        type(kept).__name__ = type(original).__name__
    return kept


def of_program(original: ExportedProgram, held: Mapping[str, torch.Tensor]) -> ExportedProgram:
    """An exported program shares its tensors with the module that it was made from."""
    tied: dict[int, nn.Parameter] = {}

    def own(name: str, theirs: Any) -> Any:
        ours = held.get(name, theirs)
        if not isinstance(theirs, nn.Parameter):
            return ours
        return tied.setdefault(id(ours), nn.Parameter(ours, theirs.requires_grad))

    kept = copy.copy(original)
    kept._state_dict = {name: own(name, x) for name, x in original.state_dict.items()}
    kept._constants = {name: own(name, x) for name, x in original.constants.items()}
    return kept
