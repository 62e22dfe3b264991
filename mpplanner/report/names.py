"""Short forms of long names. Converted Keras models have names of several hundred characters."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

_HEAD, _TAIL = 36, 11
# What lowering adds to a name, as in "conv (rows 0:8 for add) (stripe 2)".
_ADDITION = re.compile(r"( \(| for |\))")


def shortener(names: Iterable[str]) -> Callable[[str], str]:
    """Replaces a long name's middle with `*`, so that it still works as a rule's glob.

    A name is kept whole if its glob would match another of `names`.
    """
    counts = Counter(map(_glob, {part for name in names for part in _ADDITION.split(name)}))

    def short(name: str) -> str:
        glob = _glob(name)
        is_safe = counts[glob] <= 1 and "[" not in glob
        return glob if is_safe and len(name) > _HEAD + _TAIL + 9 else name

    return lambda name: "".join(map(short, _ADDITION.split(name)))


def abridged(sentence: str, shorten: Callable[[str], str]) -> str:
    return re.sub(r"[^\s`]+", lambda word: shorten(word[0]), sentence)


def _glob(name: str) -> str:
    return f"{name[:_HEAD]}*{name[-_TAIL:]}"
