"""Reading a YAML, JSON or TOML file that a person wrote, as plain values of bounded size."""

from __future__ import annotations

import codecs
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from mpplanner._util import bounds
from mpplanner.errors import MPPlannerError

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# What the parsers, and YAML's constructors for tagged values, raise.
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, RecursionError, yaml.YAMLError)
# What YAML reads as another number than a person does: 010 is 8, 1:30 is 90, and layer 1.10 is 1.1.
_MISREAD = re.compile(r"0[\d_]+|.*:.*|\d+\.\d+0")
# Causes that an editor does not show, and that the parsers do not name.
_UNSEEN = {
    "\xa0": "has a no-break space. Type a plain space",
    r"^ *\t": "is indented with a tab. YAML takes only spaces",
    r"\r(?!\n)": "ends in a bare carriage return. Save the file with LF or CRLF",
    "^```": "is a Markdown fence. Remove it",
}


class _TypedLoader(_Loader):
    def number(self, node: yaml.ScalarNode) -> Any:
        if _MISREAD.fullmatch(node.value):
            return node.value
        return _Loader.yaml_constructors[node.tag](self, node)


_TypedLoader.add_constructor("tag:yaml.org,2002:int", _TypedLoader.number)
_TypedLoader.add_constructor("tag:yaml.org,2002:float", _TypedLoader.number)


def read_document(
    path: Path, error: type[MPPlannerError], as_typed: bool = False, language: str = ""
) -> Any:
    """The suffix tells an unstated language, by default YAML. A repeated key is a fault.

    With `as_typed`, a number that YAML would alter stays text.
    """
    language = language or {".json": "JSON", ".toml": "TOML"}.get(path.suffix.lower(), "YAML")
    try:
        with path.open("rb") as stream:
            raw = stream.read(bounds.DOCUMENT_BYTES.most + 1)
    except OSError as fault:
        raise error(f"{path} cannot be read: {fault.strerror}. Check the path.") from None
    bounds.DOCUMENT_BYTES.check(len(raw), path, error)
    try:
        text = _decoded(raw)
        if language == "YAML":
            _check_yaml(text, path, error)
            return yaml.load(text, _TypedLoader if as_typed else _Loader)
        is_toml = language == "TOML"
        data = tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_mapping)
    except UnicodeError:
        raise error(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except _FAULTS as fault:
        detail = " ".join(str(fault).replace('in "<unicode string>",', "at").split())
        hint = _unseen_cause(text, language)
        raise error(f"{path} is not valid {language}: {detail[:400]}{hint}") from None
    _check_plain(data, path, error)
    return data


def plain_key(key: object) -> str:
    """`Reserved-RAM` and `reserved_ram` are one key."""
    return str(key).lower().replace("-", "_")


def _unseen_cause(text: str, language: str) -> str:
    for pattern, cause in _UNSEEN.items():
        found = re.search(pattern, text, re.MULTILINE)
        if found and (language == "YAML" or "YAML" not in cause):
            line = text.count("\n", 0, found.start()) + 1
            return f" (Line {line} {cause}.)"
    return ""


def _decoded(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if 0 in raw[:2]:  # UTF-16 without its mark, since the first character is ASCII
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    return raw.decode("utf-8-sig")


def _mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice. Keep one.")
        mapping[key] = value
    return mapping


def _check_plain(data: Any, path: Path, error: type[MPPlannerError]) -> None:
    level, depth, count = [data], 0, 0
    while level := [x.values() if isinstance(x, dict) else x for x in level if _is_nest(x)]:
        level = [item for nest in level for item in nest]
        depth, count = depth + 1, count + len(level)
        bounds.NESTING.check(depth, path, error)
        bounds.DOCUMENT_VALUES.check(count, path, error)


def _is_nest(value: Any) -> bool:
    return isinstance(value, dict | list)


def _check_yaml(text: str, path: Path, error: type[MPPlannerError]) -> None:
    """Before any value is built: libyaml recurses without a bound, and aliases multiply."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, _Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        bounds.NESTING.check(depth, path, error)
        bounds.DOCUMENT_VALUES.check(count // 2, path, error)
    waiting, count = [(yaml.compose(text, _Loader), 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if not isinstance(node, yaml.CollectionNode):
            continue
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _mapping((k.value, None) for k, _ in children if isinstance(k, yaml.ScalarNode))
            children = [part for pair in children for part in pair]
        count += len(node.value)
        bounds.NESTING.check(depth + 1, path, error)
        bounds.DOCUMENT_VALUES.check(count, path, error)
        waiting += [(child, depth + 1) for child in children]
