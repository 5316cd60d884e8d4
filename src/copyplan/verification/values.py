"""Picking values for unbound symbols at which a graph is legal and does something."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress

from copyplan.graph.graph import Graph
from copyplan.model.nodes import Copy, Tasklet
from copyplan.model.scopes import walk
from copyplan.symbolic import ExprError, Range
from copyplan.verification.indexing import Values, steps, whole
from copyplan.verification.legality import IllegalError, check_body, check_symbols

# Each round draws sizes from one of these. The first is large enough to tell axes apart.
_SIZES = (range(5, 14), range(14, 48), range(1, 6), range(48, 200), range(200, 1100))
_DRAWS = 300
_MOST_BYTES = 1 << 28
_ENOUGH_LEGAL_DRAWS = 30


def pick_values(
    graph: Graph, given: Values, loops: Sequence[tuple[str, Range]] = ()
) -> dict[str, int] | None:
    """`given`, with a value for every other symbol; None if no legal ones are found.

    The symbols that `loops` names stay inside their ranges. The same graph gets the same values.
    """
    working = sum(isinstance(node, Copy | Tasklet) for node, _ in walk(graph.body))
    legal: list[tuple[int, dict[str, int]]] = []
    for values in _draws(graph, given, loops):
        with suppress(IllegalError):
            check_symbols(graph, values)
            if _fits(graph, given, values):
                legal.append((check_body(graph, values), values))
                if legal[-1][0] == working or len(legal) == _ENOUGH_LEGAL_DRAWS:
                    break
    return max(legal, key=lambda found: found[0])[1] if legal else None


def _fits(graph: Graph, given: Values, values: Values) -> bool:
    """Whether the arrays whose size was picked are small enough."""
    for array in graph.arrays.values():
        picked = any(size.symbols - given.keys() for size in (*array.shape, *array.strides))
        span = whole(array, values).span
        if picked and (span.stop - span.start) * array.dtype.itemsize > _MOST_BYTES:
            return False
    return True


def _draws(graph: Graph, given: Values, loops: Sequence[tuple[str, Range]]) -> Iterator[dict[str, int]]:
    free = sorted(set(graph.symbols) - given.keys() - {name for name, _ in loops})
    arrays = graph.arrays.values()
    sizes = {name for array in arrays for extent in array.shape for name in extent.symbols}
    strides = {name for array in arrays for stride in array.strides for name in stride.symbols} - sizes
    draw = random.Random(0)
    for scale in _SIZES if free or loops else ():
        for attempt in range(_DRAWS):
            values = dict(given)
            # Sizes that differ tell axes apart, but many copies need unrelated symbols to agree.
            pool = draw.sample(scale, len(scale))
            if attempt % 3 == 2:
                pool = draw.choices(pool[:2], [4, 1], k=len(free) + 1)
            for at, name in enumerate(free):
                if name in sizes:
                    values[name] = pool[at % len(pool)] if attempt % 3 != 1 else draw.choice(pool)
                elif name in strides:
                    values[name] = draw.choice(scale) * scale.stop ** draw.randrange(3)
                else:
                    values[name] = draw.choice(draw.choice([range(1, 4), range(scale.stop), pool]))
            with suppress(ExprError, IndexError):  # An empty range has nothing to choose.
                for name, axis in loops:
                    choices = steps(axis, values)
                    # The first iteration often has no offset, and would hide a wrong one.
                    values[name] = draw.choice(choices[1:] if attempt % 2 == 0 and choices[1:] else choices)
                yield values
    if not free and not loops:
        yield dict(given)
