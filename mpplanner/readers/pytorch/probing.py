"""Running a module on one and two samples, to learn its input types and its sample axes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from mpplanner.errors import DataError, ModelError, MPPlannerError, first_line
from mpplanner.readers.pytorch import source_location
from mpplanner.readers.pytorch.copying import owner_of
from mpplanner.readers.pytorch.example import (
    Arguments,
    Axes,
    Example,
    arrays,
    call_form,
    made_up,
    map_arrays,
)
from mpplanner.simulation.data.binding import Signature
from mpplanner.simulation.data.stacking import shape_advice
from mpplanner.simulation.fast_products import onednn_products

_MOST_TRIES = 16
_ABOUT_THE_INPUT = re.compile("shape|size|dim|channel|type|expected|index", re.IGNORECASE)
_NO_AXIS_NOTE = "The model does not run on one sample, so sizes are for the whole batch given."
MIXING_NOTE = (
    "The model's result for one sample depends on the others in its batch, or on chance. It is "
    "planned, and apply() runs it, one sample at a time."
)


class ModuleProber:
    def __init__(self, model: nn.Module, signature: Signature, origin: str) -> None:
        self.model, self.signature, self.origin = model, signature, origin
        self.errors: list[Exception] = []
        self.written: dict[str, bool] = {}  # buffers that a call changes: whether by assignment
        self._first: tuple[Arguments, list[torch.Tensor]] | None = None  # call that ran

    def example(self, given: Arguments, guessed: frozenset[str]) -> Example:
        """One sample of `given`, in the first types that the model takes."""
        for arguments in itertools.islice(_typings(given, guessed), _MOST_TRIES):
            if (found := self._find_axes(arguments)) is not None:
                return found
        if any(tensor.is_meta for tensor in arrays(given).values()):
            # Code that looks at values cannot run on the meta device, but may still be captured.
            axes = next(layouts(given), dict.fromkeys(arrays(given)))
            if "meta" in str(self.errors[0]).lower():
                return Example(_sample(given, axes, 0), axes)
        raise self._failure(given) from self.errors[0]

    def _find_axes(self, arguments: Arguments) -> Example | None:
        runs_alone = None
        for axes in itertools.islice(layouts(arguments), _MOST_TRIES):
            first, second = _sample(arguments, axes, 0), _sample(arguments, axes, 1)
            alone = self._run(first)
            if alone is None:
                continue
            others = arrays(second)
            together = self._run(
                map_arrays(first, lambda n, x, a=axes, o=others: _joined(x, o[n], a[n]))  # type: ignore[misc]
            )
            output_axes = _output_axes(alone, self._run(second), together)
            if output_axes is not None:
                return Example(first, axes, output_axes)
            if runs_alone is None and not _cuts_inner_axis(arguments, axes):
                runs_alone = Example(first, axes, notes=(MIXING_NOTE,) * bool(together))
        if runs_alone is None and self._run(arguments) is not None:
            return Example(arguments, dict.fromkeys(arrays(arguments)), notes=(_NO_AXIS_NOTE,))
        return runs_alone

    def _run(self, arguments: Arguments) -> list[torch.Tensor] | None:
        failures, result = len(self.errors), self.result(arguments)
        tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
        if len(self.errors) > failures:
            return None
        self._first = self._first or (arguments, tensors)
        return tensors

    def repeats(self) -> bool:
        """Whether the first call gives the same again, after all the others."""
        return not self._first or are_same(self._first[1], self._run(self._first[0]) or [])

    def result(self, arguments: Arguments) -> Any:
        """What the model returns, with its buffers put back as they were. None if it fails."""
        positional, named = call_form(self.signature, map_arrays(arguments, lambda _, x: x.clone()))
        buffers = {name: (x, x.clone()) for name, x in self.model.named_buffers()}
        try:
            with torch.no_grad(), onednn_products():
                result = self.model(*positional.values(), **named)
                return tree_map_only(torch.Tensor, torch.clone, result)
        except Exception as error:
            self.errors.append(error)
            return None
        finally:
            for name, (old, saved) in buffers.items():
                new = self.model.get_buffer(name)
                if new is not old or not _equal(new, saved):
                    is_assigned = new is not old and new is not None and new.numel() == old.numel()
                    self.written[name] = is_assigned or self.written.get(name, False)
                    setattr(*owner_of(self.model, name), saved)

    def _failure(self, given: Arguments) -> MPPlannerError:
        # A complaint about a type that we guessed says less than any other.
        error = min(self.errors, key=lambda each: "type" in str(each).lower())
        shapes = ", ".join(
            f"{name!r} of shape {tuple(x.shape)}" for name, x in arrays(given).items()
        )
        if _ABOUT_THE_INPUT.search(str(error)):
            return DataError(
                f"The model does not take {self.origin}, {shapes}: "
                f"it fails{source_location.where(error)} "
                f"with {first_line(error)}. {self._advice(given)}"
            )
        return ModelError(
            f"The model fails on {self.origin}{source_location.where(error)} "
            f"with {first_line(error)}. It must run on the CPU in evaluation mode."
        )

    def _advice(self, given: Arguments) -> str:
        name, tensor = next(iter(arrays(given).items()))
        for source, destination in ((-1, 1), (1, -1)) if tensor.ndim > 2 else ():
            moved = tensor.movedim(source, destination).contiguous()
            for typed in (moved, moved.float()):
                tried = map_arrays(given, lambda n, x, new=typed: new if n == name else x)  # type: ignore[misc]
                if self._run(_sample(tried, next(layouts(tried)), 0)) is not None:
                    return shape_advice(tuple(tensor.shape), tuple(moved.shape))
        return "Give inputs of the shape and type that it was trained on, with a batch axis."


def _cuts_inner_axis(arguments: Arguments, axes: Axes) -> bool:
    """A slice of the channels may run by chance, so such an axis must prove to hold samples."""
    name, axis = next((name, axis) for name, axis in axes.items() if axis is not None)
    return axis > 0 and arrays(arguments)[name].shape[axis] > 1


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.is_meta or torch.equal(first, second)


def _typings(given: Arguments, guessed: frozenset[str]) -> Iterator[Arguments]:
    """Small integers are most likely pixels or audio, and wide ones indices; but try both."""
    options = {}
    for name, tensor in arrays(given).items():
        options[name] = [tensor]
        if name in guessed:
            options[name].append(made_up(tuple(tensor.shape), torch.int64).to(tensor.device))
        elif not tensor.is_floating_point() and not tensor.is_complex():
            wide = tensor.dtype in (torch.bool, torch.int32, torch.int64)
            options[name].insert(int(wide), tensor.float())
    for combination in itertools.product(*options.values()):
        chosen = dict(zip(options, combination, strict=True))
        yield map_arrays(given, lambda name, _, chosen=chosen: chosen[name])  # type: ignore[misc]


def layouts(arguments: Arguments) -> Iterator[Axes]:
    """Guesses at each input's sample axis, likeliest first. Sequence-first models use axis 1."""
    tensors = arrays(arguments)
    leader = next((name for name, tensor in tensors.items() if tensor.ndim), None)
    for axis in range(min(2, tensors[leader].ndim)) if leader else ():
        count = tensors[leader or ""].shape[axis]
        options: list[list[int | None]] = [
            [axis]
            if name == leader
            else [*(a for a in (axis, 1 - axis) if tensor.shape[a : a + 1] == (count,)), None]
            for name, tensor in tensors.items()
        ]
        for axes in sorted(itertools.islice(itertools.product(*options), 256), key=_unbatched):
            yield dict(zip(tensors, axes, strict=True))


