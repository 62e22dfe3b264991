"""`--config`: a run's options in a TOML or YAML file, under the names of their flags.

Paths in the file are relative to the file. Flags on the command line win.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import typer

import mpplanner
from mpplanner.errors import ArgumentError, suggestion

FILE_NAME = "run.yaml"

_COMMAND_LINE_ONLY = {"config", "json", "full"}
_OUTPUTS = {"out", "report", "save_target"}  # never saved, lest a rerun overwrite them
_PATHS = {"baseline", "checkpoint", "data", "labels", "plan", "rewrite", *_OUTPUTS}
_FILE_SUFFIXES = (".onnx", ".tflite", ".pt2", ".yaml", ".yml", ".json")
_SYNONYMS = {"rules": "rule", "input_shapes": "input_shape", "states": "state"}
_LISTS = ("rule", "report")  # which may be empty
_MOSTLY_ONE = ("model", "metric")
_RULE_KEYS = ("match", "op", "weight_bits", "activation_bits", "group_size")


def load(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the defaults of this run. Keys for other commands are passed over."""
    if path is None:
        return None
    from mpplanner._util.documents import plain_key

    commands = getattr(context.find_root().command, "commands", {}).values()
    shared = [{p.name for p in command.params} for command in commands]
    known = set().union(*(names for names in shared if "config" in names)) - _COMMAND_LINE_ONLY
    own = {parameter.name: parameter for parameter in context.command.params}
    defaults: dict[str, Any] = {}
    seen = set()
    for written, value in _read(path).items():
        key = plain_key(written)
        key = _SYNONYMS.get(key, key)
        if key not in known:
            hint = suggestion(key, [*known, *_SYNONYMS]) or " Keys are the flags' names."
            raise ArgumentError(f"{path} has an unknown key, {written!r}.{hint}")
        if key in seen:
            raise ArgumentError(f"{path} sets {key} twice. Remove {written!r}.")
        seen.add(key)
        if _is_blank(value) and not (key in _LISTS and value == []):
            raise ArgumentError(
                f"{written!r} in {path} has a blank value. Fill it in, or remove the key."
            )
        if key == "metric" and context.info_name != "sweep":  # only that one varies a budget
            value = [x for x in (value if isinstance(value, list) else [value]) if ":" in str(x)]
            if not value:
                continue
        if key in own:
            is_list = own[key].multiple or own[key].nargs == -1
            texts = _texts(key, value, is_list, f"{written!r} in {path}")
            texts = [_relocated(key, text, path.parent, Path()) for text in texts]
            defaults[key] = texts if is_list else texts[0]
    context.default_map = defaults
    return path


def add_rules(context: typer.Context, values: dict[str, Any]) -> None:
    """Rules on the command line go before the file's, rather than replacing them."""
    if filed := (context.default_map or {}).get("rule"):
        values["rule"] = context.params["rule"] = list(dict.fromkeys([*values["rule"], *filed]))


def is_overridden(context: typer.Context) -> bool:
    """Whether the command line sets anything that the saved settings would state."""
    return any(is_typed(context, x) for x in set(context.params) - _COMMAND_LINE_ONLY - _OUTPUTS)


def is_typed(context: typer.Context, key: str) -> bool:
    source = context.get_parameter_source(key)
    return source is not None and source.name == "COMMANDLINE"


def listed_targets(text: str, origin: Path) -> list[str]:
    """Commas separate them, except in the name of a file that exists."""
    if os.path.isfile(origin / os.path.expanduser(text.removesuffix("+c"))):
        return [text]
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(","))))) or [text]


def text_of(context: typer.Context, folder: Path) -> str:
    """Every setting of this run, for a file in `folder`. Defaults too, since those may change."""
    settings = {}
    for key in (str(parameter.name) for parameter in context.command.params):
        value = context.params.get(key)
        if key in _COMMAND_LINE_ONLY | _OUTPUTS or value in (None, (), []):
            continue
        items = [
            _relocated(key, str(x), Path(), folder) if isinstance(x, str | Path) else x
            for x in (value if isinstance(value, tuple | list) else [value])
        ]
        is_one = not isinstance(value, tuple | list) or (key in _MOSTLY_ONE and len(items) == 1)
        settings[key] = items[0] if is_one else items
    command = f"mpplanner {context.info_name} --config {FILE_NAME}"
    return f"# {command} (version {mpplanner.__version__})\n{dumped(settings)}"


