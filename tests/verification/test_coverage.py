"""`verify` picks values that give every copy work, and does not pass for what it has not compared."""

import warnings

import pytest
from typer.testing import CliRunner

import copyplan
from copyplan.cli.app import app
from copyplan.readers import dumps
from copyplan.testing import assert_matches_reference
from copyplan.verification import verify
from copyplan.verification.legality import active_nodes
from copyplan.verification.values import covering_values
from tests.helpers.graph_kit import DEVICE, HEAP, array, copy, graph, loop, transient
from tests.helpers.paths import DATA

ARRAYS = {"a": array(HEAP, "N"), "b": array(DEVICE, "N"), "t": transient(DEVICE, "N")}
WHOLE, TAIL, NEVER = copy("a", "b"), copy("b[2:N]", "a[2:N]"), copy("b[N:N]", "a[0:0]")
HUGE = copy("a[10**12:N]", "b[10**12:N]")


@pytest.mark.parametrize(("name", "copies"), [("next_copy2_unit", 1), ("next_boundary_unit", 3)])
def test_subsets_relative_to_an_origin(name, copies):
    report = verify(copyplan.load(DATA / "dace" / "gt4py" / f"{name}.sdfgz"), target="sim")
    assert report.ok and not report.warns, str(report)
    assert [run.symbols["n"] > 2 and not run.empty for run in report.runs] == [True] * copies


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ([copy("a[0:7-N]", "b[0:7-N]"), copy("b[20:N]", "a[20:N]")], 2),
        ([copy("a[5000:N]", "b[5000:N]")], 1),
        ([loop(copy("a[i:i+M-3000]", "b[0:M-3000]"), i="2000:K")], 1),
        ([copy("a[0:N]", "b[K:M+1777]")], 1),
    ],
    ids=["exclusive", "large", "loop", "equation"],
)
def test_every_copy_has_work_in_some_run(body, runs):
    subject = graph(ARRAYS, *body, symbols="K M N")
    picked = covering_values(subject, {})
    assert len(picked) == runs
    assert len(set().union(*(active_nodes(subject, values) for values in picked))) == len(body)


@pytest.mark.parametrize(
    ("body", "size", "status", "assertion", "text"),
    [
        ([WHOLE, NEVER], None, 0, "passes", "note: copy `b[N:N] to a[0:0]` was not checked"),
        ([WHOLE, TAIL], 2, 0, "warns", "warning: copy `b[2:N] to a[2:N]` was not checked: the given"),
        ([WHOLE, TAIL], 0, 3, "warns", "INCOMPLETE: 2 runs compared no result"),
        ([WHOLE, HUGE], None, 3, "warns", "found no legal values that give it work"),
        ([HUGE], None, 3, "fails", "nothing moved"),
        ([WHOLE, copy("t", "a")], None, 3, "warns", "bytes were not compared"),
        ([copy("t", "a")], None, 3, "fails", "INCOMPLETE: 1 run compared no result"),
    ],
    ids=["always-empty", "empty-as-bound", "all-empty", "unreached", "none-reached", "partly-blind", "blind"],
)
def test_what_was_not_checked_is_no_plain_success(body, size, status, assertion, text):
    subject, symbols = graph(ARRAYS, *body, symbols="N"), {} if size is None else {"N": size}
    defines = [f"-D{name}={value}" for name, value in symbols.items()]
    result = CliRunner().invoke(app, ["verify", "-", "--target", "sim", *defines], dumps(subject))
    assert (result.exit_code, text in result.stdout) == (status, True), result.output
    assert ("passed" in result.stdout) == (status == 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            assert_matches_reference(subject, symbols)
        except AssertionError as error:
            seen = ["fails", text in str(error)]
        else:
            seen = ["warns", text in str(caught[0].message)] if caught else ["passes", True]
    assert seen == [assertion, True]


def test_an_empty_run_among_others_is_marked_and_no_gap():
    report = verify(graph(ARRAYS, WHOLE, TAIL, symbols="N"), [{"N": 0}, {"N": 5}], target="sim")
    assert report.ok and not report.warns
    assert str(report).startswith("empty ") and "1 of 2 runs passed and 1 moved nothing" in str(report)


def test_finding_no_values_is_not_the_graphs_error():
    subject = graph(ARRAYS, WHOLE, symbols="M N", assume=["N >= 10**12*M"])
    report = verify(subject, [{"M": 0}, {"M": 1}], target="sim")
    assert (len(report.runs), report.failed, report.complete) == (1, 0, False)
    assert "the binding `M=1` was not checked" in str(report)
    arrays = {"a": array(HEAP, "N+10**12", 2), "b": array(DEVICE, 2)}
    report = verify(graph(arrays, copy("a[0, :]", "b"), symbols="N"), target="sim")
    assert not report.ok and "nothing ran" in str(report) and "found no legal values" in str(report)
