"""The DaCe reader, one trait of the format at a time."""

import copy
import gzip
import json
import random

import pytest

import copyplan
from copyplan.lints.advice import with_advice
from copyplan.model.nodes import Map, Schedule
from copyplan.model.scopes import walk
from copyplan.readers.dace import read_sdfg
from tests.helpers.sdfg_files import (
    CORPUS,
    PROGRAMS,
    State,
    analyze,
    array,
    branch,
    codes,
    corpus_file,
    fortran,
    in_kernel,
    one_copy,
    sdfg,
    transition,
    view,
)

GPU, HEAP, PINNED, SHARED = "GPU_Global", "CPU_Heap", "CPU_Pinned", "GPU_Shared"


def only_copy(document):
    (choice,) = analyze(document).copies
    return choice


def copies_of(name):
    plan = copyplan.SelectCopies().analyze(copyplan.load(corpus_file(name)))
    return plan.graph, {choice.name: choice for choice in plan.copies}


def refusal(document):
    with pytest.raises(copyplan.CopyPlanError) as raised:
        copyplan.loads(json.dumps(document))
    (finding,) = raised.value.diagnostics
    assert finding.code == "invalid-graph"
    return finding


@pytest.mark.parametrize(
    ("version", "stated", "shape", "written"),
    [
        ("2.0.0", "2:5", [8], "B[2:5]"),
        ("1.0.2", "2:5", [8], "B[0:3]"),
        ("2.0.0", "2:5", [3], "B[0:3]"),
        ("2.0.0", "0:6", [2, 3], "B[0:2, 0:3]"),
        ("1.0.2", "0:6", [2, 3], "B[0:2, 0:3]"),
        ("1.0.2", "1:7:2", [1, 8], "B[0, 0:3]"),
        ("1.0.2", "5", [4, 4], "B[0, 0]"),
        ("2.0.0", "0:N", ["M"], "B[0:M]"),
        ("1.0.2", "0:N", ["M"], "B[0:N]"),
        ("2.0.0", "1:N + 1", ["2*N"], "B[0:N]"),
    ],
)
def test_an_omitted_subset_follows_the_version(version, stated, shape, written):
    choice = only_copy(one_copy(array(["L"]), stated, array(shape, GPU), None, version))
    assert (choice.dst, choice.implementation is not None) == (written, True)


def test_an_omitted_source_larger_than_its_destination_is_a_mismatch():
    assert codes(analyze(one_copy(array(["2*N"]), None, array(["N"], GPU), "0:N"))) == ["shape-mismatch"]


def test_a_stale_direction_flag_yields_to_the_name_of_the_data():
    document = one_copy(array([8]), "0:2", array([8], GPU), "4:6")
    memlet = document["nodes"][0]["edges"][0]["attributes"]["data"]["attributes"]
    memlet.update(is_data_src=False, src_subset=memlet["dst_subset"], dst_subset=memlet["src_subset"])
    choice = only_copy(document)
    assert (choice.src, choice.dst) == ("A[0:2]", "B[4:6]")


@pytest.mark.parametrize("name", ["self_copies_and_spellings", "self_copies_and_spellings_v1"])
def test_self_copies_keep_their_direction(name):
    _, copies = copies_of(name)
    pairs = {(choice.src, choice.dst) for choice in copies.values()}
    assert {("u[1, 0:M]", "u[N + 1, 0:M]"), ("u[N, 0:M]", "u[0, 0:M]")} <= pairs


@pytest.mark.parametrize(
    "name", ["halo_exchange3d", "jacobi2d", "partial_tiles_local_storage", "structs_csr"]
)
def test_both_versions_of_a_program_give_the_same_copies(name):
    new, old = (
        sorted((c.src, c.dst, c.implementation) for c in copies_of(n)[1].values())
        for n in (name, name + "_v1")
    )
    assert new == old


def test_offsets_are_folded_into_the_indices():
    assert copies_of("fortran_fields")[1]["dt_to_onebased"].dst == "onebased[1:N, 0:M]"


