"""`dace-miscompile` fires exactly where the code that DaCe generates moves the wrong elements."""

import itertools
import json
import math
import random
import re

import numpy as np
import pytest
import sympy

import copyplan
from copyplan.lints.dace_miscompile import chosen_by_dace, refused_by_dace
from tests.helpers.sdfg_files import CORPUS, State, analyze, array, codes, fortran, in_kernel, one_copy, sdfg

GPU, SHARED = "GPU_Global", "GPU_Shared"


def warning(document):
    (finding,) = [finding for finding in analyze(document).diagnostics if finding.code != "slow-copy"]
    assert finding.code == "dace-miscompile"
    return finding.message


def into_shared(read, shape):
    written = ";".join(f"0:{extent}" for extent in shape)
    inner = sdfg(
        {"A": array([64]), "t": array(shape, SHARED, transient=True)}, State().copy("A", read, "t", written)
    )
    return in_kernel({"A": array([64], GPU)}, inner, A="0:64")


def test_a_reshape_into_shared_memory():
    assert "writes outside the subset" in warning(into_shared("0:64", [8, 8]))
    assert codes(analyze(into_shared("0:64", [64]))) == []


def test_a_reversal_into_shared_memory():
    assert "descending" in warning(into_shared("63:-1:-1", [64]))


def test_symbolic_layouts_that_differ():
    src, dst = array(["N", "M"]), array(["N", "M"], GPU, strides=[1, "N"])
    assert "permutes" in warning(one_copy(src, "0:N;0:M", dst, "0:N;0:M"))


def test_a_flat_array_into_a_fortran_one_on_the_host():
    assert "row-major" in warning(one_copy(array([6]), "0:6", fortran([2, 3]), "0:2;0:3"))


def test_a_pitch_that_cuda_rejects():
    assert "pitch of 0" in warning(
        one_copy(array([4, 3], strides=[0, 1]), "0:4;0:3", array([4, 3], GPU), "0:4;0:3")
    )


def test_rows_overlap_only_if_a_symbol_cannot_be_negative():
    def upload(**more):
        rows = "0:4;0:S + 9"
        arrays = {"A": array([4, 64], strides=[8, 1]), "B": array([4, 64], GPU), **more}
        return sdfg(arrays, State().copy("A", rows, "B", rows))

    assert codes(analyze(upload())) == []
    assert "pitch of 8" in warning(upload(C=array(["S"])))


def test_an_omitted_subset_that_version_2_reads_differently():
    assert "counts from 0" in warning(one_copy(array([8]), "2:5", array([8], GPU), None, "1.0.2"))
    assert codes(analyze(one_copy(array([8]), "0:3", array([8], GPU), None, "1.0.2"))) == []


def test_a_partial_tile_in_one_memcpy():
    tile = {"ranges": [{"start": "0", "end": "SymExpr(Min($N - 1, 7), 7)"}]}
    assert "moves a full tile" in warning(one_copy(array(["N"]), tile, array(["N"], GPU), tile))
    assert "omitted source" in warning(one_copy(array([8]), None, array(["N"], GPU), tile))
    assert codes(analyze(one_copy(array([8]), "0:Min(N, 8)", array(["N"], GPU), tile))) == []


def test_a_plug_ins_implementation_is_not_judged():
    state = State().copy_node("A", "0:2;0:3", "B", "0:2;0:3", implementation="SomePlugIn")
    assert codes(analyze(sdfg({"A": array([2, 3]), "B": fortran([2, 3], GPU)}, state))) == []


def test_a_converting_upload():
    (finding,) = copyplan.SelectCopies().apply(copyplan.load(CORPUS / "converting-upload.sdfgz")).diagnostics
    assert finding.code == "dace-miscompile" and "reads 4 bytes for each element of 1" in finding.message


@pytest.mark.parametrize(
    ("before", "after", "wrong"),
    [
        ("int32", "float32", True),
        ("float64", "float32", True),
        ("int32", "int64", True),
        ("uint8", "bool", True),
        ("bool", "uint8", False),
        ("int32", "uint32", False),
    ],
)
def test_only_conversions_that_change_bits_go_wrong(before, after, wrong):
    document = one_copy(array([4], GPU, dtype=before), "0:4", array([4], dtype=after), "0:4")
    assert codes(analyze(document)) == ["dace-miscompile"] * wrong


def random_end(rng, extents):
    """A shape, strides and inclusive ranges, whose axes with several elements have `extents`."""
    extents = list(extents)
    if rng.random() < 0.3:
        extents.insert(rng.randint(0, len(extents)), 1)
    plain = rng.random() < 0.5
    shape, ranges = [], []
    for extent in extents:
        step, margin = (1, 0) if plain and extent > 1 else (rng.choice([1, 1, 1, 2, -1]), rng.choice([0, 1]))
        span = extent * abs(step)
        shape.append(span + 2 * margin)
        ranges.append((margin, margin + span - 1, step) if step > 0 else (margin + span - 1, margin, step))
    axes = range(len(shape))
    fortran_order = rng.random() < 0.4
    return shape, [math.prod(shape[:a] if fortran_order else shape[a + 1 :]) for a in axes], ranges


