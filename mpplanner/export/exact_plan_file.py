"""An exact plan's file. The codes stay in the user's model, so it holds only settings."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from mpplanner._util.files import StrPath, write_atomically
from mpplanner.errors import DataError, ModelError, MPPlannerError
from mpplanner.hardware.loading import validate
from mpplanner.hardware.rules import Rule
from mpplanner.planning.exact.model import is_quantized
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.readers.source import Source
from mpplanner.resources.utilization import ResourceUtilization

# Releases that know only searched plans read versions 1 and 2, and ask for an upgrade.
_KIND = {"format": "mpplanner-plan", "version": "3", "kind": "exact"}


def save(
    path: StrPath,
    prepared: PreparedGraph,
    budget: ResourceUtilization,
    metric: float | None,
    warnings: tuple[str, ...],
) -> Path:
    document = json.dumps(
        {
            "model": prepared.graph.name,
            "fingerprint": prepared.source.fingerprint(),
            "example": prepared.source.example(),
            "target": prepared.tpc.model_dump(mode="json"),
            "rules": [vars(rule) for rule in prepared.rules],
            "accounting": prepared.accounting,
            "budget": budget.to_dict(),
            "metric": metric,
            "warnings": warnings,
            "states": dict(prepared.states),
        }
    )
    header = _KIND | {"plan": document, "sha256": _digest(document)}
    return write_atomically(path, safetensors.numpy.save({}, header))


def is_exact_plan(path: object) -> bool:
    """False for whatever cannot be read, of which `plan_file` says more."""
    try:
        return isinstance(path, str | os.PathLike) and _KIND.items() <= _header(path).items()
    except (OSError, ValueError, safetensors.SafetensorError):
        return False


def load(
    path: StrPath, read_model: Callable[[Any], Source]
) -> tuple[PreparedGraph, ResourceUtilization, float | None, tuple[str, ...]]:
    """What `save` was given. `read_model` takes the saved description of the model's inputs."""
    header = _header(path)
    if header.get("sha256") != _digest(header.get("plan", "")):
        raise DataError(f"{path} is damaged: its checksum is wrong. Save the plan again.")
    saved = json.loads(header["plan"])
    mismatch = f"{path} was made for another model ({saved['model']}):"
    try:
        source = read_model(saved["example"])
    except MPPlannerError as error:
        raise ModelError(f"{mismatch} this one cannot be read that way. {error}") from error
    if not is_quantized(source.graph) or source.fingerprint() != saved["fingerprint"]:
        raise ModelError(
            f"{mismatch} the weights differ. Pass the file that it was made from, or search again."
        )
    rules = tuple(Rule(**rule) for rule in saved["rules"])
    tpc = validate(saved["target"], f"in {path}")
    settings = {"keeps_codes": True, "states": saved.get("states", {})}
    prepared = PreparedGraph(source, tpc, rules, saved["accounting"], 1, **settings)
    budget = ResourceUtilization(**saved["budget"])
    return prepared, budget, saved["metric"], tuple(saved["warnings"])


def _header(path: StrPath) -> dict[str, str]:
    if not os.path.isfile(path := os.path.expanduser(path)):
        return {}
    with safetensors.safe_open(path, "np") as file:
        return file.metadata() or {}


def _digest(document: str) -> str:
    return hashlib.sha256(document.encode()).hexdigest()