def test_a_view_has_the_storage_of_what_it_views():
    graph, copies = copies_of("row_buffer_in_kernel")
    row = graph.arrays[copies["row_to_buf"].site.node.src.array]
    assert (row.storage, row.view_of, row.transient) == (GPU, "gpu_a", True)


@pytest.mark.parametrize("name", ["stepped_slices", "stepped_slices_v1"])
def test_a_stepped_view_has_the_step_in_its_strides(name):
    assert list(map(str, copies_of(name)[0].arrays["fine_0"].strides)) == ["4*M", "2"]


def test_a_view_of_a_stepped_view_of_version_1_is_corrected_too():
    state = State()
    outer, inner = state.access("outer"), state.access("inner")
    state.edge(state.access("A"), outer, "A", "0:16:2", into="views")
    state.edge(outer, inner, "outer", "2:6", into="views")
    state.edge(inner, state.access("B"), "inner", "0:4", "0:4")
    arrays = {"A": array([16], GPU), "outer": view([8]), "inner": view([4]), "B": array([4])}
    assert only_copy(sdfg(arrays, state, version="1.0.2")).site.src.array.strides == (2,)


def test_one_view_may_be_bound_to_either_side():
    states = [State(), State()]
    for state, viewed in zip(states, "HD", strict=True):
        window = state.access("v")
        state.edge(state.access(viewed), window, viewed, "0:4")
        state.edge(window, state.access("B"), "v", "0:4", "0:4")
    arrays = {"H": array([4]), "D": array([4], GPU), "v": view([4], "Register"), "B": array([4])}
    assert [c.implementation for c in analyze(sdfg(arrays, *states)).copies] == ["MemcpyCPU", "MemcpyCUDA1D"]


def test_a_reference_without_a_storage_has_that_of_its_target():
    bind = State()
    bind.edge(bind.access("D"), bind.access("r"), "D", "0:4", into="set")
    arrays = {"D": array([4], GPU), "r": array([4], kind="ArrayReference", transient=True), "B": array([4])}
    assert (
        only_copy(sdfg(arrays, bind, State().copy("r", "0:4", "B", "0:4"))).implementation == "MemcpyCUDA1D"
    )


def test_a_member_of_a_host_structure_may_be_on_the_device():
    state = State()
    member = state.access("v")
    state.edge(state.access("S"), member, "S", "0", out="field", into="views")
    state.edge(member, state.access("B"), "v", "0:4", "0:4")
    structure = array([1], kind="Structure", members=[["field", array([4], GPU)]])
    assert (
        only_copy(sdfg({"S": structure, "v": view([4]), "B": array([4])}, state)).site.src.array.storage
        == GPU
    )


@pytest.mark.parametrize(
    ("dtype", "itemsize"),
    [
        (None, 4),
        ("bool_", 1),
        ({"type": "vector", "dtype": "float32", "elements": "4"}, 16),
        ({"type": "pointer", "dtype": "int8"}, 8),
        (
            {
                "type": "struct",
                "name": "s",
                "data": [["a", "int8"], ["b", "float64"], ["c", "int8"]],
                "bytes": 10,
            },
            24,
        ),
    ],
)
def test_element_sizes(dtype, itemsize):
    choice = only_copy(one_copy(array([4], dtype=dtype), "0:4", array([4], GPU, dtype=dtype), "0:4"))
    assert choice.site.src.array.dtype.itemsize == itemsize


@pytest.mark.parametrize(
    "storage", ["gpu_global", "StorageType.GPU_Global", {"type": "StorageType.GPU_Global"}]
)
def test_spellings_of_a_storage(storage):
    assert only_copy(one_copy(array([4]), "0:4", array([4], storage), "0:4")).implementation == "MemcpyCUDA1D"


