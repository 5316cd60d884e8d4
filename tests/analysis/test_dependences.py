"""Dependences by element: none is missed, the evident independent ones are seen, and the work is linear."""

import itertools
import random
from dataclasses import replace

import networkx
import pytest

from copyplan.analysis.dependences import assumed_apart, carried_arrays, independent_trips, may_conflict
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Map, Region
from copyplan.model.scopes import Scope, walk
from copyplan.symbolic import Facts
from tests.helpers.element_traces import BINDINGS, conflicting, random_graph, trace, trips
from tests.helpers.graph_kit import DEVICE, array, compute, copy, graph, kernel, loop, transient


def test_no_dependence_is_missed():
    rng, found, absent = random.Random(1), 0, 0
    for _ in range(250):
        built = random_graph(rng)
        edges = set(map(frozenset, built.dependences.edges))
        assert networkx.is_directed_acyclic_graph(built.dependences)
        for values in BINDINGS:
            touches = list(trace(built, built.body, values))
            assert conflicting(touches, lambda touch: touch.path[-1]) <= edges, values
            siblings = conflicting(touches, lambda touch: touch.path[0])
            assert siblings <= edges
            bound = BoundGraph(built, values)
            assert all(may_conflict(bound, *pair, Scope()) for pair in siblings), values
            found += len(siblings)
        absent += sum(frozenset(pair) not in edges for pair in itertools.combinations(built.body, 2))
    assert found > 500 and absent > 200


def test_trips_are_never_falsely_independent():
    rng, proved = random.Random(2), 0
    for _ in range(300):
        built = random_graph(rng)
        maps = [(node, scope) for node, scope in walk(built.body) if isinstance(node, Map)]
        for (node, scope), known in itertools.product(maps, [{}, rng.choice(BINDINGS)]):
            parameters = rng.choice([list(node.ranges), [rng.choice(list(node.ranges))]])
            carried = carried_arrays(BoundGraph(built, known), node, scope, parameters)
            for values in [known] if known else BINDINGS:
                for outer in trips(scope.loops, values):
                    touches = [
                        touch._replace(elements={e for e in touch.elements if e[0] not in carried})
                        for touch in trace(built, [node], outer)
                    ]
                    trip = lambda touch, names=parameters: tuple(map(touch.values.get, names))  # noqa: E731
                    assert not conflicting(touches, trip), (node, outer)
                    proved += len({trip(t) for t in touches if t.written and t.elements}) > 1
    assert proved > 300


@pytest.mark.parametrize(("size", "symbols"), [("128", ""), ("N", "N")])
@pytest.mark.parametrize("packs", [True, False])
def test_the_copies_of_a_halo_are_independent(size, symbols, packs):
    inner = ["2:4", f"2:{size}+2", f"{size}:{size}+2"]
    ghost = ["0:2", f"2:{size}+2", f"{size}+2:{size}+4"]
    arrays = {f"f{n}": array(DEVICE, *[f"{size}+4"] * 3) for n in range(5)}
    body = []
    for way in set(itertools.product(range(3), repeat=3)) - {(1, 1, 1)}:
        buffer = "buffer{}{}{}".format(*way)
        arrays[buffer] = array(DEVICE, 5, *(size if side == 1 else 2 for side in way))
        part = ", ".join((inner if packs else ghost)[side] for side in way)
        body += [copy(*(f"f{n}[{part}]", f"{buffer}[{n}]")[:: 1 if packs else -1]) for n in range(5)]
    dependences = graph(arrays, *body, symbols=symbols).dependences
    assert (len(dependences), dependences.number_of_edges()) == (130, 0)


