"""Reading and writing amounts as people write them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeGuard

from mpplanner.errors import ArgumentError

_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BINARY = {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_AMOUNT = re.compile(r"\+?((?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(\S*)", re.IGNORECASE)
_BITS = re.compile(r"((?i:[kmgt]i?)?)(?:b|(?i:bits?))")
_LONGEST = 64


@dataclass(frozen=True)
class Unit:
    """A kind of amount: the suffixes that it takes, in lower case, and whether it is whole."""

    suffixes: Mapping[str, int | Fraction]
    examples: str
    whole: bool = True


def _suffixes(prefixes: Mapping[str, int], *words: str) -> dict[str, int]:
    return {prefix + word: factor for prefix, factor in prefixes.items() for word in words}


BYTES = Unit(_suffixes(_DECIMAL | _BINARY, "", "b", "byte", "bytes"), "524288, '512 KiB', '0.5 MB'")
BOPS = Unit(_suffixes(_DECIMAL, "", "bop", "bops"), "2e9, '2 GBOPS'")
_DIGITS = {"": 0, "m": 3, "u": 6, "\N{MICRO SIGN}": 6, "\N{GREEK SMALL LETTER MU}": 6, "n": 9}
SECONDS = Unit(
    {"": 1}
    | {
        prefix + word: Fraction(1, 10**digits)
        for prefix, digits in _DIGITS.items()
        for word in ("s", "sec")
    },
    "'5 ms', '0.2 s'",
    whole=False,
)


@dataclass(frozen=True)
class Percentage:
    """A share of the figure at 8-bit weights and activations."""

    percent: Fraction

    def of(self, figure: float, unit: Unit) -> float:
        share = Fraction(figure) * self.percent / 100
        return math.floor(share) if unit.whole else float(share)

    def __str__(self) -> str:
        return f"{float(self.percent):g}%"

    def __repr__(self) -> str:
        return repr(str(self))


def parse(value: object, unit: Unit, what: str, shares: bool = True) -> float | Percentage | None:
    """The amount that `value` states, rounded down if whole. None and infinity give None.

    Without `shares`, errors do not suggest a percentage.
    """
    if value is None or isinstance(value, Percentage):
        return value
    if value == math.inf or (isinstance(value, str) and value.strip().lower() == "inf"):
        return None
    problem = f"{what} {value!r} is not understood."
    if isinstance(value, str) and len(value) <= _LONGEST:
        amount = _parse_text(value.strip(), unit, problem, shares)
    elif _is_amount(value):
        amount = Fraction(int(value) if isinstance(value, numbers.Integral) else float(value))
    else:
        raise ArgumentError(f"{problem} Give an amount of zero or more, such as {unit.examples}.")
    if isinstance(amount, Percentage):
        return amount
    if unit.whole and 0 < amount < 1:
        share = f"For a share, write '{float(amount) * 100:g}%'."
        raise ArgumentError(f"{problem} {share if shares else f'Write it like {unit.examples}.'}")
    return math.floor(amount) if unit.whole else float(amount)


def _is_amount(value: Any) -> TypeGuard[float]:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 <= value < 1e300


def _parse_text(text: str, unit: Unit, problem: str, shares: bool) -> Fraction | Percentage:
    if "," in text:
        raise ArgumentError(
            f"{problem} Is the comma a decimal mark or a separator? "
            f"Write {text.replace(',', '.')!r} or {text.replace(',', '')!r}."
        )
    match = _AMOUNT.fullmatch(text)
    if match and unit is BYTES and (bits := _BITS.fullmatch(match[2])):
        raise ArgumentError(
            f"{problem} Does {match[2]} mean bits or bytes? For bytes write "
            f"{match[1]}{bits[1].capitalize()}B; for bits, divide by 8."
        )
    if not match or (match[2] != "%" and match[2].lower() not in unit.suffixes):
        examples = f"{unit.examples} or '50%'" if shares else unit.examples
        raise ArgumentError(f"{problem} Write it like {examples}.")
    number, suffix = Fraction(match[1].replace("_", "")), match[2]
    if unit is SECONDS and number and not suffix:
        raise ArgumentError(
            f"{problem} Is it milliseconds or seconds? Write '{text}ms' or '{text}s'."
        )
    return Percentage(number) if suffix == "%" else number * unit.suffixes[suffix.lower()]


def is_count(value: object) -> bool:
    """A positive integer of any kind but bool."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def whole_bytes(bits: int) -> int:
    return -(-bits // 8)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def show(amount: float, unit: Unit) -> str:
    """The exact amount, with a rounder form beside it where that helps."""
    if unit is SECONDS:
        rounded = Decimal(f"{amount * 1e3:.4g}")  # written out, with no exponent
        return f"{rounded:f} ms"
    if unit is BOPS:
        word, steps = "BOPS", (("GBOPS", 10**9), ("MBOPS", 10**6))
    else:
        word, steps = "B", (("MiB", 2**20), ("KiB", 2**10))
    rounder = (f" ({amount / size:,.2f} {name})" for name, size in steps if amount >= size)
    return f"{amount:,} {word}{next(rounder, '')}"


def brief(amount: float, unit: Unit) -> str:
    """The amount to three or four figures, in the unit that suits it."""
    if unit is SECONDS:
        return show(amount, unit)
    steps = [("B", 1), ("KiB", 2**10), ("MiB", 2**20), ("GiB", 2**30)]
    if unit is BOPS:
        steps = [(f"{prefix}BOPS", 1000**power) for power, prefix in enumerate(["", *"kMGT"])]
    name, size = next((step for step in reversed(steps) if amount >= step[1]), steps[0])
    return f"{amount / size:.4g} {name}"