@pytest.mark.parametrize(
    ("src", "dst", "attributes", "reason"),
    [
        (array([8]), "0:8", {"wcr": "lambda a, b: a + b"}, "write conflicts"),
        (array([8], dtype="float16"), "0:8", {}, "converts `float16` to `float64`"),
        (array([8], kind="Stream"), "0:8", {}, "stream"),
        (array([8], "FPGA_Global"), "0:8", {}, "FPGA_Global"),
        (array([8], dtype={"type": "opaque"}), "0:8", {}, "size of the elements"),
        (array([8], strides=["f(N)"]), "0:8", {}, "layout of `A` is not understood"),
        (array([8]), "idx[0]:8", {}, "subset is not understood"),
        (array([8]), "0:8;0:1", {}, "it has 2 axes"),
        (array([8]), {"type": "SubsetUnion"}, {}, "subset is not understood"),
        (array([8]), "0:N", {"allow_oob": True}, "not provably equal"),
        (array([8]), "4:12", {"allow_oob": True}, "reaches outside"),
        (array([8]), "S + 4:S + 12", {"allow_oob": True}, "may reach outside"),
    ],
)
def test_copies_that_are_left_alone_say_why(src, dst, attributes, reason):
    plan = analyze(one_copy(src, "0:8", array([8], GPU), dst, **attributes))
    (choice,) = plan.copies
    assert (choice.implementation, codes(plan)) == (None, ["dace-miscompile"] * ("converts" in reason))
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("src", "src_subset", "dst", "dst_subset", "order"),
    [
        (fortran([2, 3]), "0:2;0:3", array([6], GPU), "0:6", "F"),
        (fortran([2, 3]), "0:2;0:3", array([1, 6], GPU), "0;0:6", "C"),
        (array([6]), "0:6", array([2, 3], GPU), "0:2;0:3", "C"),
        (array([2, 3]), "0:2;0:3", array([3, 2], GPU), "0:3;0:2", "C"),
        (fortran([2, 3]), "0:2;0:3", fortran([3, 2], GPU), "0:3;0:2", "F"),
        (array([64]), "0:64:16:4", fortran([4, 4], GPU), "0:4;0:4", "C"),
    ],
)
def test_the_order_of_a_reshape(src, src_subset, dst, dst_subset, order):
    choice = only_copy(one_copy(src, src_subset, dst, dst_subset))
    assert (choice.site.order, choice.implementation is not None) == (order, True)


def test_equal_ranks_in_different_orders_are_no_reshape():
    plan = analyze(one_copy(array([2, 3]), "0:2;0:3", fortran([3, 2], GPU), "0:3;0:2"))
    assert codes(plan) == ["shape-mismatch"]


@pytest.mark.parametrize(
    ("forced", "chosen", "found"),
    [
        ("Auto", "MemcpyCUDA1D", []),
        ("MappedTasklet", "MappedTasklet", []),
        ("SomePlugIn", "MemcpyCUDA1D", []),
        ("MemcpyCPU", None, ["forced-implementation"]),
    ],
)
def test_forced_implementations(forced, chosen, found):
    state = State().copy_node("A", "0:8", "B", "0:8", implementation=forced)
    plan = analyze(sdfg({"A": array([8], GPU), "B": array([8], GPU)}, state))
    assert (plan.copies[0].implementation, codes(plan)) == (chosen, found)


def test_extents_that_agree_only_when_empty_are_left_to_the_call(policy):
    src, dst = array(["N", "M"], GPU), array(["N", "M"])
    assert codes(analyze(one_copy(src, "0:N // 2;N:M", dst, "0:N // 2;0:M"), policy=policy)) == []


def test_indices_never_count_from_the_end():
    assert codes(analyze(one_copy(array([8]), "-1", array([8], GPU), "0"))) == ["out-of-bounds"]


def test_only_declared_symbols_and_whole_extents_are_never_negative():
    state = State().copy("A", "K + t + u + symbol($P, positive=True)", "B", "0")
    arrays = {"A": array(["N"]), "B": array(["M + 1"], GPU)}
    graph = read_sdfg(sdfg(arrays, State(), state, edges=[transition(0, 1, t="0")], symbols={"u": "uint32"}))
    assert (graph.symbols, graph.signed) == (("K", "M", "N", "P", "t", "u"), {"K", "M", "t"})


