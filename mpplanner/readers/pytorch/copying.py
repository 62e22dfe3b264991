"""A private copy of the user's module, so that nothing we do can change theirs."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from mpplanner.errors import ModelError, first_line
from mpplanner.readers.pytorch.closures import deep_copy

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside any data-parallel or torch.compile wrappers."""
    while isinstance(model, _PARALLEL) or "_orig_mod" in model._modules:
        model = model.get_submodule("module" if isinstance(model, _PARALLEL) else "_orig_mod")
    if isinstance(model, torch.jit.ScriptModule):
        raise ModelError(
            "TorchScript modules cannot be captured. Pass the nn.Module, or an ONNX export."
        )
    return model


def owner_of(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, key = name.rpartition(".")
    return model.get_submodule(path), key


def plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """A detached copy on the CPU (or the meta device), in float32 if it is a float."""
    device = "meta" if tensor.is_meta else "cpu"
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to(device, dtype, copy=True)


def private_copy(model: nn.Module) -> nn.Module:
    """The same module in evaluation mode and float32. Tied weights stay tied."""
    memo: dict[int, Any] = {}
    for module in model.modules():
        for held in (module._parameters, module._buffers, vars(module)):
            for tensor in held.values():
                if isinstance(tensor, torch.Tensor) and nn.parameter.is_lazy(tensor):
                    raise ModelError("The model has lazy layers with no weights yet. Run it once.")
                if isinstance(tensor, torch.Tensor) and id(tensor) not in memo:
                    plain = plain_tensor(tensor)
                    is_parameter = isinstance(tensor, nn.Parameter)
                    memo[id(tensor)] = nn.Parameter(plain, False) if is_parameter else plain
    try:
        duplicate = deep_copy(model, memo)
    except Exception as error:
        raise ModelError(
            f"The model cannot be copied ({first_line(error)}), and we never work on the original. "
            "Remove that attribute, or pass `torch.export.export(model, args)`."
        ) from error
    for module in duplicate.modules():
        # A transformers model would return its cache, which torch.export cannot flatten.
        if getattr(config := getattr(module, "config", None), "use_cache", False):
            config.use_cache = False  # type: ignore[union-attr]
        if "_orig_mod" in module._modules:  # PyTorch 2.9 would compile the part while it traces
            module.forward = module.get_submodule("_orig_mod").__call__
    if isinstance(duplicate, nn.RNNBase) and not isinstance(duplicate, _WeightsByName):
        kind = type(duplicate)
        duplicate.__class__ = type(kind.__name__, (_WeightsByName, kind), {})
    duplicate.eval()
    return duplicate


class _WeightsByName:
    """A recurrent layer relists its weights as it runs, which PyTorch 2.9 forbids a whole model."""

    @property
    def _flat_weights(self: Any) -> list[torch.Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: list[torch.Tensor]) -> None:
        pass
