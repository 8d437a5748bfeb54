"""`tailrace check`."""

import json
import sys
from textwrap import indent

from tailrace.cli import process
from tailrace.cli.secrets import hide_secrets
from tailrace.cli.words import complaint, counted, printable
from tailrace.config.load import Flags, load_task
from tailrace.config.task import Task
from tailrace.model.errors import TailraceError
from tailrace.model.status import Finding, Report
from tailrace.observe import logs


def check_task(given: str | None, flags: Flags, offline: bool, as_json: bool) -> int:
    logs.configure(json_lines=not sys.stderr.isatty(), level="warning")
    report, warnings = Report(), []
    try:
        task = load_task(given, flags)
        hide_secrets(task, flags)
        warnings = [Finding(warning, fatal=False) for warning in task.warnings]
        if not offline:
            report = _ask_servers(task)
    except TailraceError as error:
        report.findings.append(Finding(error.message, error.hint))
    report.findings = [
        Finding(logs.scrub(finding.message), logs.scrub(finding.hint), finding.fatal)
        for finding in sorted([*warnings, *report.findings], key=lambda each: not each.fatal)
    ]
    if as_json:
        print(json.dumps(report, default=vars, indent=2))
    else:
        print(printable(_described(report, offline)))
    return 2 if any(finding.fatal for finding in report.findings) else 0


def _ask_servers(task: Task) -> Report:
    import uvloop

    from tailrace.pipeline.preflight import check

    process.imports_done()
    return uvloop.run(check(task))


def _described(report: Report, offline: bool) -> str:
    """The findings come last, where a long plan can't push them off the screen."""
    sections = ["Plan:\n" + indent("\n".join(report.plan), "  ")] if report.plan else []
    sections += [f"-- {title}\n{script.strip()}" for title, script in report.scripts.items()]
    for finding in report.findings:
        kind = "error" if finding.fatal else "warning"
        sections.append(complaint(finding.message, finding.hint, kind))
    warnings = sum(not finding.fatal for finding in report.findings)
    if warnings < len(report.findings):
        verdict = "The task can't start until the errors above are fixed."
    else:
        verdict = "The configuration is valid" if offline else "The task is ready to run"
        verdict += f", with {counted(warnings, 'warning')}." if warnings else "."
        verdict += " No server was asked." if offline else ""
    return "\n\n".join([*sections, verdict])
