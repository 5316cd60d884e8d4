"""Finding the files to lint."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from copyplan.cli.common import STDIN
from copyplan.cli.settings import Settings, SettingsFinder

_JSON_ENDINGS = (".json", ".json.gz")
_ENDINGS = (".sdfg", ".sdfgz", ".sdfg.gz", *_JSON_ENDINGS)
_FOREIGN_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Target(NamedTuple):
    """A file to lint. An `optional` one is skipped if it turns out to be no graph."""

    path: Path
    settings: Settings
    optional: bool


def find_targets(
    paths: Iterable[Path], finder: SettingsFinder, filter_named: bool, on_error: Callable[[OSError], None]
) -> list[Target]:
    """The named files, and those in the named folders in sorted order, each once.

    With `filter_named`, named files are treated like those found in a folder.
    """
    targets: dict[str, Target] = {}
    for path in paths:
        is_folder = path != STDIN and os.path.isdir(path)
        filtered = is_folder or filter_named
        for file in _walk(path, finder, on_error) if is_folder else [path]:
            settings = finder.for_folder(file.parent)
            if not filtered:
                targets[os.path.realpath(file)] = Target(file, settings, optional=False)
            elif not settings.excludes(file):
                optional = file.name.lower().endswith(_JSON_ENDINGS)
                targets.setdefault(os.path.realpath(file), Target(file, settings, optional))
    return list(targets.values())


def _walk(root: Path, finder: SettingsFinder, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    for parent, folders, files in os.walk(root, onerror=on_error):
        here = Path(parent)
        settings = finder.for_folder(here)
        folders[:] = sorted(
            n for n in folders if not _is_foreign(here / n) and not settings.excludes(here / n)
        )
        for name in sorted(files):
            if name.lower().endswith(_ENDINGS) and not name.startswith(".") and os.path.isfile(here / name):
                yield here / name


def _is_foreign(folder: Path) -> bool:
    """Whether a folder is hidden, or holds installed packages."""
    return (
        folder.name.startswith(".")
        or folder.name in _FOREIGN_FOLDERS
        or any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
    )
