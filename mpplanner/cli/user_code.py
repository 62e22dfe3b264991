"""The module that an option such as `file.py:function` names."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def imported(place: str) -> ModuleType:
    """A file is run as itself, even where a module of that name is loaded."""
    path = Path(place).expanduser()
    sys.path.insert(0, str((path.parent if path.suffix == ".py" else Path()).resolve()))
    if path.suffix != ".py":
        return importlib.import_module(place)
    spec = importlib.util.spec_from_file_location(f"_users_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
