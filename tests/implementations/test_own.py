"""A compiler's own implementations take part in selection, and get their waits and barriers."""

import runpy
from dataclasses import replace

import pytest

import copyplan
from copyplan.implementations import Declined, Implementation, Match, statement
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, assert_call_is_right, compute, copy, graph
from tests.helpers.paths import EXAMPLES

EXAMPLE = runpy.run_path(str(EXAMPLES / "own_implementation.py"))
REVERSE = EXAMPLE["REVERSE"]


def chosen(policy, *own, symbols=None, **options):
    select = copyplan.SelectCopies(policy, symbols, implementations=own, optimize=False, **options)
    return select.apply(EXAMPLE["reversal"]())


def test_the_example_moves_the_right_bytes(policy, target):
    plan = chosen(policy, REVERSE)
    assert [choice.implementation for choice in plan.copies] == ["Reverse", "MemcpyCUDA1D"]
    program = copyplan.compile(plan, target=target)
    for size in 0, 1, 700:
        assert_call_is_right(program, {"N": size}, target)


def test_its_kernel_compiles_with_nvrtc():
    assert list(copyplan.compile(chosen("rules", REVERSE)).kernels) == ["copy_reverse"]


@pytest.mark.parametrize(
    ("microseconds", "expected"), [(1, "Reverse"), (1e4, "MappedTasklet"), (None, "MappedTasklet")]
)
def test_tuned_compares_its_cost(microseconds, expected):
    own = replace(REVERSE, cost=lambda site, options: microseconds)
    choice = chosen("tuned", own, symbols={"N": 10**6}).copies[0]
    assert choice.implementation == expected
    assert [way.predicted_us for way in choice.alternatives if way.implementation == "Reverse"] == [
        microseconds
    ]
    assert chosen("rules", own).copies[0].implementation == "MappedTasklet"
    assert chosen("rules", own, force="Reverse").copies[0].implementation == "Reverse"


def test_a_copy_can_force_it():
    arrays = {name: array(DEVICE, 8) for name in "ab"}
    select = copyplan.SelectCopies(implementations=[REVERSE])
    assert select.apply(graph(arrays, copy("a[::-1]", "b", implementation="Reverse"))).copies[0].calls == 1
    with pytest.raises(copyplan.CopyPlanError, match="cannot do it: the copy is no plain reversal"):
        select.apply(graph(arrays, copy("a", "b", implementation="Reverse")))


def test_host_code_of_its_own_is_waited_for():
    def match(site, options):
        return Match("flat") if site.dst.on_host and site.crossing else Declined("no download")

    def lower(site, options):
        code = "CP_CUDA(download(cx, dst, src, size));"
        helper = (
            "static cudaError_t download(Context& cx, char* to, const char* from, int64_t size) {\n"
            "  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, cx.stream);\n}"
        )
        return statement(code, helper, size=site.layout.run)

    arrays = {"d": array(DEVICE, 4), "p": array(PINNED, 4), "q": array(PINNED, 4), "h": array(HEAP, 1)}
    of = graph(arrays, copy("d", "p"), copy("d", "q"), compute("h[0]", "x + z", x="p[1]", z="q[2]"))
    plan = copyplan.SelectCopies(implementations=[Implementation("Mine", match, lower)]).apply(of)
    assert [choice.implementation for choice in plan.copies] == ["Mine", "Mine"]
    assert_call_is_right(copyplan.compile(plan, target="sim"), {})


@pytest.mark.parametrize(
    ("own", "error", "message"),
    [
        (REVERSE.match, TypeError, "not function"),
        (replace(REVERSE, name="NoOp"), ValueError, "two implementations are called 'NoOp'"),
        (replace(REVERSE, cost=3), TypeError, "must be a function"),
        (replace(REVERSE, match=lambda site, options: None), TypeError, "returned NoneType"),
    ],
)
def test_a_faulty_record_is_named(own, error, message):
    with pytest.raises(error, match=message):
        chosen("rules", own)
