"""Our verdict on every copy of the corpus, beside DaCe's."""

import json
import math
from dataclasses import replace
from functools import cache, partial

import pytest

import copyplan
from copyplan.lints.dace_miscompile import chosen_by_dace
from copyplan.model.nodes import Copy, Tasklet
from copyplan.readers.dace.lowering import Hint
from copyplan.symbolic import as_expr
from copyplan.symbolic.parser import parse_expr
from copyplan.verification import verify
from tests.helpers.paths import ROOT, needs_shared
from tests.helpers.sdfg_files import PROBES, PROGRAMS, analyze, codes, corpus_file, is_illegal, peer_suite

STORED = PROGRAMS | PROBES
each = lambda paths: pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)  # noqa: E731


@cache
def plan_of(path):
    return copyplan.SelectCopies().analyze(copyplan.load(path))


def errors(plan):
    return {finding.code for finding in plan.diagnostics if finding.severity == "error"}


def paired(path, entry):
    """Our choice and DaCe's verdict for each copy. Fails unless both found the same ones."""
    ours = {c.pointer: c for c in plan_of(path).copies if Hint.FROM_MAP not in c.site.node.hints}
    assert sorted(ours) == sorted(verdict["pointer"] for verdict in entry["copies"]), path.name
    return [(ours[verdict["pointer"]], verdict) for verdict in entry["copies"]]


def difference(plan, choice, verdict):
    """The kind of difference between two verdicts, as docs/dace.md names it; None if they agree."""
    theirs = None if verdict["expand_error"] else verdict["forced"] or verdict["dace_choice"]
    ours = choice.implementation
    found = {finding.code for finding in plan.diagnostics if finding.pointer == choice.pointer}
    if "dace-miscompile" in found:
        return "DaCe gives wrong data"
    if ours == theirs:
        return None
    if choice.site.converts and theirs is None:
        return "Conversion"
    if ours == "NoOp":
        return "No elements"
    if theirs is None:
        return "DaCe refuses"
    if (theirs, ours) == ("MappedTasklet", "MemcpyCPU"):
        return "Dense on the host"
    if ours is None and "allow_oob" in choice.reason:
        return "Waived size check"
    if ours is None and found & {"overlap", "shape-mismatch"}:
        return "No defined result"
    if ours is None and found & {"in-kernel-cross-boundary", "shared-outside-kernel"}:
        return "Unreachable memory"
    pytest.fail(f"unexplained: {choice.name} is {ours} here and {theirs} in DaCe")


def compare(files):
    """Check each copy against its verdict, and count the kinds of difference."""
    kinds = {}
    for path, entry in files.items():
        plan = plan_of(path)
        for choice, verdict in paired(path, entry):
            kind = difference(plan, choice, verdict)
            kinds[kind] = kinds.get(kind, 0) + 1
            assert (choice.kernel is not None) == verdict["in_kernel"]
            for end, storage in (
                (choice.site.src, verdict["src_storage"]),
                (choice.site.dst, verdict["dst_storage"]),
            ):
                assert end.array.view_of or storage in (None, end.array.storage)
            if (
                choice.implementation not in (None, "NoOp")
                and path.stem != "stepped_slices_v1"
                and choice.site.plain
            ):
                expected = verdict["forced"] or verdict["dace_choice"]
                assert chosen_by_dace(plan.graph, choice.site.node, choice.site.scope) == expected
    manual = (ROOT / "docs" / "dace.md").read_text()
    assert all(f"| {kind} |" in manual for kind in kinds if kind)
    return kinds


def test_all_verdicts_on_the_stored_files():
    assert compare(STORED) == {
        None: 127,
        "Conversion": 2,
        "DaCe gives wrong data": 8,
        "DaCe refuses": 10,
        "Dense on the host": 2,
        "No defined result": 3,
        "No elements": 1,
        "Unreachable memory": 1,
        "Waived size check": 1,
    }


@needs_shared
def test_all_verdicts_on_the_graphs_of_daces_own_tests():
    assert compare(peer_suite()) == {
        None: 84,
        "DaCe refuses": 3,
        "Dense on the host": 8,
        "No elements": 1,
        "Unreachable memory": 7,
    }


def calls_of_dace(choice, verdict, values):
    if (verdict["forced"] or verdict["dace_choice"]) != "MemcpyCUDANDStrided":
        return 1
    src, dst = (end.view.dims for end in (choice.site.src, choice.site.dst))
    itemsize = choice.site.src.array.dtype.itemsize
    chunk = [a.extent for a, b in zip(src, dst, strict=True) if a.stride == b.stride == itemsize][-1]
    return math.prod(dim.extent.evaluate(values) for dim in src) // chunk.evaluate(values)


@pytest.mark.parametrize(
    "files", [STORED.copy, pytest.param(peer_suite, marks=needs_shared)], ids=["own", "peer"]
)
def test_no_crossing_copy_needs_more_calls_than_in_dace(files):
    compared = 0
    for path, entry in files().items():
        plan = plan_of(path)
        values = {name: 7 + at for at, name in enumerate(plan.graph.symbols)}
        for choice, verdict in paired(path, entry):
            lowered = choice.implementation and choice.site.crossing and not choice.kernel
            if lowered and difference(plan, choice, verdict) not in (
                "DaCe gives wrong data",
                "DaCe refuses",
                "No elements",
            ):
                ours = parse_expr(choice.calls) if isinstance(choice.calls, str) else as_expr(choice.calls)
                assert ours.evaluate(values) <= calls_of_dace(choice, verdict, values), (
                    path.name,
                    choice.name,
                )
                compared += 1
    assert compared > 20


