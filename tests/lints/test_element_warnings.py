"""`uninitialized-read` and `write-race` speak of what is proved, and of nothing else."""

import random
from dataclasses import replace

import pytest

import copyplan
from copyplan.analysis.site import BoundGraph
from copyplan.lints.uninitialized_read import uninitialized_reads
from copyplan.lints.write_race import write_races
from copyplan.model.nodes import Map, Schedule
from tests.helpers.element_traces import BINDINGS, SIZE, indices, random_graph, trace
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    REGISTER,
    SHARED,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
)

ARRAYS = {
    "x": array(DEVICE, "N"),
    "y": array(DEVICE, "N", 64),
    "h": array(HEAP, 8, 8),
    "kept": transient(DEVICE, 64),
    "row": transient(REGISTER, 4),
    "tile": transient(SHARED, 64),
    "scratch": transient(HEAP, 8),
}
TILES = kernel(
    copy("x[64*b:min(64*b+64, N)]", "tile[0:min(64, N-64*b)]"), copy("tile", "y[b]"), b="0:(N+63)//64"
)


def messages(code, *body, **symbols):
    plan = copyplan.SelectCopies(symbols=symbols).apply(graph(ARRAYS, *body, symbols="N M"))
    return [finding.message for finding in plan.diagnostics if finding.code == code]


@pytest.mark.parametrize(
    ("body", "symbols", "elements"),
    [
        ([kernel(compute("y[i, 0]", "v", v="row[3]"), i="0:N")], {}, "row[3]"),
        ([kernel(loop(compute("row[k]", "1"), k="0:3"), copy("row", "y[i, 0:4]"), i="0:N")], {}, "row[3]"),
        ([kernel(loop(compute("row[0]", "k ? v : 0", v="row[0]"), k="0:3"), i="0:N")], {}, None),
        ([TILES], {"N": 200}, "tile[8:64]"),
        ([TILES], {"N": 256}, None),
        ([TILES], {}, None),
        ([copy("kept", "y[0]")], {}, "kept[0:64]"),
        ([copy("y[0, 1:]", "kept[1:]"), copy("kept[0:M]", "y[1, 0:M]")], {}, "kept[0]"),
        ([copy("y[0, ::2]", "kept[::2]"), copy("kept[1::2]", "y[0, ::2]")], {}, "kept[1:64:2]"),
        ([copy("kept", "y[0]"), copy("y[1]", "kept")], {}, None),
        ([copy("y[0, 0:M]", "kept[0:M]"), copy("kept[M]", "y[1, 0]")], {}, None),
        ([loop(copy("kept", "y[0]"), k="0:M")], {"M": 0}, None),
    ],
)
def test_uninitialized_read(body, symbols, elements):
    found = messages("uninitialized-read", *body, **symbols)
    assert [f"reads `{elements}`" in message for message in found] == [True] * bool(elements), found


def multicore(*body, **ranges):
    return loop(*body, schedule="CPU_Multicore", **ranges)


@pytest.mark.parametrize(
    ("node", "symbols", "element"),
    [
        (kernel(compute("y[i, 0]", "j"), i="0:N", j="0:M"), {}, "y[i, 0]"),
        (kernel(compute("y[i, 0]", "j"), i="0:N", j="0:M"), {"M": 1}, None),
        (kernel(loop(compute("y[i, 0]", "j"), j="0:M"), i="0:N"), {}, None),
        (kernel(compute("x[i//2]", "i"), i="0:N"), {}, "x[0]"),
        (kernel(compute("x[i+j]", "i"), i="0:4", j="0:4"), {}, "x[1]"),
        (kernel(compute("x[M*i+j]", "i"), i="0:4", j="0:4"), {}, None),
        (kernel(copy("y[i, 0:3]", "x[2*i:2*i+3]"), i="0:4"), {}, "x[2]"),
        (kernel(compute("x[i]", "1"), compute("x[i+1]", "2"), i="0:4"), {}, "x[1]"),
        (kernel(compute("x[2*i]", "1"), compute("x[2*i+1]", "2"), i="0:4"), {}, None),
        (kernel(threads(compute("tile[0]", "t"), t="0:32"), b="0:4"), {}, "tile[0]"),
        (kernel(threads(compute("tile[t]", "t"), compute("row[0]", "t"), t="0:32"), b="0:4"), {}, None),
        (multicore(copy("h[i]", "h[0]"), i="1:8"), {}, "h[0, 0]"),
        (multicore(copy("h[i]", "scratch"), copy("scratch[::-1]", "h[i]"), i="0:8"), {}, None),
    ],
)
def test_write_race(node, symbols, element):
    found = messages("write-race", node, **symbols)
    assert [f"writes `{element}`" in message for message in found] == [True] * bool(element), found


def inside_the_arrays(touches):
    def subset(touch):
        return (touch.path[-1].dst if touch.written else touch.path[-1].src).ranges

    return all(0 <= at < SIZE for t in touches for axis in subset(t) for at in indices(axis, t.values))


def test_every_warning_is_true():
    rng, reads, races = random.Random(4), 0, 0
    for _ in range(400):
        built, values = random_graph(rng, "abc"), rng.choice(BINDINGS)
        body = [replace(n, schedule=Schedule.CPU_Multicore) if isinstance(n, Map) else n for n in built.body]
        built = replace(built, body=body)
        bound, touches = BoundGraph(built, values), list(trace(built, built.body, values))
        if not inside_the_arrays(touches):
            continue
        written = set().union(*(touch.elements for touch in touches if touch.written))
        blind = {t.path[-1].origin.pointer for t in touches if not t.written and t.elements - written}
        for finding in uninitialized_reads(bound):
            assert finding.pointer in blind, (built.body, values)
            reads += 1
        writers = {}
        for touch in touches:
            for element in touch.elements if touch.written and len(touch.path) > 1 else ():
                trip = tuple(map(touch.values.get, touch.path[0].ranges))
                writers.setdefault((touch.path[0], element), set()).add((trip, touch.path[-1].origin.pointer))
        racing = {at for found in writers.values() if len(dict(found)) > 1 for _, at in found}
        for finding in write_races(bound):
            assert finding.pointer in racing, (built.body, values)
            races += 1
    assert reads > 50 and races > 20
