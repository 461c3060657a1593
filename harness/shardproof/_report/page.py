"""Writes a report as one HTML page, which has no script and loads nothing."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from shardproof._core.progress import printable
from shardproof._report import library_coverage, resume_text, sides, text, timeline
from shardproof._report.grid import grid
from shardproof._report.report import Report, fails_run

_OPEN_FINDINGS = 3  # Any more are easier to survey as a list.


def page(report: Report) -> str:
    failing = [finding.id for finding in report.findings if fails_run(finding)]
    opened = failing if len(failing) <= _OPEN_FINDINGS else []
    return printable(_template().render(report=report, grid=grid(report), opened=opened))


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("shardproof._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"sides": sides, "text": text, "timeline": timeline}
    templates.globals |= {"library_coverage": library_coverage, "resume_text": resume_text}
    return templates.get_template("page.html")
