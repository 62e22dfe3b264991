"""Plan files: safetensors, with one JSON document in the header. See docs/plan-files.md."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from mpplanner._util import bounds
from mpplanner._util.files import StrPath, write_atomically
from mpplanner.errors import ArgumentError, DataError, ModelError, MPPlannerError, first_line
from mpplanner.graph.model import Graph
from mpplanner.hardware.loading import validate
from mpplanner.hardware.rules import Rule
from mpplanner.planning.fidelity.result import Cause, Explanation, Fidelity
from mpplanner.planning.outcome import Outcome
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.adapting import as_saved
from mpplanner.readers.rewritten import as_read
from mpplanner.readers.source import Source
from mpplanner.resources.utilization import ResourceUtilization
from mpplanner.simulation.quant.grid import Coded, Grid, Quantization

FORMAT_VERSION = 2  # 1 is the same, without gains, warnings and anything on single outputs
_GRID_FIELDS = ("bits", "lowest", "highest", "group_size", "group_axis", "half_up")
_MODEL_SUFFIXES = (".onnx", ".tflite", ".pt2")
_ORDER = "The call is load_plan(path, model)."
Tensors = dict[str, torch.Tensor]


def save(
    path: StrPath, prepared: PreparedGraph, outcome: Outcome, budget: ResourceUtilization
) -> Path:
    quantization = outcome.quantization
    grids = {name: coded.grid for name, coded in quantization.weights.items()}
    grids |= {c.name: quantization.activations[c.name] for c in prepared.candidates.activations}
    tensors = {f"codes/{name}": coded.codes for name, coded in quantization.weights.items()}
    tensors |= {f"bias/{name}": bias for name, bias in quantization.biases.items()}
    tensors |= {f"gain/{name}": factors for name, factors in quantization.gains.items()}
    tensors |= {f"state/{name}": x for name, x in _buffers(as_read(prepared.source)).items()}
    for name, grid in grids.items():
        tensors |= {f"scale/{name}": grid.scale, f"zero_point/{name}": grid.zero_point}
    tensors = {key: x.clone(memory_format=torch.contiguous_format) for key, x in tensors.items()}
    document = json.dumps(
        {
            "model": prepared.graph.name,
            "fingerprint": prepared.source.fingerprint(),
            "example": prepared.source.example(),
            "shapes": _shapes(prepared),
            "target": prepared.tpc.model_dump(mode="json"),
            "rules": [vars(rule) for rule in prepared.rules],
            "accounting": prepared.accounting,
            "batch_size": prepared.batch_size,
            "budget": budget.to_dict(),
            "status": outcome.status,
            "fidelity": asdict(outcome.fidelity),
            "explanation": asdict(outcome.explanation),
            "warnings": outcome.warnings,
            "scores": outcome.scores,
            "rates": {name: x.rate for name, x in quantization.weights.items() if x.rate},
            "grids": {n: {key: getattr(g, key) for key in _GRID_FIELDS} for n, g in grids.items()},
        }
    )
    header = {
        "format": "mpplanner-plan",
        "version": str(FORMAT_VERSION),
        "plan": document,
        "sha256": _digest(document, tensors),
    }
    return write_atomically(path, safetensors.torch.save(tensors, header))


def load(
    path: StrPath, read_model: Callable[[Any], Source]
) -> tuple[PreparedGraph, Outcome, ResourceUtilization]:
    """`read_model` reads the user's model, given the saved description of its inputs."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"The plan's path is a {type(path).__name__}. {_ORDER}")
    saved, tensors = _read(Path(os.path.expanduser(path)))
    mismatch = f"{path} was made for another model ({saved['model']}):"
    advice = "Pass the model and checkpoint that it was searched with, or search again."
    try:
        source = as_read(read_model(saved["example"]))
    except MPPlannerError as error:
        raise ModelError(f"{mismatch} this one cannot be read that way. {error}") from error
    source.program()
    if source.fingerprint() != saved["fingerprint"]:
        raise ModelError(f"{mismatch} the weights differ. {advice}")
    for name, buffer in _buffers(source).items():  # the model may have run since
        if (first := tensors.get(f"state/{name}")) is not None and first.shape == buffer.shape:
            buffer.copy_(first)
    rules = tuple(Rule(**rule) for rule in saved["rules"])
    tpc = validate(saved["target"], f"in {path}")
    settings = tpc, rules, saved["accounting"], saved["batch_size"]
    source = as_saved(source, saved["example"])
    prepared = PreparedGraph(source, *settings, states=getattr(source, "states", {}), is_saved=True)
    shapes = _shapes(prepared)
    if saved["version"] == 1:
        saved["shapes"] |= {
            x: shapes[x] for x in _pooled(prepared.graph) & {*shapes} & {*saved["shapes"]}
        }
    for name in shapes | saved["shapes"]:
        if shapes.get(name) != saved["shapes"].get(name):
            raise ModelError(f"{mismatch} the graphs differ at {name!r}. {advice}")
    return prepared, _outcome(saved, tensors, prepared), ResourceUtilization(**saved["budget"])


