"""Whether the numbers and sizes that a module reads from tensors are the same on every call.

A captured graph cannot tell, since it drops what only a branch has read. So the module is run,
and all memory that its inputs or chance have reached is marked.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

# These hand values to Python without running an op.
_EXITS = ("tolist", "numpy", "__array__", "__dlpack__")
_READS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
_TELLING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def reads_only_constants(model: nn.Module, args: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
    """False too if the module changes a buffer, which is then no constant."""
    args, named = tree_map_only(torch.Tensor, torch.clone, (args, named))
    before = [buffer.clone() for buffer in model.buffers()]
    marks = _Marks((args, named))
    with torch.no_grad(), _Exits(marks), marks:
        model(*args, **named)
    after = list(model.buffers())
    is_steady = len(before) == len(after) and all(map(torch.equal, before, after))
    return is_steady and not marks.escaped and not marks.vary(after)


@contextlib.contextmanager
def known_values() -> Iterator[None]:
    """Meanwhile, torch.export takes a number that is read from a tensor for what it is now."""
    with torch._functorch.config.patch(fake_tensor_propagate_real_tensors=True), _Numbers():
        yield


class _Numbers(TorchDispatchMode):
    """Left to itself, torch.export makes a symbol of each, and of every size that follows."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS and (real := getattr(args[0], "real_tensor", None)) is not None:
            with _disable_current_modes():
                return real.item()
        return func(*args, **(kwargs or {}))


def _tensors(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


class _Marks(TorchDispatchMode):
    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.varying = weakref.WeakSet(tensor.untyped_storage() for tensor in _tensors(inputs))
        self.escaped = False

    def vary(self, nested: Any) -> bool:
        return any(tensor.untyped_storage() in self.varying for tensor in _tensors(nested))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.vary((args, kwargs)) or torch.Tag.nondeterministic_seeded in func.tags:
            self.varying.update(tensor.untyped_storage() for tensor in _tensors(result))
            if func is torch.ops.aten.index.Tensor:  # only a mask decides its size
                self.escaped |= self.vary([x for x in _tensors(args[1]) if x.dtype == torch.bool])
            else:
                self.escaped |= func.namespace != "aten" or not _TELLING.isdisjoint(func.tags)
        return result


class _Exits(TorchFunctionMode):
    def __init__(self, marks: _Marks) -> None:
        super().__init__()
        self.marks = marks

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.marks.escaped |= getattr(func, "__name__", "") in _EXITS and self.marks.vary(args)
        return func(*args, **(kwargs or {}))
