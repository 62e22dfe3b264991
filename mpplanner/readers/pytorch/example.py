"""One sample's arguments for a model: from data, from shapes, or from what the model declares."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from mpplanner._util import bounds
from mpplanner.errors import DataError, ExportError, ModelError, suggestion
from mpplanner.readers.pytorch.copying import plain_tensor
from mpplanner.readers.source import Request, ShapesNeededError
from mpplanner.simulation.data.binding import Signature, bind, is_array, leaves

Arguments = dict[str, Any]
Axes = Mapping[str, int | None]


@dataclass(frozen=True)
class Example:
    """Arguments that hold one sample, and the axes along which callers put more."""

    arguments: Arguments
    input_axes: Axes
    output_axes: tuple[int | None, ...] | None = None  # per returned tensor, where known
    notes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()  # where the model is cut
    # Of a module that a call changes in any way, the buffers that it replaces.
    assigned: tuple[str, ...] | None = None
    # False in a plan file without it, whose graph took what hooks and lambdas name for constants.
    binds_closures: bool = True

    def to_json(self) -> Any:
        return {
            "arguments": _encode(self.arguments),
            "input_axes": dict(self.input_axes),
            "output_axes": self.output_axes,
            "binds_closures": self.binds_closures,
            **({"outputs": list(self.outputs)} if self.outputs else {}),
            **({} if self.assigned is None else {"assigned": list(self.assigned)}),
        }

    @classmethod
    def from_json(cls, data: Any, device: torch.device) -> Example:
        if "arguments" not in data:
            raise ModelError("It was an ONNX or TFLite model, and this is PyTorch: pass that file.")
        arguments, axes = _decode(data["arguments"], device), data["output_axes"]
        assigned = tuple(data["assigned"]) if "assigned" in data else None
        sample = cls(arguments, data["input_axes"], axes and tuple(axes), assigned=assigned)
        return replace(sample, binds_closures=data.get("binds_closures", False))


@dataclass(frozen=True)
class Given:
    """A batch of arguments as torch tensors."""

    arguments: Arguments
    guessed: frozenset[str]  # the inputs whose type is a guess
    origin: str  # the words that name it in an error


def signature_of(model: nn.Module) -> Signature:
    parameters = inspect.signature(model.forward).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Signature(
        tuple(p.name for p in named),
        tuple(p.name for p in named if p.default is p.empty),
        any_keyword=inspect.Parameter.VAR_KEYWORD in kinds,
        any_positional=inspect.Parameter.VAR_POSITIONAL in kinds,
        defaults={p.name: p.default for p in named if p.default is not p.empty},
    )


def call_form(signature: Signature, arguments: Arguments) -> tuple[Arguments, Arguments]:
    """The arguments that go by position, in order, and those that go by name."""
    positional = {}
    for name in (*signature.names, *(f"args_{i}" for i in range(len(arguments)))):
        if name not in arguments:
            break
        positional[name] = arguments[name]
    return positional, {name: item for name, item in arguments.items() if name not in positional}


def map_arrays(value: Any, change: Callable[[str, Any], Any], prefix: str = "") -> Any:
    """The same nesting with `change(dotted name, array)` in place of each array."""
    dot = f"{prefix}." if prefix else ""
    if isinstance(value, Mapping):
        return {key: map_arrays(item, change, f"{dot}{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_arrays(item, change, f"{dot}{i}") for i, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(prefix, value) if is_array(value) else value


def arrays(arguments: Arguments) -> dict[str, torch.Tensor]:
    return {name: value for name, value in leaves(arguments).items() if is_array(value)}


def made_up(shape: tuple[int, ...], dtype: torch.dtype, seed: int = 0) -> torch.Tensor:
    """Values that any model takes: noise, or ones, which are valid as indices and as masks."""
    bounds.MADE_ELEMENTS.check(math.prod(shape), f"An input of shape {shape}", DataError)
    if dtype.is_floating_point:
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return torch.ones(shape, dtype=dtype)


def given_arguments(signature: Signature, request: Request, declared: Any) -> Given:
    batch = request.first_batch(signature)
    origin = "batch 0" if batch else "its own example input"
    if batch is None and declared is not None:
        batch = bind(declared, signature, "The model's own example input")
    arguments = map_arrays(batch.arguments if batch else {}, _as_tensor)
    if arrays(arguments) and not any(x.numel() for x in arrays(arguments).values()):
        raise DataError("Batch 0 is empty. Give it at least one sample.")
    known = list(arrays(arguments)) or list(signature.names) or ["args_0"]
    shapes = {}
    for key, shape in request.input_shapes.items():
        name = known[key] if isinstance(key, int) and key < len(known) else str(key)
        if name not in (*known, *signature.names) and not signature.any_keyword:
            raise DataError(
                f"input_shapes names {key!r}, but the model's inputs are {', '.join(known)}."
                + suggestion(name, known)
            )
        shapes[name] = shape
    guessed = frozenset(shapes) - frozenset(arrays(arguments))
    arguments = map_arrays(arguments, lambda name, old: _reshaped(old, shapes.get(name)))
    arguments |= {name: made_up(shapes[name], torch.float32) for name in shapes if name in guessed}
    missing = [name for name in signature.required if name not in arguments]
    if missing or not arrays(arguments):
        name = (missing or known)[0]
        flag = f"{name}=" if len(signature.required) > 1 else ""
        raise ShapesNeededError(
            f"The shape of input {name!r} is not known. Pass arrays as data_gen (--data), or "
            f"input_shapes={{{name!r}: (1, 3, 224, 224)}} (--input-shape {flag}1,3,224,224)."
        )
    return Given(arguments, guessed, "the input shapes given" if shapes else origin)


def declared_batch(model: nn.Module) -> Any:
    """The input that timm, Lightning or transformers models describe themselves, if any."""
    config = getattr(model, "pretrained_cfg", None) or getattr(model, "default_cfg", None)
    if isinstance(config, Mapping) and config.get("input_size"):
        return made_up((1, *config["input_size"]), torch.float32)
    if getattr(model, "main_input_name", None) == "pixel_values":
        size = getattr(model.config, "image_size", 224)
        sides = (size, size) if isinstance(size, int) else size
        return made_up((1, getattr(model.config, "num_channels", 3), *sides), torch.float32)
    examples = (getattr(model, name, None) for name in ("example_input_array", "dummy_inputs"))
    return next((example for example in examples if example is not None), None)


def _as_tensor(name: str, array: Any) -> torch.Tensor:
    if not isinstance(array, torch.Tensor) and array.dtype.kind not in "biufc":
        raise DataError(f"Input {name!r} of batch 0 holds {array.dtype}, not numbers.")
    return plain_tensor(array if isinstance(array, torch.Tensor) else torch.tensor(array.copy()))


def _reshaped(old: torch.Tensor, shape: tuple[int, ...] | None) -> torch.Tensor:
    return old if shape is None or shape == tuple(old.shape) else made_up(shape, old.dtype)


def _encode(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return {"tensor": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, Mapping):
        return {"mapping": {key: _encode(item) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_encode(item) for item in value]}
    if isinstance(value, bool | int | float | str | None):
        return {"value": value}
    raise ExportError(
        f"The model takes a {type(value).__name__}, which a plan file cannot hold. Wrap the model "
        "so that it takes only tensors, numbers and strings."
    )


def _decode(data: Any, device: torch.device) -> Any:
    if "tensor" in data:
        return made_up(tuple(data["tensor"]), getattr(torch, data["dtype"])).to(device)
    if "mapping" in data:
        return {key: _decode(item, device) for key, item in data["mapping"].items()}
    if "value" in data:
        return data["value"]
    items = [_decode(item, device) for item in data.get("list", data.get("tuple"))]
    return items if "list" in data else tuple(items)