def dumped(settings: dict[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(settings, sort_keys=False, width=1000)


def _read(path: Path) -> dict[Any, Any]:
    from mpplanner._util.documents import read_document

    if path.suffix.lower() not in (".toml", ".yaml", ".yml"):
        raise ArgumentError(f"--config takes a .toml or .yaml file, not {path}.")
    data = read_document(path, ArgumentError, as_typed=True)
    if not isinstance(data, dict):
        raise ArgumentError(f"{path} must be a mapping with keys such as 'model' and 'target'.")
    return data


def _is_blank(value: Any) -> bool:
    """Whether anything in it is left unsaid, which would lift a limit without a word."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return not value or any(map(_is_blank, items))
    return value is None or not str(value).strip()


def _texts(key: str, value: Any, is_repeatable: bool, place: str) -> list[str]:
    """The value as the command line would give it, once for each use of the flag."""
    if key in ("input_shape", "input_range", "state") and isinstance(value, dict):
        return [f"{name}={_text(item, place)}" for name, item in value.items()]
    is_list = isinstance(value, list)
    is_one_shape = key == "input_shape" and is_list and all(str(n).isdecimal() for n in value)
    is_one_shape |= key == "input_range" and is_list and not any("," in str(x) for x in value)
    items = value if is_repeatable and is_list and not is_one_shape else [value]
    return [
        _rule(item, place) if key == "rule" and isinstance(item, dict) else _text(item, place)
        for item in items
    ]


def _text(value: Any, place: str) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ArgumentError(f"{place} must be text, a number, or a list of numbers.")
    return ",".join(map(str, items))


def _rule(written: dict[Any, Any], place: str) -> str:
    from mpplanner._util.documents import plain_key

    fields = {plain_key(key): value for key, value in written.items()}
    if len(fields) < len(written):
        raise ArgumentError(f"A rule under {place} sets a key twice. Keep one.")
    for key in (key for key in fields if key not in _RULE_KEYS):
        hint = suggestion(str(key), _RULE_KEYS) or f" A rule has {', '.join(_RULE_KEYS)}."
        raise ArgumentError(f"{place} has an unknown key, {key!r}.{hint}")
    if "match" not in fields:
        raise ArgumentError(f"A rule under {place} has no `match`. Write match = '*' for all.")
    settings = (f"{key}={_text(fields[key], place)}" for key in _RULE_KEYS[1:] if key in fields)
    return " ".join((str(fields["match"]), *settings))


def _relocated(key: str, text: str, origin: Path, destination: Path) -> str:
    """The value with any path in it, which starts from `origin`, starting from `destination`."""

    def moved(name: str) -> str:
        path = Path(os.path.expanduser(name))
        if path.is_absolute():
            return str(path)
        # Folders are resolved, since ".." may cross a link; a linked file keeps its own name.
        whole = origin / path
        whole = whole.parent.resolve() / whole.name
        try:
            return os.path.relpath(whole, destination.resolve())
        except ValueError:  # no relative path leads to another drive
            return str(whole)

    if key == "data" and text == "synthetic" and not (origin / text).exists():
        return text
    if key in ("model", "metric", "preprocess"):
        left, _, right = text.rpartition(":")
        if left.endswith(".py"):
            return f"{moved(left)}:{right}"
        if left == "hf" and (origin / right).is_dir():
            return f"hf:{moved(right)}"
    if key == "target" and (names := listed_targets(text, origin))[1:]:
        return ",".join(_relocated(key, name, origin, destination) for name in names)
    suffix = Path(text).suffix.lower().removesuffix("+c")
    is_file = key in ("model", "target") and suffix in _FILE_SUFFIXES
    return moved(text) if is_file or key in _PATHS else text
