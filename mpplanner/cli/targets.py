"""`mpplanner targets`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from mpplanner.cli.options import Json
from mpplanner.cli.terminal import print_json, print_table, say


def targets(
    name: Annotated[str | None, Argument(help="A target to check and show in full.")] = None,
    json: Json = False,
) -> None:
    """List the built-in targets, or show one."""
    import yaml

    from mpplanner.hardware.loading import builtin_names, load_tpc

    if name is not None:
        data = load_tpc(name).model_dump(mode="json", exclude_none=True)
        return print_json(data) if json else say(yaml.safe_dump(data, sort_keys=False))
    listed = [{"name": key, "description": load_tpc(key).description} for key in builtin_names()]
    if json:
        return print_json(listed)
    print_table(("Target", "Description"), (list(entry.values()) for entry in listed), 2)
