"""Findings for programs: JSON, GitHub annotations and SARIF."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from copyplan._version import VERSION
from copyplan.diagnostics import Diagnostic
from copyplan.reports.words import printable

_FIELDS = ("code", "severity", "message", "help", "file", "pointer", "line", "column")
_GITHUB_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_GITHUB_PROPERTY = str.maketrans({"%": "%25", "\n": "%0A", "\r": "%0D", ":": "%3A", ",": "%2C"})


def records(findings: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    """The findings as JSON values."""
    return [{name: getattr(finding, name) for name in _FIELDS} for finding in findings]


def render_json(findings: Iterable[Diagnostic]) -> str:
    """A JSON list."""
    return json.dumps(records(findings), indent=2)


def render_github(findings: Iterable[Diagnostic]) -> str:
    """A GitHub Actions workflow command for each finding, which annotates its line."""
    commands = []
    for finding in findings:
        properties = {
            "title": f"copyplan ({finding.code})",
            "file": finding.file and printable(finding.file),
            "line": finding.line,
            "col": finding.column,
        }
        head = ",".join(f"{key}={str(v).translate(_GITHUB_PROPERTY)}" for key, v in properties.items() if v)
        commands.append(f"::{finding.severity} {head}::{_full_message(finding).translate(_GITHUB_DATA)}")
    return "\n".join(commands)


def render_sarif(findings: Iterable[Diagnostic], failures: Sequence[str] = ()) -> str:
    """A SARIF 2.1.0 log. `failures` say which files could not be checked."""
    from copyplan.reports.rules import rules

    descriptors = [
        {
            "id": rule.code,
            "shortDescription": _sarif_message(rule.summary),
            "fullDescription": _sarif_message(rule.what),
            "help": _sarif_message(rule.fix),
            "defaultConfiguration": {"level": rule.severity, "enabled": rule.kind != "advice"},
        }
        for rule in rules().values()
    ]
    codes = list(rules())
    results = [
        {
            "ruleId": finding.code,
            "ruleIndex": codes.index(finding.code),
            "level": finding.severity,
            "message": _sarif_message(_full_message(finding)),
            "locations": [_sarif_location(finding)],
        }
        for finding in findings
    ]
    notifications = [{"level": "error", "message": _sarif_message(failure)} for failure in failures]
    run = {
        "tool": {"driver": {"name": "copyplan", "version": VERSION, "rules": descriptors}},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2)


def _full_message(finding: Diagnostic) -> str:
    lines = [finding.message, *(f"note: {note}" for note in finding.notes), f"help: {finding.help}"]
    return "\n".join(map(printable, lines))


def _sarif_message(text: str) -> dict[str, str]:
    """SARIF reads `{0}` as a placeholder and `[text](target)` as a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _sarif_location(finding: Diagnostic) -> dict[str, Any]:
    path = Path(finding.file or "")
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    physical: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if finding.line:
        physical["region"] = {"startLine": finding.line, "startColumn": finding.column or 1}
    return {"physicalLocation": physical, "logicalLocations": [{"fullyQualifiedName": finding.pointer}]}
