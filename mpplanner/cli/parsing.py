"""Reading the text of options."""

from __future__ import annotations

import re
import sys
from fractions import Fraction
from functools import reduce
from operator import truediv
from typing import Any

from mpplanner._util import units
from mpplanner.cli.options import BudgetOptions, ModelOptions, SearchOptions
from mpplanner.errors import ArgumentError
from mpplanner.hardware.loading import load_tpc, with_memory
from mpplanner.hardware.rules import Rule
from mpplanner.hardware.schema import TargetPlatformCapabilities, with_streamed_input
from mpplanner.planning.config import SearchConfig
from mpplanner.resources.utilization import ResourceUtilization

_RULE_KEY = re.compile(r"\s+(?=\w+=)")


def parse_budget(options: BudgetOptions) -> ResourceUtilization:
    return ResourceUtilization(
        units.parse(options.weights, units.BYTES, "--weights"),
        units.parse(options.activations, units.BYTES, "--activations"),
        units.parse(options.total, units.BYTES, "--total"),
        units.parse(options.bops, units.BOPS, "--bops"),
        units.parse(options.latency, units.SECONDS, "--latency"),
    )


def parse_config(options: SearchOptions) -> SearchConfig:
    return SearchConfig(**vars(options), progress=sys.stderr.isatty())


def parse_target(options: ModelOptions) -> TargetPlatformCapabilities:
    """The named target, with the memories that the options give it."""
    given = {
        "flash": (options.flash, "--flash"),
        "ram": (options.ram, "--ram"),
        "reserved_flash": (options.reserve_flash, "--reserve-flash"),
        "reserved_ram": (options.reserve_ram, "--reserve-ram"),
    }
    sizes = {
        field: units.parse(text, units.BYTES, flag, shares=False)
        for field, (text, flag) in given.items()
        if text is not None
    }
    for field, size in sizes.items():
        if isinstance(size, units.Percentage):
            raise ArgumentError(f"{given[field][1]} takes a size, such as 256KiB, not a share.")
    tpc = load_tpc(options.target)
    tpc = with_memory(tpc, **sizes) if sizes else tpc
    tpc = with_streamed_input(tpc) if options.stream_input else tpc
    for pool in ("flash", "ram"):
        if f"reserved_{pool}" in sizes and not {pool, "shared"} & set(tpc.memory.available()):
            raise ArgumentError(
                f"{tpc.label} sets no {pool} size to reserve from. Give --{pool} as well."
            )
    return tpc


def parse_shapes(texts: list[str] | None) -> dict[Any, tuple[int, ...]] | None:
    """Shapes by name, or by position where no name is given."""
    shapes: dict[Any, tuple[int, ...]] = {}
    for position, text in enumerate(texts or ()):
        name, _, sizes = text.rpartition("=")
        parts = re.split(r"\s*[,x]\s*|\s+", sizes.strip("()[] ,"))
        if not all(part.isdecimal() for part in parts):
            raise ArgumentError(
                f"--input-shape {text!r} is not understood. Write 1,3,224,224 or NAME=1,3,224,224."
            )
        shapes[name or position] = tuple(map(int, parts))
    return shapes or None


def parse_states(texts: list[str] | None) -> dict[str, str] | None:
    states = {}
    for text in texts or ():
        output, _, name = (part.strip() for part in text.partition("="))
        if not output or not name or output in states:
            raise ArgumentError(
                f"--state {text!r} is not understood. Write OUTPUT=INPUT, once for each output."
            )
        states[output] = name
    return states or None


def parse_numbers(text: str, flag: str) -> tuple[float, ...]:
    try:
        parts = (part.split("/", 1) for part in text.strip("()[]").split(","))
        return tuple(float(reduce(truediv, (Fraction(x.strip()) for x in part))) for part in parts)
    except (ValueError, ZeroDivisionError):
        raise ArgumentError(
            f"{flag} {text!r} is not understood. Write 0.5, 1/255 or 0.485,0.456,0.406."
        ) from None


def parse_rule(text: str) -> Rule:
    match, *pairs = _RULE_KEY.split(text.strip())
    settings: dict[str, Any] = dict(pair.split("=", 1) for pair in pairs)
    known = ("op", "weight_bits", "activation_bits", "group_size")
    if not settings or not set(settings) <= set(known):
        raise ArgumentError(
            f"--rule {text!r} is not understood. Write a glob, then KEY=VALUE for any of "
            f"{', '.join(known)}: 'layer1* weight_bits=8,4'."
        )
    for key, value in settings.items():
        if key != "op" and re.fullmatch(r"\d+(\s*,\s*\d+)*", value):
            counts = tuple(map(int, value.split(",")))
            settings[key] = counts if len(counts) > 1 else counts[0]
    return Rule(match, **settings)
