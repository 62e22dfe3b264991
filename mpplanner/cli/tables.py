"""The report in the terminal. The verdict comes last, where the eye is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

from mpplanner._util import units
from mpplanner.cli.terminal import print_table, say
from mpplanner.report import prose
from mpplanner.report.document import build_document
from mpplanner.report.page import Fact, make_page
from mpplanner.report.report_input import Record, ReportInput
from mpplanner.report.tables import BY_FIELD, Table


def print_brief(sized: ReportInput) -> None:
    """What is quick to work out: no advice, and the main tables only."""
    print_document(build_document(sized), brief=True)


def print_document(document: Record, brief: bool = False) -> None:
    page = make_page(document, brief)
    say(page.title)
    say(page.subtitle)
    for table in (*page.tables, *page.changes):
        _print_table(table, brief)
    for tip in page.tips or ():
        say(f"\nAdvice: {tip.title}")
        _print_facts(prose.details(tip), "  ")
    if page.tips is not None and not page.tips:
        say(f"\nAdvice: {prose.NO_ADVICE}")
    say()
    # Warnings went to standard error as they arose.
    cautions = [fact for fact in page.cautions if fact.key != "warning"]
    _print_facts([*page.lead, *_limits(document), *prose.summary(page), *cautions])
    say(f"Verdict: {page.verdict}. {page.reason}")


def _limits(document: Record) -> Iterator[Fact]:
    """Each limit to the byte, so that a misread unit shows."""
    stated = []
    for resource in document.get("resources", ()):
        metric = BY_FIELD[resource["metric"]]
        for limit in resource["limits"]:
            amount = units.show(limit["amount"], metric.unit)
            stated.append(f"{metric.title} {amount}, by the {limit['set_by']}")
    if stated:
        yield Fact("limits", "Limits", "; ".join(stated))


def _print_table(table: Table, brief: bool) -> None:
    say()
    if not brief:
        say(f"{table.title}. {table.note}" if table.note else table.title)
    rows = (("  " * row.depth + row.cells[0], *row.cells[1:]) for row in table.rows)
    text_columns = len(list(takewhile(lambda column: column.is_text, table.columns)))
    print_table([column.title for column in table.columns], rows, text_columns)


def _print_facts(facts: Iterable[Fact], indent: str = "") -> None:
    for fact in facts:
        say(f"{indent}{fact.label}: {' '.join(filter(None, (fact.text, fact.command)))}")