def _buffers(source: Source) -> Tensors:
    """Our copies of those that a module writes. Its state starts at their values."""
    constants = source.program().constants
    return {name: constants[name] for name in source.graph.own_states if name in constants}


def _shapes(prepared: PreparedGraph) -> dict[str, list[int]]:
    """The shape of every quantized tensor, and of those inside fusions."""
    names = (*prepared.candidates.choice_of, *prepared.candidates.fusion_outputs)
    return {name: list(prepared.graph.tensors[name].shape) for name in names}


def _pooled(graph: Graph) -> set[str]:
    """What follows from a pool. Version 1 may state a last window there that no runtime takes."""
    found: set[str] = set()
    for node in graph.nodes:
        if node.op in ("max_pool", "avg_pool") or found.intersection(node.inputs):
            found.update(node.outputs)
    return found


def _digest(document: str, tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(document.encode())
    for key in sorted(tensors):
        digest.update(f"{key} {list(tensors[key].shape)} {tensors[key].dtype}".encode())
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _read(path: Path) -> tuple[dict[str, Any], Tensors]:
    if not os.path.isfile(path):
        raise DataError(f"The plan file {path} does not exist. Check the path.")
    bounds.FILE_BYTES.check(path.stat().st_size, path, DataError)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            is_plan = header.get("format") == "mpplanner-plan"
            tensors = {key: file.get_tensor(key).clone() for key in file.keys() if is_plan}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise DataError(
            f"{path} is not a plan file, or is damaged ({first_line(error)}). "
            + (_ORDER if path.suffix.lower() in _MODEL_SUFFIXES else "Save the plan again.")
        ) from error
    if not is_plan:
        raise DataError(f"{path} is not a plan file. Pass what `Plan.save` wrote.")
    if header.get("version") not in [str(x + 1) for x in range(FORMAT_VERSION)]:
        raise DataError(
            f"{path} has format version {header.get('version')}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mpplanner."
        )
    if header.get("sha256") != _digest(header.get("plan", ""), tensors):
        raise DataError(f"{path} is damaged: its checksum is wrong. Save the plan again.")
    return json.loads(header["plan"]) | {"version": int(header["version"])}, tensors


def _outcome(saved: Mapping[str, Any], tensors: Tensors, prepared: PreparedGraph) -> Outcome:
    candidates = prepared.candidates
    grids = {
        name: Grid(
            scale=tensors[f"scale/{name}"], zero_point=tensors[f"zero_point/{name}"], **fields
        )
        for name, fields in saved["grids"].items()
    }
    rates = saved.get("rates", {})
    quantization = Quantization(
        {
            c.name: Coded(tensors[f"codes/{c.name}"], grids[c.name], rates.get(c.name))
            for c in candidates.weights
        },
        _under("bias/", tensors),
        {name: grids[c.name] for c in candidates.activations for name in c.tensors},
        frozenset(name for choice in candidates.activations for name in choice.rounded),
        _under("gain/", tensors),
    )
    scores = {
        n: {json.loads(bits): x for bits, x in each.items()} for n, each in saved["scores"].items()
    }
    widths = {name: grid.bits for name, grid in grids.items()} | rates
    why = saved.get("explanation", {})
    causes = tuple(Cause(**cause) for cause in why.get("causes", ()))
    return Outcome(
        widths,
        saved["status"],
        quantization,
        Fidelity(**saved["fidelity"]),
        scores,
        explanation=Explanation(**why | {"causes": causes}),
        warnings=tuple(saved.get("warnings", ())),
    )


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
