"""Finding, reading and checking target files."""

from __future__ import annotations

import copy
import os
import re
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from mpplanner._util import bounds
from mpplanner._util.documents import plain_key, read_document
from mpplanner._util.files import StrPath
from mpplanner.errors import TargetError, suggestion
from mpplanner.hardware import mct
from mpplanner.hardware.device import Core
from mpplanner.hardware.schema import SCHEMA_VERSION, TargetPlatformCapabilities

TargetLike = TargetPlatformCapabilities | StrPath | None

# A bare name keeps meaning this revision, even when later ones are added.
_BARE_NAMES = {"imx500": "imx500@5.0"}
_WITH_C = "+c"
_SUFFIXES = (".yaml", ".yml", ".json")
_NAMED_FREELY = {
    ("ops",),
    ("constants",),
    ("core_constants",),
    *(("core_constants", core) for core in get_args(Core)),
    ("timing", "cores"),
    ("sources",),
    ("operator_sets", "when"),
    ("runtime", "operator_code"),
}
_NO_BASE = (
    " A board names the runtime that it builds on: add `extends: tflm`, or another of "
    "`mpplanner targets`."
)


def load_tpc(tpc: TargetLike = None) -> TargetPlatformCapabilities:
    """The target that a built-in name or a YAML or JSON file describes. None means "generic"."""
    if isinstance(tpc, TargetPlatformCapabilities):
        return tpc
    if tpc is not None and not isinstance(tpc, str | os.PathLike):
        raise TargetError(
            f"A target is a built-in name, a path or a TargetPlatformCapabilities, not a "
            f"{type(tpc).__module__}.{type(tpc).__name__}. Export an MCT target to JSON first."
        )
    return validate(_read("generic" if tpc is None else tpc, Path(), ()), str(tpc))


def builtin_names() -> tuple[str, ...]:
    return tuple(_builtin_files())


def c_form_names() -> tuple[str, ...]:
    """Each built-in board that also takes our C, in that form."""
    known = {name: load_tpc(name) for name in builtin_names()}
    return tuple(
        x + _WITH_C for x, tpc in known.items() if has_c_form(tpc) and tpc.memory.available()
    )


def with_memory(tpc: TargetPlatformCapabilities, **sizes: Any) -> TargetPlatformCapabilities:
    """The target with some fields of `memory` replaced. A RAM size replaces its banks too.

    A size for a memory that the target leaves open is the model's own share of it.
    """
    limited = set(tpc.memory.available())
    memory = _merge(tpc.memory.model_dump(), sizes)
    for pool in ("flash", "ram"):
        if pool in sizes and not {pool, "shared"} & limited:
            memory[f"reserved_{pool}"] = memory[f"reserved_{pool}"] or 0
    return validate(dict(tpc) | {"memory": memory}, tpc.label)


def has_c_form(tpc: TargetPlatformCapabilities) -> bool:
    """Whether it is a microcontroller whose CPU runs the model, under TFLite Micro."""
    return tpc.runtime.format == "tflite"


def c_form(tpc: TargetPlatformCapabilities) -> TargetPlatformCapabilities:
    """What +c after its name gives."""
    return validate(_as_c(dict(tpc), tpc.label), tpc.label + _WITH_C)


def validate(data: Any, origin: str) -> TargetPlatformCapabilities:
    """Check a target's plain data, naming each wrong field."""
    try:
        return TargetPlatformCapabilities.model_validate(data)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: "
            f"{fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
            if fault["type"] != "too_short" or not fault["input"] or error.error_count() == 1
        ]
        listed = "; ".join(faults[:5]).removesuffix(".")
        stop = "" if listed.endswith("?") else "."
        hint = _NO_BASE if isinstance(data, dict) and "activations" not in data else ""
        raise TargetError(f"Target {origin} is not valid. {listed}{stop}{hint}") from None


@cache
def _builtin_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(builtin_folder().glob("*.yaml"))}


@cache
def _builtin(path: Path) -> Any:
    """Every board extends the same long file, and advice tries them all."""
    return read_document(path, TargetError)


def builtin_folder() -> Path:
    here = Path(__file__).resolve().parent
    return here / "builtin" if (here / "builtin").is_dir() else here.parents[1] / "tpc"


