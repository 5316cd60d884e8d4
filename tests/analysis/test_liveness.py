"""Coverage and liveness: a value is overwritten or dead only if it is so at every size."""

import random
from dataclasses import replace

import pytest

from copyplan.analysis.blocks import touched_by
from copyplan.analysis.coverage import self_contained
from copyplan.analysis.liveness import Liveness
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Copy, Map, Region, Schedule
from copyplan.model.scopes import Scope, walk
from copyplan.symbolic import Facts
from tests.helpers.element_traces import BINDINGS, elements, indices, random_graph, trace, trips
from tests.helpers.graph_kit import DEVICE, array, compute, copy, graph, kernel, loop, transient


def copies(built):
    return [(node, scope) for node, scope in walk(built.body) if isinstance(node, Copy)]


def test_a_block_holds_just_the_indices_that_are_touched():
    rng, exact = random.Random(1), 0
    for _ in range(400):
        for node, scope in copies(random_graph(rng, "a")):
            touched = scope.loops and touched_by(node.dst.ranges, scope.loops, Facts())
            for values in BINDINGS if touched else ():
                if all(need.evaluate(values) >= 0 for need in touched.needs):
                    reached = {
                        at for t in trips(scope.loops, values) for at in indices(node.dst.ranges[0], t)
                    }
                    low, high, step = (part.evaluate(values) for part in touched.block[0])
                    claimed = set(range(low, high + 1, step) if low <= high else ())
                    assert claimed <= reached, (node, scope.loops, values)
                    exact += len(claimed) > 1 and claimed == reached
    assert exact > 1000


def test_nothing_is_falsely_overwritten_or_self_contained():
    rng, overwritten, contained = random.Random(2), 0, 0
    for _ in range(250):
        built = random_graph(rng, rng.choice(["a", "ac", "b", "s"]))
        first, *rest = built.body
        claim = isinstance(first, Copy) and Liveness(BoundGraph(built, {})).overwritten(
            first.dst, rest, Scope()
        )
        for values in BINDINGS if claim else ():
            left = set(elements(built, first.dst, values))
            overwritten += bool(left)
            for touch in trace(built, rest, values):
                assert touch.written or left.isdisjoint(touch.elements), (built.body, values)
                left -= touch.elements
            assert not left, (built.body, values)
        for node in (*built.body, Map("once", Schedule.Sequential, {}, built.body)):
            for name in "ab":
                if isinstance(node, Map) and self_contained(built.arrays[name], node):
                    for trip in (t for values in BINDINGS for t in trips(list(node.ranges.items()), values)):
                        written = set()
                        for touch in trace(built, node.body, trip):
                            own = {element for element in touch.elements if element[0] == name}
                            assert touch.written or own <= written, (node, trip)
                            contained += bool(own) and not touch.written
                            written |= own
    assert overwritten > 40 and contained > 200


def test_a_dead_write_is_never_read_in_this_call_or_the_next():
    rng, dead_writes = random.Random(3), 0
    for _ in range(100):
        built = random_graph(rng, rng.choice(["a", "ac", "b", "as"]))
        liveness = Liveness(BoundGraph(built, {}))
        dead = {node for node, scope in copies(built) if liveness.is_dead(node, node.dst, scope)}
        writer = {}
        for values in rng.sample(BINDINGS, len(BINDINGS)):
            for touch in trace(built, built.body, values):
                if touch.written:
                    writer |= dict.fromkeys(touch.elements, touch.path[-1])
                    dead_writes += bool(touch.elements) and touch.path[-1] in dead
                else:
                    assert dead.isdisjoint(map(writer.get, touch.elements)), built.body
            assert dead.isdisjoint(node for (name, _), node in writer.items() if name in "cs"), built.body
    assert dead_writes > 300


ARRAYS = {"x": array(DEVICE, "N", "N"), "y": array(DEVICE, "N", "N"), "t": transient(DEVICE, "N", "N")}
USE = copy("t", "y")


def set_to_one(subset):
    return compute(f"t[{subset}]", "1")


def refill(subset):
    return copy(f"x[{subset}]", f"t[{subset}]")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([], True),
        ([USE], False),
        ([kernel(set_to_one("i, j"), i="0:N", j="0:N"), USE], True),
        ([kernel(set_to_one("i, j"), i="0:N", j="1:N"), USE], False),
        ([kernel(set_to_one("i, i"), i="0:N"), USE], False),
        ([kernel(compute("t[i, j]", "x", x="t[i, j]"), i="0:N", j="0:N"), USE], False),
        ([kernel(loop(set_to_one("i, j"), j="8*b:min(8*b+8, N)"), i="0:N", b="0:(N+7)//8"), USE], True),
        ([refill("0"), refill("1:N-1"), refill("N-1"), USE], True),
        ([refill("0"), refill("2:N"), USE], False),
        ([refill("0::2"), refill("1::2"), USE], True),
        ([loop(refill(":"), step="0:3"), USE], True),
        ([loop(refill(":"), step="0:T"), USE], False),
        ([loop(refill(":"), USE, step="0:T")], True),
    ],
)
def test_whether_an_upload_is_dead(later, expected):
    built = graph(ARRAYS, copy("y", "t"), *later, symbols="N T")
    first = built.body[0]
    assert Liveness(BoundGraph(built, {})).is_dead(first, first.dst, Scope()) is expected


def test_what_the_next_call_or_the_caller_reads_is_live():
    built = graph(ARRAYS, USE, copy("x", "t"), symbols="N")
    liveness = Liveness(BoundGraph(built, {}))
    assert not any(liveness.is_dead(node, node.dst, Scope()) for node in built.body)


def test_branches_views_and_unknown_code_overwrite_nothing():
    arrays = ARRAYS | {"v": transient(DEVICE, "N", "N")}
    built = graph(
        arrays, refill(":"), copy("v", "y"), kernel(set_to_one("i, j"), i="0:N", j="0:N"), symbols="N"
    )
    write, read_view, launch = built.body
    built = replace(built, arrays={**built.arrays, "v": replace(built.arrays["v"], view_of="t")})

    def overwrites(*nodes):
        return Liveness(BoundGraph(built, {})).overwritten(write.dst, nodes, Scope())

    assert overwrites(Region("state", "state", (write,)), read_view) and overwrites(launch)
    assert not overwrites(Region("if", "branch", (write,), conditional=True))
    assert not overwrites(read_view, write)
    assert not overwrites(replace(launch, body=(replace(launch.body[0], code=None),)))


@pytest.mark.parametrize("reads", ["t[{k}]", "t"])
def test_the_proofs_for_a_temporary_grow_with_its_copies(reads, monkeypatch):
    proves, asked = Facts.proves, []
    monkeypatch.setattr(Facts, "proves", lambda *both: asked.append(None) or proves(*both))

    def proofs(count):
        body = [copy(f"a[i, {k}]", f"t[{k}]") for k in range(count)]
        body += [copy(reads.format(k=k), "a[i]") for k in range(count)]
        arrays = {"a": array(DEVICE, "N", count), "t": transient(DEVICE, count)}
        built = graph(arrays, loop(*body, i="0:N"), symbols="N")
        asked.clear()
        assert self_contained(built.arrays["t"], built.body[0])
        return len(asked)

    assert proofs(400) < 5 * proofs(100)
