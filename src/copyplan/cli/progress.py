"""A progress bar that appears only when a run is long and someone is watching."""

import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from copyplan.reports.words import printable

Item = TypeVar("Item")

DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


def tracked(items: Sequence[Item], label: Callable[[Item], str]) -> Generator[Item, None, None]:
    """Yield `items`, showing on standard error which one is being worked on."""
    if not items or sys.stderr is None or not sys.stderr.isatty():
        yield from items
        return
    done, finished = 0, threading.Event()

    def show() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        console = Console(stderr=True)
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(label(items[done])), total=len(items), completed=done)
            while not finished.wait(_REFRESH_SECONDS):
                bar.update(task, completed=done, description=printable(label(items[done])))

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        for done in range(len(items)):
            yield items[done]
    finally:
        finished.set()
        thread.join()
