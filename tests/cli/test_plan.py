"""`copyplan plan`."""

import json

import pytest

from copyplan.implementations.policies import NAMES
from tests.helpers.cli import CLEAN, REFUSED, SLOW, run
from tests.helpers.paths import EXAMPLES
from tests.helpers.sdfg_files import State, array, branch, sdfg

SYMBOLIC = (
    SLOW.replace("66", '"N+2"')
    .replace("64, 64, 64", '"N", "N", "N"')
    .replace('"arrays"', '"symbols": ["N"], "arrays"')
)


def plan_json(text, *options):
    result = run("plan", "-", "--format", "json", *options, input=text)
    return result.exit_code, json.loads(result.stdout)


def test_json_has_exactly_the_promised_fields():
    status, plan = plan_json(CLEAN)
    assert (status, list(plan), plan["diagnostics"]) == (0, ["copies", "diagnostics"], [])
    (copy,) = plan["copies"]
    assert copy.pop("reason")
    assert {key: value.replace(" ", "") if key == "src" else value for key, value in copy.items()} == {
        "name": "upload",
        "pointer": "/body/0",
        "src": "h[1:N+1]",
        "dst": "d[0:N]",
        "kernel": None,
        "implementation": "MemcpyCUDA1D",
        "calls": 1,
    }


def test_calls_are_an_expression_until_symbols_are_bound():
    assert "N" in plan_json(SYMBOLIC)[1]["copies"][0]["calls"]
    assert plan_json(SYMBOLIC, "-D", "N=10")[1]["copies"][0]["calls"] == 100


def test_json_is_printed_for_a_refused_copy():
    status, plan = plan_json(REFUSED)
    assert (status, plan["copies"][0]["kernel"], plan["copies"][0]["implementation"]) == (1, "each_row", None)
    assert [finding["code"] for finding in plan["diagnostics"]] == ["in-kernel-cross-boundary"]


def test_json_is_printed_for_a_malformed_file():
    status, plan = plan_json(CLEAN[:-9])
    assert (status, plan["copies"], plan["diagnostics"][0]["code"]) == (1, [], "invalid-graph")


def test_a_refusal_is_a_row_and_a_finding():
    result = run("plan", "-", input=REFUSED)
    assert result.exit_code == 1
    assert ["fetch", "refused", "-", "-"] in [line.split() for line in result.stdout.splitlines()]
    assert "error[in-kernel-cross-boundary]" in result.stderr


def test_a_bad_binding_prints_no_empty_table():
    result = run("plan", "-", "-D", "n=3", input=CLEAN)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "did you mean `N`?" in result.stderr


def test_why_names_every_implementation():
    text = run("plan", "-", "--why", input=SLOW).stdout
    assert all(name in text for name in NAMES)
    (copy,) = plan_json(SLOW, "--why")[1]["copies"]
    assert {other["implementation"] for other in copy["alternatives"]} == set(NAMES)


def test_only_the_symbols_that_times_need_are_asked_for():
    text = run("plan", "-", input=SYMBOLIC.replace('["N"], "arrays"', '["N", "unused"], "arrays"')).stdout
    assert text.endswith("For predicted times, bind `N` with -D.\n")


def test_a_copy_that_its_branch_must_skip_is_not_called_refused():
    guarded = sdfg(
        {"A": array(["N"]), "B": array([8])}, branch("N > 8", State().copy("A", "0:8", "B", "0:8"))
    )
    result = run("plan", "-", "-D", "N=4", input=json.dumps(guarded))
    assert result.exit_code == 0
    assert result.stdout.splitlines()[3].split()[:3] == ["A_to_B", "left", "alone"]


def test_times_appear_once_symbols_are_bound():
    assert "bind `N` with -D" in run("plan", "-", input=SYMBOLIC).stdout
    bound = run("plan", "-", "-D", "N=64", input=SYMBOLIC).stdout
    assert bound.splitlines()[3].split()[:3] == ["upload", "MemcpyCUDANDStrided", "4,096"]
    assert bound.splitlines()[3].endswith(" ms")
    assert "StagedMemcpy" in bound.partition("others:")[2]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_the_table_fits_80_columns(path, policy):
    lines = run("plan", path, "--why", "--policy", policy).stdout.splitlines()
    assert lines[2].split() == ["COPY", "IMPLEMENTATION", "CALLS", "PREDICTED"]
    assert max(map(len, lines)) <= 80


def test_a_long_name_is_printed_whole_and_keeps_the_columns():
    name = "n" * 70
    heading, first, second = run("plan", "-", input=CLEAN.replace("upload", name)).stdout.splitlines()[2:5]
    assert first == name
    assert second.index("MemcpyCUDA1D") == heading.index("IMPLEMENTATION")
