"""The linter's settings, from `[tool.copyplan]` in pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from copyplan.cli.common import CannotRun, Policy, known_code
from copyplan.diagnostics import ADVICE_CODES, ERROR_CODES, WARNING_CODES, quoted
from copyplan.reports.words import printable, suggestion


@dataclass(frozen=True)
class Settings:
    """How to lint a file. `exclude` and `profile` are relative to `folder`, where the settings lie."""

    select: frozenset[str] = frozenset(ERROR_CODES + WARNING_CODES)
    ignore: frozenset[str] = frozenset()
    advice: bool = False
    strict: bool = False
    policy: Policy = Policy.rules
    symbols: Mapping[str, int] = field(default_factory=dict)
    profile: Path | None = None
    zero_copy: bool = True
    arch: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    folder: Path = Path()

    @property
    def reported(self) -> frozenset[str]:
        """The codes to report."""
        # What is invalid goes unchecked, and silence would say that the selected checks had passed.
        return self.select.union(["invalid-graph"], ADVICE_CODES if self.advice else ()) - self.ignore

    def excludes(self, path: Path) -> bool:
        """Whether a pattern matches `path` or a folder above it: by name, or if it has a slash, by path."""
        relative = Path(os.path.relpath(path, self.folder))
        return any(
            fnmatchcase(part.as_posix() if "/" in pattern else part.name, pattern.removeprefix("./"))
            for part in (relative, *relative.parents[:-1])
            for pattern in self.exclude
        )


class SettingsFinder:
    """Finds the settings for each folder, and lays the command line's options over them."""

    def __init__(self, **options: Any) -> None:
        self._options = {name: value for name, value in options.items() if value is not None}
        self._found: dict[Path, Settings] = {}

    def for_folder(self, folder: Path) -> Settings:
        """The settings of the nearest pyproject.toml with a `[tool.copyplan]` table, going up."""
        folder = Path(os.path.abspath(folder))
        if folder not in self._found:
            settings = _read(folder / "pyproject.toml")
            if settings is None and folder != folder.parent:
                self._found[folder] = self.for_folder(folder.parent)
            else:
                self._found[folder] = self._with_options(settings or Settings())
        return self._found[folder]

    def _with_options(self, settings: Settings) -> Settings:
        # `--ignore` adds to the file's list; `--select` starts afresh.
        if "select" in self._options:
            settings = replace(settings, ignore=frozenset(), advice=False)
        merged = replace(settings, **self._options)
        return replace(merged, ignore=settings.ignore | self._options.get("ignore", frozenset()))


def _read(file: Path) -> Settings | None:
    if not os.path.isfile(file) or b"copyplan" not in (data := file.read_bytes()):
        return None
    import tomllib

    name = printable(os.path.relpath(file))
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except ValueError as error:
        raise CannotRun(f"{name} is not valid TOML: {error}") from error
    if not isinstance(tools, dict) or "copyplan" not in tools:
        return None
    if not isinstance(tools["copyplan"], dict):
        raise CannotRun(f"{name}: `tool.copyplan` must be a table, written `[tool.copyplan]`")
    values = {}
    for key, value in tools["copyplan"].items():
        if key not in _PARSERS:
            raise CannotRun(
                f"{name}: [tool.copyplan] has no setting {quoted(key)}; {suggestion(key, _PARSERS)}"
            )
        try:
            values[key.replace("-", "_")] = _PARSERS[key](value)
        except CannotRun as error:
            raise CannotRun(f"{name}: `{key}` in [tool.copyplan]: {error}") from error
    if "profile" in values:
        values["profile"] = file.parent / values["profile"]
    return Settings(folder=file.parent, **values)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise CannotRun("expected a string in quotes")
    return value


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise CannotRun('expected a list of strings, as in ["a", "b"]')
    return value


def _codes(value: object) -> frozenset[str]:
    return frozenset(map(known_code, _strings(value)))


def _patterns(value: object) -> tuple[str, ...]:
    return tuple(pattern.rstrip("/") for pattern in _strings(value))


def _architectures(value: object) -> tuple[str, ...]:
    from copyplan.model.targets import Target

    try:
        return Target.of(value if isinstance(value, str) else _strings(value)).names
    except ValueError as error:
        raise CannotRun(str(error)) from error


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise CannotRun("expected true or false, without quotes")
    return value


def _policy(value: object) -> Policy:
    name = _string(value)
    if name not in list(Policy):
        raise CannotRun(f"there is no policy {quoted(name)}; {suggestion(name, list(Policy))}")
    return Policy(name)


def _symbols(value: object) -> dict[str, int]:
    if not isinstance(value, dict) or any(type(number) is not int for number in value.values()):
        raise CannotRun("expected a table of integers, as in { N = 256 }")
    return value


_PARSERS: dict[str, Callable[[object], Any]] = {
    "select": _codes,
    "ignore": _codes,
    "advice": _boolean,
    "strict": _boolean,
    "policy": _policy,
    "symbols": _symbols,
    "profile": _string,
    "zero-copy": _boolean,
    "arch": _architectures,
    "exclude": _patterns,
}