def test_the_outermost_symbols_keep_their_names():
    loop = {"type": "LoopRegion", "attributes": {"loop_variable": "n"}}
    document = in_kernel({"A": array([8], GPU)}, sdfg({"A": array([8])}, loop), A="0:8")
    document["attributes"]["symbols"] = {"n": "int32", "i": "int32", "alpha": "float64"}
    document["nodes"].append({**State().copy("A", "n", "A", "0").json, "id": 1})
    document["edges"] = [transition(0, 1)]
    assert codes(analyze(document, symbols={"n": 8})) == ["out-of-bounds"]


def test_whole_numbers_may_have_a_point():
    text = gzip.decompress(corpus_file("illegal_two_levels_deep").read_bytes())
    plain, pointed = (analyze(json.loads(text, parse_int=kind)).diagnostics for kind in (int, float))
    assert [(f.message, f.notes) for f in pointed] == [(f.message, f.notes) for f in plain] != []


def test_constants_are_numbers():
    document = one_copy(array(["K"]), "0:K", array(["K"], GPU), "0:K")
    document["attributes"]["constants_prop"] = {"K": [{"type": "Scalar"}, 4]}
    assert only_copy(document).src == "A[0:4]"


def shifted_read(*blocks, **options):
    """Reads `A[i - 1]` for `i` from 0, in a nested SDFG of `blocks`."""
    arrays = {"A": array([8], GPU), "t": array([1], transient=True)}
    return in_kernel({"A": arrays["A"]}, sdfg(arrays, *blocks, **options), A="0:8")


def test_an_index_is_out_of_bounds_only_where_it_is_certain_to_be_used():
    read = State().copy("A", "i - 1", "t", "0")
    loop = {"type": "LoopRegion", "nodes": [{**read.json, "id": 0}], "attributes": {"loop_variable": "k"}}
    assert codes(analyze(shifted_read(State(), read, edges=[transition(0, 1)]))) == ["out-of-bounds"]
    for guarded in (
        shifted_read(branch("i > 0", read)),
        shifted_read(State(), read, edges=[transition(0, 1, "i > 0")]),
        shifted_read(loop),
        shifted_read(State().copy("A", "i - 1", "t", "0", dynamic=True)),
        shifted_read({"nodes": [{"type": "ReturnBlock"}]}, read, edges=[transition(0, 1)]),
    ):
        assert codes(analyze(guarded)) == []


@pytest.mark.parametrize(("guarded", "found"), [(False, ["out-of-bounds"]), (True, [])])
def test_a_mapped_size_is_checked_unless_a_branch_tests_it(guarded, found):
    read = State().copy("A", "0:5", "t", "0:5")
    arrays = {"A": array(["P"]), "t": array([5], transient=True)}
    inner = sdfg(arrays, branch("P > 4", read) if guarded else read)
    assert codes(analyze(in_kernel({"A": array([3], GPU)}, inner, {"P": "3"}, A="0:3"))) == found


@pytest.mark.parametrize(("row", "found"), [("k", []), ("1", ["out-of-bounds"])])
def test_a_loop_variable_may_take_only_values_that_make_a_copy_empty(row, found):
    triangle = State().copy("A", "0:k; k", "B", f"{row}; 0:k")
    loop = {"type": "LoopRegion", "nodes": [{**triangle.json, "id": 0}], "attributes": {"loop_variable": "k"}}
    assert codes(analyze(sdfg({"A": array([1, 1]), "B": array([1, 1])}, loop))) == found


@pytest.mark.parametrize(("most", "found"), [(2, []), (64, ["slow-copy"])])
def test_calls_that_cannot_exceed_a_few_are_not_slow(most, found):
    block = f"0:Min({most}, N); 0:2; 0:4"
    plan = analyze(one_copy(array([64, 4, 8]), block, array([64, 4, 8], GPU), block))
    assert plan.copies[0].calls == f"2*min({most}, N)"
    assert [finding.code for finding in plan.diagnostics] == found


def test_a_copy_onto_itself_is_left_alone():
    plan = analyze(sdfg({"A": array(["N", 4])}, State().copy("A", "1; 0:4", "A", "1; 0:4")))
    assert codes(plan) == []
    assert plan.copies[0].reason == "left alone: it copies each element onto itself, which changes nothing"