def _read(name: StrPath, folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """BOARD+c is our C, on that board's memories and core."""
    parts = re.fullmatch(r"(.+)\+c(@[\d.]+)?", str(name), re.IGNORECASE | re.DOTALL)
    if not parts:
        return _read_with_bases(_locate(name, folder), children)
    return _as_c(_read(parts[1] + (parts[2] or ""), folder, children), str(name))


def _as_c(board: dict[str, Any], origin: str) -> dict[str, Any]:
    checked, own = validate(board, origin), _read("c", Path(), ())
    if checked.runtime.export == "c":
        return board
    if not has_c_form(checked):
        raise TargetError(
            f"{checked.name} is not a microcontroller whose CPU runs the model, so it has no form "
            "with +c. Use the target c with --flash and --ram, or a board file that extends tflm."
        )
    kept: dict[str, Any] = {
        key: board[key] for key in ("revision", "memory", "speed") if key in board
    }
    sources = {key: text for key, text in checked.sources.items() if key in ("memory", "speed")}
    about = {"name": checked.name + _WITH_C, "description": f"{checked.name}, with mpplanner's C."}
    if checked.speed and checked.speed.core:
        about["confirm"] = own["confirm"].replace("cortex-m4", checked.speed.core)
    return _merge(own, {**kept, **about, "sources": sources})


def _locate(name: StrPath, folder: Path) -> Path:
    builtins = _builtin_files()
    if isinstance(name, str):
        key = _BARE_NAMES.get(name.lower(), name.lower())
        # A target with one revision has no revision in its file's name.
        for candidate in (key, key.removesuffix("@1.0")):
            if candidate in builtins:
                return builtins[candidate]
    path = folder / os.path.expanduser(name)
    if os.path.isfile(path):
        return path
    if path.suffix.lower() in _SUFFIXES:
        raise TargetError(f"The target file {path} does not exist. Check the path.")
    known = sorted({*builtins, *_BARE_NAMES})
    raise TargetError(
        f"{str(name)!r} is neither a built-in target nor a file.{suggestion(str(name), known)} "
        f"The built-in targets are {', '.join(known)}."
    )


def _read_with_bases(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise TargetError(f"Target {path} extends itself. Remove the loop of 'extends' keys.")
    bounds.NESTING.check(len(children), f"The chain of `extends` to {path}", TargetError)
    is_builtin = path in _builtin_files().values()
    data = copy.deepcopy(_builtin(path)) if is_builtin else read_document(path, TargetError)
    if not isinstance(data, dict):
        raise TargetError(f"Target {path} must be a mapping with keys such as 'name' or 'extends'.")
    if mct.is_export(data):
        return mct.convert(data, str(path))
    data = _with_plain_keys(data, (), path)
    version = data.get("schema_version", SCHEMA_VERSION)
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise TargetError(
            f"Target {path} has schema_version {version}, but this release reads up to "
            f"{SCHEMA_VERSION}. Upgrade mpplanner."
        )
    data.setdefault("name", path.stem)
    if "extends" not in data:
        return data if "kernel_limits" in data else with_kernel_limits(data)
    inherited = _read(str(data.pop("extends")), path.parent, (*children, path.resolve()))
    return _merge(_merge(inherited, _implied_by_core(inherited, data)), data)


def with_kernel_limits(data: dict[str, Any]) -> dict[str, Any]:
    """A whole copy of a CMSIS-NN target may lack the list of what those kernels get wrong."""
    match data:
        case {"sources": {"scratch": str(source)}} if "CMSIS-NN" in source:
            board = _read("tflm", Path(), ())
            known = {key: board[key] for key in ("kernel_limits", "constants")}
            return _merge(known, {key: x for key, x in data.items() if key != "kernel_limits"})
    return data


def _implied_by_core(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The constants that go with the core which `changes` names. Its own still come first."""
    match changes.get("speed"), base.get("core_constants"):
        case {"core": str(core)}, dict(by_core) if core in by_core:
            return {"constants": by_core[core]}
    return {}


def _with_plain_keys(value: Any, place: tuple[str, ...], path: Path) -> Any:
    """Fields may be written in any letter case. Names that the user chooses keep theirs."""
    if isinstance(value, list):
        return [_with_plain_keys(item, place, path) for item in value]
    if not isinstance(value, dict):
        return value
    plain: dict[Any, Any] = {}
    for written, item in value.items():
        is_field = isinstance(written, str) and place not in _NAMED_FREELY
        key = plain_key(written) if is_field else written
        if key in plain:
            raise TargetError(f"Target {path} sets {key!r} twice. Remove {written!r}.")
        plain[key] = _with_plain_keys(item, (*place, key), path)
    return plain


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key and operator sets by name; anything else is replaced."""
    # These two describe one memory, so neither outlives a change to the other.
    stale = {"ram", "ram_banks"} if {"ram", "ram_banks"} & set(changes) else set()
    stale |= {"external_flash"} if "flash" in changes else set()
    merged = {key: value for key, value in base.items() if key not in stale}
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
        elif key == "operator_sets" and isinstance(value, list):
            merged[key] = _merge_sets(base.get(key, []), value)
        else:
            merged[key] = value
    return merged


def _merge_sets(base: list[Any], changes: list[Any]) -> list[Any]:
    """New sets go first, so that they win over the base's."""
    for sets in (base, changes):
        listed = sets if isinstance(sets, list) else [None]
        if not all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in listed):
            return sets  # validation names the fault
    by_name = {item["name"]: item for item in changes}
    kept = [_merge(item, by_name.pop(item.get("name"), {})) for item in base]
    return [*by_name.values(), *kept]
