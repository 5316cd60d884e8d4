"""Random small kernels: wherever program order defines a read, the placement delivers that write."""

from collections import Counter, defaultdict
from itertools import count
from random import Random

import copyplan
from copyplan.model.nodes import Map, Schedule
from copyplan.model.scopes import accesses
from copyplan.verification.indexing import iterations, steps
from tests.helpers.graph_kit import DEVICE, array, copy, graph, kernel, loop, threads, transient

GRAPHS = 400


def random_body(random, indices, in_threads):
    def node():
        kind = random.choices(["access", "loop", "threads"], [5, len(indices) < 3, 3 * (not in_threads)])[0]
        name = "jkmn"[len(indices) - 1]
        if kind != "access":
            values = random.choice(["0:2", "0:2", "0:2", "0:3", "0:1", "1:3"])
            body = random_body(random, [*indices, name], in_threads or kind == "threads")
            return (threads if kind == "threads" else loop)(*body, **{name: values})
        x, y = indices[-1], random.choice(indices)
        forms = ["0", "1", x, x, y, "i", f"{x}+1", f"2*{x}", f"2-{x}", f"3*i+{x}", f"{x}+{y}", f"({x}+1)%3"]
        start, size = random.choice(forms), random.choice([1, 1, 1, 2, 3])
        ends = [f"t[{start}:{start}+{size}]", f"a[0:{size}]"]
        return copy(*random.sample(ends, 2))

    return [node() for _ in range(random.choice([1, 2, 2]))]


def random_graph(random):
    body = [
        kernel(*random_body(random, ["i"], False), i=random.choice(["0:1", "0:2", "0:3"]))
        for _ in range(random.choice([1, 1, 2]))
    ]
    return graph({"a": array(DEVICE, 3), "t": transient("Default", 12)}, *body)


def events(body, values, where, runs):
    """Each touch of `t`. `where` has the run and the iteration of each parallel map around it."""
    for node in body:
        if isinstance(node, Map):
            run = next(runs)
            for at, inside in enumerate(iterations(node, values)):
                deeper = where if node.schedule is Schedule.Sequential else (*where, (run, at))
                yield from events(node.body, inside, deeper, runs)
        for access, written in accesses(node):
            if access.array == "t":
                yield from ((element, written, where) for element in steps(access.ranges[0], values))


def rivals(writers, where, level):
    """Whether another iteration of the same run of a parallel map is among `writers`."""
    return len(where) > level and any(
        len(other) > level and other[level][0] == where[level][0] and other[level] != where[level]
        for other in writers
    )


def delivering_memories(built):
    """The memories in which two calls read what program order says; None if the graph has a race."""
    trace = list(events(built.body * 2, {}, (), count()))
    writers, last, right = defaultdict(set), {}, {"private", "shared", "global"}
    for element, written, where in trace:
        if written:
            writers[element].add(where)
    for element, written, where in trace:
        if written:
            last[element] = where
            continue
        source = last.get(element, ())
        for level, shared_by in enumerate([{"global"}, {"global", "shared"}]):
            if rivals(writers[element], where, level) or rivals(writers[element], source, level):
                if source[: level + 1] != where[: level + 1]:
                    return None
                right -= shared_by
        if source and source[0] != where[0]:
            right -= {"private", "shared"}
        elif len(source) > 1 and (len(where) == 1 or where[1][1] != source[1][1]):
            right.discard("private")
    return right


def test_placement_delivers_or_refuses():
    outcomes = Counter()
    for seed in range(GRAPHS):
        built = random_graph(Random(seed))
        if (right := delivering_memories(built)) is None:
            continue
        plan = copyplan.SelectCopies().analyze(built)
        refused = any(found.severity == "error" for found in plan.diagnostics)
        in_turn = any(found.code == "unclear-storage" for found in plan.diagnostics)
        assert refused or plan.memory["t"] in right or (in_turn and plan.memory["t"] == "global"), seed
        assert not refused or "private" not in right, seed
        outcomes["refused" if refused else plan.memory["t"]] += 1
    assert min(outcomes[memory] for memory in ("private", "shared", "global")) > 0
    assert outcomes["refused"] < outcomes.total() / 10
