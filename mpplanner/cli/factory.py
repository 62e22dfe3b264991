"""`module:factory`: a model that the user's own code builds."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

import torch

from mpplanner.errors import ModelError, first_line


def build(module_name: str, name: str, seed: int = 0, afresh: bool = False) -> Any:
    """Seeded, so that a run can be repeated even with weights that the factory leaves random.

    `afresh` runs the module's own code again.
    """
    path = Path(module_name)
    is_file = path.suffix == ".py"
    sys.path.insert(0, str((path.parent if is_file else Path()).resolve()))
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            found: Any = importlib.import_module(path.stem if is_file else module_name)
            found = importlib.reload(found) if afresh else found
            for part in name.split("."):
                found = getattr(found, part)
            return found if isinstance(found, torch.nn.Module) else found()
    except Exception as error:
        raise ModelError(
            f"{module_name}:{name} gives no model ({first_line(error)}). Name a function or class "
            "that can be imported from here and called with no arguments."
        ) from error


def random_tensors(model: Any, module_name: str, name: str, has_checkpoint: bool) -> list[str]:
    """Those that come out otherwise from another seed, and that no checkpoint will replace."""
    if not isinstance(model, torch.nn.Module):
        return []
    saved = set(model.state_dict()) if has_checkpoint else set()
    own = {key: value for key, value in _tensors(model).items() if key not in saved}
    if not own:
        return []
    other = _tensors(build(module_name, name, seed=1))
    if any(other.get(key) is value for key, value in own.items()):  # made on import
        other = _tensors(build(module_name, name, seed=1, afresh=True))
    return [key for key, value in own.items() if not _is_same(value, other.get(key))]


def _tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    found = dict(model.named_parameters()) | dict(model.named_buffers())
    for prefix, module in model.named_modules():
        # Weight norm and pruning keep a `weight` here, which a hook computes on every call.
        plain = {} if module._forward_pre_hooks else vars(module)
        found |= {f"{prefix}.{k}".lstrip("."): v for k, v in plain.items() if torch.is_tensor(v)}
    return {k: v for k, v in found.items() if not torch.nn.parameter.is_lazy(v) and not v.is_meta}


def _is_same(one: torch.Tensor, other: torch.Tensor | None) -> bool:
    if other is None or one.shape != other.shape:
        return False
    one, other = one.to_dense(), other.to_dense()
    return bool(((one == other) | (one != one)).all())
