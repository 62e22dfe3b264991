"""What a caller may say about samples that are to be made up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from mpplanner.errors import ArgumentError
from mpplanner.simulation.data.preprocessing import Normalization

SYNTHETIC = "synthetic"
Ends = tuple[float, float]


@dataclass(frozen=True)
class Synthetic:
    """Made-up samples, to pass as a call's data. The word "synthetic" stands for `Synthetic()`.

    input_range: the lowest and the highest value, for every input or for each by its name.
    scale, mean, std: values go in as (x * scale - mean) / std, where x is in `input_range`, or
        else is a pixel from 0 to 255. If mean and std are at most 1, pixels are scaled to 0..1.
    """

    input_range: Ends | Mapping[str, Ends] | None = None
    _: KW_ONLY
    scale: float | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        given = self.input_range
        for ends in given.values() if isinstance(given, Mapping) else filter(None, [given]):
            try:
                low, high = ends
                is_range = -math.inf < low < high < math.inf
            except (TypeError, ValueError):
                is_range = False
            if not is_range:
                raise ArgumentError(
                    f"An input's range is two numbers, the lower first, as in -1,1; not {ends!r}."
                )
        _ = self.normalization  # a wrong one fails now

    @property
    def normalization(self) -> Normalization | None:
        """None if nothing was said."""
        given = Normalization.of(1 if self.scale is None else self.scale, self.mean, self.std)
        if self.scale is not None:
            return given
        if given == Normalization():
            return None
        is_of_pixels = self.input_range is None and max(*given.mean, *given.std) <= 1
        return Normalization(1 / 255, given.mean, given.std) if is_of_pixels else given

    def range_of(self, name: str) -> Ends | None:
        given = self.input_range
        return given.get(name) if isinstance(given, Mapping) else given
