"""The function that an option such as `--metric file.py:function` names."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mpplanner.errors import ArgumentError, first_line, suggestion


def named_function(option: str, spec: str, form: str) -> Callable[..., Any]:
    """`form` is the sentence that tells the user what to give."""
    place, _, name = spec.rpartition(":")
    if not place or not name.isidentifier():
        raise ArgumentError(f"{option} {spec!r} is not understood. {form}")
    with blamed(option, spec, form), contextlib.redirect_stdout(sys.stderr):
        module = _imported(place)
    function: object = getattr(module, name, None)
    if not callable(function):
        raise ArgumentError(f"{place} has no function {name!r}.{suggestion(name, vars(module))}")
    return function


@contextlib.contextmanager
def blamed(option: str, spec: str, form: str) -> Iterator[None]:
    """A fault in the user's code is bad input. So is its `sys.exit(0)`, which must not pass."""
    try:
        yield
    except (Exception, SystemExit) as error:
        module = _module_name(spec.rpartition(":")[0])
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for x, line in frames if x.f_globals.get("__name__") == module]
        where = f" at line {lines[-1]}" if lines else ""
        raise ArgumentError(
            f"{option} {spec} fails{where} ({first_line(error)}). {form}"
        ) from error


def _module_name(place: str) -> str:
    """A file is run as itself, even where a module of that name is loaded."""
    return f"_users_{Path(place).stem}" if place.endswith(".py") else place


def _imported(place: str) -> ModuleType:
    path = Path(place).expanduser()
    sys.path.insert(0, str((path.parent if path.suffix == ".py" else Path()).resolve()))
    if path.suffix != ".py":
        return importlib.import_module(place)
    spec = importlib.util.spec_from_file_location(_module_name(place), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
