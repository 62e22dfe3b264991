"""Turning the model argument into a model."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpplanner.cli.options import ModelOptions
from mpplanner.errors import ArgumentError, ModelError, first_line

_FACTORY = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[\w.]+)")
_STATE_KEYS = ("state_dict", "model_state_dict", "model")


def load_model(options: ModelOptions, needs_weights: bool) -> Any:
    """A module or a path. Sizing needs no trained weights, so it downloads none."""
    spec, checkpoint = options.model, options.checkpoint
    if options.context_length is not None and not spec.startswith("hf:"):
        raise ArgumentError("--context-length is for hf: models. Give others --input-shape.")
    pretrained = needs_weights and checkpoint is None
    if spec.startswith("hf:"):
        from mpplanner.cli import hub

        on_meta = not needs_weights and checkpoint is None
        model = hub.load(spec.removeprefix("hf:"), options.context_length, pretrained, on_meta)
    elif spec.startswith("timm:"):
        model = _timm_model(spec.removeprefix("timm:"), pretrained)
    elif (match := _FACTORY.fullmatch(spec)) and not Path(spec).exists():
        model = _from_factory(match["module"], match["name"])
    elif checkpoint is not None:
        raise ModelError("A model file holds its own weights. Leave out --checkpoint.")
    else:
        return Path(spec)
    if checkpoint is not None:
        _load_checkpoint(model, checkpoint)
    return model


def _timm_model(name: str, pretrained: bool) -> Any:
    try:
        import timm
    except ImportError:
        raise ModelError("timm is not installed. Install mpplanner's `models` extra.") from None
    try:
        return timm.create_model(name, pretrained=pretrained)
    except Exception as error:
        raise ModelError(
            f"timm cannot load {name!r} ({first_line(error)}). Check the name against "
            "timm.list_models(pretrained=True), or give the weights with --checkpoint."
        ) from error


def _from_factory(module_name: str, name: str) -> Any:
    """Seeded, so that a run can be repeated even with weights that the factory leaves random."""
    import torch

    path = Path(module_name)
    is_file = path.suffix == ".py"
    sys.path.insert(0, str((path.parent if is_file else Path()).resolve()))
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            found: Any = importlib.import_module(path.stem if is_file else module_name)
            for part in name.split("."):
                found = getattr(found, part)
            return found if isinstance(found, torch.nn.Module) else found()
    except Exception as error:
        raise ModelError(
            f"{module_name}:{name} gives no model ({first_line(error)}). Name a function or class "
            "that can be imported from here and called with no arguments."
        ) from error


def _load_checkpoint(model: Any, path: Path) -> None:
    import safetensors.torch
    import torch

    try:
        if path.suffix.lower() == ".safetensors":
            state: Any = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ModelError(
            f"The checkpoint {path} cannot be read: {_cause(error)}. "
            "Save the weights alone, with torch.save(model.state_dict(), path)."
        ) from error
    for key in _STATE_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    try:
        if not set(state) & set(model.state_dict()):
            state = {
                re.sub(r"^(module\.|_orig_mod\.|model\.)+", "", k): v for k, v in state.items()
            }
        model.load_state_dict(state)
    except (RuntimeError, TypeError, AttributeError) as error:
        detail = " ".join(str(error).split())[:400]
        raise ModelError(f"The checkpoint {path} is not this model's: {detail}") from error


def _cause(error: Exception) -> str:
    if "Unsupported global" in str(error) or "GLOBAL" in str(error):
        return "it holds Python objects, which are never unpickled"
    if isinstance(error, OSError):
        return error.strerror or first_line(error)
    return "it is damaged, or no checkpoint"
