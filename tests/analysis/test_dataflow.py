"""The networkx view: its edges carry the data and keep every conflicting pair in order."""

import itertools
import random
from dataclasses import replace

import networkx
import pytest
import sympy

from copyplan import GraphBuilder, load
from copyplan.model.nodes import Region
from copyplan.model.scopes import accesses
from tests.helpers.paths import EXAMPLES


def edges(flow):
    def name(node):
        return {"map_entry": "{}>", "map_exit": ">{}"}.get(flow.nodes[node]["kind"], "{}").format(
            flow.nodes[node]["label"]
        )

    return sorted((name(a), name(b), str(memlet or "")) for a, b, memlet in flow.edges(data="memlet"))


def test_smooth():
    graph = load(EXAMPLES / "smooth.json")
    assert edges(graph.dataflow) == sorted(
        [
            ("h", "upload", "h[1:N + 1, 1:N + 1, 1:5]"),
            ("upload", "d", "d[0:N, 0:N, 0:4]"),
            ("d", "ends>", "d[0:N, 0:N, 0:4]"),
            ("ends>", "load", "d[i, j, 0:4]"),
            ("load", "row", "row[0:4]"),
            ("load", "add", ""),
            ("row", "add", "row[0]"),
            ("row", "add", "row[3]"),
            ("add", ">ends", "d[i, j, 0]"),
            (">ends", "d", "d[0:N, 0:N, 0]"),
        ]
    )
    n = sympy.Symbol("N", integer=True)
    assert graph.dataflow.edges[0, 1, 0]["memlet"].subset == ((1, n + 1, 1), (1, n + 1, 1), (1, 5, 1))
    assert sorted(name for _, _, name in graph.dataflow.edges(data="connector") if name) == ["a", "b", "s"]
    assert graph.dataflow is graph.dataflow
    assert networkx.is_frozen(graph.dataflow)


@pytest.mark.parametrize(
    ("subset", "values", "box"),
    [
        ("2*i:2*i+2", "0:N", "a[0:2*N]"),
        ("9-i", "1:4", "a[6:9]"),
        ("i+2:i:-1", "6:0:-2", "a[3:9]"),
        ("N*i", "0:3", "a[0:2*N + 1]"),
        ("i*i", "0:3", "a[0:99]"),
        ("1:9:2", "0:3", "a[1:9:2]"),
    ],
)
def test_the_memlet_outside_a_map_covers_all_iterations(subset, values, box):
    builder = GraphBuilder("g", ["N"])
    a, b = (builder.array(name, "int8", 99) for name in "ab")
    with builder.map("m", {"i": values}):
        builder.copy("c", a[subset], b[subset])
    assert ("a", "m>", box) in edges(builder.build().dataflow)


def test_views_and_regions():
    builder = GraphBuilder("g")
    a, view, b, c = (builder.array(name, "int8", 4) for name in ("a", "view", "b", "c"))
    builder.copy("fill", b, a)
    builder.copy("read", view, c)
    graph = builder.build()
    state = Region("state", "state", graph.body[1:])
    arrays = {**graph.arrays, "view": replace(graph.arrays["view"], view_of="a")}
    flow = replace(graph, arrays=arrays, body=(graph.body[0], state)).dataflow
    assert ("a", "view", "") in edges(flow)
    scopes = {data["label"]: data["scope"].parents for _, data in flow.nodes(data=True)}
    assert (scopes["fill"], scopes["read"]) == ((), (state,))


def add_random_body(builder, rng, depth):
    for _ in range(rng.randrange(5)):
        if depth < 3 and rng.random() < 0.35:
            with builder.map("m", {f"i{depth}": "0:2"}):
                add_random_body(builder, rng, depth + 1)
        else:
            builder.copy("c", rng.choice("abcde") + "[0]", rng.choice("abcde") + "[1]")


def test_conflicting_nodes_keep_their_program_order():
    rng = random.Random(5)
    conflicts = 0
    for _ in range(150):
        builder = GraphBuilder("g")
        for name in "abcde":
            builder.array(name, "int8", 2, transient=name in "de")
        add_random_body(builder, rng, 0)
        flow = builder.build().dataflow
        assert networkx.is_directed_acyclic_graph(flow)
        copies = [(node, data["item"]) for node, data in flow.nodes(data=True) if data["kind"] == "copy"]
        for (first, one), (second, other) in itertools.combinations(copies, 2):
            pairs = itertools.product(accesses(one), accesses(other))
            if any(a.array == b.array and (writes or rewrites) for (a, writes), (b, rewrites) in pairs):
                conflicts += 1
                assert networkx.has_path(flow, first, second)
    assert conflicts > 500


def test_independent_copies_are_not_ordered():
    flow = load(EXAMPLES / "halo_exchange.json").dataflow
    packs = [node for node, label in flow.nodes(data="label") if label.startswith("pack")]
    assert [networkx.has_path(flow, a, b) for a, b in itertools.permutations(packs, 2)] == [False] * 6
