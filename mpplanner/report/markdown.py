"""The report as GitHub-flavoured Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from mpplanner.report import prose
from mpplanner.report.page import Fact, Page, make_page
from mpplanner.report.report_input import Record
from mpplanner.report.tables import Table

# An underscore inside a word is no markup; "www." and "://" would start a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_QUOTED = re.compile(r"(?<!`)(`[^`]+`)(?!`)")
_UNFOLDED = ("top1", "rmse", "metric", "warning", "unsupported")


def render(document: Record) -> str:
    """Against a baseline it is a pull request's comment: the changes, with the rest folded away."""
    page = make_page(document)
    heading = "###" if page.changes else "#"
    verdict = f"**Verdict: {page.verdict}.** {_sentence(page.reason)}"
    blocks = [f"{heading} {_escape(page.title)}", _escape(page.subtitle), verdict]
    facts = [*page.lead, *prose.summary(page), *page.cautions]
    if page.changes:
        for table in page.changes:
            blocks += [table.note, "\n".join(_table(table))]
        blocks += [
            _bullets(fact for fact in facts if fact.key in _UNFOLDED),
            "<details><summary>Details and advice</summary>",
            _bullets(fact for fact in facts if fact.key not in _UNFOLDED),
            *_advice(page, "###"),
            "</details>",
        ]
    else:
        blocks += [_bullets(facts), *_advice(page, "##")]
        for table in sorted(page.tables, key=lambda table: table.key == "layers"):
            blocks += [f"## {table.title}", table.note, "\n".join(_table(table))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _advice(page: Page, heading: str) -> Iterator[str]:
    if page.tips is not None:
        yield from (f"{heading} Advice", "" if page.tips else prose.NO_ADVICE)
        for tip in page.tips:
            yield from (f"{heading}# {_escape(tip.title)}", _bullets(prose.details(tip)))


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _sentence(text: str) -> str:
    """Messages quote names in backticks. Those stay code spans, in which nothing is markup."""
    pieces = enumerate(_QUOTED.split(text))
    return "".join(piece if index % 2 else _escape(piece) for index, piece in pieces)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _bullets(facts: Iterable[Fact]) -> str:
    lines = (
        (f"- **{_escape(x.label)}:**", _sentence(x.text), x.command and _code(x.command))
        for x in facts
    )
    return "\n".join(" ".join(filter(None, parts)) for parts in lines)


def _table(table: Table) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield line(column.title for column in table.columns)
    yield line("---" if column.is_text else "--:" for column in table.columns)
    for row in table.rows:
        name, *others = map(_escape, row.cells)
        yield line(["&emsp;" * row.depth + (f"**{name}**" if row.is_group else name), *others])
