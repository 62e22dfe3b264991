"""Fake-quant modules, and the quantized model that `Plan.apply` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, NoReturn, TypeVar, cast

import numpy as np
import torch
from torch import nn

from mpplanner.errors import DataError, ExportError
from mpplanner.graph import ops
from mpplanner.simulation.data.binding import Signature, is_array, leaves, to_numpy
from mpplanner.simulation.data.stacking import stack_inputs, unstack
from mpplanner.simulation.gains import with_gains
from mpplanner.simulation.program import Program, Values
from mpplanner.simulation.quant.biases import accumulator_steps, in_whole_steps
from mpplanner.simulation.quant.grid import Coded, Grid, Quantization
from mpplanner.simulation.streaming import check_streams

T = TypeVar("T")


class FakeQuantize(nn.Module):
    """Rounds values to a grid, keeping them float. Gradients pass wherever it does not clip."""

    scale: torch.Tensor
    zero_point: torch.Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.bits, self._grid = grid.bits, grid
        self.register_buffer("scale", grid.scale.clone())
        self.register_buffer("zero_point", grid.zero_point.clone())

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        grid = replace(self._grid, scale=self.scale, zero_point=self.zero_point)
        snapped = grid.snap(values.detach())
        if not values.requires_grad:
            return snapped
        scale, zero = (grid.spread(x, values.shape) for x in (grid.scale, grid.zero_point))
        inside = values.clamp(
            (grid.lowest - 0.5 - zero) * scale, (grid.highest + 0.5 - zero) * scale
        )
        return snapped + (inside - inside.detach())

    def extra_repr(self) -> str:
        return f"bits={self.bits}, scales={self.scale.numel()}"


class QuantizedModel(nn.Module):
    """The user's model with quantized weights and activations, for batches of any size.

    Weights keep their names in `state_dict`, each beside its `..._quantizer`. If the model has
    state, each row of a batch is a stream that goes on from call to call, until `reset`.
    """

    def __init__(self, program: Program, signature: Signature, quantization: Quantization) -> None:
        super().__init__()
        self._runner = _Shared(with_gains(program, quantization.gains))
        self._signature, self._origin = signature, _Shared(quantization)
        self.activation_quantizers = nn.ModuleDict()
        self._activations: dict[str, FakeQuantize] = {}
        self._carried: Values = {}
        self._bias_steps: dict[str, torch.Tensor] = {}
        self._constants: dict[str, tuple[nn.Module, str, FakeQuantize | None]] = {}
        for name in (name for name in quantization.activations if name in quantization.rounded):
            self._activations[name] = FakeQuantize(quantization.activations[name])
            key = _free_name(self.activation_quantizers, name.replace(".", "/"))
            self.activation_quantizers[key] = self._activations[name]
        for name, original in program.constants.items():
            coded, value = quantization.weights.get(name), quantization.biases.get(name, original)
            value = coded.real(original) if coded else torch.empty_like(original).copy_(value)
            self._register(name, value, FakeQuantize(coded.grid) if coded else None)
        self.to(program.device).eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        graph = self._runner.value.graph
        stacks = stack_inputs(graph, self._inputs(args, kwargs), "the call")
        constants = {
            name: quantizer(getattr(owner, key)) if quantizer else getattr(owner, key)
            for name, (owner, key, quantizer) in self._constants.items()
        }
        constants |= {n: in_whole_steps(constants[n], step) for n, step in self._bias_steps.items()}
        stacks |= self._state(len(next(iter(stacks.values()))), constants)
        results = self._runner.value.run(stacks, constants, self._quantized, graph.leaving)
        self._carried = {state: results[computed] for computed, state in graph.states.items()}
        results |= {name: results[name][:1] for name in results if graph.is_constant(name)}
        batches = [unstack(results[n], graph.sample_axis(n)).contiguous() for n in graph.outputs]
        return self._runner.value.pack(batches)

    def run(self, stacks: Values, wanted: Sequence[str]) -> dict[str, torch.Tensor]:
        """Stacks of any of the graph's tensors, from stacks of its inputs.

        Weights are taken as they are held, which is on their grids unless they have been changed.
        """
        constants = {name: self._constant(name) for name in self._constants}
        return self._runner.value.run(stacks, constants, self._quantized, wanted)

    def reset(self) -> None:
        """Forget the state, as the device's `model_reset` does."""
        self._carried = {}

    def make_trainable(self, integer_biases: bool) -> None:
        """Let gradients reach what a plan can hold: the quantized weights and the biases."""
        for name in (*self._origin.value.weights, *self._biases()):
            self._constant(name).requires_grad_()
        if integer_biases:
            self._bias_steps = dict(accumulator_steps(self._runner.value.graph, self._origin.value))

    def is_from(self, origin: Quantization) -> bool:
        return origin is self._origin.value

    def tuned(self, rounded: Callable[[str, Coded, torch.Tensor], Coded]) -> Quantization:
        """Its plan's values, with the weights and biases held now."""
        origin = self._origin.value
        held = {name: self._constant(name).detach().float().cpu() for name in self._constants}
        weights = {name: rounded(name, old, held[name]) for name, old in origin.weights.items()}
        biases = {name: held[name].clone() for name in sorted({*origin.biases, *self._biases()})}
        return replace(origin, weights=weights, biases=biases)

    def _state(self, streams: int, constants: Values) -> Values:
        for stack in self._carried.values():
            check_streams(len(stack), streams)
        first = self._runner.value.graph.states.values()
        return self._carried or {
            x: constants[x].expand(streams, *constants[x].shape) for x in first
        }

    def _biases(self) -> set[str]:
        graph = self._runner.value.graph
        layers = (node for node in graph.nodes if node.op in ops.LAYERS)
        return {name for node in layers for name in ops.biases(graph, node)}

    def _constant(self, name: str) -> torch.Tensor:
        owner, key, _ = self._constants[name]
        return cast(torch.Tensor, getattr(owner, key))

    def _quantized(self, name: str, value: torch.Tensor) -> torch.Tensor:
        return self._activations[name](value) if name in self._activations else value

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        program = self._runner.value
        names = (*self._signature.names, *(f"args_{index}" for index in range(len(args))))
        inputs = {}
        given = leaves(dict(zip(names, args, strict=False)) | kwargs)
        defaults = {
            k: v for k, v in self._signature.defaults.items() if k in program.fixed_arguments
        }
        for name, value in (defaults | given).items():
            if name in program.graph.inputs and is_array(value):
                dtype = program.graph.tensors[name].dtype
                tensor = value if isinstance(value, torch.Tensor) else torch.tensor(value)
                inputs[name] = tensor.float() if "float" in dtype else tensor
            elif isinstance(fixed := program.fixed_arguments.get(name), np.ndarray):
                if not np.all(to_numpy(value) == fixed):
                    raise DataError(f"The plan is of the branch for {name} = {fixed}. Pass that.")
            elif is_array(value) or value != program.fixed_arguments.get(name, self._default(name)):
                captured = program.fixed_arguments.get(name, "left out")
                raise DataError(
                    f"The model was captured with {name} {captured}, and cannot take another "
                    "value. Plan again with batches that pass this one."
                )
        return inputs

    def _default(self, name: str) -> Any:
        return self._signature.defaults.get(name)

    def _register(self, name: str, value: torch.Tensor, quantizer: FakeQuantize | None) -> None:
        """Put a constant where its dotted name says, in plain container modules."""
        owner: nn.Module = self
        *path, key = (part or "_" for part in name.split("."))
        for part in path:
            if type(getattr(owner, part, None)) is not nn.Module:
                part = _free_name(owner, part)
                owner.add_module(part, nn.Module())
            owner = getattr(owner, part)
        key = _free_name(owner, key)
        if value.is_floating_point():
            owner.register_parameter(key, nn.Parameter(value, requires_grad=False))
        else:
            owner.register_buffer(key, value)
        if quantizer is not None:
            owner.add_module(_free_name(owner, f"{key}_quantizer"), quantizer)
        self._constants[name] = (owner, key, quantizer)


class _Shared(Generic[T]):
    """Holds a value that never changes, so that copies of the model need not copy it."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __deepcopy__(self, memo: Any) -> _Shared[T]:
        return self

    def __reduce__(self) -> NoReturn:
        raise ExportError(
            "The module from apply() holds a traced program, which cannot be pickled. Keep the "
            "plan with plan.save(path), and get the module back with "
            "mp.load_plan(path, model).apply(); or save module.state_dict(), or plan.export(path)."
        )


def _free_name(owner: nn.Module, name: str) -> str:
    while hasattr(owner, name):
        name += "_"
    return name