def test_one_view_of_two_windows_does_not_overlap_itself():
    state = State()
    first, second = state.access("V"), state.access("V")
    state.edge(state.access("A"), first, "A", "0:4", into="views")
    state.edge(first, second, "V", "0:2", "1:3")
    state.edge(second, state.access("A"), "A", None, "4:8", out="views")
    plan = analyze(sdfg({"A": array([8]), "V": view([4])}, state))
    assert codes(plan) == []
    assert plan.copies[0].reason == "left alone: both ends are the View `V`, bound to different data"


def test_a_fault_that_comes_of_an_omitted_subset_says_so():
    (finding,) = analyze(sdfg({"A": array(["N", "M"])}, State().copy("A", "0; 0:M", "A", None))).diagnostics
    assert finding.code == "overlap"
    assert "omits the destination's subset, which then stands for `A[0:N, 0:M]`" in finding.help


@pytest.mark.parametrize(("kind", "found"), [("Scalar", []), ("Array", ["in-kernel-cross-boundary"])])
def test_a_kernel_writes_its_own_instance_of_a_register_scalar(kind, found):
    state = State().copy("H", "0", "t", "0")
    entry, _ = state.map("GPU_Device", i="0:8")
    state.read_into(entry, state.access("t", entry), "A", "i")
    arrays = {"A": array([8], GPU), "H": array([1]), "t": array([1], "Register", kind, transient=True)}
    assert codes(analyze(sdfg(arrays, state))) == found


def test_inner_names_do_not_capture_outer_ones():
    state = State()
    entry, _ = state.map("Sequential", i="0:2")
    target = state.access("t", entry)
    state.read_into(entry, target, "A", "i + j")
    inner = sdfg({"A": array([16]), "t": array([1], transient=True)}, state)
    plan = analyze(in_kernel({"A": array([16], GPU), "t": array([9])}, inner, {"j": "i"}, A="0:16"))
    assert (plan.copies[0].src, plan.copies[0].dst) == ("A[i + i_2]", "test.t[0]")


@pytest.mark.parametrize("version", ["1.0.2", "2.0.0b2"])
@pytest.mark.parametrize("target", ["Register", SHARED, GPU])
@pytest.mark.parametrize("host", [HEAP, PINNED, "CPU_ThreadLocal", "Register", None])
def test_the_refusal_in_a_nested_sdfg(host, target, version):
    inner = sdfg(
        {"A": array([8]), "t": array([8], target, transient=True)}, State().copy("A", "0:8", "t", "0:8")
    )
    (finding,) = analyze(in_kernel({"A": array([8], host)}, inner, version=version, A="0:8")).diagnostics
    assert finding.code == "in-kernel-cross-boundary"
    assert finding.pointer == "/nodes/0/nodes/2/attributes/sdfg/nodes/0/edges/0"
    assert f"A` ({host or HEAP}) to `t` ({target})" in finding.message
    assert finding.notes == ("in state `main` > map `loop` > nested SDFG `inner` > state `main`",)


def test_an_edge_that_is_left_alone_is_still_refused_for_crossing():
    state = State().copy("t", "0:8", "A", "0:8", wcr="lambda a, b: a + b")
    inner = sdfg({"A": array([8]), "t": array([8], transient=True)}, state)
    assert codes(analyze(in_kernel({"A": array([8])}, inner, A="0:8"))) == ["in-kernel-cross-boundary"]


@pytest.mark.parametrize(("window", "found"), [("3", []), ("i", ["in-kernel-cross-boundary"])])
def test_one_host_element_behind_a_window_must_be_fixed_at_launch(window, found):
    inner = sdfg({"A": array([1]), "t": array([1], transient=True)}, State().copy("A", "0", "t", "0"))
    assert codes(analyze(in_kernel({"A": array([8])}, inner, version="1.0.2", A=window))) == found


def test_a_kernel_may_read_a_constant_array():
    state = State()
    entry, _ = state.map("GPU_Device", i="0:8")
    state.read_into(entry, state.access("t", entry), "table", "0:4")
    arrays = {"table": array([4], transient=True), "t": array([4], transient=True)}
    plan = analyze(sdfg(arrays, state, constants_prop={"table": [{"type": "Array"}, {}]}))
    assert (plan.copies[0].implementation, codes(plan)) == ("MappedTasklet", [])


