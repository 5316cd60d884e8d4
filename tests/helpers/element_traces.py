"""Small random programs, and the elements that they touch when run one step at a time."""

import itertools
from typing import NamedTuple

from copyplan import GraphBuilder
from copyplan.model.nodes import Map, Region
from copyplan.model.scopes import accesses

SIZE = 8
BINDINGS = [{"N": n, "M": m} for n, m in [(0, 0), (0, 2), (1, 0), (1, 3), (2, 1), (3, 2), (4, 4)]]
LOOPS = ["0:2", "0:4", "0:8", "0:N", "1:M", "N:4", "3:-1:-1", "0:8:2", "N-1:-1:-1", "0:0", "0:4:M+1", "0:1"]
INNER_LOOPS = ["0:{0}", "{0}:4", "2*{0}:2*{0}+2", "2*{0}:min(2*{0}+2, N)"]
FIXED = ["0", "1", "7", "N", ":", ":", "0:4", "4:8", "0:N", "N:8", "N:N+M", "0:8:2", "1:8:2", "7::-1", "2:2"]
MOVING = [
    *("{0}", "{0}", "{1}", "{0}+1", "7-{0}", "2*{0}", "2*{0}+1", "{0}//2", "{0}%2", "{0}+N", "{0}*{1}"),
    *("2*{0}:2*{0}+2", "2*{0}:2*{0}+3", "0:{0}", "{0}:8:4", "N*{0}:N*{0}+N", "4*{0}+{1}", "{0}+2*{1}"),
    *("N*{1}+{0}", "2*{0}:min(2*{0}+2, N)", "{0}:0:-1", "min({0}, N)"),
]


def random_graph(rng, names="aabcs"):
    """Only the accesses mean anything: the ends of a copy need not match. `s` repeats addresses."""
    builder = GraphBuilder("g", ["N", "M"])
    builder.array("a", "int8", [SIZE], transient=True)
    builder.array("b", "int8", [SIZE, SIZE], transient=True)
    builder.array("c", "int8", [SIZE])
    builder.array("s", "int8", [SIZE, SIZE], strides=[1, rng.choice([0, 1, "N", SIZE])])

    def subset(loops):
        name = rng.choice(names)
        axes = (
            rng.choice(MOVING).format(rng.choice(loops), rng.choice(loops))
            if loops and rng.random() < 0.7
            else rng.choice(FIXED)
            for _ in range(2 if name in "bs" else 1)
        )
        return f"{name}[{', '.join(axes)}]"

    def body(loops):
        for _ in range(rng.randint(1, 2 if loops else 4)):
            if len(loops) < 2 and rng.random() < 0.45:
                ranges = {}
                for name in "ij"[len(loops) : len(loops) + rng.randint(1, 2)]:
                    inner = name == "j" and rng.random() < 0.3
                    ranges[name] = rng.choice(INNER_LOOPS if inner else LOOPS).format("i")
                with builder.map("m", ranges):
                    body([*loops, *ranges])
            else:
                builder.copy("c", subset(loops) if rng.random() < 0.5 else "c[0]", subset(loops))

    body([])
    return builder.build()


class Touch(NamedTuple):
    """One execution of an access. `path` is the node's parents and the node."""

    path: tuple
    values: dict
    written: bool
    elements: frozenset


def indices(axis, values):
    return range(*(part.evaluate(values) for part in axis[:3]))


def elements(graph, access, values):
    """The addresses. Indices outside the array are left out, since a call with them is refused."""
    array = graph.arrays[access.array]
    strides = [stride.evaluate(values) for stride in array.strides]
    axes = (
        [at for at in indices(axis, values) if 0 <= at < size.evaluate(values)]
        for axis, size in zip(access.ranges, array.shape, strict=True)
    )
    return frozenset(
        (array.name, sum(at * stride for at, stride in zip(index, strides, strict=True)))
        for index in itertools.product(*axes)
    )


def trips(loops, values):
    if not loops:
        yield values
        return
    (name, axis), *inner = loops
    for value in indices(axis, values):
        yield from trips(inner, values | {name: value})


def trace(graph, body, values, parents=()):
    """Every execution of every access, in order."""
    for node in body:
        path = (*parents, node)
        if isinstance(node, Map | Region):
            for trip in trips(list(node.ranges.items()) if isinstance(node, Map) else [], values):
                yield from trace(graph, node.body, trip, path)
        for access, written in accesses(node):
            yield Touch(path, values, written, elements(graph, access, values))


def conflicting(touches, key):
    """The pairs of different keys that share an element which one of them writes."""
    users = {}
    for touch in touches:
        for element in touch.elements:
            users.setdefault(element, set()).add((key(touch), touch.written))
    return {
        frozenset((one, other))
        for found in users.values()
        for (one, writes), (other, rewrites) in itertools.combinations(found, 2)
        if one != other and (writes or rewrites)
    }
