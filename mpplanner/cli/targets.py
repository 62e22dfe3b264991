"""`mpplanner targets`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from mpplanner.cli.options import Json
from mpplanner.cli.terminal import print_json, print_table, say
from mpplanner.errors import ArgumentError


def targets(
    action: Annotated[
        str, Argument(metavar="[list|show|check|schema]", help="A target alone is shown.")
    ] = "list",
    name: Annotated[str | None, Argument(metavar="[NAME|FILE]")] = None,
    json: Json = False,
) -> None:
    """List the built-in targets, show or check one, or print the JSON Schema of target files."""
    from mpplanner.hardware.schema import file_schema

    if action in ("show", "check") and name is not None:
        (_show if action == "show" else _check)(name, json)
    elif action in ("show", "check") or name is not None:
        raise ArgumentError("Write `targets`, `targets schema`, or `targets show|check NAME|FILE`.")
    elif action == "list":
        _list(json)
    elif action == "schema":
        print_json(file_schema())
    else:
        _show(action, json)


def _list(json: bool) -> None:
    from mpplanner.hardware.loading import builtin_names, c_form_names, load_tpc

    known = {key: load_tpc(key) for key in builtin_names()}
    listed = [{"name": key, "description": tpc.description} for key, tpc in known.items()]
    if json:
        return print_json(listed)
    print_table(("Target", "Description"), (list(entry.values()) for entry in listed), 2)
    say("\nEach Cortex-M board also has a form that takes standalone C, with no TFLite Micro:")
    say(", ".join(c_form_names()))


def _show(name: str, json: bool) -> None:
    import yaml

    from mpplanner.hardware.loading import load_tpc

    tpc = load_tpc(name)
    data = tpc.model_dump(mode="json", exclude_none=True)
    data["ops"] = {
        op: c.model_dump(mode="json", exclude_defaults=True) for op, c in tpc.ops.items()
    }
    return print_json(data) if json else say(yaml.safe_dump(data, sort_keys=False))


def _check(name: str, json: bool) -> None:
    from mpplanner.hardware.loading import load_tpc
    from mpplanner.resources.reserves import device_memories, runtime_reserves

    tpc = load_tpc(name)
    memories = device_memories(tpc, {})
    if json:
        return print_json(
            {"verdict": "valid", "target": tpc.label, "valid": True, "device": memories}
        )
    offers = ", ".join(f"{size:,} B of {pool}" for pool, size in memories.items())
    say(f"{tpc.label} is valid. " + (f"It offers {offers}." if offers else "It limits no memory."))
    if runtime_reserves(tpc, ()):
        say("Where nothing is reserved, the runtime's code and stack come off that.")