def _unbatched(axes: tuple[int | None, ...]) -> int:
    return axes.count(None)


def _sample(arguments: Arguments, axes: Axes, index: int) -> Arguments:
    def pick(name: str, tensor: torch.Tensor) -> torch.Tensor:
        axis = axes[name]
        if axis is None:
            return tensor
        if index < tensor.shape[axis]:
            return tensor.narrow(axis, index, 1).clone(memory_format=torch.contiguous_format)
        return tensor * 0.5 if tensor.is_floating_point() else tensor

    return map_arrays(arguments, pick)


def _joined(first: torch.Tensor, second: torch.Tensor, axis: int | None) -> torch.Tensor:
    return first if axis is None else torch.cat([first, second], axis)


def _output_axes(
    first: list[torch.Tensor], second: list[torch.Tensor] | None, both: list[torch.Tensor] | None
) -> tuple[int | None, ...] | None:
    """Where each output puts its samples, or None if two samples do not give each one's result."""
    if second is None or both is None or not len(first) == len(second) == len(both):
        return None
    axes: list[int | None] = []
    for one, other, together in zip(first, second, both, strict=True):
        sizes = enumerate(zip(one.shape, together.shape, strict=False))
        grown = [axis for axis, (alone, joined) in sizes if alone != joined]
        axis = grown[0] if grown and one.ndim == together.ndim else None
        if one.shape != other.shape:
            return None
        if one.shape == together.shape:
            expected = one
        else:
            expected = torch.stack([one, other]) if axis is None else torch.cat([one, other], axis)
        if expected.shape != together.shape or not are_close(expected, together):
            return None
        axes.append(axis)
    return tuple(axes)


def are_same(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        x.shape == y.shape and are_close(x, y.to(x)) for x, y in pairs
    )


def are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Equal but for rounding. Indices are not compared, since a near tie may flip them."""
    if first.is_meta or not first.is_floating_point() or not first.numel():
        return True
    tolerance = 1e-3 * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)
