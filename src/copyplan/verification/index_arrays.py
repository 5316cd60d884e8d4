"""Contents for index arrays, with which a graph is legal if it can be."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from copyplan.graph.graph import Graph
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Copy
from copyplan.model.scopes import body_accesses, walk
from copyplan.runtime.conversion import converted
from copyplan.verification.contents import Contents
from copyplan.verification.indexing import Values


def choose_indices(
    graph: Graph, values: Values, arguments: Mapping[str, Contents], random: np.random.Generator
) -> None:
    """Fill the arguments that are index arrays, or are copied to one, with indices that fit their axes.

    Arrays of one limit deal out one permutation in turn, so they repeat or share an index only if they must.
    """
    limits = _limits(graph, values)
    waiting = {limit: random.permutation(limit) for limit in sorted(set(limits.values()))}
    for name in sorted(limits.keys() & arguments.keys()):
        contents, limit = arguments[name], limits[name]
        if contents.layout.size and contents.array.dtype.has_values:
            indices = np.resize(waiting[limit], contents.layout.shape)
            waiting[limit] = np.roll(waiting[limit], -indices.size)
            elements = contents.elements(contents.layout)
            stored = converted(indices, DTYPES["int64"], contents.array.dtype)
            elements[...] = stored.view(elements.dtype).reshape(elements.shape)


def _limits(graph: Graph, values: Values) -> dict[str, int]:
    """For each array whose values become indices, the least extent of the axes that they select from."""
    limits: dict[str, int] = {}

    def lower(name: str, limit: int) -> bool:
        lowers = limit < limits.get(name, limit + 1)
        if lowers:
            limits[name] = limit
        return lowers

    for access, _ in body_accesses(graph.body):
        if access.indices:
            extent = graph.arrays[access.array].shape[access.indices.axis].evaluate(values)
            lower(access.indices.entries.array, max(extent, 1))
    copies = [node for node, _ in walk(graph.body) if isinstance(node, Copy)]
    while any(lower(copy.src.array, limits[copy.dst.array]) for copy in copies if copy.dst.array in limits):
        pass
    return limits