@each(PROGRAMS)
def test_only_illegal_programs_have_errors(path, policy):
    plan = copyplan.SelectCopies(policy).analyze(copyplan.load(path))
    assert errors(plan) == ({"in-kernel-cross-boundary"} if is_illegal(path) else set())
    assert ("dace-miscompile" in codes(plan)) == (path.stem in ("fortran_fields", "stepped_slices_v1"))


@pytest.mark.parametrize(
    ("name", "implementation", "found", "dst"),
    [
        ("c_to_fortran_upload", "MemcpyCUDANDStrided", ["dace-miscompile"], "B[0:2, 0:3]"),
        ("c_to_fortran_device", "MappedTasklet", ["dace-miscompile"], "B[0:2, 0:3]"),
        ("c_to_fortran_host", "MappedTasklet", [], "B[0:2, 0:3]"),
        ("one_stepped_row_host", "MemcpyCPU", ["dace-miscompile"], "B[0, 0:3]"),
        ("one_stepped_row_upload", "MemcpyCUDA1D", ["dace-miscompile"], "B[0, 0:3]"),
        ("reshape_same_rank_pitched", None, ["shape-mismatch"], "B[0:3, 0:2]"),
        ("reshape_same_rank_chunked", None, ["shape-mismatch"], "B[0:4, 0:3, 0:2]"),
        ("reshape_same_rank_host", None, ["shape-mismatch"], "B[0:3, 0:2]"),
        ("reshape_fortran_to_flat", "MemcpyCUDA1D", [], "B[0:6]"),
        ("one_sided_smaller", "MemcpyCUDA1D", [], "B[2:5]"),
        ("overlapping_shift", None, ["overlap"], "A[1:4]"),
        ("one_sided_symbolic", "MemcpyCUDA1D", [], "B[0:M]"),
        ("every_other_element", "MemcpyCUDANDStrided", [], "B[0:2, 0:2]"),
        ("pack_block_to_flat", "MemcpyCUDA2D", [], "B[0:4]"),
        ("reversed_device", "MappedTasklet", [], "B[0:4]"),
        ("reversed_upload", "MemcpyCUDANDStrided", [], "B[0:4]"),
    ],
)
def test_probes(name, implementation, found, dst):
    plan = plan_of(corpus_file(name))
    (choice,) = plan.copies
    assert (choice.implementation, codes(plan), choice.dst) == (implementation, found, dst)


@each([path for path, entry in PROGRAMS.items() if not (entry["load_error"] or entry["validate_error"])])
@pytest.mark.filterwarnings("ignore")
def test_the_errors_stay_the_same_once_dace_has_expanded_the_copies(path):
    dace = pytest.importorskip("dace")
    from dace.libraries.standard.nodes.copy import CopyLibraryNode
    from dace.sdfg import infer_types
    from dace.transformation.passes.insert_explicit_copies import InsertExplicitCopies

    sdfg = dace.SDFG.from_file(str(path))
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        infer_types.infer_connector_types(sdfg)
        infer_types.set_default_schedule_and_storage_types(sdfg, None)
        InsertExplicitCopies().apply_pass(sdfg, {})
        infer_types.infer_connector_types(sdfg)
        nodes = [
            (node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, CopyLibraryNode)
        ]
        refused = 0
        for node, state in nodes:
            try:
                node.expand(state)
            except ValueError:
                refused += 1
    assert refused == sum(bool(v["dace_error"] or v["expand_error"]) for v in PROGRAMS[path]["copies"])
    plan = analyze(json.loads(dace.serialize.dumps(sdfg.to_json())))
    assert bool(errors(plan)) == is_illegal(path), plan.diagnostics


def side_by_side(paths):
    """One graph of the files' graphs, with their arrays named apart, so that one build serves all."""
    arrays, body, symbols, signed = {}, [], set(), set()
    for path in paths:
        graph = copyplan.load(path)
        named = partial("{}.{}".format, path.stem)
        for name, array in graph.arrays.items():
            arrays[named(name)] = replace(
                array, name=named(name), view_of=array.view_of and named(array.view_of)
            )
        body += renamed(graph.body, named)
        symbols.update(graph.symbols)
        signed.update(graph.signed)
    return copyplan.Graph(
        "corpus",
        tuple(sorted(symbols)),
        arrays,
        tuple(body),
        (),
        signed=frozenset(signed),
        separate_copies=True,
    )


def renamed(body, named):
    for node in body:
        if isinstance(node, Copy):
            src, dst = (end._replace(array=named(end.array)) for end in (node.src, node.dst))
            yield replace(node, name=named(node.name), src=src, dst=dst)
        elif not isinstance(node, Tasklet):
            yield replace(node, body=tuple(renamed(node.body, named)))


def test_every_lowered_copy_matches_numpy(target):
    legal = [path for path in STORED if not errors(plan_of(path))]
    report = verify(side_by_side(legal), target=target)
    assert report.ok, str(report)
    lowered = sum(bool(choice.implementation) for path in legal for choice in plan_of(path).copies)
    assert len({run.entry for run in report.runs}) == lowered > 120
