"""The widths that each BitwidthMode stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mpplanner.errors import ArgumentError, TargetError, suggestion
from mpplanner.hardware.choices import Candidates, Choice, Widths
from mpplanner.resources.utilization import BitwidthMode

_WIDTH: Mapping[BitwidthMode, Callable[[Choice], int]] = {
    BitwidthMode.Q8Bit: lambda choice: 8,
    BitwidthMode.QMaxBit: lambda choice: max(choice.bits),
    BitwidthMode.QMinBit: lambda choice: min(choice.bits),
    BitwidthMode.QDefaultSP: lambda choice: choice.base,
    BitwidthMode.QCustom: lambda choice: choice.base,
}


def widths_of(
    candidates: Candidates, mode: BitwidthMode, custom: Mapping[str, int] | None = None
) -> Widths:
    """Under QCustom, a tensor that `custom` leaves out keeps its base width."""
    if not isinstance(mode, BitwidthMode):
        raise ArgumentError(f"mode must be a BitwidthMode, not {mode!r}.")
    if (custom is not None) != (mode is BitwidthMode.QCustom):
        raise ArgumentError("Give `custom` with BitwidthMode.QCustom, and with no other mode.")
    if mode is BitwidthMode.Float:
        return {}
    widths = {name: _WIDTH[mode](choice) for name, choice in candidates.choices.items()}
    return widths | _by_choice(candidates, custom or {})


def single_precision(candidates: Candidates) -> Widths:
    """Base widths, or the widest that a rule lists."""
    return {n: max(c.bits) if c.ruled else c.base for n, c in candidates.choices.items()}


def file_widths(candidates: Candidates) -> Widths:
    """Those of a finished file. What it keeps in float is left out."""
    return {name: c.base for name, c in candidates.choices.items() if c.reason == "file"}


def _by_choice(candidates: Candidates, custom: Mapping[str, int]) -> dict[str, int]:
    known = candidates.graph.canonical_names
    widths: dict[str, int] = {}
    for name, bits in custom.items():
        if name not in known:
            raise ArgumentError(f"The model has no tensor {name!r}.{suggestion(str(name), known)}")
        deciding = candidates.deciding(known[name])
        allowed = candidates.choices[deciding[0]].bits if deciding else ()
        if bits not in allowed:
            state = f"can have {', '.join(map(str, allowed))} bits" if allowed else "is in float"
            raise TargetError(f"{name!r} {state} on {candidates.tpc.label}; it cannot have {bits}.")
        if widths.setdefault(deciding[0], int(bits)) != bits:
            raise ArgumentError(
                f"{name!r} shares its width with {deciding[0]!r}, but `custom` gives them "
                f"{bits} and {widths[deciding[0]]} bits. Give them one width."
            )
    return widths
