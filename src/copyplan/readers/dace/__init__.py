"""Reading the files of DaCe 1.0 and 2.0, without DaCe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from copyplan.graph.graph import Graph
from copyplan.model.data import Source
from copyplan.readers.dace.reader import Reader
from copyplan.readers.dace.whole import WholeReader

__all__ = ["read_for_rewriting", "read_sdfg"]


def read_sdfg(document: dict[str, Any], source: Source | None = None, *, whole: bool = False) -> Graph:
    """The graph of an SDFG's JSON. Raises `CopyPlanError` if it is malformed."""
    if whole:
        return WholeReader(document, source, substitute=True).read()
    read_whole = partial(read_sdfg, document, source, whole=True)
    return replace(Reader(document, source, substitute=True).read(), read_whole=read_whole)


def read_for_rewriting(document: dict[str, Any], *, whole: bool = False) -> tuple[Graph, Mapping[str, str]]:
    """A graph whose copies use only symbols that are visible where they stand, and their names there."""
    reader = (WholeReader if whole else Reader)(document, None, substitute=False)
    return reader.read(), reader.names.spellings
