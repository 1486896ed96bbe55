"""The report's section on checks against R. A protocol avoids importing r_compat."""

from typing import Any, Protocol, runtime_checkable

from multipen.errors import ArgumentError
from multipen.reporting import page
from multipen.reporting.to_html import render_element


@runtime_checkable
class CrossCheck(Protocol):
    """The attributes of an `r_compat` report that the page uses, all as plain text."""

    @property
    def heading(self) -> str:
        """What was compared, and the result."""

    @property
    def facts(self) -> list[str]:
        """Statements that apply to the whole check."""

    @property
    def cells(self) -> list[list[str]]:
        """The table, with its headings first."""

    @property
    def footnotes(self) -> list[str]:
        """Notes on the table."""


def read_checks(checks: Any) -> list[CrossCheck]:
    """Validate `checks` (None, a report, or a list of reports) and return it as a list."""
    if checks is None:  # not `not checks`: a report with differences is falsy
        return []
    reports = list(checks) if isinstance(checks, list | tuple) else [checks]
    for report in reports:
        if not (isinstance(report, CrossCheck) and isinstance(report.heading, str)):
            raise ArgumentError(
                "checks must be a report, as r_compat.check_mgcv(results) returns, or a list of "
                f"them, not {type(report).__name__}."
            )
    return reports


def render_section(check: CrossCheck) -> list[str]:
    """Return the HTML of a check: its heading, table and notes."""
    return [
        render_element("h3", check.heading),
        render_element("p", "; ".join(filter(None, check.facts))),
        page.render_table(check.cells),
        page.render_list(check.footnotes),
    ]
