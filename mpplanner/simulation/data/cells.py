"""Names and numbers as people write them in a table's cells."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from mpplanner.errors import DataError

LABEL_NAMES = ("label", "labels", "class", "target", "category", "activity", "gesture")
# Whatever is meant as a number, so that one in a form that is not read is refused, not left out.
LIKE_NUMBER = re.compile(
    r"[-+\u2212($]?[.,]?\d[\d.,'\u00a0\u202f]*(e[-+]?\d+)?[-)]?( ?[^\d\s]{1,4})?", re.I
)
TOTALS = re.compile(r"((grand |sub)?totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TWO_READINGS = re.compile(r"[-\u2212]?[1-9]\d{0,2}[.,]\d{3}")  # a thousand times apart


def folded(name: str) -> str:
    """The same for all the ways in which people type one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def number(cell: str, decimal: str) -> float | None:
    text = cell.strip().replace("\u2212", "-")
    text = text.translate(str.maketrans(",.", ".,")) if decimal == "," else text
    return float(text) if _NUMBER.fullmatch(text) else None


def decimal_mark(
    columns: Sequence[Collection[str]], subject: object, points_are_decimal: bool = False
) -> str:
    """Raises where the cells leave it open whether a mark parts thousands."""
    sure = Counter(
        mark
        for cell in itertools.chain(*columns)
        if not _TWO_READINGS.fullmatch(cell)
        for mark in re.findall(r"[.,](?=[^.,]*$)", cell)
    )
    if sure:
        return sure.most_common(1)[0][0]
    for cells in columns:
        marked = [cell for cell in cells if _TWO_READINGS.fullmatch(cell)]
        is_mixed = not points_are_decimal and len(marked) < len([*filter(None, cells)])
        if doubtful := next((cell for cell in marked if is_mixed or "," in cell), None):
            raise DataError(
                f"{subject} has the value {doubtful!r}, whose mark may part decimals or "
                f"thousands. Give --decimal {doubtful[-4]} for decimals, or save the table "
                "without thousands separators."
            )
    return "."


def axis_orders(names: Sequence[str]) -> list[list[str]]:
    """The x, y and z, in their order, of each set of names that differ only in that letter."""
    axes = defaultdict(list)
    for name in map(folded, names):
        for found in re.finditer("[xyz]", name):
            axes[name[: found.start()], name[found.end() :]].append(found[0])
    return [order for order in axes.values() if len(set(order)) > 1]
