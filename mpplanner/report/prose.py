"""A page's sentences as labelled lines, for Markdown and the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from mpplanner.report.page import Fact, Gauge, Page, Tip

NO_ADVICE = "Nothing was found that saves memory here."


def summary(page: Page) -> Iterator[Fact]:
    for gauge in page.gauges:
        yield Fact("resource", f"{gauge.title}, {gauge.exactness}", _reading(gauge))
    yield from page.facts


def details(tip: Tip) -> Iterator[Fact]:
    yield Fact("reason", "Why", tip.reason)
    yield Fact("saving", "Effect", f"{tip.saving} ({', '.join(tip.tags)})")
    yield Fact("risk", "Risk", tip.risk)
    if tip.flags:
        yield Fact("flags", "Apply with", "", command=" ".join(tip.flags))


def _reading(gauge: Gauge) -> str:
    parts = " + ".join(f"{name} {size:,}" for name, size in gauge.parts if size)
    limits = map(": ".join, gauge.limits)
    return ". ".join([f"{gauge.used} = {parts}" if parts else gauge.used, *limits])
