"""Plots in inline SVG. Positions are percentages, so a plot takes any width and its text does not
shrink with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from markupsafe import Markup


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""
    is_log: bool = False

    def percent(self, value: float) -> float:
        """Values beyond the ends are drawn at the ends."""
        scale = math.log if self.is_log else float
        value = min(max(value, self.low), self.high)
        return 100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear_axis(
    high: float, label: Callable[[float], str], title: str = "", unit: float = 1, low: float = 0
) -> Axis:
    """Ticks are round, whole multiples of `unit` where the range allows."""
    high = max(high, low + unit)
    rough = (high - low) / unit / 5
    power = 10 ** math.floor(math.log10(rough))
    step = unit * max(1, next(power * m for m in (1, 2, 5, 10) if power * m >= rough))
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    return Axis(low, high, [(n * step, label(n * step)) for n in multiples], title)


def log_axis(values: Sequence[float], label: Callable[[float], str], title: str = "") -> Axis:
    """Whole decades around the positive values, at most eight of them."""
    positive = [value for value in values if value > 0] or [1]
    high = math.ceil(math.log10(max(positive)))
    low = min(max(math.floor(math.log10(min(positive))), high - 8), high - 1)
    powers = range(high, low - 1, -1 if high - low <= 5 else -2)
    ticks = [(10.0**power, label(10.0**power)) for power in powers]
    return Axis(10.0**low, 10.0**high, ticks, title, is_log=True)


def si(value: float) -> str:
    """1,500 as 1.5k."""
    power = min(4, math.floor(math.log10(value) / 3 + 1e-9)) if value >= 1 else 0
    return f"{value / 1000**power:.3g}{['', *'kMGT'][power]}"


class Plot:
    """`style` is a CSS class of the page, and `tip` shows on hovering."""

    def __init__(self, x: Axis, y: Axis, height: int) -> None:
        self.x, self.y, self.height = x, y, height
        self.marks: list[str] = []

    def box(self, xs: Sequence[float], ys: Sequence[float], style: str, tip: str = "") -> None:
        (left, right), (bottom, top) = map(self.x.percent, xs), map(self.y.percent, ys)
        sides = {"x": left, "y": 100 - top, "width": right - left, "height": top - bottom}
        self.marks.append(_element("rect", sides, style, _tip(tip)))

    def dot(self, x: float, y: float, style: str, tip: str = "", radius: int = 4) -> None:
        centre = {"cx": self.x.percent(x), "cy": 100 - self.y.percent(y)}
        self.marks.append(_element("circle", centre, style, _tip(tip), f' r="{radius}"'))

    def line(self, xs: Sequence[float], ys: Sequence[float], style: str) -> None:
        (x1, x2), (y1, y2) = map(self.x.percent, xs), map(self.y.percent, ys)
        ends = {"x1": x1, "x2": x2, "y1": 100 - y1, "y2": 100 - y2}
        self.marks.append(_element("line", ends, style))

    def label(self, x: float, y: float, text: str, style: str = "") -> None:
        """Just above the point, and running towards the middle."""
        place = {"x": self.x.percent(x), "y": 100 - self.y.percent(y)}
        side = "start" if place["x"] < 50 else "end"
        self.marks.append(
            _element("text", place, f"label {side} {style}", escape(text), ' dy="-7"')
        )

    def render(self, description: str) -> Markup:
        frame = []
        for value, text in self.y.ticks:
            y = 100 - self.y.percent(value)
            frame.append(_element("line", {"x1": 0, "x2": 100, "y1": y, "y2": y}, "grid"))
            frame.append(_element("text", {"y": y}, "end", escape(text), ' dx="-7" dy="4"'))
        frame.append(_element("line", {"x1": 0, "x2": 100, "y1": 100, "y2": 100}, "base"))
        for value, text in self.x.ticks:
            place = {"x": self.x.percent(value), "y": 100}
            frame.append(_element("text", place, "middle", escape(text), ' dy="17"'))
        foot = {"x": 50.0, "y": 100.0}
        frame.append(_element("text", foot, "middle", escape(self.x.title), ' dy="35"'))
        frame.append(
            _element("text", {"y": 0}, "start", escape(self.y.title), ' dx="-52" dy="-14"')
        )
        return Markup(
            f'<div class="plot"><svg role="img" aria-label="{escape(description)}" width="100%" '
            f'height="{self.height}">{"".join(frame)}{"".join(dict.fromkeys(self.marks))}</svg></div>'
        )


def _tip(text: str) -> str:
    return f"<title>{escape(text)}</title>" if text else ""


def _element(
    tag: str, percents: dict[str, float], style: str, content: str = "", more: str = ""
) -> str:
    places = " ".join(f'{name}="{round(value, 3):g}%"' for name, value in percents.items())
    opening = f'<{tag} class="{style}" {places}{more}'
    return f"{opening}>{content}</{tag}>" if content else f"{opening}/>"