@pytest.mark.parametrize(
    ("kind", "language", "code", "declared", "read", "raises"),
    [
        ("Tasklet", "Python", "y = x", None, "0", True),
        ("Tasklet", "Python", "y = x[3]", None, "0:8", True),
        ("Tasklet", "Python", "callback(x)", None, "0:8", False),
        ("Tasklet", "CPP", "y = x;", None, "0", True),
        ("Tasklet", "CPP", "y = x;", "float64", "0", True),
        ("Tasklet", "CPP", "launch(&x[0]);", None, "0:8", False),
        ("Tasklet", "CPP", "launch(x);", {"type": "pointer", "dtype": "float64"}, "0", False),
        ("LibraryNode", "", "", None, "0", False),
        ("NodeOfTheFuture", "", "", None, "0", False),
    ],
)
def test_wrong_side_access_needs_a_certain_dereference(kind, language, code, declared, read, raises):
    state = State()
    node = state.node(kind, code={"string_data": code, "language": language}, in_connectors={"x": declared})
    state.edge(state.access("A"), node, "A", read, into="x")
    assert codes(analyze(sdfg({"A": array([8], GPU)}, state))) == ["wrong-side-access"] * raises


@pytest.mark.parametrize(
    ("outer", "inner", "storage", "schedules", "local"),
    [
        (None, None, GPU, [Schedule.GPU_Device, Schedule.GPU_ThreadBlock], SHARED),
        (None, "Sequential", GPU, [Schedule.GPU_Device, Schedule.Sequential], "Register"),
        (None, None, HEAP, [Schedule.CPU_Multicore, Schedule.Sequential], "Register"),
        ("Sequential", None, HEAP, [Schedule.Sequential, Schedule.Sequential], HEAP),
    ],
)
def test_defaults(outer, inner, storage, schedules, local):
    state = State()
    entry, _ = state.map(outer, i="0:8")
    state.map(inner, entry, j="0:8")
    state.read_into(entry, state.access("t", entry), "A", "0:4")
    graph = read_sdfg(sdfg({"A": array([8], storage), "t": array([4], transient=True)}, state))
    assert [node.schedule for node, _ in walk(graph.body) if isinstance(node, Map)] == schedules
    assert graph.arrays["t"].storage == local


def test_a_default_map_over_both_sides_is_an_error():
    state = State()
    entry, _ = state.map(None, i="0:8")
    for name in "HD":
        state.read_into(entry, state.node("LibraryNode", entry), name, "i", "x")
    assert codes(analyze(sdfg({"H": array([8]), "D": array([8], GPU)}, state))) == ["invalid-graph"]


def test_a_path_through_an_empty_map_is_one_copy():
    state = State()
    entry, leave = state.map("GPU_Device", i="0:8")
    state.edge(state.access("A"), entry, "A", "0:8", into="IN_a")
    state.edge(entry, leave, "A", "i", "7 - i", out="OUT_a", into="IN_b")
    state.edge(leave, state.access("B"), "B", None, "0:8", out="OUT_b")
    choice = only_copy(sdfg({"A": array([8], GPU), "B": array([8], GPU)}, state))
    assert (choice.pointer, choice.src, choice.dst) == ("/nodes/0/edges/1", "A[i]", "B[7 - i]")


def test_copies_come_in_program_order_with_distinct_names():
    _, copies = copies_of("jacobi2d_v1")
    assert list(copies)[2] == "gpu_W_to_gpu_A"
    assert list(copies_of("chunked_pipeline_regions")[1]) == ["upload_chunk", "ring_to_out", "ring_to_out_2"]


@pytest.mark.parametrize(
    ("file", "note"), [("model.py", "from model.py:7"), ("/lib/dace/sdfg/state.py", None)]
)
def test_the_python_line_is_noted_unless_it_is_in_dace(file, note):
    document = one_copy(
        array([8]), "0:9", array([9], GPU), "0:9", debuginfo={"start_line": 7, "file_index": 0}
    )
    (finding,) = analyze({**document, "source_files": [file]}).diagnostics
    assert finding.notes == tuple(filter(None, ("in state `main`", note)))