@pytest.mark.parametrize(
    ("body", "ranges", "expected"),
    [
        ([copy("a[i, j+3]", "b[i, j+5]")], {"i": "0:N", "j": "0:M"}, True),
        ([copy("a[i]", "t[i]"), kernel(compute("t[i, k]", "x", x="t[i, k]"), k="0:M")], {"i": "0:N"}, True),
        ([copy("a[0, 0:M]", "b[0, M*i:M*i+M]")], {"i": "N-1:-1:-1"}, True),
        ([copy("a[0, 0]", "b[0, i+N*j]")], {"i": "0:N", "j": "0:M"}, True),
        ([copy("a[0, i::4]", "b[0, i::4]")], {"i": "0:4"}, True),
        ([copy("a[0, 2*i]", "a[0, 2*i+1]")], {"i": "0:N"}, True),
        ([copy("a[0, i]", "b[0, i]")], {"i": "0:N:M"}, True),
        ([copy("a[0, 8*i:min(8*i+8, N)]", "b[0, 8*i:min(8*i+8, N)]")], {"i": "0:(N+7)//8"}, True),
        ([copy("a[i]", "a[i+1]")], {"i": "0:N"}, False),
        ([copy("a[i]", "t[0]"), copy("t[0]", "b[i]")], {"i": "0:N"}, False),
        ([copy("a[i, j]", "b[i, 0]")], {"i": "0:N", "j": "0:M"}, False),
    ],
)
def test_independent_trips(body, ranges, expected):
    arrays = {"a": array(DEVICE, "K", "K"), "b": array(DEVICE, "K", "K"), "t": transient(DEVICE, "K", "K")}
    built = graph(arrays, loop(*body, **ranges), symbols="N M K")
    assert independent_trips(BoundGraph(built, {}), built.body[0], Scope()) is expected


def test_the_keys_are_the_graphs_own_nodes_even_if_written_alike():
    arrays = {name: array(DEVICE, 4) for name in "abc"}
    built = graph(arrays, copy("a", "b"), kernel(compute("c[i]", "x", x="b[i]"), i="0:4"), copy("a", "b"))
    first, launch, again = built.body
    (tasklet,) = launch.body
    dependences = built.dependences
    assert list(dependences) == [first, launch, tasklet, again]
    through = {edge for node in (launch, tasklet) for edge in [(first, node), (node, again)]}
    assert set(dependences.edges) == {(first, again), *through}
    assert dependences.nodes[tasklet]["scope"].kernel is launch
    assert networkx.is_frozen(dependences) and built.dependences is dependences
    assert first == again and not dependences.has_edge(again, first)


def test_a_view_may_be_any_part_of_its_owner():
    built = graph({name: array(DEVICE, 4) for name in "abv"}, copy("b[0]", "a[0]"), copy("b[0]", "v[1]"))
    viewing = replace(built, arrays={**built.arrays, "v": replace(built.arrays["v"], view_of="a")})
    assert (built.dependences.number_of_edges(), viewing.dependences.number_of_edges()) == (0, 1)


def test_a_symbol_may_change_between_states():
    arrays = {name: array(DEVICE, 9) for name in "ab"}
    built = graph(arrays, copy("b[0]", "a[k]"), copy("b[0]", "a[k+1]"), symbols="k")
    states = tuple(Region("state", "state", (node,)) for node in built.body)
    assert replace(built, body=states, signed=frozenset("k")).dependences.has_edge(*built.body)
    state = Region("state", "state", built.body)
    together = BoundGraph(replace(built, body=(state,), signed=frozenset("k")), {})
    assert not may_conflict(together, *built.body, Scope((state,)))


def test_answers_name_the_arguments_that_they_take_to_be_apart():
    arrays = {name: array(DEVICE, 4) for name in "abcd"} | {"t": transient(DEVICE, 4)}
    built = graph(arrays, copy("a", "t"), copy("b", "t"), copy("t", "c"), copy("t", "d"))
    assert assumed_apart(built, built.body[:2]) is None
    assert assumed_apart(built, built.body[2:3]) is None
    assert assumed_apart(built, built.body)[:2] == (("c", "d"), ("a", "b"))
    assert list(assumed_apart(built, built.body[1:]).pairs()) == [("c", "d"), ("c", "b"), ("d", "b")]


@pytest.mark.parametrize(
    "subset",
    [
        "{k}, :",
        ":, 4*{k}:4*{k}+4",
        "{k}*N:{k}*N+N, 0",
        "{k}*N+1:{k}*N+N-1, :",
        "{k}//10, {k}%10",
        "0:{k}+1, {k}",
        "{k}::1000, 0",
    ],
)
def test_the_proofs_grow_with_the_number_of_copies(subset, monkeypatch):
    proves, asked = Facts.proves, []
    monkeypatch.setattr(Facts, "proves", lambda *both: asked.append(None) or proves(*both))

    def proofs(count):
        order = random.Random(3).sample(range(count), count)
        body = [copy(*(f"{name}[{subset.format(k=k)}]" for name in "ab")) for k in order]
        built = graph({name: array(DEVICE, "K", "K") for name in "ab"}, *body, symbols="N K")
        asked.clear()
        assert built.dependences.number_of_edges() == 0
        return len(asked)

    assert proofs(400) < 6 * proofs(100)
