"""Rounded weights and scores on disk, so that a second budget costs only a solve and a measure."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.torch
import torch

from mpplanner._util.files import write_atomically
from mpplanner.errors import ExportError
from mpplanner.planning.context import SearchContext
from mpplanner.planning.scoring.calibration import Options
from mpplanner.planning.scoring.ladders import ChannelCosts
from mpplanner.planning.scoring.scores import Sensitivities
from mpplanner.planning.solver.formulation import Domain
from mpplanner.simulation.chunks import chunks
from mpplanner.simulation.quant.covariance import Covariance
from mpplanner.simulation.quant.grid import Coded, Grid
from mpplanner.simulation.quant.moments import InputStatistics
from mpplanner.simulation.quant.rounding import Rounded

Findings = tuple[Options, Sensitivities]

_MOST_BYTES = 2**31
_SUFFIX = ".scores"
_KINDS = (Options, Sensitivities, ChannelCosts, InputStatistics, Covariance, Rounded, Coded, Grid)
_RECORDS = {kind.__name__: kind for kind in _KINDS}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def entry_path(context: SearchContext, domain: Domain) -> Path:
    digest = hashlib.sha256()
    for part in _identity(context, domain):
        digest.update(part)
    folder = os.environ.get("MPPLANNER_CACHE") or platformdirs.user_cache_dir("mpplanner")
    return Path(folder) / f"{digest.hexdigest()}{_SUFFIX}"


def read(path: Path, device: torch.device) -> Findings | None:
    """None if the entry is absent or damaged."""
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        os.utime(path)
    except OSError:
        return None
    if hashlib.sha256(content).digest() != checksum:
        return None
    tensors = safetensors.torch.load(content)
    outline = json.loads(tensors.pop("outline").numpy().tobytes())
    options, sensitivities = (_restored(part, tensors, device) for part in outline)
    return options, sensitivities


def write(path: Path, findings: Findings) -> None:
    """A cache that cannot be written costs time later, and nothing now."""
    tensors: dict[str, torch.Tensor] = {}
    outline = json.dumps([_outline(part, tensors) for part in findings])
    if sum(tensor.nbytes for tensor in tensors.values()) > _MOST_BYTES / 2:
        return
    tensors["outline"] = torch.frombuffer(bytearray(outline.encode()), dtype=torch.uint8)
    content = safetensors.torch.save(tensors)
    with contextlib.suppress(ExportError, OSError):
        write_atomically(path, hashlib.sha256(content).digest() + content)
        _evict(path.parent)


def _evict(folder: Path) -> None:
    """Keep the entries that were used last."""
    held = 0
    for path in sorted(folder.glob(f"*{_SUFFIX}"), key=lambda path: -path.stat().st_mtime):
        held += path.stat().st_size
        if held > _MOST_BYTES:
            path.unlink()


def _identity(context: SearchContext, domain: Domain) -> Iterator[bytes]:
    """All that the findings depend on, the code that makes them included."""
    package, program, candidates = Path(__file__).parents[2], context.program, context.candidates
    for part in ("planning", "simulation"):
        yield from (source.read_bytes() for source in sorted((package / part).rglob("*.py")))
    settings = (
        torch.__version__,
        program.device,
        context.effort,
        context.seed,
        context.memory,
        context.heads,
    )
    wiring = [(node.op, node.inputs, node.outputs) for node in program.graph.nodes]
    rules = (candidates.tpc.rounding, candidates.tpc.storage.compression)
    target = (rules, candidates.weights, candidates.activations, domain)
    yield repr((settings, wiring, target, context.samples.digest)).encode()
    yield from map(_content, program.constants.values())
    # A graph does not list every setting of its ops, but each shows in what the model computes.
    sample = {n: x[:1] for n, x in next(chunks(program, context.samples.calibration)).items()}
    yield from map(_content, program.run(sample, wanted=[h.tensor for h in context.heads]).values())


def _content(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()


def _outline(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """The value as JSON, with its arrays moved to `tensors`.

    They keep their memory layout, which decides the order of sums, and so their last bits.
    """
    if isinstance(value, torch.Tensor | np.ndarray):
        key, tensor = str(len(tensors)), torch.as_tensor(value)
        order = tensor.dim_order()
        tensors[key] = tensor.permute(order).clone(memory_format=torch.contiguous_format).cpu()
        return ["array" if isinstance(value, np.ndarray) else "tensor", [key, order]]
    if is_dataclass(value) or isinstance(value, Mapping):
        kind, items = (type(value).__name__, vars(value)) if is_dataclass(value) else ("", value)
        return [kind, [[key, _outline(item, tensors)] for key, item in items.items()]]
    return ["list", [_outline(x, tensors) for x in value]] if isinstance(value, list) else value


def _restored(outline: Any, tensors: Mapping[str, torch.Tensor], device: torch.device) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind in ("array", "tensor"):
        key, order = content
        tensor = tensors[key].movedim(tuple(range(len(order))), order)
        return tensor.numpy() if kind == "array" else tensor.to(device)
    if kind == "list":
        return [_restored(item, tensors, device) for item in content]
    items = {key: _restored(item, tensors, device) for key, item in content}
    return _RECORDS[kind](**items) if kind else items
