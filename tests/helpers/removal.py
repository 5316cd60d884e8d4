"""Compare what `RemoveCopies` makes of random programs with the programs, in NumPy and without a build.

`python -m tests.helpers.removal 3000` runs that many seeds, and counts the kinds of waste that they had.
"""

import argparse
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np

from copyplan import SelectCopies
from copyplan.graph import Map, Range, Schedule, Storage, rewrite
from copyplan.model.scopes import accesses
from copyplan.passes import InsertMirrors
from copyplan.verification import reference
from copyplan.verification.contents import Contents
from copyplan.verification.indexing import element_offsets
from copyplan.verification.legality import IllegalError, check_body
from copyplan.waste.kinds import Bypassed, Repeated
from copyplan.waste.trimming import Trimmed
from tests.helpers.programs.draft import Draft
from tests.helpers.programs.generate import program
from tests.helpers.programs.runner import joined, parse_seeds
from tests.helpers.programs.waste import PARTS


class _Scramblers:
    """Tasklets that mix the bytes of their inputs, whatever their code."""

    def __init__(self, graph):
        pass

    def run(self, tasklet, arrays, batch, count):
        ports = []
        for access, _ in accesses(tasklet):
            contents = arrays[access.array]
            offsets = element_offsets(contents.array, access, batch, count) - contents.layout.span.start
            ports.append((contents.slots, offsets))
        (first, x), (second, z), (output, y) = ports
        for at in range(count):
            output[y[at]] = first[x[at]] * 3 + second[z[at]] * 5 + 1


def _backwards(node):
    """A kernel's iterations in the opposite order, which shows most races between them."""
    if not (isinstance(node, Map) and node.schedule is Schedule.GPU_Device):
        return node
    ranges = {name: Range(r.last, r.start - r.step, -r.step) for name, r in node.ranges.items()}
    return replace(node, ranges=ranges)


def _arguments(graph, call, seed):
    """Random arguments. Those that share memory lie in one buffer."""
    random, buffers, found = np.random.default_rng(seed), {}, {}
    for name, array in graph.arrays.items():
        if not array.transient:
            root, start = call.aliases.get(name, (name, 0))
            buffers.setdefault(root, []).append((Contents(array, call.values), start * array.dtype.itemsize))
    for members in buffers.values():
        size = max(start + contents.data.size for contents, start in members)
        data = random.integers(0, 256, size, np.uint8)
        for contents, start in members:
            guard = (contents.data.size - contents.slots.size) // 2
            contents.data = data[start : start + contents.data.size]
            contents.slots = contents.data[guard:-guard].reshape(contents.slots.shape)
            found[contents.array.name] = contents
    return found


def _results(graph, bodies, calls):
    """The arguments after each call. Every transient outlasts a call, unless its size changes."""
    plain = {n: replace(a, transient=False, storage=Storage.GPU_Global) for n, a in graph.arrays.items()}
    kept = {}
    for number, (body, call) in enumerate(zip(bodies, calls, strict=True)):
        for name in (name for name, array in graph.arrays.items() if array.transient):
            fresh = Contents(plain[name], call.values)
            if name not in kept or kept[name].layout != fresh.layout:
                kept[name] = fresh
        arguments = _arguments(graph, call, number)
        with mock.patch.object(reference, "Tasklets", _Scramblers):
            reference.run_reference(replace(graph, arrays=plain, body=body), call.values, arguments | kept)
        yield {name: contents.data.tobytes() for name, contents in arguments.items()}


def _kind(waste):
    if isinstance(waste, Repeated):
        return waste.when
    if isinstance(waste, Bypassed):
        return f"a {waste.users[0].split()[0]} can {waste.verb} directly"
    return type(waste).__name__


def wasteful(seed):
    """A program of one wasteful part."""
    draft = Draft(seed)
    draft.body = PARTS[seed % len(PARTS)](draft)
    return draft


def faults(draft, kinds):
    """What is wrong with a program once it is trimmed. Counts the waste that was found in `kinds`."""
    seed, policy = draft.seed, draft.pick("tuned", "rules")
    graph = InsertMirrors(policy).apply(joined([draft])) if draft.needs_mirrors else joined([draft])
    plan = SelectCopies(policy, draft.bound, optimize=False).apply(graph)
    trimmed = Trimmed(plan.bound, plan.options)
    kinds.update(_kind(waste) for found in trimmed.waste.values() for waste in found)
    if not trimmed.steps:
        return []
    smaller = rewrite(replace(graph, body=trimmed.body), _backwards)
    first, shared, last = draft.calls()
    calls = [first, first if graph.disjoint else shared, last, last]
    try:
        for call in calls:
            check_body(smaller, call.values)
    except IllegalError as error:
        return [f"seed {seed}: {error}"]
    bodies = [graph.body if call.aliases and trimmed.apart else smaller.body for call in calls]
    runs = zip(_results(graph, [graph.body] * len(calls), calls), _results(graph, bodies, calls), strict=True)
    return [
        f"seed {seed}, call {number}: {name} differs"
        for number, (expected, got) in enumerate(runs)
        for name in expected
        if expected[name] != got[name]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=parse_seeds, help="COUNT or FIRST:STOP")
    parser.add_argument("--wasteful", action="store_true", help="programs of one wasteful part each")
    given, kinds, found = parser.parse_args(), Counter(), 0
    for seed in given.seeds:
        for fault in faults((wasteful if given.wasteful else program)(seed), kinds):
            found += 1
            print(fault, flush=True)
    print(*(f"{count:6} {kind}" for kind, count in kinds.most_common()), f"{found} faults", sep="\n")
    return int(found > 0)


if __name__ == "__main__":
    raise SystemExit(main())
