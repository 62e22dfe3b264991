"""The files that a command reads, which nothing that it writes may replace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from typer import Context

from mpplanner._util import bounds
from mpplanner._util.files import is_same_file
from mpplanner.cli.config_file import listed_targets
from mpplanner.errors import ExportError, TargetError

_ROLES = {
    "data": "data",
    "labels": "labels",
    "checkpoint": "checkpoint",
    "plan": "plan",
    "config": "config file",
}


def of(context: Context) -> dict[Path, str]:
    """Each file with its role."""
    given = context.params
    found = {_path(given[key]): role for key, role in _ROLES.items() if given.get(key)}
    found |= {_path(given["baseline"]): "baseline"} if given.get("baseline") else {}
    for model in [given["model"]] if isinstance(given["model"], str) else given["model"]:
        found |= dict.fromkeys(_model_files(model), "model")
    for target in listed_targets(given["target"], Path()):
        found |= dict.fromkeys(_target_files(target.removesuffix("+c")), "target")
    return found


def role_of(path: Path, inputs: Mapping[Path, str]) -> str | None:
    return next((role for each, role in inputs.items() if is_same_file(each, path)), None)


def protect(context: Context, flag: str, path: Path) -> None:
    if role := role_of(_path(path), of(context)):
        raise ExportError(
            f"{flag} would replace {path}, which is this run's {role}. Give it another name."
        )


def _path(name: str | Path) -> Path:
    return Path(os.path.expanduser(name))


def _model_files(model: str) -> list[Path]:
    left, _, right = model.rpartition(":")
    if model.startswith("hf:"):
        folder = _path(model.removeprefix("hf:"))
        # Of what transformers reads, only these could be taken for a report or a target.
        return [*folder.glob("*config.json"), *folder.glob("*token*.json"), folder / "vocab.json"]
    return [_path(left if left.endswith(".py") and right else model)]


def _target_files(target: str) -> Iterator[Path]:
    """A target file, and those that it extends."""
    from mpplanner._util.documents import plain_key, read_document

    path = _path(target)
    for _ in range(bounds.NESTING.most):
        if not os.path.isfile(path):
            return
        yield path
        try:
            data = read_document(path, TargetError)
        except TargetError:  # loading the target says so, unless a built-in one is meant
            return
        fields = {plain_key(key): x for key, x in data.items()} if isinstance(data, dict) else {}
        path = path.parent / _path(str(fields.get("extends", "")))
