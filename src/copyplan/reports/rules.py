"""What each diagnostic code means, for the terminal and for the manual."""

import textwrap
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from copyplan.diagnostics import ADVICE_CODES, Severity, severity_of

_TERMINAL_WIDTH = 79
_PAGE_WIDTH = 100
_GENERATED = "<!-- Generated from src/copyplan/reports/rules.toml. -->"


@dataclass(frozen=True)
class Rule:
    """One entry of rules.toml. `bad` gives the code, and `good` is the same graph repaired."""

    code: str
    summary: str
    what: str
    why: str
    fix: str
    bad: str
    good: str
    language: str = "json"

    @property
    def severity(self) -> Severity:
        """`error` or `warning`."""
        return severity_of(self.code)

    @property
    def kind(self) -> str:
        """`advice` for a warning that is given only on request, else the severity."""
        return "advice" if self.code in ADVICE_CODES else self.severity

    @property
    def _prose(self) -> dict[str, str]:
        return {"What it finds": self.what, "Why it matters": self.why, "What to do": self.fix}

    @property
    def _examples(self) -> dict[str, str]:
        return {"Example": self.bad, "Use instead": self.good}

    def text(self) -> str:
        """The rule as `copyplan explain` prints it."""
        sections = {title: _fill(body, _TERMINAL_WIDTH - 2) for title, body in self._prose.items()}
        blocks = [
            f"{title}\n{textwrap.indent(body, '  ')}" for title, body in (sections | self._examples).items()
        ]
        return "\n\n".join([f"{self.code} ({self.kind})\n{self.summary}", *blocks])

    def markdown(self) -> str:
        """The rule's page."""
        # The manual's test runs Python blocks; these have a test of their own.
        fence = "<!-- no-run -->\n```python" if self.language == "python" else f"```{self.language}"
        blocks = [
            f"# {self.code}",
            f"**{self.kind.capitalize()}.** {self.summary}",
            *(f"## {title}\n\n{_fill(body, _PAGE_WIDTH)}" for title, body in self._prose.items()),
            *(f"## {title}\n\n{fence}\n{body}\n```" for title, body in self._examples.items()),
        ]
        return "\n\n".join(blocks) + "\n"


@cache
def rules() -> dict[str, Rule]:
    """Every rule by its code, errors first."""
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {code: Rule(code, **entry) for code, entry in entries.items()}


def overview() -> str:
    """Every code with its summary, for the terminal."""
    return "\n".join(f"{rule.code} ({rule.kind})\n  {rule.summary}" for rule in rules().values())


def pages() -> dict[str, str]:
    """The files of docs/rules by name."""
    index = [
        "# Rules\n",
        "Every finding has one of these codes. `copyplan explain CODE` prints a rule's page.",
        "[Advice](../linter.md#advice) is a warning that `lint` gives only on request.\n",
        "| Code | Severity | Finds |",
        "|---|---|---|",
        *(f"| [`{code}`]({code}.md) | {rule.kind} | {rule.summary} |" for code, rule in rules().items()),
    ]
    bodies = {"index": "\n".join(index) + "\n"} | {code: rule.markdown() for code, rule in rules().items()}
    return {f"{name}.md": f"{body}\n{_GENERATED}\n" for name, body in bodies.items()}


def _fill(prose: str, width: int) -> str:
    return "\n\n".join(textwrap.fill(part, width, break_on_hyphens=False) for part in prose.split("\n\n"))