def moved_by_dace(expansion):
    """The pairs of element offsets that an expansion moves, or None if CUDA rejects its call."""
    number = lambda text: math.prod(map(int, re.findall(r"(?<![\w:])-?\d+", text.replace("- ", "-"))))  # noqa: E731
    if not hasattr(expansion, "arrays"):
        code = expansion.code.as_string
        arguments = code.partition("(")[2].split(",")
        if "Memcpy2D" in code:
            dst_pitch, src_pitch, width, height = (number(arguments[at]) for at in (1, 3, 4, 5))
            rows = {(y * src_pitch + x, y * dst_pitch + x) for y in range(height) for x in range(width)}
            return rows if min(src_pitch, dst_pitch) >= width else None
        return {(at, at) for at in range(number(arguments[2]) if arguments[2:] else 1)}
    (state,) = expansion.states()
    (tasklet,) = (node for node in state.nodes() if hasattr(node, "code"))
    loops = state.entry_node(tasklet).map
    memlets = [edges(tasklet)[0].data for edges in (state.in_edges, state.out_edges)]
    pairs = set()
    for point in itertools.product(*(range(int(size)) for size in loops.range.size())):
        values = dict(zip(loops.params, point, strict=True))
        first = [
            sympy.S(m.subset.at([0] * m.subset.dims(), expansion.arrays[m.data].strides)) for m in memlets
        ]
        src, dst = (int(at.subs({name: values[str(name)] for name in at.free_symbols})) for at in first)
        pairs.update((src + at, dst + at) for at in range(int(memlets[0].subset.num_elements())))
    return pairs


def offsets(strides, ranges, order):
    grids = np.ix_(*(np.arange(0, end - start + np.sign(step), step) for start, end, step in ranges))
    return sum(grid * stride for grid, stride in zip(grids, strides, strict=True)).ravel(order).tolist()


def judged_copy(dace, rng):
    """For one random copy: whether we warn, and whether DaCe's expansion is wrong."""
    from dace.libraries.standard.nodes.copy import CopyLibraryNode
    from dace.libraries.standard.nodes.copy.select import select_copy_implementation

    extents = [rng.choice([2, 3]) for _ in range(rng.randint(1, 3))]
    shapes = [extents, rng.choice([extents, extents, extents[::-1], [math.prod(extents)]])]
    rng.shuffle(shapes)
    ends = [random_end(rng, shape) for shape in shapes]
    program = dace.SDFG("probe")
    state, node = program.add_state(), CopyLibraryNode("node")
    for name, (shape, strides, _) in zip("AB", ends, strict=True):
        storage = getattr(dace.StorageType, rng.choice(["CPU_Heap", GPU]))
        program.add_array(name, shape, dace.float64, storage, strides=strides)
    src, dst = (
        dace.Memlet(data=name, subset=dace.subsets.Range(end[2]))
        for name, end in zip("AB", ends, strict=True)
    )
    state.add_edge(state.add_access("A"), None, node, "_cpy_in", src)
    state.add_edge(node, "_cpy_out", state.add_access("B"), None, dst)
    plan = analyze(json.loads(dace.serialize.dumps(program.to_json())))
    (choice,) = plan.copies
    if choice.implementation is None:
        return None
    refused = refused_by_dace(plan.graph, choice.site.node, choice.site.scope)
    try:
        chosen = select_copy_implementation(node, state)
        expansion = CopyLibraryNode.implementations[chosen].expansion(node, state, program)
    except (ValueError, TypeError):
        assert refused, ends
        return bool(codes(plan)), False, ends
    meant = set(zip(*(offsets(*end[1:], choice.site.order or "C") for end in ends), strict=True))
    assert chosen_by_dace(plan.graph, choice.site.node, choice.site.scope) == chosen, ends
    return bool(codes(plan)), moved_by_dace(expansion) != meant, ends


@pytest.mark.filterwarnings("ignore")
def test_random_copies_against_the_expansions_of_dace():
    dace = pytest.importorskip("dace")
    rng = random.Random(5)
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        results = list(filter(None, (judged_copy(dace, rng) for _ in range(250))))
    assert [ends for warned, wrong, ends in results if warned != wrong] == []
    assert 20 < sum(wrong for _, wrong, _ in results) < len(results) / 2


def judged_conversion(dace, rng):
    """For one random converting edge: whether we warn, and whether DaCe's code has a memcpy for it."""
    extents = [rng.choice([2, 3]) for _ in range(rng.randint(1, 3))]
    ends = [random_end(rng, extents) for _ in "AB"]
    if any(step < 0 for _, _, ranges in ends for _, _, step in ranges):
        return None
    program = dace.SDFG("probe")
    for name, dtype, (shape, strides, _) in zip("AB", (dace.float32, dace.float64), ends, strict=True):
        storage = getattr(dace.StorageType, rng.choice(["CPU_Pinned", GPU, GPU, GPU]))
        program.add_array(name, shape, dtype, storage, strides=strides)
    src, dst = (dace.subsets.Range(ranges) for _, _, ranges in ends)
    state = program.add_state()
    state.add_nedge(
        state.add_read("A"), state.add_write("B"), dace.Memlet(data="A", subset=src, other_subset=dst)
    )
    warned = bool(codes(analyze(json.loads(dace.serialize.dumps(program.to_json())))))
    try:
        code = "".join(unit.clean_code for unit in program.generate_code())
    except (NotImplementedError, RuntimeError, AssertionError):
        return None
    return warned, "cudaMemcpy" in code, ends


@pytest.mark.filterwarnings("ignore")
def test_random_conversions_against_the_code_of_dace():
    dace = pytest.importorskip("dace")
    rng = random.Random(5)
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        results = list(filter(None, (judged_conversion(dace, rng) for _ in range(40))))
    assert [ends for warned, wrong, ends in results if warned != wrong] == []
    assert 5 < sum(wrong for _, wrong, _ in results) < len(results)