def test_unknown_data_gets_a_suggestion():
    finding = refusal(sdfg({"field": array([4])}, State().copy("feild", "0", "field", "1")))
    assert (finding.pointer, finding.help.startswith("did you mean `field`?")) == ("/nodes/0/nodes/0", True)


def test_deep_nesting_is_refused():
    state, scope = State(), None
    for _ in range(2000):
        scope, _ = state.map("Sequential", scope, i="0:2")
    assert "levels deep" in refusal(sdfg({}, state)).message


def test_views_of_each_other_are_refused():
    state = State()
    first, second = state.access("v"), state.access("w")
    state.edge(first, second, "v", "0:4", into="views")
    state.edge(second, first, "w", "0:4", into="views")
    state.edge(first, state.access("B"), "v", "0:4", "0:4")
    assert "levels deep" in refusal(sdfg({"v": view([4]), "w": view([4]), "B": array([4])}, state)).message


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("guid", "orig_sdfg"):
            yield value, key
            if isinstance(item, dict | list):
                yield from places(item)


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2**70,
    1.5,
    "",
    "0",
    "1",
    "-1",
    "N/0",
    "N**99",
    "(",
    "a.b",
    "views",
    [],
    [[]],
    {},
]


def damaged(document, rng):
    """Damage a document in place, by a few replacements and removals."""
    spots = list(places(document))
    for holder, key in rng.sample(spots, rng.randint(1, 4)):
        other, other_key = rng.choice([spot for spot in spots if spot[1] == key])
        swapped = other.get(other_key) if isinstance(other, dict) else other[other_key]
        if isinstance(holder, dict) and rng.random() < 0.15:
            holder.pop(key, None)
        else:
            holder[key] = copy.deepcopy(rng.choice([swapped, rng.choice(ODD_VALUES)]))
    return document


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_damaged_file_gives_findings_and_nothing_else(path):
    text, rng = gzip.decompress(path.read_bytes()), random.Random(path.stem)
    for _ in range(25):
        try:
            graph = read_sdfg(damaged(json.loads(text), rng))
        except copyplan.CopyPlanError as error:
            assert [finding.code for finding in error.diagnostics] == ["invalid-graph"]
        else:
            plan = copyplan.SelectCopies().analyze(graph)
            assert all(finding.message and finding.help for finding in with_advice(plan))


def test_branches_that_are_listed_as_nodes_too_are_read_once():
    plan = copyplan.SelectCopies().analyze(copyplan.load(CORPUS / "branches-listed-twice.sdfgz"))
    assert codes(plan) == []
    assert (len(plan.copies), sum("/branches/" in choice.pointer for choice in plan.copies)) == (4, 1)


@pytest.mark.parametrize("version", [None, "0.9.5"])
@pytest.mark.parametrize("kind", ["Tasklet", "AccessNode"])
def test_a_file_whose_connectors_are_lists_is_too_old(kind, version):
    state = State()
    state.edge(state.access("A"), state.node(kind, data="A", in_connectors=["x"]), "A", "0", into="x")
    with pytest.raises(copyplan.CopyPlanError, match=r"too old: .* DaCe 1\.0 and later, and its connectors"):
        analyze(sdfg({"A": array([4])}, state, version=version))


def test_whatever_is_malformed_in_a_file_from_before_1_0_is_put_down_to_its_age():
    with pytest.raises(copyplan.CopyPlanError, match=r"too old: .* `0\.10\.0`, `_arrays` must be"):
        analyze(sdfg([], State(), version="0.10.0"))


@pytest.mark.parametrize(
    ("rows", "columns", "written"),
    [("N", "M + S + 1", "B[0:N, 0:M + S + 1]"), ("M + S + 1", "N + S + 1", "B[0:N, 0:M]")],
)
def test_a_negative_symbol_may_make_an_omitted_destination_the_whole_array(rows, columns, written):
    document = one_copy(array([99, 99]), f"0:{rows};0:{columns}", array(["N", "M"], GPU), None)
    assert [choice.dst for choice in analyze(document).copies] == [written]
